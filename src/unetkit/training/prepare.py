"""Turning the user's options into a plan, a split and the checkpoint that training starts from."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.config.migrations import migrate
from unetkit.config.model_metadata import ModelMetadata
from unetkit.config.plan import Plan
from unetkit.config.plan_file import read_plan
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.splitting.split import Split, folds, seen_groups, split
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.model import Model
from unetkit.networks import MODEL_NAMES
from unetkit.networks.download import weights_file
from unetkit.notes import tell
from unetkit.planning.compute import ComputeBudget
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.grid import working_shapes
from unetkit.planning.overrides import Overrides
from unetkit.planning.planner import Planner, Request
from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.preprocessing.normalisation import Window
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.training.storage.checkpoint import Checkpoint, State, TrainOptions
from unetkit.training.storage.resume import RunRequest, data_digest
from unetkit.util.hardware import Machine

_PLAN_KEYS = [key for key in Plan.model_fields if key != "reasons"]


def train_options(
    model: str | None,
    preset: str | None,
    seed: int | None,
    folds: int | None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None,
) -> TrainOptions:
    """Check the options of `unetkit.train`, and read the plan file if `config` names one."""
    if seed is not None and not 0 <= seed < 2**32:
        raise _bad_option(f"{option('seed')} must lie between 0 and {2**32 - 1}, not {seed}.")
    if folds is not None and folds < 2:
        raise _bad_option(f"{option('folds')} must be at least 2, not {folds}.")
    plan = None
    if config is not None:
        values = config if isinstance(config, Mapping) else read_plan(Path(config))
        # A checkpoint keeps the values as JSON, and a resumed run must find the two equal.
        plan = migrate("plan", json.loads(json.dumps(dict(values), default=str)))
    return TrainOptions(model=model, preset=preset, seed=seed, folds=folds, config=plan)


def model_and_preset(options: TrainOptions, init: Model | None = None) -> tuple[str, str | None]:
    """Return the method and the preset that the options ask for. This needs no data, so it fails early."""
    config = options.config or {}
    if unknown := sorted(map(str, config.keys() - set(_PLAN_KEYS))):
        raise _bad_option(
            f"The plan has an unknown section `{unknown[0]}`.", f"Use: {', '.join(_PLAN_KEYS)}."
        )
    names = {
        option("model"): options.model,
        "the plan": config.get("model"),
        option("init"): init and init.card.model,
    }
    given = {source: str(name) for source, name in names.items() if name}
    if len(set(given.values())) > 1:
        clash = " and ".join(f"{source} says {name}" for source, name in given.items())
        raise _bad_option(f"Which model is meant? {clash}.", "Leave one out.")
    model, preset = next(iter(given.values()), "auto"), options.preset or config.get("preset")
    if model not in ("auto", *MODEL_NAMES):
        raise _bad_option(
            f"There is no model called {model!r}.", f"Choose from auto, {', '.join(MODEL_NAMES)}."
        )
    if preset not in (None, "paper"):
        raise _bad_option(f"There is no preset {preset!r}.", "Use 'paper', or leave it out.")
    return model, preset


def first_checkpoint(
    dataset: Dataset, asked: RunRequest, machine: Machine, clock: Clock, ranks: int = 1
) -> Checkpoint:
    """Plan a new run, and return its checkpoint before the first step."""
    options, budget, init = asked.options, asked.budget or TimeBudget.of(None, None), asked.init

    def download(encoder: str) -> bool:
        import timm  # noqa: F401  # loading it is start-up, which counts, though a download does not

        with clock.paused():
            return weights_file(encoder).exists()

    data, compute = Fingerprint.of(dataset), ComputeBudget.of(budget, machine, options.folds or 1, ranks)

    def plan_from(*layers: Overrides) -> Plan:
        given = Overrides(options.config or {}, "Set in the plan that you gave.")
        request = Request(*model_and_preset(options, init), [*layers, given], bool(init), dataset.source.axes)
        return Planner(data, compute, machine, request, download).plan()

    plan = plan_from(_inherited(init.card, dataset, False)) if init else plan_from()
    if init and _still_suits(init.card.preprocessing, plan.preprocessing, data):
        plan = plan_from(_inherited(init.card, dataset, True))
    state = State(
        options=options,
        budget=budget,
        plan=plan,
        data_digest=data_digest(dataset),
        label_kind=dataset.scheme.kind,
        class_names=dataset.scheme.names,
        init_digest=init.digest() if init else None,
        inherited=init.card.learned_from if init else (),
    )
    return Checkpoint(state)


def splits(dataset: Dataset, state: State) -> list[Split]:
    """Return the training cases and the validation cases of each fold."""
    if state.stored_split:
        by_name = {case.name: case for case in (*dataset.cases, *dataset.withheld)}
        return [
            ([by_name[name] for name in training], [by_name[name] for name in held_out])
            for training, held_out in state.stored_split
        ]
    # The patients that the `init` model learned from would make the score too high.
    seen = seen_groups(dataset.cases, state.inherited)
    seed = state.options.seed or 0
    if not state.options.folds:
        cases = [replace(case, can_validate=False) if case.group in seen else case for case in dataset.cases]
        return [split(cases, state.plan.training.validation_share, seed)]
    if seen:
        raise _bad_option(
            f"The {option('init')} model learned from some of these cases, so folds cannot score them.",
            f"Leave out {option('folds')}.",
        )
    if any(case.part == "validation" for case in dataset.cases):
        finding = "The folds are made from the training part and the validation part together."
        tell(Finding("parts_pooled", finding, f"To validate on your own part, leave out {option('folds')}."))
    return folds(dataset.cases, state.options.folds, seed)


def _still_suits(old: Preprocessing, fresh: Preprocessing, data: Fingerprint) -> bool:
    """Return whether the old grid and CT window suit the new data, judged by the images alone."""
    for before, now, found in zip(old.normalisation, fresh.normalisation, data.intensities, strict=True):
        low, high = found.foreground_percentiles
        if isinstance(before, Window) != isinstance(now, Window) or (
            isinstance(before, Window) and before != now and not before.low <= low <= high <= before.high
        ):
            return False
    ratios = np.median(working_shapes(data, old) / working_shapes(data, fresh), axis=0)
    return bool(old.spacing_mm) == bool(fresh.spacing_mm) and bool((np.abs(np.log2(ratios)) < 1).all())


def _inherited(card: ModelMetadata, dataset: Dataset, with_preprocessing: bool) -> Overrides:
    """Return the settings that a fine-tuned model takes over from the model with this metadata."""
    if (card.preprocessing.image_dims, card.preprocessing.channels) != (
        dataset.spatial_dims,
        dataset.channels,
    ):
        raise UnetkitError(
            Finding(
                "init_does_not_fit",
                f"The {option('init')} model takes {card.preprocessing.image_dims}D images of "
                f"{card.preprocessing.channels} channel(s), and these are {dataset.spatial_dims}D with "
                f"{dataset.channels}.",
                f"Train without {option('init')}.",
            )
        )
    config = {"network": card.network.model_dump(exclude={"in_channels", "out_channels", "overlapping"})}
    kept = {"size", "spacing_mm", "scale", "normalisation"} if with_preprocessing else set()
    config["preprocessing"] = card.preprocessing.model_dump(
        include=kept | {"neighbour_slices", "extra_windows"}
    )
    if card.separation and dataset.scheme.label_kind.has_objects:
        config["training"] = {"separation": card.separation}
    return Overrides(config, "As in the model that is fine-tuned.")


def _bad_option(finding: str, remedy: str = "") -> UnetkitError:
    return UnetkitError(Finding("bad_option", finding, remedy))
