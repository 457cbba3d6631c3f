"""Scores that count objects: matched instances, and lesions found."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from unetkit.metrics.overlap import ratio


def components(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the connected parts of a mask from 1. Pixels that touch at a corner are connected."""
    from scipy import ndimage

    if not mask.size:
        return np.zeros(mask.shape, np.int32), 0
    return ndimage.label(mask, np.ones((3,) * mask.ndim))


def match_objects(predicted: np.ndarray, truth: np.ndarray) -> dict[str, int]:
    """Match two instance masks one to one at IoU ≥ 0.5, in one pass however many objects there are."""
    predicted_sizes = np.bincount(predicted[predicted > 0])
    truth_sizes = np.bincount(truth[truth > 0])
    both = (predicted > 0) & (truth > 0)
    base = max(len(truth_sizes), 1)
    codes = predicted[both].astype(np.int64) * base + truth[both].astype(np.int64)
    pairs, shared = np.unique(codes, return_counts=True)
    ours, theirs = np.divmod(pairs, base)
    match = 3 * shared >= predicted_sizes[ours] + truth_sizes[theirs]
    # An object cut into exact halves matches both, and may count only once.
    twice = _repeats(ours[match]) + _repeats(theirs[match])
    return {
        "truth_objects": int(np.count_nonzero(truth_sizes)),
        "predicted_objects": int(np.count_nonzero(predicted_sizes)),
        "matched_objects": int(match.sum()) - twice,
        "merges": _repeats(ours[2 * shared > truth_sizes[theirs]]),
        "splits": _repeats(theirs[2 * shared > predicted_sizes[ours]]),
    }


def object_scores(counts: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    matched, truth, predicted = (
        np.asarray(counts[f"{kind}_objects"]) for kind in ("matched", "truth", "predicted")
    )
    return {
        "object_f1": ratio(2 * matched, truth + predicted),
        "object_sensitivity": ratio(matched, truth),
        "object_precision": ratio(matched, predicted),
    }


def detect_lesions(predicted: np.ndarray, truth: np.ndarray) -> dict[str, int]:
    """Count the connected parts of two boolean masks, and those that the other mask overlaps."""
    both = predicted & truth
    truth_lesions, found = _overlapped(truth, both)
    predicted_lesions, confirmed = _overlapped(predicted, both)
    return {
        "truth_lesions": truth_lesions,
        "found_lesions": found,
        "predicted_lesions": predicted_lesions,
        "false_lesions": predicted_lesions - confirmed,
    }


def lesion_scores(counts: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    return {
        "lesion_sensitivity": ratio(counts["found_lesions"], counts["truth_lesions"]),
        "lesion_precision": 1 - ratio(counts["false_lesions"], counts["predicted_lesions"]),
    }


def _overlapped(mask: np.ndarray, overlap: np.ndarray) -> tuple[int, int]:
    labels, count = components(mask)
    return count, int(np.count_nonzero(np.bincount(labels[overlap])))


def _repeats(labels: np.ndarray) -> int:
    return len(labels) - len(np.unique(labels))
