"""One or more models that predict together."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.errors import UnetkitError
from unetkit.geometry.boxes import Box, Shape, whole
from unetkit.geometry.image import Image
from unetkit.geometry.raster import Raster
from unetkit.inference.predictor import Predictor, weighted_mean
from unetkit.preprocessing.preprocess import Channels, Plane


@dataclass(frozen=True)
class Ensemble:
    """Each model counts the same, however many folds and planes it has."""

    predictors: Sequence[Predictor]

    @property
    def views(self) -> list[tuple[Predictor, Plane]]:
        return [(predictor, plane) for predictor in self.predictors for plane in predictor.planes]

    def lead(self, image: Image) -> Predictor:
        """The model with the finest grid. Probabilities meet on that grid, and get its clean-up."""
        for predictor in self.predictors:
            predictor.check(image)
        return max(self.predictors, key=lambda predictor: prod(predictor.grid(image)))

    def channels(self, image: Image, raster: Raster) -> list[Channels]:
        return [predictor.channels(image, raster, plane) for predictor, plane in self.views]

    def whole_scores(self, image: Image, raster: Raster, call_fraction: float) -> np.ndarray:
        """Return the scores of the whole image, on the grid of the `lead` model."""
        grid = self.lead(image).grid(image)
        return self.scores(self.channels(image, raster), grid, whole(grid), call_fraction)

    def scores(self, channels: Sequence[Channels], grid: Shape, box: Box, call_fraction: float) -> np.ndarray:
        weights = [each.planes[plane] / sum(each.planes.values()) for each, plane in self.views]
        views = zip(self.views, channels, strict=True)
        return weighted_mean(
            (each.part(seen, grid, box, call_fraction) for (each, _), seen in views), weights
        )


def check_agreement(cards: Sequence[ModelMetadata]) -> None:
    first = _terms(cards[0])
    for number, card in enumerate(cards[1:], start=2):
        for what, found in _terms(card).items():
            if found != first[what]:
                raise UnetkitError(
                    f"Model {number} of the ensemble differs from the first in its {what}: {found} against "
                    f"{first[what]}. Combine models that were trained on the same kind of images and masks."
                )


def _terms(card: ModelMetadata) -> dict[str, object]:
    labels = card.labels
    return {
        "kind of labels": labels.kind,
        "classes": list(labels.class_names.items()),
        "background": (labels.background, "colour" if labels.colours else "value"),
        "way of parting objects": card.separation,
        "dimensions": card.preprocessing.image_dims,
        "files for each case": card.files_per_case,
    }
