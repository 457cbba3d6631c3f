"""Labelling an image in one piece. Most images, and all validation cases, take this path."""

import numpy as np

from unetkit.geometry.boxes import Shape, whole
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import canonical_shape, from_canonical
from unetkit.geometry.resample import Resizing
from unetkit.inference import postprocess
from unetkit.inference.decode import Decoder, within_view
from unetkit.inference.instances import numbered_in_order, with_types
from unetkit.inference.outputs import Destination
from unetkit.inference.review_info import LabelStats, dice_terms
from unetkit.labels.scheme import Annotation


def label_whole(
    scores: np.ndarray,
    shape: Shape,
    decoder: Decoder,
    destination: Destination,
    field_of_view: np.ndarray | None = None,
) -> LabelStats:
    """Clean the scores in place, and put the outputs of an image of this canonical shape in `destination`."""
    labels, erased_objects = _cleaned_labels(scores, shape, decoder, field_of_view)
    destination.put_labels(whole(shape), labels)
    if destination.probabilities is not None:
        planes = decoder.probabilities(scores, Resizing.whole(scores.shape[1:], shape))
        destination.probabilities[whole(shape)] = within_view(planes, field_of_view)
    terms = dice_terms(decoder.class_planes(scores)) if destination.thumbnail else None
    return LabelStats(bool(labels.any()), terms, erased_objects)


def annotate(scores: np.ndarray, image: Image, decoder: Decoder) -> Annotation:
    """Return the labels that `label_whole` would give, and leave the scores as they are.

    Validation uses this to try several clean-ups on the same scores.
    """
    scores = scores.copy() if postprocess.is_active(decoder.clean_up) else scores
    labels = _cleaned_labels(scores, canonical_shape(image), decoder)[0]
    return decoder.targets.scheme.label_kind.annotation(from_canonical(labels, image))


def _cleaned_labels(
    scores: np.ndarray, shape: Shape, decoder: Decoder, field_of_view: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    erased_objects = postprocess.clean(scores, decoder)
    kind, resizing = decoder.targets.scheme.label_kind, Resizing.whole(scores.shape[1:], shape)
    labels = within_view(decoder.labels(scores, resizing), field_of_view)
    if kind.has_objects:
        labels = numbered_in_order(labels)
    if kind.has_types:
        votes = decoder.type_votes(scores, resizing, labels, int(labels.max()))
        labels = np.r_[np.uint32(0), with_types(np.arange(1, len(votes) + 1), votes)][labels]
    return labels, erased_objects
