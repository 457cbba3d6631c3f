"""Scores that are ratios of counts, so that one formula serves a case, a pool and a resample."""

import numpy as np
from numpy.typing import ArrayLike

from unetkit.metrics.class_masks import ClassMasks, Computed, Sums


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Divide, with NaN where the denominator is zero."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))


def compute(masks: ClassMasks) -> Computed:
    """Return Dice and the other ratios of pixel counts."""
    counts = confusion(masks.predicted, masks.truth, masks.scored)
    return Computed(overlap_scores(counts), counts)


def confusion(predicted: np.ndarray, truth: np.ndarray, scored: int) -> dict[str, int]:
    """Count pixels of two boolean masks, which may be crops of a region of `scored` pixels."""
    tp = int(np.count_nonzero(predicted & truth))
    fp = int(np.count_nonzero(predicted)) - tp
    fn = int(np.count_nonzero(truth)) - tp
    return {"tp": tp, "fp": fp, "fn": fn, "tn": scored - tp - fp - fn}


def overlap_scores(counts: Sums) -> dict[str, np.ndarray]:
    """Return the ratios of the counts that `confusion` gives."""
    tp, fp, fn, tn = (np.asarray(counts[key]) for key in ("tp", "fp", "fn", "tn"))
    return {
        "dice": ratio(2 * tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
        "sensitivity": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
        "precision": ratio(tp, tp + fp),
        "accuracy": ratio(tp + tn, tp + fp + fn + tn),
    }
