"""ROC and precision-recall areas: exact for a case, and from counts at fixed thresholds for a pool."""

from typing import NamedTuple

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed, Sums
from unetkit.metrics.overlap import ratio

CURVE = "threshold_counts"
# They fall, and are evenly spaced in log-odds because a network's probabilities crowd near 0 and 1.
THRESHOLDS = np.r_[np.inf, 1 / (1 + np.exp(np.linspace(-16, 16, 1022))), -np.inf].astype(np.float32)


class Ranking(NamedTuple):
    roc_auc: float
    pr_auc: float
    counts: np.ndarray
    """The true and the false positives at each of THRESHOLDS, with the shape (2, thresholds)."""


def compute(masks: ClassMasks) -> Computed:
    """Return the areas under both curves, if there are probabilities."""
    if masks.sorted_probabilities is None:
        return Computed()
    roc_auc, pr_auc, counts = rank(*masks.sorted_probabilities)
    return Computed({"roc_auc": roc_auc, "pr_auc": pr_auc}, sums={CURVE: counts})


def pooled_areas(sums: Sums) -> dict[str, np.ndarray]:
    """Return the areas under the curves of several cases together."""
    return curve_areas(sums[CURVE])


def rank(positives: np.ndarray, negatives: np.ndarray) -> Ranking:
    """Compare the sorted float32 probabilities of the pixels inside and outside the true mask."""

    def counts_at(thresholds: np.ndarray) -> np.ndarray:
        return np.array([len(part) - np.searchsorted(part, thresholds) for part in (positives, negatives)])

    # Sensitivity rises only at a positive's value, so the curve's corners lie at and just above those.
    levels = np.unique(positives)
    corners = np.column_stack([levels, np.nextafter(levels, np.float32(np.inf))]).ravel()
    exact = counts_at(np.r_[-np.inf, corners, np.inf].astype(np.float32))[:, ::-1]
    areas = curve_areas(exact)
    return Ranking(float(areas["roc_auc"]), float(areas["pr_auc"]), counts_at(THRESHOLDS))


def curves(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return sensitivity, false positive rate and precision from (..., 2, thresholds) counts."""
    tp, fp = counts[..., 0, :], counts[..., 1, :]
    return ratio(tp, tp[..., -1:]), ratio(fp, fp[..., -1:]), ratio(tp, tp + fp)


def curve_areas(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return both areas. The precision-recall area sums steps, because trapezoids would overstate it."""
    sensitivity, false_rate, precision = curves(counts)
    return {
        "roc_auc": np.asarray(np.trapezoid(sensitivity, false_rate)),
        "pr_auc": np.sum(np.diff(sensitivity) * np.nan_to_num(precision[..., 1:]), axis=-1),
    }
