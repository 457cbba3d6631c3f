"""A trained model: the whole pipeline from an image to its mask."""

import hashlib
import logging
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unetkit import io
from unetkit.data.labels import Annotation
from unetkit.errors import UnetkitError, naming
from unetkit.inference import postprocess
from unetkit.inference.model_file import Card, read_model, write_model
from unetkit.inference.predictor import Predictor
from unetkit.inference.runtime import open_runtimes
from unetkit.inference.tensor_file import Weights
from unetkit.io import Image
from unetkit.planning.plan import Prediction, check_level

if TYPE_CHECKING:
    from unetkit.networks.base import Network

log = logging.getLogger(__name__)

ImageSource = str | os.PathLike[str] | Image | np.ndarray
DEFAULT_MEMORY = "1G"


@dataclass(frozen=True)
class Result:
    """Everything that one prediction gives."""

    card: Card
    image: Image
    scores: np.ndarray  # on the working grid
    inside: np.ndarray | None = None  # the field of view, on the image's grid

    @cached_property
    def annotation(self) -> Annotation:
        found = postprocess.annotate(self.scores, self.image, self.card.targets)
        return found if self.inside is None else postprocess.within(found, self.inside)

    @property
    def mask(self) -> Image:
        return self.image.with_array(self.card.labels.encode(self.annotation))

    @property
    def probabilities(self) -> Image:
        found = postprocess.probabilities(self.scores, self.image, self.card.targets)
        return found if self.inside is None else found.with_array(found.array * self.inside[..., None])

    @property
    def uncertainty(self) -> float:
        return postprocess.uncertainty(self.scores, self.card.targets)

    @property
    def departures(self) -> list[str]:
        """How the image differs from those that the model learned from."""
        return self.card.domain.departures(self.image, size_matters=self.card.preprocessing.size is not None)


class Model:
    def __init__(self, card: Card, members: list[Weights]) -> None:
        self.card = card
        self.members = members
        self._predictors: dict[tuple[object, ...], Predictor] = {}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(Path(path), self.card, self.members)

    @cached_property
    def network(self) -> "Network":
        """A plain float32 copy of the network (an ensemble's first), for your own code."""
        from unetkit.inference.torch_runtime import build_network

        return build_network(self.card, self.members[0])

    def predict(
        self,
        source: ImageSource,
        *,
        level: int | None = None,
        tta: bool = False,
        memory: str | int = DEFAULT_MEMORY,
        device: str | None = None,
    ) -> Image:
        """The mask of a file, an `Image` or, for a picture model, an (H, W[, C]) array."""
        result = self.run(self._image(source), self.predictor(level, tta, memory, device))
        for departure in result.departures:
            log.warning("%s: %s.", result.image.name, departure)
        return result.mask

    def probabilities(
        self,
        source: ImageSource,
        *,
        level: int | None = None,
        tta: bool = False,
        memory: str | int = DEFAULT_MEMORY,
        device: str | None = None,
    ) -> Image:
        """As `predict`, but with one channel of probabilities for each foreground class."""
        return self.run(self._image(source), self.predictor(level, tta, memory, device)).probabilities

    def run(self, image: Image, predictor: Predictor) -> Result:
        with naming(image.name):
            scores = predictor.scores(image)
        return Result(
            self.card, image, postprocess.clean(scores, self.card.targets, self.card.prediction.clean_up)
        )

    def predictor(
        self,
        level: int | None = None,
        tta: bool = False,
        memory: str | int = DEFAULT_MEMORY,
        device: str | None = None,
        compiled: bool = True,
    ) -> Predictor:
        key = (level, tta, memory, device, compiled)
        if key not in self._predictors:
            card = self.card
            if level is not None:
                check_level(card.network, level)
                card = self.with_prediction(card.prediction.model_copy(update={"level": level})).card
            runtimes = open_runtimes(card, self.members, device, parse_bytes(memory), compiled)
            self._predictors[key] = Predictor(card, runtimes, tta)
        return self._predictors[key]

    def with_prediction(self, prediction: Prediction) -> "Model":
        return Model(self.card.model_copy(update={"prediction": prediction}), self.members)

    def digest(self) -> str:
        digest = hashlib.sha256(self.card.model_dump_json().encode())
        for weights in self.members:
            for name in sorted(weights):
                digest.update(weights[name].data)
        return digest.hexdigest()

    def summary(self) -> list[tuple[str, str]]:
        from unetkit.inference.summary import summary

        return summary(self.card, self.members)

    def __repr__(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self.summary())

    def _repr_html_(self) -> str:
        from html import escape

        rows = (f"<tr><th>{escape(label)}</th><td>{escape(text)}</td></tr>" for label, text in self.summary())
        return f"<table>{''.join(rows)}</table>"

    def _image(self, source: ImageSource) -> Image:
        settings = self.card.preprocessing
        if isinstance(source, Image):
            return source
        if isinstance(source, str | os.PathLike):
            return io.read(Path(source), settings.axes)
        array = np.asarray(source)
        if settings.image_dims == 3 or array.ndim not in (2, 3) or not array.size:
            raise UnetkitError(
                f"A bare array must be (H, W) or (H, W, C), for a picture model; found {array.shape} for a "
                f"{settings.image_dims}D one. Wrap a volume with its geometry: Image(array, 'zyx', affine)."
            )
        if array.shape[2:] == (4,) and array.dtype.kind == "u" and settings.channels in (1, 3):
            array = array[..., :3]  # RGBA, as `read` would give it
        return Image(array, "yxc"[: array.ndim])


def load(path: str | os.PathLike[str]) -> Model:
    """Open a run folder or a model file."""
    return Model(*read_model(Path(path)))


def parse_bytes(size: str | int) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt])i?b?", str(size).strip().lower())
    count = int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1)) if match else size
    if not isinstance(count, int) or count < 1:
        raise UnetkitError(f"Cannot read the memory size {size!r}. Write it with a unit: 500M or 2G.")
    return count
