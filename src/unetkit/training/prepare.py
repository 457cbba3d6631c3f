"""From what the user asked for to the checkpoint that training starts from."""

import hashlib
from typing import get_args

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.config.plan import Plan
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.split import Split, folds, split
from unetkit.errors import UnetkitError
from unetkit.inference.model import Model
from unetkit.networks import MODEL_NAMES
from unetkit.networks.download import weights_available
from unetkit.planning.compute import ComputeBudget
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.grid import working_shapes
from unetkit.planning.overrides import Overrides
from unetkit.planning.planner import Planner, Request
from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.preprocessing.preprocess import Preprocessing, Window
from unetkit.training.state import Checkpoint, State, TrainOptions
from unetkit.util.hardware import Machine

_PLAN_KEYS = [key for key in Plan.model_fields if key != "reasons"]
_PLAN_FORMATS = get_args(Plan.model_fields["format"].annotation)


def model_and_preset(order: TrainOptions, init: Model | None = None) -> tuple[str, str | None]:
    """Checked before any data is read."""
    config = order.config or {}
    if unknown := sorted(map(str, config.keys() - set(_PLAN_KEYS))):
        raise UnetkitError(f"The plan has an unknown section `{unknown[0]}`. Use: {', '.join(_PLAN_KEYS)}.")
    if "format" in config and config["format"] not in _PLAN_FORMATS:
        raise UnetkitError(
            f"The plan has format {config['format']}, and this unetkit reads up to {max(_PLAN_FORMATS)}. "
            "Upgrade unetkit."
        )
    names = {"--model": order.model, "the plan": config.get("model"), "--init": init and init.card.model}
    given = {source: str(name) for source, name in names.items() if name}
    if len(set(given.values())) > 1:
        clash = " and ".join(f"{source} says {name}" for source, name in given.items())
        raise UnetkitError(f"Which model is meant? {clash}. Leave one out.")
    model, preset = next(iter(given.values()), "auto"), order.preset or config.get("preset")
    if model not in ("auto", *MODEL_NAMES):
        raise UnetkitError(f"There is no model called {model!r}. Choose from auto, {', '.join(MODEL_NAMES)}.")
    if preset not in (None, "paper"):
        raise UnetkitError(f"There is no preset {preset!r}. Use 'paper', or leave it out.")
    return model, preset


def first_checkpoint(
    dataset: Dataset,
    order: TrainOptions,
    budget: TimeBudget,
    machine: Machine,
    clock: Clock,
    init: Model | None,
    ranks: int = 1,
) -> Checkpoint:
    def download(encoder: str) -> bool:
        import timm  # noqa: F401  # loading it is start-up, which counts, though a download does not

        with clock.paused():
            return weights_available(encoder)

    data, compute = Fingerprint.of(dataset), ComputeBudget.of(budget, machine, order.folds or 1, ranks)

    def plan_from(*layers: Overrides) -> Plan:
        given = Overrides(order.config or {}, "Set in the plan that you gave.")
        request = Request(*model_and_preset(order, init), [*layers, given], bool(init), dataset.source.axes)
        return Planner(data, compute, machine, request, download).plan()

    plan = plan_from(_inherited(init.card, dataset, False)) if init else plan_from()
    if init and _sees_alike(init.card.preprocessing, plan.preprocessing, data):
        plan = plan_from(_inherited(init.card, dataset, True))
    inherited = init.card.learned_from if init else ()
    return Checkpoint(
        State(order=order, budget=budget, plan=plan, data_digest=data_digest(dataset), inherited=inherited)
    )


def splits(dataset: Dataset, state: State) -> list[Split]:
    seed = state.order.seed or 0
    # What an --init model learned from would flatter the score.
    inherited = set(state.inherited)
    seen = {case.group for case in dataset.cases if case.digest in inherited}
    if state.order.folds:
        if seen:
            raise UnetkitError(
                "The --init model learned from some of these cases, so folds cannot score them."
            )
        return folds(dataset.cases, state.order.folds, seed)
    unseen = [case for case in dataset.cases if case.group not in seen]
    share = state.plan.training.validation_share * (len(dataset.cases) / max(len(unseen), 1))
    held_out = split(unseen, min(share, 0.5) if seen else share, seed)[1]
    return [([case for case in dataset.cases if case not in held_out], held_out)]


def check_resumable(
    checkpoint: Checkpoint, dataset: Dataset, order: TrainOptions, init: Model | None
) -> None:
    state = checkpoint.state
    if state.inherited and state.order.folds and not init:
        raise UnetkitError("This run's folds start from an earlier model. Give the same --init again.")
    if state.data_digest != data_digest(dataset):
        raise UnetkitError(
            "The data is not what this run began with. Restore it, or give --out a new folder."
        )
    began = state.order.model_copy(update={"model": state.plan.model, "seed": state.order.seed or 0})
    for option, value in order:
        if value is not None and value != getattr(began, option):
            raise UnetkitError(
                f"This run began with another --{option}. Leave it out, or give --out a new folder."
            )


def _sees_alike(old: Preprocessing, fresh: Preprocessing, data: Fingerprint) -> bool:
    """Whether the old grid and CT window suit the new data. Class names cannot tell: most are numbers."""
    for before, now, found in zip(old.normalisation, fresh.normalisation, data.intensities, strict=True):
        low, high = found.foreground_percentiles
        if before.kind != now.kind or (
            isinstance(before, Window) and not before.low <= low <= high <= before.high
        ):
            return False
    ratios = np.median(working_shapes(data, old) / working_shapes(data, fresh), axis=0)
    return bool(old.spacing_mm) == bool(fresh.spacing_mm) and bool((np.abs(np.log2(ratios)) < 1).all())


def _inherited(card: ModelMetadata, dataset: Dataset, with_preprocessing: bool) -> Overrides:
    if (card.preprocessing.image_dims, card.preprocessing.channels) != (
        dataset.spatial_dims,
        dataset.channels,
    ):
        raise UnetkitError(
            f"The --init model takes {card.preprocessing.image_dims}D images of "
            f"{card.preprocessing.channels} channel(s), and these are {dataset.spatial_dims}D with "
            f"{dataset.channels}. Train without --init."
        )
    config = {"network": card.network.model_dump(exclude={"in_channels", "out_channels", "overlapping"})}
    kept = {"size", "spacing_mm", "scale", "normalisation"} if with_preprocessing else set()
    config["preprocessing"] = card.preprocessing.model_dump(include=kept | {"neighbour_slices"})
    return Overrides(config, "As in the --init model.")


def data_digest(dataset: Dataset) -> str:
    facts = [(case.name, case.group, case.digest, case.spacing, case.class_voxels) for case in dataset.cases]
    return hashlib.sha256(repr(facts).encode()).hexdigest()
