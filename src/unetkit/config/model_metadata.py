"""The model file: safetensors weights, with the rest of the pipeline as versioned JSON in the metadata."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError

from unetkit.config.migrations import FORMAT, migrate
from unetkit.config.plan import PredictionSettings
from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding
from unetkit.labels.scheme import LabelScheme
from unetkit.networks.spec import NetworkSpec
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.preprocessing.targets import Separation, Targets
from unetkit.preprocessing.training_ranges import TrainingRanges
from unetkit.settings import Settings, describe_errors
from unetkit.util.tensor_file import (
    UNREADABLE,
    Weights,
    in_number_order,
    numbered,
    read_groups,
    write_groups,
)

MODEL_FILE = "model.safetensors"
_KEY = "unetkit"


class ModelMetadata(Settings):
    """All that a model knows except its weights. It holds no path and no name of a patient or a case."""

    format: int = FORMAT  # of the file that it was read from
    model: str
    network: NetworkSpec
    preprocessing: Preprocessing
    labels: LabelScheme
    separation: Separation | None
    prediction: PredictionSettings
    patch: tuple[PositiveInt, ...]
    flip_axes: tuple[NonNegativeInt, ...]  # the flips of training, which prediction may also use
    files_per_case: PositiveInt  # the number of files that hold the channels of one image
    channel_names: tuple[str, ...] = ()  # empty if the training images did not name them
    modality: str | None = None
    field_of_view: bool  # whether it learned only inside such masks
    domain: TrainingRanges
    learned_from: tuple[str, ...]  # content hashes of the training cases
    steps: NonNegativeInt
    validation_dice: dict[str, float | None] = Field(default_factory=dict)  # by class

    @property
    def targets(self) -> Targets:
        return Targets(self.labels, self.separation, dims=self.preprocessing.image_dims)

    @property
    def softmax(self) -> bool:
        """Whether the network's first output is the background's. If not, each has a sigmoid."""
        return self.network.out_channels > self.targets.planes

    @cached_property
    def stored_json(self) -> str:
        """The text of the file that this was read from, or else the text that would be written.

        A model's digest rests on it, so that no later format makes the model's masks look out of date.
        """
        return self.model_dump_json()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        if update:
            vars(copy).pop("stored_json", None)
        return copy


def write_model(path: Path, card: ModelMetadata, members: list[Weights]) -> None:
    """Write a model file in today's format. `members` are the networks of an ensemble; most have one."""
    write_groups(path, numbered(members), _KEY, card.model_copy(update={"format": FORMAT}).stored_json)


def read_model(path: Path) -> tuple[ModelMetadata, list[Weights]]:
    """Return the metadata and weights of a model file or a run folder. Nothing in the file is executed."""
    if path.is_dir():
        path /= MODEL_FILE
    if not path.is_file():
        remedy = "Give a run folder or a model file from `unetkit train`."
        raise UnetkitError(Finding("no_model", f"There is no model at {path}.", remedy, [path]))
    try:
        groups, text = read_groups(path, _KEY)
        with naming(path):
            card, members = _parse(text), in_number_order(groups)
    except UNREADABLE as error:
        cause = describe_errors(error) if isinstance(error, ValidationError) else error
        finding = f"{path} is not a unetkit model, or it is cut short ({cause})."
        remedy = f"Copy the {MODEL_FILE} of a run again. Pickles (.pt, .pth) are never opened."
        raise UnetkitError(Finding("damaged_model", finding, remedy, [path])) from error
    if not members or not all(np.isfinite(array).all() for m in members for array in m.values()):
        finding = f"{path} is damaged: its weights are missing or not finite."
        raise UnetkitError(Finding("damaged_model", finding, "Copy it again.", [path]))
    return card, members


def _parse(text: str) -> ModelMetadata:
    stored = json.loads(text)
    file_format = stored["format"]
    card = ModelMetadata.model_validate(migrate("model", stored) | {"format": file_format})
    vars(card)["stored_json"] = text
    return card
