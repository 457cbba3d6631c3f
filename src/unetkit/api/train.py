"""Train a model within a budget."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from unetkit.atomic import write_text
from unetkit.config.model_metadata import read_model
from unetkit.config.plan_file import is_edited, read_plan
from unetkit.dataset.dataset import Dataset, load_dataset
from unetkit.dataset.source import DataSource, as_source
from unetkit.errors import UnetkitError, raise_faults
from unetkit.geometry.image import size_text
from unetkit.inference.model import Model, load
from unetkit.inference.summary import grid_text
from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.report.overlay import Preview
from unetkit.report.training import previews, write_report
from unetkit.training import prepare
from unetkit.training.distributed import Ranks
from unetkit.training.loop import stop_requests
from unetkit.training.run_folder import RunFolder
from unetkit.training.session import Session, TrainingResult
from unetkit.training.state import Checkpoint, TrainOptions
from unetkit.util.hardware import Machine
from unetkit.util.tables import to_json, write_csv

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Config = PathLike | Mapping[str, Any]


def train(
    data: str | Path | DataSource,
    out: PathLike,
    *,
    model: str | None = None,
    preset: str | None = None,
    time: str | float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    config: Config | None = None,
    resume: bool = False,
    init: PathLike | Model | None = None,
    folds: int | None = None,
    device: str | None = None,
) -> Model:
    """Train on a folder, a manifest or a `DataSource`, and leave the run in `out`.

    `time` (such as "90s" or "10m", the default) is the wall clock of the whole call. `steps` replaces it
    and is exactly reproducible on a CPU. `config` is a plan file or a dict of some of its values.
    """
    order = make_order(model, preset, seed, folds, config)
    folder = RunFolder(Path(out))
    return run(as_source(data), folder, order, given_budget(time, steps), resume, init, device, Clock())[0]


def make_order(
    model: str | None, preset: str | None, seed: int | None, folds: int | None, config: Config | None
) -> TrainOptions:
    if seed is not None and not 0 <= seed < 2**32:
        raise UnetkitError(f"--seed must lie between 0 and {2**32 - 1}, not {seed}.")
    if folds is not None and folds < 2:
        raise UnetkitError(f"--folds must be at least 2, not {folds}.")
    values = config if config is None or isinstance(config, Mapping) else read_plan(Path(config))
    # Through JSON, as a checkpoint keeps it, so that a resumed run can compare the two.
    plain = json.loads(json.dumps(values, default=str))
    return TrainOptions(model=model, preset=preset, seed=seed, folds=folds, config=plain)


def given_budget(time: str | float | None, steps: int | None) -> TimeBudget | None:
    return None if time is None and steps is None else TimeBudget.of(time, steps)


def run(
    source: DataSource,
    folder: RunFolder,
    order: TrainOptions,
    budget: TimeBudget | None,
    resume: bool,
    init: PathLike | Model | None,
    device: str | None,
    clock: Clock,
) -> tuple[Model, TrainingResult | None]:
    """There is an outcome only on the first rank, and only if something was left to do."""
    ranks = Ranks.launched()
    machine = ranks.machine(device)
    with ranks.joined(machine):
        if ranks.leads:
            folder.check_free(resume)
        outcome = None
        if ranks.from_leader(folder.finished):
            log.info("The run in %s is already complete.", folder.path)
        else:
            start = init if init is None or isinstance(init, Model) else load(init)
            prepare.model_and_preset(order, start)
            found = _sound_survey(source)
            checkpoint = None
            if ranks.leads:
                checkpoint = _checkpoint(found, folder, order, budget, machine, ranks, clock, start)
                folder.check_free(resume)  # another run may have taken it while the data was read
            checkpoint, machine = _agreed(found, checkpoint, folder, machine, ranks, clock)
            outcome = complete(Session(found, checkpoint, folder, machine, ranks, clock), start)[0]
        return Model(*ranks.from_leader(read_model(folder.model) if ranks.leads else None)), outcome


def _sound_survey(source: DataSource) -> Dataset:
    found = load_dataset(source)
    raise_faults(found.faults)
    for note in (f"{len(found.cases)} cases: {found.layout}", *found.notes):
        log.info("%s", note)
    return found


def _checkpoint(
    found: Dataset,
    folder: RunFolder,
    order: TrainOptions,
    budget: TimeBudget | None,
    machine: Machine,
    ranks: Ranks,
    clock: Clock,
    init: Model | None,
) -> Checkpoint:
    """The run's own, or else a first one."""
    if not folder.checkpoint.exists():
        return prepare.first_checkpoint(
            found, order, budget or TimeBudget.of(None, None), machine, clock, init, ranks.count
        )
    checkpoint = Checkpoint.read(folder.checkpoint)
    prepare.check_resumable(checkpoint, found, order, init)
    if is_edited(folder.plan, checkpoint.state.plan):
        raise UnetkitError(
            f"{folder.plan} was edited, but a run keeps the plan that it began with. "
            "Undo the edit, or start a new run with --config."
        )
    checkpoint.state.budget = budget or checkpoint.state.budget
    clock.add(checkpoint.state.seconds)
    log.info("Resuming at step %d.", checkpoint.state.steps)
    return checkpoint


def _agreed(
    found: Dataset, own: Checkpoint | None, folder: RunFolder, machine: Machine, ranks: Ranks, clock: Clock
) -> tuple[Checkpoint, Machine]:
    """Every rank takes the first one's checkpoint, precision and clock."""
    checkpoint, name, dtype = ranks.from_leader((own, folder.path.name, machine.dtype))
    assert checkpoint
    if (checkpoint.state.data_digest, name) != (prepare.data_digest(found), folder.path.name):
        raise UnetkitError(
            f"Rank {ranks.number} has other data or another --out than rank 0. Give all the same."
        )
    clock.add(ranks.from_leader(clock.spent) - clock.spent)
    return checkpoint, Machine(machine.device, dtype)


def complete(session: Session, init: Model | None = None) -> tuple[TrainingResult | None, list[Preview]]:
    """Take a run from its checkpoint to its model and report, which only the first rank gets."""
    folder = session.folder
    _announce(session)
    try:
        session.prepare()
        with stop_requests() as stop:
            session.train(init, stop)
        return _conclude(session) if session.ranks.leads else (None, [])
    except KeyboardInterrupt:
        if folder.model.exists():
            log.warning("Stopped. %s can be used as it is, and --resume goes on.", folder.model)
        raise
    except torch.OutOfMemoryError as error:
        raise UnetkitError(
            f"{session.machine.device} ran out of memory. Free it, or lower training.batch or patch in "
            f"{folder.plan} and start a new run with --config."
        ) from error
    finally:
        folder.clear_cache(session.ranks.number)


def _conclude(session: Session) -> tuple[TrainingResult, list[Preview]]:
    folder, outcome = session.folder, session.validate()
    outcome.model.save(folder.model)
    if outcome.scores:
        write_text(folder.scores, to_json(outcome.scores.to_dict() | {"tables": outcome.tables}))
        write_csv(folder.cases, outcome.scores.case_rows())
    shown = previews(outcome)
    write_report(folder.report, outcome, shown)
    folder.checkpoint.unlink()
    return outcome, shown


def _announce(session: Session) -> None:
    plan, ranks = session.plan, session.ranks
    log.info(
        "Plan: %s in %dD%s, images %s, %d patches of %s a step, on %s. The reasons are in %s.",
        plan.model if plan.model != "auto" else plan.network.architecture,
        plan.network.spatial_dims,
        f" with the encoder {plan.network.encoder}" * bool(plan.network.encoder),
        grid_text(plan.preprocessing),
        plan.training.batch,
        size_text(plan.training.patch),
        f"each of {ranks.count} ranks with {session.machine.device.type}"
        if ranks.count > 1
        else session.machine,
        session.folder.plan,
    )
