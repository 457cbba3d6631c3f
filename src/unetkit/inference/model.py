"""A trained model: the whole pipeline from an image to its mask."""

import hashlib
import logging
import os
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unetkit import io
from unetkit.config.model_metadata import ModelMetadata, read_model, write_model
from unetkit.config.plan import PredictionSettings, check_level
from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image
from unetkit.inference.ensemble import Ensemble, check_agreement
from unetkit.inference.memory.outputs import RequestedOutputs
from unetkit.inference.pipeline import Pipeline, Result
from unetkit.inference.predictor import RUNTIME_BYTES, Predictor
from unetkit.io.options import ReadOptions
from unetkit.runtime.select import open_runtimes
from unetkit.util.tensor_file import Weights

if TYPE_CHECKING:
    from unetkit.networks.base import Network

log = logging.getLogger(__name__)

ImageSource = str | os.PathLike[str] | Image | np.ndarray
_LARGE_IMAGE_BYTES = 2**27


class Model:
    def __init__(self, card: ModelMetadata, members: list[Weights]) -> None:
        self.card = card
        self.members = members
        self._pipeline: tuple[object, Pipeline] | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(Path(path), self.card, self.members)

    @cached_property
    def network(self) -> "Network":
        """A plain float32 copy of the network (an ensemble's first), for your own code."""
        from unetkit.runtime.torch_runtime import build_network

        return build_network(self.card, self.members[0])

    def predict(
        self,
        source: ImageSource,
        *,
        level: int | None = None,
        tta: bool = False,
        ensemble: "Models" = (),
        memory: str | int | None = None,
        device: str | None = None,
    ) -> Image:
        """The mask of a file, an `Image` or, for a picture model, an (H, W[, C]) array.

        The probabilities of the models in `ensemble` are averaged with this one's.
        """
        pipeline, result = self._run(source, RequestedOutputs(), level, tta, ensemble, memory, device)
        for departure in pipeline.departures(result.image):
            log.warning("%s: %s.", result.image.name, departure)
        return result.mask

    def probabilities(
        self,
        source: ImageSource,
        *,
        level: int | None = None,
        tta: bool = False,
        ensemble: "Models" = (),
        memory: str | int | None = None,
        device: str | None = None,
    ) -> Image:
        """As `predict`, but with one channel of probabilities for each foreground class."""
        outputs = RequestedOutputs(probabilities=True)
        found = self._run(source, outputs, level, tta, ensemble, memory, device)[1].probabilities
        assert found is not None
        return found

    def run(self, image: Image, predictor: Predictor) -> Result:
        return Pipeline(lambda: Ensemble([predictor]), 0, None).run(image, RequestedOutputs())

    def pipeline(
        self,
        level: int | None = None,
        tta: bool = False,
        ensemble: "Models" = (),
        memory: str | int | None = None,
        device: str | None = None,
        image_bytes: int = 0,
    ) -> Pipeline:
        """The last one is kept, with its networks ready to run."""
        others = load_all(ensemble)
        key, models = (level, tta, tuple(others), memory, device), [self, *others]
        if self._pipeline is None or self._pipeline[0] != key:
            check_agreement([model.card for model in models])
            if (memory is not None or image_bytes > _LARGE_IMAGE_BYTES) and "torch" not in sys.modules:
                _compile_apart(models, level, device)
            weight_bytes = sum(a.nbytes for model in models for each in model.members for a in each.values())

            def open_ensemble() -> Ensemble:
                return Ensemble([model.predictor(level, tta, device) for model in models])

            self._pipeline = key, Pipeline(open_ensemble, weight_bytes, memory)
        return self._pipeline[1]

    def predictor(
        self, level: int | None = None, tta: bool = False, device: str | None = None, compiled: bool = True
    ) -> Predictor:
        card = self.card
        if level is not None:
            check_level(card.network, level)
            card = self.with_prediction(card.prediction.model_copy(update={"level": level})).card
        return Predictor(card, open_runtimes(card, self.members, device, RUNTIME_BYTES, compiled), tta)

    def __reduce__(self) -> tuple[type["Model"], tuple[ModelMetadata, list[Weights]]]:
        """Runtimes stay behind when a model is sent to a worker."""
        return Model, (self.card, self.members)

    def with_prediction(self, prediction: PredictionSettings) -> "Model":
        return Model(self.card.model_copy(update={"prediction": prediction}), self.members)

    def digest(self) -> str:
        digest = hashlib.sha256(self.card.stored_json.encode())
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

    def _run(self, source: ImageSource, outputs: RequestedOutputs, *options: Any) -> tuple[Pipeline, Result]:
        axes, path = self.card.preprocessing.axes, None
        if isinstance(source, str | os.PathLike):
            image = io.read_header_only([path := Path(source)], ReadOptions(axes))
        else:
            image = source if isinstance(source, Image) else self._wrapped(source)
        pipeline = self.pipeline(*options, image_bytes=image.array.nbytes)  # type: ignore[misc]
        with pipeline.admitted(image, outputs):
            return pipeline, pipeline.run(io.read(path, axes) if path else image, outputs)

    def _wrapped(self, source: np.ndarray) -> Image:
        settings = self.card.preprocessing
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


Models = Model | str | os.PathLike[str] | Sequence[Model | str | os.PathLike[str]]


def load_all(models: Models) -> list[Model]:
    listed = [models] if isinstance(models, Model | str | os.PathLike) else models
    return [each if isinstance(each, Model) else load(each) for each in listed]


def _compile_apart(models: Sequence[Model], level: int | None, device: str | None) -> None:
    """Fill the cache from another process, or torch would take half a gigabyte of this one for good.

    Whatever goes wrong there goes wrong again here, with its message.
    """
    import pickle
    import subprocess

    code = (
        "import pickle, sys\nfor model, *options in pickle.load(sys.stdin.buffer): model.predictor(*options)"
    )
    orders = pickle.dumps([(model, level, False, device) for model in models])
    subprocess.run([sys.executable, "-P", "-c", code], input=orders, capture_output=True, check=False)
