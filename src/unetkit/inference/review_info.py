"""The uncertainty of a mask and the notes about it, which tell a user whether to check it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image
from unetkit.geometry.spacing import uneven_gaps
from unetkit.inference.channels import ensemble_notes
from unetkit.labels.scheme import Annotation

_CHECK = "Check the mask."
# DICOM's code for each modality, and the other words for it in a dataset.json. An unknown word says nothing.
_MODALITY_WORDS = {
    "CT": "CTA CBCT",
    "MR": "MRI MRA T1 T1W T2 T2W T1CE T1GD FLAIR DWI ADC",
    "PT": "PET SUV",
    "NM": "SPECT",
    "US": "ULTRASOUND IVUS",
    "DX": "CR RG XRAY X-RAY",
    "OPT": "OCT",
    **dict.fromkeys(["MG", "XA", "RF", "PX", "IO", "ES", "OP", "SM", "RTDOSE"], ""),
}
_MODALITIES = {word: code for code, words in _MODALITY_WORDS.items() for word in (code, *words.split())}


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
    """Yield a note for each way in which the image differs from the training images, or is incomplete.

    If `image` is only a header, its intensities are taken from the `thumbnail`.
    """
    ours, theirs = (_MODALITIES.get((name or "").upper()) for name in (card.modality, image.modality))
    if ours and theirs and ours != theirs:
        finding = f"its modality is {image.modality}, but the model was trained on {card.modality}."
        yield Finding("other_modality", finding, f"Use a model that was trained on {image.modality} images.")
    if gaps := uneven_gaps(image):
        yield Finding(gaps.kind, gaps.finding.replace(image.name, "it", 1), gaps.remedy)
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


def model_notes(cards: Sequence[ModelMetadata], has_field_of_view: bool) -> Iterator[Finding]:
    """Yield the notes that concern the models, and so every image alike."""
    if not has_field_of_view and any(card.field_of_view for card in cards):
        finding = "The model learned nothing outside its fields of view."
        yield Finding("no_field_of_view", finding, f"Give {option('roi')} to leave that part empty.")
    yield from ensemble_notes(cards)
