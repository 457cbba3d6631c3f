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
from unetkit.labels.scheme import LabelScheme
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
        """Return the mean scores of one box of the `lead` model's grid, in the first model's class order."""
        weights = [each.planes[plane] / sum(each.planes.values()) for each, plane in self.views]
        views = zip(self.views, channels, strict=True)
        parts = (
            self._in_class_order(each.part(seen, grid, box, call_fraction), each) for (each, _), seen in views
        )
        return weighted_mean(parts, weights)

    def _in_class_order(self, scores: np.ndarray, predictor: Predictor) -> np.ndarray:
        """Put one model's planes into the first model's order. They are swapped in place, to save memory."""
        order = _class_order(predictor.card.labels, self.predictors[0].card.labels) or []
        for place in range(len(order)):
            if (source := order[place]) != place:
                scores[[place, source]] = scores[[source, place]]
                order[order.index(place)], order[place] = source, place
        return scores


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
        if _class_order(card.labels, cards[0].labels) is None:
            own, wanted = card.labels.class_names, cards[0].labels.class_names
            finding = f"Model {number} of the ensemble has the classes {own}, but the first has {wanted}."
            remedy = "Combine models whose classes have the same names, or no names and the same values."
            raise UnetkitError(Finding("ensemble_classes", finding, remedy))
        order_in_ensemble(card, cards)


def _class_order(own: LabelScheme, first: LabelScheme) -> list[int] | None:
    """Return where a model has each class of the first model, or None if their classes are not the same."""
    if own == first:
        return list(range(len(own.names)))
    from unetkit.labels.class_matching import match_classes
    from unetkit.labels.options import is_placeholder

    match = match_classes(own, first)
    order = [index for index in match.indices if index is not None]
    if match.conflicts or not len(set(order)) == len(own.names) == len(first.names):
        return None
    # Of several classes, one without a real name must have the same value in both models.
    for name, value, at in zip(first.names, first.file_values, order, strict=True):
        is_unnamed = is_placeholder(name) or is_placeholder(own.names[at])
        if is_unnamed and len(order) > 1 and own.file_values[at] != value:
            return None
    return order


def _shared_properties(card: ModelMetadata) -> dict[str, object]:
    labels = card.labels
    return {
        "kind of labels": labels.kind,
        "way of separating objects": card.separation,
        "dimensions": card.preprocessing.image_dims,
        "files for each case": card.files_per_case,
    }
