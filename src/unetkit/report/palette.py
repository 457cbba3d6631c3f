"""The colours of an overlay. They differ in lightness as well as in hue, for colour-blind readers."""

from collections.abc import Sequence

import numpy as np

from unetkit.labels.scheme import IGNORE, Annotation
from unetkit.metrics.voxels import neighbours
from unetkit.util.text import some

HIT, MISS, FALSE_ALARM, WRONG_CLASS, UNSCORED, BORDER, SEAM, FIRST_CLASS = range(1, 9)
MEANINGS = {
    HIT: ("hit", "#4d9fff"),
    MISS: ("miss", "#ffe119"),
    FALSE_ALARM: ("false alarm", "#e0187c"),
    WRONG_CLASS: ("wrong class", "#ffffff"),
    UNSCORED: ("not annotated", "#555555"),
    BORDER: ("predicted objects touch", "#ffffff"),
    SEAM: ("true classes meet", "#0a2a6b"),
}
CLASS_COLOURS = ("#56b4e9", "#f0e442", "#d55e00", "#009e73", "#cc79a7", "#0072b2", "#e69f00")
RGBA = bytes(4) + b"".join(
    bytes.fromhex(f"{colour[1:]}ff")
    for colour in (*(colour for _, colour in MEANINGS.values()), *CLASS_COLOURS)
)


def codes(predicted: Annotation | None, truth: Annotation | None, shape: tuple[int, int]) -> np.ndarray:
    """Return the index into `RGBA` of each pixel of one slice."""
    if predicted is not None and truth is not None:
        return _compared(predicted, truth)
    annotation = truth if predicted is None else predicted
    return np.zeros(shape, np.uint8) if annotation is None else _by_class(annotation)


def legend(codes: np.ndarray, compared: bool) -> tuple[tuple[str, str], ...]:
    """Return the meaning and the colour of each code that needs explaining, apart from the classes."""
    always = (HIT, MISS, FALSE_ALARM) if compared else ()
    return tuple(entry for code, entry in MEANINGS.items() if code in always or code in codes)


def class_legend(names: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Return the colour of each class. With many classes, several names have one colour."""
    count = len(CLASS_COLOURS)
    return tuple((some(names[at::count], 2), colour) for at, colour in enumerate(CLASS_COLOURS[: len(names)]))


def _compared(predicted: Annotation, truth: Annotation) -> np.ndarray:
    predicted_classes, true_classes = np.atleast_3d(predicted.classes), np.atleast_3d(truth.classes)
    scored = true_classes != IGNORE
    wrong = scored & (predicted_classes != true_classes)
    miss, false_alarm = ((wrong & (labels != 0)).any(axis=-1) for labels in (true_classes, predicted_classes))
    layers = {
        HIT: (scored & (true_classes != 0)).any(axis=-1),
        SEAM: _touching((true_classes * scored).sum(axis=-1)),
        MISS: miss,
        FALSE_ALARM: false_alarm,
        WRONG_CLASS: miss & false_alarm,
        UNSCORED: ~scored.any(axis=-1),
    }
    if predicted.instances is not None:
        layers[BORDER] = _touching(predicted.instances)
    result = np.zeros(miss.shape, np.uint8)
    for code, where in layers.items():
        result[where] = code
    return result


def _by_class(annotation: Annotation) -> np.ndarray:
    labels = annotation.classes
    unscored = np.atleast_3d(labels == IGNORE).all(axis=-1)
    # Objects of several classes are coloured by class, and objects of one class by number.
    if annotation.instances is not None and labels[labels != IGNORE].max(initial=0) < 2:
        labels = annotation.instances
    elif labels.ndim == 3:
        labels = _smallest_on_top(labels == 1)
    count = len(CLASS_COLOURS)
    colours = (FIRST_CLASS + (labels % count + count - 1) % count).astype(np.uint8)
    return np.where(unscored, np.uint8(UNSCORED), colours * (labels != 0))


def _smallest_on_top(masks: np.ndarray) -> np.ndarray:
    """Flatten overlapping classes into one label map, in which a class inside another one stays visible."""
    labels = np.zeros(masks.shape[:-1], np.uint8)
    for index in np.argsort(-masks.sum(axis=(0, 1)), kind="stable"):
        labels[masks[..., index]] = index + 1
    return labels


def _touching(labels: np.ndarray) -> np.ndarray:
    """Return the pixels at which two different labels meet, neither of which is the background."""
    padded = np.pad(labels, 1)
    others = np.stack([padded[side] for axis in range(2) for side in neighbours(axis, 2)])
    return ((others != labels) & (others != 0)).any(axis=0) & (labels != 0)
