"""Train a model within a budget."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unetkit.dataset.source import Data, as_source
from unetkit.inference.model import Model, load
from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.report.training import write_report
from unetkit.training.prepare import train_options
from unetkit.training.run import run_training
from unetkit.training.storage.resume import RunRequest
from unetkit.training.storage.run_folder import RunFolder

PathLike = str | os.PathLike[str]


def train(
    data: Data,
    out: PathLike,
    *,
    model: str | None = None,
    preset: str | None = None,
    time: str | float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    resume: bool = False,
    init: PathLike | Model | None = None,
    folds: int | None = None,
    device: str | None = None,
    **data_options: Any,
) -> Model:
    """Train a segmentation model on images and their masks.

    Args:
        data: A folder, a manifest file, or a `DataSource`. It may
            also be a list of (image, mask), or a dict of them by name, as arrays or `Image`s.
        out: A new or empty folder for the run: the model, its plan, its scores and its report.
        model: The name of a method, such as "unet++". The default, "auto", chooses one for the data.
        preset: "paper" gives the method's published size and training settings.
        time: How long the whole call may take, such as "90s" or "1h30m", or a number of seconds. The
            default is "10m".
        steps: A number of training steps in place of `time`. On a CPU the result is exactly reproducible.
        seed: The random seed for the split, the first weights and the patches. The default is 0.
        config: A plan file, or a dict with some of a plan's values. The planner chooses the others.
        resume: Go on with the run in `out`, or start it if there is none. A run that began with other data
            or other options is refused.
        init: A model, run folder or model file to fine-tune.
        folds: Cross-validate with this many folds within the same budget. The model is their ensemble.
        device: "cpu", "cuda", "cuda:1" or "mps". The default is the fastest one that works.
        **data_options: Fields of `DataSource`, such as `label_kind` or `classes`.

    Returns:
        The trained model, which is also saved in `out`.

    Example:
        >>> model = unetkit.train("data/", out="run/", time="5m")
        >>> mask = model.predict("new/image.png")
    """
    clock = Clock.of_job()
    request = RunRequest(
        train_options(model, preset, seed, folds, config),
        TimeBudget.given(time, steps),
        init if init is None or isinstance(init, Model) else load(init),
    )
    folder = RunFolder(Path(out))
    return run_training(
        as_source(data, **data_options),
        folder,
        request,
        resume=resume,
        device=device,
        clock=clock,
        report=write_report,
    )
