"""Train a model within a budget."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from unetkit.analysis.tables import to_json, write_csv
from unetkit.atomic import write_text
from unetkit.data.source import DataSource, as_source
from unetkit.data.survey import Survey, survey
from unetkit.errors import UnetkitError, raise_faults
from unetkit.inference.model import Model, load
from unetkit.inference.summary import grid_text
from unetkit.io.image import size_text
from unetkit.planning.budget import Budget, Clock
from unetkit.planning.machine import Machine
from unetkit.planning.plan import Plan
from unetkit.planning.plan_file import plan_values, read_plan
from unetkit.report.overlay import Preview
from unetkit.report.training import previews, write_report
from unetkit.training import setup
from unetkit.training.loop import stop_requests
from unetkit.training.run_folder import RunFolder
from unetkit.training.session import Outcome, Session
from unetkit.training.state import Checkpoint, Order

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
    and is exactly reproducible. `config` is a plan file or a dict of some of its values.
    """
    order = make_order(model, preset, seed, folds, config)
    folder = RunFolder(Path(out))
    outcome = run(as_source(data), folder, order, given_budget(time, steps), resume, init, device, Clock())
    return outcome.model if outcome else load(folder.model)


def make_order(
    model: str | None, preset: str | None, seed: int | None, folds: int | None, config: Config | None
) -> Order:
    if seed is not None and not 0 <= seed < 2**32:
        raise UnetkitError(f"--seed must lie between 0 and {2**32 - 1}, not {seed}.")
    if folds is not None and folds < 2:
        raise UnetkitError(f"--folds must be at least 2, not {folds}.")
    values = config if config is None or isinstance(config, Mapping) else read_plan(Path(config))
    # Through JSON, as a checkpoint keeps it, so that a resumed run can compare the two.
    plain = json.loads(json.dumps(values, default=str))
    return Order(model=model, preset=preset, seed=seed, folds=folds, config=plain)


def given_budget(time: str | float | None, steps: int | None) -> Budget | None:
    return None if time is None and steps is None else Budget.of(time, steps)


def run(
    source: DataSource,
    folder: RunFolder,
    order: Order,
    budget: Budget | None,
    resume: bool,
    init: PathLike | Model | None,
    device: str | None,
    clock: Clock,
) -> Outcome | None:
    """None if there was nothing left to do."""
    folder.check_free(resume)
    if folder.finished:
        log.info("The run in %s is already complete.", folder.path)
        return None
    start = init if init is None or isinstance(init, Model) else load(init)
    setup.model_and_preset(order, start)
    machine = Machine.find(device)
    found = survey(source)
    raise_faults(found.faults)
    for note in (f"{len(found.cases)} cases: {found.layout}", *found.notes):
        log.info("%s", note)
    if folder.checkpoint.exists():
        checkpoint = Checkpoint.read(folder.checkpoint)
        setup.check_resumable(checkpoint, found, order, start)
        if folder.plan.exists() and read_plan(folder.plan) != plan_values(checkpoint.state.plan):
            raise UnetkitError(
                f"{folder.plan} was edited, but a run keeps the plan that it began with. "
                "Undo the edit, or start a new run with --config."
            )
        checkpoint.state.budget = budget or checkpoint.state.budget
        clock.add(checkpoint.state.seconds)
        log.info("Resuming at step %d.", checkpoint.state.steps)
    else:
        budget = budget or Budget.of(None, None)
        checkpoint = setup.first_checkpoint(found, order, budget, machine, clock, start)
    folder.check_free(resume)  # another run may have taken it while the data was read
    return complete(found, checkpoint, folder, machine, clock, start)[0]


def complete(
    found: Survey,
    checkpoint: Checkpoint,
    folder: RunFolder,
    machine: Machine,
    clock: Clock,
    init: Model | None = None,
) -> tuple[Outcome, list[Preview]]:
    """Take a run from its checkpoint to its model and report."""
    _announce(checkpoint.state.plan, machine, folder)
    session = Session(found, checkpoint, folder, machine, clock)
    try:
        session.prepare()
        with stop_requests() as stop:
            session.train(init, stop)
        outcome = session.validate()
        outcome.model.save(folder.model)
        if outcome.scores:
            write_text(folder.scores, to_json(outcome.scores.to_dict() | {"tables": outcome.tables}))
            write_csv(folder.cases, outcome.scores.case_rows())
        shown = previews(outcome)
        write_report(folder.report, outcome, shown)
    except KeyboardInterrupt:
        if folder.model.exists():
            log.warning("Stopped. %s can be used as it is, and --resume goes on.", folder.model)
        raise
    except torch.OutOfMemoryError as error:
        raise UnetkitError(
            f"{machine.device} ran out of memory. Free it, or lower training.batch or patch in {folder.plan} "
            "and start a new run with --config."
        ) from error
    finally:
        folder.clear_cache()
    folder.checkpoint.unlink()
    return outcome, shown


def _announce(plan: Plan, machine: Machine, folder: RunFolder) -> None:
    log.info(
        "Plan: %s in %dD%s, images %s, %d patches of %s a step, on %s. The reasons are in %s.",
        plan.model if plan.model != "auto" else plan.network.architecture,
        plan.network.spatial_dims,
        f" with the encoder {plan.network.encoder}" * bool(plan.network.encoder),
        grid_text(plan.preprocessing),
        plan.training.batch,
        size_text(plan.training.patch),
        machine,
        folder.plan,
    )
