"""One or more models that predict together."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.boxes import Box, Shape, whole
from unetkit.geometry.image import Image
from unetkit.geometry.raster import Raster
from unetkit.inference.channels import order_in_ensemble, raster_in_order
from unetkit.inference.predictor import Predictor, weighted_mean
from unetkit.preprocessing.preprocess import Channels, Plane


@dataclass(frozen=True)
class Ensemble:
    """Models whose scores are averaged. Each counts the same, however many folds and planes it has."""

    predictors: Sequence[Predictor]

    @property
    def cards(self) -> list[ModelMetadata]:
        return [predictor.card for predictor in self.predictors]

    @property
    def views(self) -> list[tuple[Predictor, Plane]]:
        """Each model with each anatomical plane along which it looks at an image."""
        return [(predictor, plane) for predictor in self.predictors for plane in predictor.planes]

    def lead(self, image: Image) -> Predictor:
        """Return the model with the finest grid. Scores are averaged on its grid, and get its clean-up."""
        for predictor in self.predictors:
            predictor.check(image)
        return max(self.predictors, key=lambda predictor: prod(predictor.grid(image)))

    def channels(self, image: Image, raster: Raster) -> list[Channels]:
        """Return what each view's network sees of an image that is in the reference model's channel order."""
        return [
            each.channels(image, raster_in_order(raster, order_in_ensemble(each.card, self.cards)), plane)
            for each, plane in self.views
        ]

    def whole_scores(self, image: Image, raster: Raster, call_fraction: float) -> np.ndarray:
        """Return the scores of the whole image, on the grid of the `lead` model."""
        grid = self.lead(image).grid(image)
        return self.scores(self.channels(image, raster), grid, whole(grid), call_fraction)

    def scores(self, channels: Sequence[Channels], grid: Shape, box: Box, call_fraction: float) -> np.ndarray:
        """Return the mean scores of one box of the `lead` model's grid."""
        weights = [each.planes[plane] / sum(each.planes.values()) for each, plane in self.views]
        views = zip(self.views, channels, strict=True)
        return weighted_mean(
            (each.part(seen, grid, box, call_fraction) for (each, _), seen in views), weights
        )


def check_agreement(cards: Sequence[ModelMetadata]) -> None:
    """Raise an error unless the models take the same kind of images and give the same kind of masks."""
    first = _shared_properties(cards[0])
    for number, card in enumerate(cards, start=1):
        for what, found in _shared_properties(card).items():
            if found != first[what]:
                finding = (
                    f"Model {number} of the ensemble differs from the first in its {what}: {found} against "
                    f"{first[what]}."
                )
                remedy = "Combine models that were trained on the same kind of images and masks."
                raise UnetkitError(Finding("ensemble_disagrees", finding, remedy))
        order_in_ensemble(card, cards)


def _shared_properties(card: ModelMetadata) -> dict[str, object]:
    labels = card.labels
    return {
        "kind of labels": labels.kind,
        "classes": [(value, name.casefold()) for value, name in labels.class_names.items()],
        "background": (labels.background, "colour" if labels.colours else "value"),
        "way of separating objects": card.separation,
        "dimensions": card.preprocessing.image_dims,
        "files for each case": card.files_per_case,
    }
