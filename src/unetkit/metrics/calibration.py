"""Calibration: whether a fraction p of the pixels with probability p truly belong to the class."""

from itertools import pairwise

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed, Sums
from unetkit.metrics.overlap import ratio

BINS = 10
HISTOGRAM = "calibration"
"""The key of the pixels, the true pixels and the summed probabilities in each bin."""
EDGES = np.arange(BINS + 1) / BINS


def compute(masks: ClassMasks) -> Computed:
    """Return both calibration errors, if there are probabilities."""
    if masks.sorted_probabilities is None:
        return Computed()
    inside, outside = map(_binned, masks.sorted_probabilities)
    sums = {HISTOGRAM: np.array([inside[0] + outside[0], inside[0], inside[1] + outside[1]])}
    return Computed(errors(sums), sums=sums)


def errors(sums: Sums) -> dict[str, np.ndarray]:
    """Return the expected error, in which each pixel counts once, and the one in which each bin does."""
    pixels, true, expected = np.moveaxis(sums[HISTOGRAM], -2, 0)
    gaps = np.abs(true - expected)
    return {
        "calibration_error": ratio(gaps.sum(-1), pixels.sum(-1)),
        "average_calibration_error": ratio(np.nansum(ratio(gaps, pixels), -1), (pixels > 0).sum(-1)),
    }


def _binned(probabilities: np.ndarray) -> np.ndarray:
    """Return the number and the sum of sorted probabilities in each bin. A bin holds its upper edge."""
    ends = [0, *np.searchsorted(probabilities, EDGES[1:-1].astype(np.float32), "right"), len(probabilities)]
    return np.array([np.diff(ends), [probabilities[a:b].sum(dtype=float) for a, b in pairwise(ends)]])
