"""The life cycle of a run: claim its folder, start or resume, let the ranks agree, train, and finish."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from unetkit import notes
from unetkit.atomic import write_text
from unetkit.config.model_metadata import ModelMetadata, read_model
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.geometry.image import size_text
from unetkit.inference.model import Model
from unetkit.inference.summary import grid_text
from unetkit.planning.time_budget import Clock
from unetkit.training import prepare
from unetkit.training.distributed import Ranks
from unetkit.training.fine_tuning import evidence_of
from unetkit.training.session import Session, TrainingResult
from unetkit.training.storage.checkpoint import Checkpoint
from unetkit.training.storage.resume import (
    RunRequest,
    check_finished,
    data_digest,
    earlier_reading,
    resumed_checkpoint,
)
from unetkit.training.storage.run_folder import RunFolder
from unetkit.util.hardware import Machine
from unetkit.util.out_of_memory import memory_errors_explained
from unetkit.util.signals import stop_requests
from unetkit.util.tables import to_json, write_csv

log = logging.getLogger(__name__)

Reporter = Callable[[RunFolder, TrainingResult], object]
"""Writes the report of a run. It is called while the predictions for the validation cases still exist."""


def run_training(
    source: DataSource,
    folder: RunFolder,
    request: RunRequest,
    *,
    resume: bool,
    device: str | None,
    clock: Clock,
    report: Reporter,
) -> Model:
    """Take the run in `folder` to its end, and return its model. Under torchrun, every rank calls this."""
    ranks = Ranks.launched()
    machine = ranks.machine(device)
    with notes.collected(), ranks.joined(machine), ExitStack() as lock:
        prepare.model_and_preset(request.options, request.init)
        ranks.on_leader(lambda: lock.enter_context(folder.claimed(resume)))
        # A resumed run reads its data as it did before, also where an `init` model decided that.
        own = ranks.on_leader(lambda: read_model(folder.model)[0] if _is_fine_tuned(folder) else None)
        model = request.init.card if request.init else own
        if earlier := ranks.on_leader(lambda: earlier_reading(folder)):
            source, model = earlier.applied_to(source), earlier.model or model
        dataset = load_training_data(source, model, earlier.names if earlier else frozenset())
        checkpoint = ranks.on_leader(lambda: _starting_point(dataset, folder, request, machine, ranks, clock))
        if checkpoint:
            machine = _agree_with_leader(dataset, folder, machine, ranks, clock)
            complete(Session(dataset, checkpoint, folder, machine, ranks, clock), report, request.init)
        return Model(*ranks.on_leader(lambda: read_model(folder.model)))


def load_training_data(
    source: DataSource, model: ModelMetadata | None = None, learned: frozenset[str] = frozenset()
) -> Dataset:
    """Read the data set, raise one error for all its faults, and show what was found."""
    dataset = load_dataset(source, model=evidence_of(model) if model else None, learned=learned)
    raise_faults(dataset.faults)
    log.info("%d cases: %s", len(dataset.cases), dataset.layout)
    return dataset


def complete(session: Session, report: Reporter, init: Model | None = None) -> TrainingResult | None:
    """Train from the session's checkpoint, and write the run's results. Only the first rank returns them."""
    folder = session.folder
    _announce(session)
    less_memory = (
        f"Free some memory on {session.machine.device}, or lower training.batch or training.patch in "
        f"{folder.plan} and start a new run with {option('config')}."
    )
    try:
        with memory_errors_explained(less_memory):
            session.prepare()
            with stop_requests() as stop:
                session.train(init, stop)
            return _finish(session, report) if session.ranks.leads else None
    except KeyboardInterrupt:
        if folder.model.exists():
            finding = f"Stopped. {folder.model} can be used as it is."
            notes.tell(Finding("stopped", finding, f"Add {option('resume', True)} to go on.", [folder.model]))
        raise
    finally:
        folder.clear_cache(session.ranks.number)


def _is_fine_tuned(folder: RunFolder) -> bool:
    state = (
        Checkpoint.read(folder.checkpoint).state if folder.checkpoint.exists() else folder.read_final_state()
    )
    return bool(state and state.init_digest and folder.model.exists())


def _starting_point(
    dataset: Dataset, folder: RunFolder, request: RunRequest, machine: Machine, ranks: Ranks, clock: Clock
) -> Checkpoint | None:
    """Return the stored checkpoint, or a first one for a new run. A finished run has none."""
    if folder.finished:
        check_finished(folder, dataset, request)
        return None
    if not folder.checkpoint.exists():
        return prepare.first_checkpoint(dataset, request, machine, clock, ranks.count)
    checkpoint = resumed_checkpoint(folder, dataset, request)
    clock.add(checkpoint.state.seconds)
    return checkpoint


def _agree_with_leader(
    dataset: Dataset, folder: RunFolder, machine: Machine, ranks: Ranks, clock: Clock
) -> Machine:
    """Check that this rank has the first rank's data, and take over its clock and its precision."""
    own = data_digest(dataset), folder.path.name
    leaders, dtype = ranks.from_leader((own, machine.dtype))
    if own != leaders:
        raise UnetkitError(
            Finding(
                "ranks_differ",
                f"Rank {ranks.number} has other data or another {option('out')} than rank 0.",
                "Give all ranks the same.",
            )
        )
    clock.add(ranks.from_leader(clock.spent) - clock.spent)
    return Machine(machine.device, dtype)


def _finish(session: Session, report: Reporter) -> TrainingResult:
    folder, result = session.folder, session.validate()
    result.notes = list(dict.fromkeys([*session.dataset.notes, *notes.so_far()]))
    result.model.save(folder.model)
    if result.scores:
        write_text(
            folder.scores, to_json(result.scores.to_dict() | {"tables": result.tables, "notes": result.notes})
        )
        write_csv(folder.cases, result.scores.case_rows())
    report(folder, result)
    session.write_log()  # another program may have held it open until now
    folder.finish(session.state)
    return result


def _announce(session: Session) -> None:
    plan, ranks, machine = session.plan, session.ranks, session.machine
    if session.state.steps:
        log.info("Resuming at step %d.", session.state.steps)
    log.info(
        "Plan: %s in %dD%s, images %s, %d patches of %s a step, on %s. The reasons are in %s.",
        plan.model if plan.model != "auto" else plan.network.architecture,
        plan.network.spatial_dims,
        f" with the encoder {plan.network.encoder}" if plan.network.encoder else "",
        grid_text(plan.preprocessing),
        plan.training.batch,
        size_text(plan.training.patch),
        f"each of {ranks.count} ranks with {machine.device.type}" if ranks.count > 1 else machine,
        session.folder.plan,
    )
