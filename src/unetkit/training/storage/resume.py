"""The checks that a stored run is the one that the user asks for, before it resumes or is returned."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unetkit import notes
from unetkit.config.model_metadata import ModelMetadata, read_model
from unetkit.config.plan_file import is_edited, read_plan
from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.source import DataSource
from unetkit.dataset.splitting.earlier_groups import earlier_groups
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.model import Model
from unetkit.labels.record import label_of
from unetkit.planning.time_budget import TimeBudget
from unetkit.training.storage.checkpoint import Checkpoint, State, TrainOptions
from unetkit.training.storage.run_folder import RunFolder
from unetkit.util.tensor_file import UNREADABLE

_NEW_FOLDER = f"give {option('out')} a new folder"
_CHANNEL_SUFFIX = "_0000"
"""Formats 1 and 2 kept this in the names of nnU-Net cases with one channel."""


@dataclass(frozen=True)
class RunRequest:
    """What the user asks of a run. A stored run supplies whatever is None here."""

    options: TrainOptions
    budget: TimeBudget | None = None
    init: Model | None = None


@dataclass(frozen=True)
class EarlierReading:
    """What a run of format 1 or 2 shows of how it read its data. Such a run kept no record."""

    names: frozenset[str]
    """The cases that it learned from or validated on."""
    model: ModelMetadata | None

    def applied_to(self, source: DataSource) -> DataSource:
        """Return the source with the run's own background, unless the user names one."""
        labels = self.model.labels if self.model else None
        if not labels or source.background is not None or source.ignore is not None:
            return source
        background = label_of(labels.background, "colours" if labels.colours else "values")
        return source.model_copy(update={"background": background}) if labels.values else source


def earlier_reading(folder: RunFolder) -> EarlierReading | None:
    """Return how the run in `folder` read its data, or None unless it began in format 1 or 2."""
    if not (split := folder.read_split()):
        return None
    state = (
        Checkpoint.read(folder.checkpoint).state if folder.checkpoint.exists() else folder.read_final_state()
    )
    if state and state.class_names is not None:
        return None
    names = frozenset(name for fold in split for part in fold for name in part)
    return EarlierReading(names, read_model(folder.model)[0] if folder.model.exists() else None)


def data_digest(dataset: Dataset) -> str:
    """Return a hash that changes when a case, its patient, its image or its labels change."""
    return _digest(dataset.cases, [case.group for case in dataset.cases])


def _digest(cases: Sequence[CaseInfo], groups: Sequence[str], suffix: str = "") -> str:
    facts = [
        (case.name + suffix, group + suffix, case.digest, case.spacing, case.class_voxels)
        for case, group in zip(cases, groups, strict=True)
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _earlier_cases(dataset: Dataset, names: Collection[str]) -> list[CaseInfo]:
    """Return the cases as a run of format 1 or 2 saw them. It did not use the user's validation part."""
    by_name = {case.name: case for case in (*dataset.cases, *dataset.withheld)}
    return [by_name[name] for name in dataset.read_cases if by_name[name].part == "train" or name in names]


def _renamed(dataset: Dataset, names: Sequence[str]) -> list[str]:
    return [name if name in dataset.read_cases else name.removesuffix(_CHANNEL_SUFFIX) for name in names]


def _check_same_data(folder: RunFolder, state: State, dataset: Dataset) -> None:
    """Raise an error unless the run began with this data, and give the state the run's own split."""
    state.stored_split = [(_renamed(dataset, a), _renamed(dataset, b)) for a, b in folder.read_split()]
    names = {name for fold in state.stored_split for part in fold for name in part}
    digests = {data_digest(dataset)}
    cases = dataset.cases
    if state.class_names is None:  # formats 1 and 2, whose split cannot be made again
        if not names:
            raise _refusal(folder, f"{folder.split} is missing or damaged.", f"Restore it, or {_NEW_FOLDER}.")
        cases = _earlier_cases(dataset, names)
        digests = {
            _digest(cases, earlier_groups(dataset, cases, manifest), suffix)
            for manifest in (True, False)
            for suffix in ("", _CHANNEL_SUFFIX)
        }
    if state.data_digest not in digests or not names <= {case.name for case in cases}:
        raise _other_data(folder)


def resumed_checkpoint(folder: RunFolder, dataset: Dataset, request: RunRequest) -> Checkpoint:
    """Return the checkpoint of the unfinished run in `folder`, with the request's budget if it has one."""
    checkpoint = Checkpoint.read(folder.checkpoint)
    state = checkpoint.state
    if state.inherited and state.options.folds and not request.init:
        remedy = f"Give the same {option('init')} again."
        raise _refusal(folder, "This run's folds start from an earlier model.", remedy)
    _check_same_run(folder, state, dataset, request)
    state.budget = request.budget or state.budget
    return checkpoint


def check_finished(folder: RunFolder, dataset: Dataset, request: RunRequest) -> State | None:
    """Raise an error unless the finished run in `folder` answers the request. Return its state, if kept."""
    state = folder.read_final_state()
    if state:
        _check_same_run(folder, state, dataset, request)
        _check_budget_is_spent(folder, request.budget, state.steps, state.budget.seconds or state.seconds)
    else:
        _check_run_without_state(folder, dataset, request)
    return state


def _check_same_run(folder: RunFolder, state: State, dataset: Dataset, request: RunRequest) -> None:
    _check_same_data(folder, state, dataset)
    labels = (state.label_kind, state.class_names)
    if state.label_kind and labels != (dataset.scheme.kind, tuple(dataset.scheme.names)):
        raise _refusal(
            folder,
            f"This run began with other labels: {state.label_kind} ({', '.join(state.class_names or ())}).",
            f"Give the same label options again, or {_NEW_FOLDER}.",
        )
    began = {"model": state.plan.model, "preset": state.plan.preset, "seed": state.options.seed or 0}
    _check_options(folder, request.options, dict(state.options) | began)
    if (init := request.init) and not (
        init.digest() == state.init_digest if state.init_digest else init.card.learned_from == state.inherited
    ):
        raise _other_option(folder, "init")
    if is_edited(folder.plan, state.plan):
        raise _refusal(
            folder,
            f"{folder.plan} was edited, but a run keeps the plan that it began with.",
            f"Undo the edit, or start a new run with {option('config')}.",
        )


def _check_options(folder: RunFolder, options: TrainOptions, began: Mapping[str, Any]) -> None:
    for name, value in options:
        if value is not None and value != began[name]:
            raise _other_option(folder, name)


def _check_budget_is_spent(folder: RunFolder, budget: TimeBudget | None, steps: int, seconds: float) -> None:
    """The learning rate has reached zero, so a finished run cannot use a larger budget."""
    if budget and ((budget.steps or 0) > steps or (budget.seconds or 0) > seconds):
        raise _refusal(
            folder,
            f"The run in {folder.path} is complete, and it had a smaller budget than this one.",
            f"To train for longer, {_NEW_FOLDER}. With {option('init')}, the new run starts from this model.",
        )
    notes.tell(
        Finding(
            "run_complete",
            f"The run in {folder.path} is already complete, after {steps:,} steps.",
            files=[folder.path],
        )
    )


def _check_run_without_state(folder: RunFolder, dataset: Dataset, request: RunRequest) -> None:
    """Check a finished run of format 1 or 2 against what its other files say."""
    card, members = read_model(folder.model)
    try:
        plan, fold = read_plan(folder.plan), json.loads(folder.split.read_bytes())["folds"][0]
        seeds = re.findall(r"\(seed (\d+)\)", folder.report.read_text("utf-8"))
        # Its time budget is not stored. Validation had at most half of it, and the log has the rest.
        seconds = 2 * float(folder.log.read_text("utf-8").split()[-1].split(",")[2])
    except (*UNREADABLE, IndexError, UnetkitError) as error:
        raise _refusal(
            folder,
            f"{folder.path} holds a model, but neither a checkpoint nor the files of a complete run.",
            f"The model can be used as it is. To train, {_NEW_FOLDER}.",
        ) from error
    if not _has_learned_from(
        card, dataset, _renamed(dataset, fold["training"]), _renamed(dataset, fold["validation"])
    ):
        raise _other_data(folder)
    config = request.options.config
    began = {
        "model": card.model,
        "preset": plan.get("preset"),
        "seed": int(seeds[-1]) if seeds else None,
        "folds": len(members),
        "config": config if _is_part_of(config, plan) else None,
    }
    _check_options(folder, request.options, began)
    if request.init and not set(request.init.card.learned_from) <= set(card.learned_from):
        raise _other_option(folder, "init")
    _check_budget_is_spent(folder, request.budget, card.steps, seconds)


def _has_learned_from(
    card: ModelMetadata, dataset: Dataset, training: list[str], held_out: list[str]
) -> bool:
    digests = {case.name: case.digest for case in _earlier_cases(dataset, {*training, *held_out})}
    return digests.keys() == {*training, *held_out} and {digests[name] for name in training} <= set(
        card.learned_from
    )


def _is_part_of(part: object, whole: object) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_part_of(value, whole[key]) for key, value in part.items())
    return part == whole


def _other_data(folder: RunFolder) -> UnetkitError:
    return _refusal(folder, "The data is not what this run began with.", f"Restore it, or {_NEW_FOLDER}.")


def _other_option(folder: RunFolder, name: str) -> UnetkitError:
    return _refusal(
        folder, f"This run began with another {option(name)}.", f"Leave it out, or {_NEW_FOLDER}."
    )


def _refusal(folder: RunFolder, finding: str, remedy: str) -> UnetkitError:
    return UnetkitError(Finding("cannot_resume", finding, remedy, [folder.path]))
