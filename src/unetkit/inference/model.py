"""A trained model: the whole pipeline from an image to its mask."""

import hashlib
import os
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from unetkit import notes
from unetkit.config.model_metadata import ModelMetadata, read_model, write_model
from unetkit.config.plan import PredictionSettings, check_level
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.inference.case_frames import frames_of
from unetkit.inference.case_image import CaseImage, FieldOfView, ImageSource, as_case
from unetkit.inference.channels import reference
from unetkit.inference.ensemble import Ensemble, check_agreement
from unetkit.inference.memory.files import RequestedOutputs
from unetkit.inference.options import PredictOptions, Threshold, channel_list, class_thresholds
from unetkit.inference.pipeline import Pipeline, Segmentation
from unetkit.inference.predictor import RUNTIME_BYTES, Predictor
from unetkit.inference.review_info import model_notes
from unetkit.io.options import ReadOptions
from unetkit.runtime.select import open_runtimes
from unetkit.util.tensor_file import Weights

if TYPE_CHECKING:
    from unetkit.networks.base import Network

_LARGE_IMAGE_BYTES = 2**27


class Model:
    """A trained model. `card` is its metadata, and `members` are the weights of its networks.

    >>> model = unetkit.load("run/")
    >>> mask = model.predict("scan.nii.gz")
    """

    def __init__(self, card: ModelMetadata, members: list[Weights]) -> None:
        self.card = card
        self.members = members
        self._pipeline: tuple[object, Pipeline] | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `unetkit.load` opens."""
        write_model(Path(path), self.card, self.members)

    @cached_property
    def network(self) -> "Network":
        """A float32 PyTorch copy of the network for your own code. An ensemble gives its first one."""
        from unetkit.runtime.torch_runtime import build_network

        return build_network(self.card, self.members[0])

    def predict(
        self,
        source: ImageSource,
        *,
        roi: FieldOfView | None = None,
        channels: str | Sequence[str] | None = None,
        threshold: Threshold = None,
        clean_up: bool = True,
        spacing: float | tuple[float, ...] | None = None,
        level: int | None = None,
        tta: bool = False,
        ensemble: "Models" = (),
        memory: str | int | None = None,
        device: str | None = None,
    ) -> Image:
        """Return the mask of one image, on the image's own grid and in the training masks' own values.

        `source` is a file, a folder with one DICOM series, a list or folder of one image's channel
        files, an `Image`, or for a picture model an (H, W) or (H, W, C) array. `roi` is the field of view
        as a file, a folder of such files, an `Image` or an array, and the mask is empty outside it. The other
        arguments are those of `unetkit.predict`, which gives the same mask and the same notes.

        >>> mask = model.predict("retina.png", roi="retina_fov.png")
        >>> np.asarray(mask).shape
        (584, 565)
        """
        options = PredictOptions(
            level=level,
            tta=tta,
            thresholds=class_thresholds(threshold, self.card.labels),
            clean_up=clean_up,
            channels=channel_list(channels),
            reading=ReadOptions(self.card.preprocessing.axes, spacing),
            memory=memory,
            device=device,
        )
        return self._segment(source, roi, ensemble, options, RequestedOutputs()).mask

    def probabilities(
        self,
        source: ImageSource,
        *,
        roi: FieldOfView | None = None,
        channels: str | Sequence[str] | None = None,
        clean_up: bool = True,
        spacing: float | tuple[float, ...] | None = None,
        level: int | None = None,
        tta: bool = False,
        ensemble: "Models" = (),
        memory: str | int | None = None,
        device: str | None = None,
    ) -> Image:
        """Return an image with one channel of probabilities for each foreground class.

        The arguments are those of `predict`. What the clean-up erases has the probability 0.

        >>> tumour = np.asarray(model.probabilities("scan.nii.gz"))[..., 1]
        """
        options = PredictOptions(
            level=level,
            tta=tta,
            clean_up=clean_up,
            channels=channel_list(channels),
            reading=ReadOptions(self.card.preprocessing.axes, spacing),
            memory=memory,
            device=device,
        )
        found = self._segment(source, roi, ensemble, options, RequestedOutputs(probabilities=True))
        assert found.probabilities is not None
        return found.probabilities

    def _segment(
        self,
        source: ImageSource,
        roi: FieldOfView | None,
        ensemble: "Models",
        options: PredictOptions,
        outputs: RequestedOutputs,
    ) -> Segmentation:
        others = load_all(ensemble)
        cards = [each.card for each in (self, *others)]
        case = as_case(source, roi, reference(cards), options)
        if frames := frames_of(case, reference(cards), bool(options.channels)):
            series = frames.leader.source
            finding = f"{series} is a time series of {len(frames)} frames, and the model takes one image."
            remedy = "Use `unetkit.predict`, or predict each image of `unetkit.io.read_frames`."
            raise UnetkitError(Finding("time_series", finding, remedy, [series]))
        found = self.pipeline(options, others, case.header.array.nbytes).predict(case, outputs)
        for note in model_notes(cards, has_field_of_view=roi is not None):
            notes.tell(note)
        for note in found.notes:
            notes.tell(note.about(found.image.name))
        return found

    def run(self, image: Image, predictor: Predictor) -> Segmentation:
        """Segment an image whose channels are in the model's order, with networks that the caller opened."""
        return Pipeline(lambda: Ensemble([predictor])).predict(CaseImage(image, is_in_model_order=True))

    def pipeline(
        self, options: PredictOptions, others: Sequence["Model"] = (), image_bytes: int = 0
    ) -> Pipeline:
        """Return the pipeline of this model and any `others`. The last one is kept, with its networks open.

        `image_bytes` is the size of the first image. A large one leaves no room to compile in this process.
        """
        key, models = (options, tuple(others)), [self, *others]
        if self._pipeline is None or self._pipeline[0] != key:
            check_agreement([model.card for model in models])
            is_tight = options.memory is not None or image_bytes > _LARGE_IMAGE_BYTES
            if is_tight and "torch" not in sys.modules:
                _compile_apart(models, options.level, options.device)
            weight_bytes = sum(a.nbytes for model in models for each in model.members for a in each.values())

            def open_ensemble() -> Ensemble:
                return Ensemble(
                    [each.predictor(options.level, options.tta, options.device) for each in models]
                )

            self._pipeline = key, Pipeline(open_ensemble, options, weight_bytes)
        return self._pipeline[1]

    def predictor(
        self, level: int | None = None, tta: bool = False, device: str | None = None, compiled: bool = True
    ) -> Predictor:
        """Open the networks, and return the object that gives their scores on the working grid."""
        card = self.card
        if level is not None:
            check_level(card.network, level)
            card = self.with_prediction(card.prediction.model_copy(update={"level": level})).card
        return Predictor(card, open_runtimes(card, self.members, device, RUNTIME_BYTES, compiled), tta)

    def __reduce__(self) -> tuple[type["Model"], tuple[ModelMetadata, list[Weights]]]:
        """Runtimes stay behind when a model is sent to a worker."""
        return Model, (self.card, self.members)

    def with_prediction(self, prediction: PredictionSettings) -> "Model":
        """Return the same networks with other prediction settings."""
        return Model(self.card.model_copy(update={"prediction": prediction}), self.members)

    def digest(self) -> str:
        """Return a hash of the settings and weights, by which an output folder knows the model."""
        digest = hashlib.sha256(self.card.stored_json.encode())
        for weights in self.members:
            for name in sorted(weights):
                digest.update(weights[name].data)
        return digest.hexdigest()

    def summary(self) -> list[tuple[str, str]]:
        """Return what `unetkit info` shows, as pairs of a heading and a text."""
        from unetkit.inference.summary import summary

        return summary(self.card, self.members)

    def __repr__(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self.summary())

    def _repr_html_(self) -> str:
        from html import escape

        rows = (f"<tr><th>{escape(label)}</th><td>{escape(text)}</td></tr>" for label, text in self.summary())
        return f"<table>{''.join(rows)}</table>"


def load(path: str | os.PathLike[str]) -> Model:
    """Open the model of a run folder or a model file.

    >>> model = unetkit.load("run/")
    """
    return Model(*read_model(Path(path)))


Models = Model | str | os.PathLike[str] | Sequence[Model | str | os.PathLike[str]]


def load_all(models: Models) -> list[Model]:
    """Return one model or several as a list, and open those that are given as paths."""
    listed = [models] if isinstance(models, Model | str | os.PathLike) else models
    return [each if isinstance(each, Model) else load(each) for each in listed]


def _compile_apart(models: Sequence[Model], level: int | None, device: str | None) -> None:
    """Fill the compile cache from another process, because torch would keep half a gigabyte of this one.

    Errors are ignored, since the same error happens again in this process, where the user sees it.
    """
    import pickle
    import subprocess

    code = (
        "import pickle, sys\nfor model, *options in pickle.load(sys.stdin.buffer): model.predictor(*options)"
    )
    request = pickle.dumps([(model, level, False, device) for model in models])
    subprocess.run([sys.executable, "-P", "-c", code], input=request, capture_output=True, check=False)
