"""Train several models on one split and budget, and compare their scores."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unetkit import notes
from unetkit.dataset.source import DataSource, as_source
from unetkit.evaluation.comparison import Comparison
from unetkit.planning.time_budget import TimeBudget
from unetkit.report.training import ComparisonReport
from unetkit.training.comparison import check_free, compare_models, options_by_name
from unetkit.training.distributed import refuse_several_ranks
from unetkit.training.run import load_training_data
from unetkit.util.folder_lock import only_writer
from unetkit.util.hardware import Machine


def compare(
    data: str | Path | DataSource,
    models: Sequence[str | os.PathLike[str]] | str,
    out: str | os.PathLike[str],
    *,
    time: str | float | None = None,
    steps: int | None = None,
    preset: str | None = None,
    seed: int | None = None,
    folds: int | None = None,
    resume: bool = False,
    device: str | None = None,
    **data_options: Any,
) -> Comparison:
    """Train several models with the same split and the same budget, and compare their validation scores.

    Args:
        data: A folder, a manifest file, or a `DataSource`.
        models: Two or more names of methods or plan files, as a list or separated by commas.
        out: A new or empty folder. It gets a run for each model, the table and a report.
        time: The time for each model, such as "5m". The default is "10m".
        steps: A number of training steps for each model, in place of `time`.
        preset: "paper" gives each method its published size and training settings.
        seed: The random seed for the split, the first weights and the patches. The default is 0.
        folds: Cross-validate with this many folds, so that every case is scored.
        resume: Go on with the comparison in `out`. Finished models are kept, and more may be added.
        device: "cpu", "cuda", "cuda:1" or "mps". The default is the fastest one that works.
        **data_options: Fields of `DataSource`, such as `label_kind` or `classes`.

    Returns:
        The comparison. Its `rows()` give each model's Dice, its difference from the best and its cost.

    Example:
        >>> unetkit.compare("data/", ["unet", "unet++"], out="comparison/", time="5m").best.name
        'unet++'
    """
    refuse_several_ranks("compare")
    folder, budget, machine = Path(out), TimeBudget.given(time, steps), Machine.find(device)
    options, report = options_by_name(models, preset, seed, folds), ComparisonReport()
    check_free(folder, resume)
    with notes.collected(), only_writer(folder):
        dataset = load_training_data(as_source(data, **data_options))
        comparison = compare_models(dataset, folder, options, budget, machine, report.add_run)
        report.write(folder, comparison)
    return comparison
