"""The model file: safetensors weights, with the rest of the pipeline as versioned JSON in the metadata."""

import json
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError

from unetkit.config.plan import PredictionSettings
from unetkit.errors import UnetkitError
from unetkit.labels.scheme import LabelScheme
from unetkit.networks.spec import NetworkSpec
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.preprocessing.targets import Separation, Targets
from unetkit.preprocessing.training_ranges import TrainingRanges
from unetkit.settings import Settings
from unetkit.util.tensor_file import (
    UNREADABLE,
    Weights,
    in_number_order,
    numbered,
    read_groups,
    write_groups,
)

FORMAT = 2
MODEL_FILE = "model.safetensors"
_KEY = "unetkit"


class ModelMetadata(Settings):
    """Everything but the weights. It holds no path and no patient or case name."""

    format: Literal[1, 2] = 2
    model: str
    network: NetworkSpec
    preprocessing: Preprocessing
    labels: LabelScheme
    separation: Separation | None
    prediction: PredictionSettings
    patch: tuple[PositiveInt, ...]
    flip_axes: tuple[NonNegativeInt, ...]  # those it was trained with, and so may use at test time
    files_per_case: PositiveInt  # that hold the channels of one image
    channel_names: tuple[str, ...] = ()  # empty if the training images did not name them
    modality: str | None = None
    field_of_view: bool  # whether it learned only inside such masks
    domain: TrainingRanges
    learned_from: tuple[str, ...]  # content hashes
    steps: NonNegativeInt
    validation_dice: dict[str, float | None] = Field(default_factory=dict)  # by class

    @property
    def targets(self) -> Targets:
        return Targets(self.labels, self.separation)

    @property
    def softmax(self) -> bool:
        """Whether the network's first output is the background's. If not, each has a sigmoid."""
        return self.network.out_channels > self.targets.planes


def write_model(path: Path, card: ModelMetadata, members: list[Weights]) -> None:
    """`members` are the networks of an ensemble; most models have one."""
    # Even a model that was read as an earlier format now has settings that earlier releases do not know.
    write_groups(path, numbered(members), _KEY, card.model_copy(update={"format": FORMAT}).model_dump_json())


def read_model(path: Path) -> tuple[ModelMetadata, list[Weights]]:
    """Read a model file, or the one in a run folder. Nothing in it is executed."""
    if path.is_dir():
        path /= MODEL_FILE
    if not path.is_file():
        raise UnetkitError(
            f"There is no model at {path}. Give a run folder or a model file from `unetkit train`."
        )
    try:
        groups, text = read_groups(path, _KEY)
        card, members = _card(path, json.loads(text)), in_number_order(groups)
    except UNREADABLE as error:
        raise UnetkitError(
            f"{path} is not a unetkit model, or it is cut short ({error}). "
            f"Copy the {MODEL_FILE} of a run again. Pickles (.pt, .pth) are never opened."
        ) from error
    if not members or not all(np.isfinite(array).all() for m in members for array in m.values()):
        raise UnetkitError(f"{path} is damaged: its weights are missing or not finite. Copy it again.")
    return card, members


def _card(path: Path, values: dict[str, object]) -> ModelMetadata:
    if isinstance(version := values["format"], int) and version > FORMAT:
        raise UnetkitError(
            f"{path} has format {version}, and this unetkit reads up to {FORMAT}. Upgrade unetkit."
        )
    try:
        return ModelMetadata.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
