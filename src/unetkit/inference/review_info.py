"""The uncertainty of a mask and the notes about it, which tell a user whether to check it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image
from unetkit.labels.scheme import Annotation

_CHECK = "Check the mask."


@dataclass(frozen=True)
class LabelStats:
    """What was noticed while an image was labelled."""

    any_found: bool
    dice_terms: np.ndarray | None = None
    erased_objects: int = 0
    """The confident, sizeable objects that the clean-up erased."""
    exceeded_margin: int = 0
    """The margin of the blocks in working voxels, if an object reached beyond it."""


@dataclass(frozen=True)
class ReviewInfo:
    """What the review page shows of one case."""

    uncertainty: float
    picture: Image  # the thumbnail, which may be smaller than the image
    annotation: Annotation  # on the grid of `picture`


def dice_terms(class_planes: np.ndarray) -> np.ndarray:
    """Return for each class the overlap and the summed sizes that the model expects of its mask.

    The terms of the blocks of an image add up to those of the image.
    """
    terms = []
    for plane in class_planes:
        # The low probabilities of a large background would otherwise outweigh a small object.
        likely = plane[plane > 0.05]
        chosen = likely[likely > 0.5]
        terms.append((chosen.sum(), likely.sum() + chosen.size))
    return np.array(terms, np.float64)


def uncertainty(terms: np.ndarray) -> float:
    """Return 1 minus the Dice that the model expects of its own mask, over the classes that it suspects."""
    doubts = [1 - 2 * overlap / sizes for overlap, sizes in terms if sizes]
    return float(np.mean(doubts)) if doubts else 0.0


def image_notes(card: ModelMetadata, image: Image, thumbnail: Image | None) -> Iterator[Finding]:
    """Yield a note for each way in which the image differs from the model's training images.

    If `image` is only a header, its intensities are taken from the `thumbnail`.
    """
    for departure in card.domain.departures(image, card.preprocessing.size is not None, thumbnail):
        yield Finding("unlike_training_images", f"{departure}.", _CHECK)


def mask_notes(stats: LabelStats) -> Iterator[Finding]:
    """Yield a note for each thing that is unusual about a mask."""
    if stats.exceeded_margin:
        yield Finding(
            "object_wider_than_margin",
            f"it was labelled in blocks, and objects over {stats.exceeded_margin} working voxels wide may be "
            "split differently than in one pass.",
            f"Check the widest objects, or raise {option('memory')}.",
        )
    if stats.erased_objects:
        yield Finding(
            "clean_up_erased_object",
            f"the clean-up that is stored in the model erased {stats.erased_objects} sizeable object(s) that "
            "the network was confident of.",
            f"To keep them, give {option('clean_up', False)}, or train the model again.",
        )
    if not stats.any_found:
        yield Finding("nothing_found", "nothing was found.", _CHECK)


def field_of_view_notes(cards: Sequence[ModelMetadata]) -> list[Finding]:
    """Return the note for images that come without a field of view, if a model learned only inside one."""
    note = Finding(
        "no_field_of_view",
        "The model learned nothing outside its fields of view.",
        f"Give {option('roi')} to leave that part empty.",
    )
    return [note] if any(card.field_of_view for card in cards) else []
