"""Training several models on one split and one budget, so that their scores can be compared."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from unetkit import notes
from unetkit.dataset.dataset import Dataset
from unetkit.errors import UnetkitError, naming
from unetkit.evaluation.comparison import ComparedModel, Comparison
from unetkit.findings import Finding, option
from unetkit.inference.model import load
from unetkit.networks.cost import cost
from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.training import prepare
from unetkit.training.distributed import Ranks
from unetkit.training.run import Reporter, complete
from unetkit.training.session import Session, TrainingResult
from unetkit.training.storage.checkpoint import Checkpoint, State, TrainOptions
from unetkit.training.storage.resume import RunRequest, check_finished, resumed_checkpoint
from unetkit.training.storage.run_folder import RunFolder
from unetkit.util.hardware import Machine

log = logging.getLogger(__name__)


def options_by_name(
    models: Sequence[str | os.PathLike[str]] | str, preset: str | None, seed: int | None, folds: int | None
) -> dict[str, TrainOptions]:
    """Return the options of each run, by the name of its folder. `models` are method names or plan files."""
    named: dict[str, TrainOptions] = {}
    listed = models.split(",") if isinstance(models, str) else models
    for model in filter(None, (str(each).strip() for each in listed)):
        path = Path(model)
        is_plan = path.suffix.lower() in (".yaml", ".yml", ".json")
        name = model if not is_plan else path.resolve().parent.name if path.stem == "plan" else path.stem
        if name.casefold() in map(str.casefold, named):  # on Windows and macOS they would share a folder
            raise _refusal(f"Two models would be called {name}.", "Name each once, or rename a plan file.")
        named[name] = prepare.train_options(
            None if is_plan else model, preset, seed, folds, path if is_plan else None
        )
        prepare.model_and_preset(named[name])
    if len(named) < 2:
        raise _refusal("A comparison needs at least two models.", f"Give {option('models', 'unet,unet++')}.")
    return named


def check_free(folder: Path, resume: bool) -> None:
    """Raise an error unless `folder` is new or empty, or holds a comparison to `resume`."""
    entries = list(folder.glob("[!.]*"))
    holds_runs = any(entry.is_dir() and RunFolder(entry).holds_run for entry in entries)
    if holds_runs and not resume:
        remedy = f"Add {option('resume', True)} to go on with its runs, or give {option('out')} a new folder."
    elif folder.is_file() or (entries and not holds_runs):
        remedy = f"Give {option('out')} a new folder."
    else:
        return
    raise UnetkitError(Finding("out_not_free", f"{folder} is not empty.", remedy, [folder]))


def compare_models(
    dataset: Dataset,
    folder: Path,
    options: dict[str, TrainOptions],
    budget: TimeBudget | None,
    machine: Machine,
    report: Reporter,
) -> Comparison:
    """Take each run in a subfolder of `folder` to its end. A finished run is only scored again."""
    runs = {name: RunFolder(folder / name) for name in options}
    requests = {name: RunRequest(each, budget) for name, each in options.items()}
    if stored := next(filter(None, map(_stored_state, runs.values())), None):
        requests = {name: _like_stored_run(request, stored) for name, request in requests.items()}
    # All are planned first, so that an impossible request is refused before any time is spent.
    starts = {}
    for name, run in runs.items():
        with naming(name):
            starts[name] = _starting_point(dataset, run, requests[name], machine)
    _check_one_split(dataset, [start.state for start in starts.values()])
    compared = []
    for number, (name, run) in enumerate(runs.items(), start=1):
        log.info("Model %d of %d: %s", number, len(runs), name)
        was_finished = run.finished
        with run.claimed(resume=True), notes.collected():
            if run.finished != was_finished:
                raise _refusal(f"Another job has just finished the run in {run.path}.", "Run this again.")
            clock = Clock()
            clock.add(starts[name].state.seconds)
            session = Session(dataset, starts.pop(name), run, machine, Ranks(), clock)
            result = _scored_again(session, report) if was_finished else complete(session, report)
        assert result
        compared.append(_compared_model(name, result))
    return Comparison(compared)


def _stored_state(run: RunFolder) -> State | None:
    return Checkpoint.read(run.checkpoint).state if run.checkpoint.exists() else run.read_final_state()


def _like_stored_run(request: RunRequest, stored: State) -> RunRequest:
    """Fill in what the request leaves out from a run of the comparison, so that all runs stay alike."""
    if request.budget not in (None, stored.budget):
        raise _refusal(
            "This comparison began with another budget, and all its models must get the same.",
            f"Leave out {option('time')} and {option('steps')}, or give {option('out')} a new folder.",
        )
    left_out = [name for name in ("preset", "seed", "folds") if getattr(request.options, name) is None]
    options = request.options.model_copy(update={name: getattr(stored.options, name) for name in left_out})
    return replace(request, options=options, budget=stored.budget)


def _starting_point(dataset: Dataset, run: RunFolder, request: RunRequest, machine: Machine) -> Checkpoint:
    if not run.finished and not run.checkpoint.exists():
        return prepare.first_checkpoint(dataset, request, machine, Clock())
    if (stored := _stored_state(run)) is None:
        remedy = f"Give {option('out')} a new folder."
        raise _refusal(f"{run.path} has no {run.final_state.name}, so its budget is unknown.", remedy)
    if stored.budget != request.budget:
        remedy = "Delete its folder, and it is trained again."
        raise _refusal(f"The run in {run.path} has another budget than the other models.", remedy)
    if not run.finished:
        return resumed_checkpoint(run, dataset, request)
    check_finished(run, dataset, request)
    return Checkpoint(stored)


def _check_one_split(dataset: Dataset, states: list[State]) -> None:
    first, *others = (prepare.splits(dataset, state) for state in states)
    if any(other != first for other in others):
        raise _refusal(
            "The plans differ in training.validation_share.", "Make it equal, or delete it from them."
        )
    if not first[0][1]:
        raise _refusal("No case can be held out to compare on.", "That needs two independent cases.")


def _scored_again(session: Session, report: Reporter) -> TrainingResult:
    """The bootstrap needs more detail of each case than the files of a run keep."""
    folder = session.folder
    try:
        result = session.score(load(folder.model))
        result.tables = (folder.read_scores() or {}).get("tables", {})
        report(folder, result)
        return result
    finally:
        folder.clear_cache(rank=0)


def _compared_model(name: str, result: TrainingResult) -> ComparedModel:
    """Count the operations of one pass over the validation case of median size."""
    assert result.scores and result.validation
    card, cases = result.model.card, result.validation.cases
    typical = sorted(cases, key=lambda case: case.shape)[len(cases) // 2]
    grid = card.preprocessing.working_shape(typical.shape, typical.spacing)
    dims = card.network.spatial_dims
    padded = [side + 2 * margin for side, margin in zip(grid[-dims:], card.network.margin, strict=True)]
    one_pass = cost(card.network, padded)
    flops = one_pass.flops * (grid[0] if len(grid) > dims else 1)
    return ComparedModel(name, result.scores, one_pass.parameters, flops, result.validation.predict_seconds)


def _refusal(finding: str, remedy: str) -> UnetkitError:
    return UnetkitError(Finding("cannot_compare", finding, remedy))
