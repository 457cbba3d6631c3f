"""From what the user asked for to the checkpoint that training starts from."""

import hashlib

from unetkit.data.split import Split, folds, split
from unetkit.data.survey import Survey
from unetkit.errors import UnetkitError
from unetkit.inference.model import Model
from unetkit.networks import MODEL_NAMES
from unetkit.networks.weights import weights_available
from unetkit.planning.budget import Budget, Clock
from unetkit.planning.choices import Layer
from unetkit.planning.effort import Effort
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.machine import Machine
from unetkit.planning.planner import Planner, Request
from unetkit.training.state import Checkpoint, Order, State

_PLAN_KEYS = ("format", "model", "preset", "preprocessing", "network", "training", "prediction")


def model_and_preset(order: Order, init: Model | None = None) -> tuple[str, str | None]:
    """Checked before any data is read."""
    config = order.config or {}
    if unknown := sorted(map(str, config.keys() - set(_PLAN_KEYS))):
        raise UnetkitError(f"The plan has an unknown section `{unknown[0]}`. Use: {', '.join(_PLAN_KEYS)}.")
    if config.get("format", 1) != 1:
        raise UnetkitError(
            f"The plan has format {config['format']}, and this unetkit reads 1. Upgrade unetkit."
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
    survey: Survey, order: Order, budget: Budget, machine: Machine, clock: Clock, init: Model | None
) -> Checkpoint:
    def download(encoder: str) -> bool:
        import timm  # noqa: F401  # loading it is start-up, which counts, though a download does not

        with clock.paused():
            return weights_available(encoder)

    layers = [Layer(order.config or {}, "Set in the plan that you gave.")]
    if init:
        layers.insert(0, _inherited(init, survey))
    request = Request(
        *model_and_preset(order, init), layers, fine_tuning=init is not None, axes=survey.source.axes
    )
    effort = Effort.of(budget, machine, order.folds or 1)
    plan = Planner(Fingerprint.of(survey), effort, machine, request, download).plan()
    inherited = init.card.learned_from if init else ()
    return Checkpoint(
        State(order=order, budget=budget, plan=plan, data_digest=_digest(survey), inherited=inherited)
    )


def splits(survey: Survey, state: State) -> list[Split]:
    seed = state.order.seed or 0
    if state.order.folds:
        return folds(survey.cases, state.order.folds, seed)
    return [split(survey.cases, state.plan.training.validation_share, seed)]


def check_resumable(checkpoint: Checkpoint, survey: Survey, order: Order, init: Model | None) -> None:
    state = checkpoint.state
    if state.inherited and state.order.folds and not init:
        raise UnetkitError("This run's folds start from an earlier model. Give the same --init again.")
    if state.data_digest != _digest(survey):
        raise UnetkitError(
            "The data is not what this run began with. Restore it, or give --out a new folder."
        )
    began = state.order.model_copy(update={"model": state.plan.model, "seed": state.order.seed or 0})
    for option, value in order:
        if value is not None and value != getattr(began, option):
            raise UnetkitError(
                f"This run began with another --{option}. Leave it out, or give --out a new folder."
            )


def _inherited(init: Model, survey: Survey) -> Layer:
    card = init.card
    if (card.preprocessing.image_dims, card.preprocessing.channels) != (survey.spatial_dims, survey.channels):
        raise UnetkitError(
            f"The --init model takes {card.preprocessing.image_dims}D images of "
            f"{card.preprocessing.channels} channel(s), and these are {survey.spatial_dims}D with "
            f"{survey.channels}. Train without --init."
        )
    config = {"network": card.network.model_dump(exclude={"in_channels", "out_channels", "overlapping"})}
    if card.labels.names == survey.scheme.names:
        config["preprocessing"] = card.preprocessing.model_dump(exclude={"assumed_spacing_mm", "axes"})
        if not any(case.spacing for case in survey.cases):
            del config["preprocessing"]["spacing_mm"]
    else:  # other classes need their own resolution and CT window
        config["preprocessing"] = {"neighbour_slices": card.preprocessing.neighbour_slices}
    return Layer(config, "As in the --init model.")


def _digest(survey: Survey) -> str:
    facts = [(case.name, case.group, case.digest, case.spacing, case.class_voxels) for case in survey.cases]
    return hashlib.sha256(repr(facts).encode()).hexdigest()
