"""Train several models on one split and budget, and set them side by side."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from unetkit.api import train
from unetkit.api.out_folder import require_empty
from unetkit.atomic import write_text
from unetkit.dataset.dataset import Dataset, load_dataset
from unetkit.dataset.source import DataSource, as_source
from unetkit.errors import UnetkitError, naming, raise_faults
from unetkit.evaluation.comparison import ComparedModel, Comparison
from unetkit.networks.cost import cost
from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.report import training as report
from unetkit.report.overlay import Preview
from unetkit.report.pages import write_comparison_report
from unetkit.training import prepare
from unetkit.training.distributed import Ranks
from unetkit.training.run_folder import RunFolder
from unetkit.training.session import Session, TrainingResult
from unetkit.training.state import Checkpoint, TrainOptions
from unetkit.util.hardware import Machine
from unetkit.util.tables import to_json, write_csv

log = logging.getLogger(__name__)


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
    device: str | None = None,
) -> Comparison:
    """`models` are names or plan files, and the budget is for each. Each run stays in `out`."""
    if Ranks.launched().count > 1:
        raise UnetkitError("Only `train` runs on several ranks. Start `compare` without torchrun.")
    folder, budget, machine = Path(out), TimeBudget.of(time, steps), Machine.find(device)
    orders = _orders(models.split(",") if isinstance(models, str) else models, preset, seed, folds)
    require_empty(folder)
    source = as_source(data)
    found = load_dataset(source)
    raise_faults(found.faults)
    starts = _plan_all(found, orders, budget, machine)
    entries, curves, methods = [], {}, {}
    previews: list[Preview] = []
    for number, (name, checkpoint) in enumerate(starts.items(), start=1):
        log.info("Model %d of %d: %s", number, len(starts), name)
        outcome, shown = train.complete(
            Session(found, checkpoint, RunFolder(folder / name), machine, Ranks(), Clock())
        )
        assert outcome
        entries.append(_entry(name, outcome))
        curves[name], methods[name] = report.curve(outcome, "validation_dice"), report.methods(outcome)
        comparison = Comparison(entries)
        previews = shown if comparison.best.name == name else previews
    write_csv(folder / "comparison.csv", comparison.rows())
    write_text(folder / "comparison.json", to_json(comparison.to_dict()))
    write_comparison_report(folder / "report.html", comparison, curves, previews, methods)
    return comparison


def _orders(
    models: Sequence[str | os.PathLike[str]], preset: str | None, seed: int | None, folds: int | None
) -> dict[str, TrainOptions]:
    orders = {}
    for model in filter(None, (str(each).strip() for each in models)):
        path = Path(model)
        is_plan = path.suffix.lower() in (".yaml", ".yml", ".json")
        name = model if not is_plan else path.resolve().parent.name if path.stem == "plan" else path.stem
        if name in orders:
            raise UnetkitError(f"Two models would be called {name}. Name each once, or rename a plan file.")
        orders[name] = train.make_order(
            None if is_plan else model, preset, seed, folds, path if is_plan else None
        )
        prepare.model_and_preset(orders[name])
    if len(orders) < 2:
        raise UnetkitError("Name at least two models, as in --models unet,unet++.")
    return orders


def _plan_all(
    found: Dataset, orders: dict[str, TrainOptions], budget: TimeBudget, machine: Machine
) -> dict[str, Checkpoint]:
    """First, so that an impossible request is refused before any time is spent."""
    starts = {}
    for name, order in orders.items():
        with naming(name):
            starts[name] = prepare.first_checkpoint(found, order, budget, machine, Clock(), None)
    splits = [prepare.splits(found, start.state) for start in starts.values()]
    if any(each != splits[0] for each in splits):
        raise UnetkitError(
            "The plans differ in training.validation_share. Make it equal, or delete it from them."
        )
    if not splits[0][0][1]:
        raise UnetkitError("No case can be held out to compare on. That needs two independent cases.")
    return starts


def _entry(name: str, outcome: TrainingResult) -> ComparedModel:
    assert outcome.scores and outcome.validation
    card, cases = outcome.model.card, outcome.validation.cases
    typical = sorted(cases, key=lambda case: case.shape)[len(cases) // 2]
    grid = card.preprocessing.working_shape(typical.shape, typical.spacing)
    dims = card.network.spatial_dims
    found = cost(
        card.network,
        [side + 2 * margin for side, margin in zip(grid[-dims:], card.network.margin, strict=True)],
    )
    flops = found.flops * (grid[0] if len(grid) > dims else 1)
    return ComparedModel(name, outcome.scores, found.parameters, flops, outcome.validation.predict_seconds)
