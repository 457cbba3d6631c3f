"""ROC and precision-recall areas: exact for a case, and from counts at fixed thresholds for a pool."""

from typing import NamedTuple

import numpy as np

from unetkit.metrics.overlap import ratio

# Falling, and even in log-odds because a network's probabilities crowd near 0 and 1.
THRESHOLDS = np.r_[np.inf, 1 / (1 + np.exp(np.linspace(-16, 16, 1022))), -np.inf].astype(np.float32)


class Ranking(NamedTuple):
    roc_auc: float
    pr_auc: float
    counts: np.ndarray
    """(2, thresholds): the true and the false positives at each of THRESHOLDS."""


def rank(probabilities: np.ndarray, truth: np.ndarray) -> Ranking:
    positives, negatives = (probabilities[part].astype(np.float32, copy=False) for part in (truth, ~truth))
    positives.sort()
    negatives.sort()

    def counts_at(thresholds: np.ndarray) -> np.ndarray:
        return np.array([len(part) - np.searchsorted(part, thresholds) for part in (positives, negatives)])

    # Sensitivity rises only at a positive's value, so the curve's corners lie at and just above those.
    levels = np.unique(positives)
    corners = np.column_stack([levels, np.nextafter(levels, np.float32(np.inf))]).ravel()
    exact = counts_at(np.r_[-np.inf, corners, np.inf].astype(np.float32))[:, ::-1]
    areas = curve_areas(exact)
    return Ranking(float(areas["roc_auc"]), float(areas["pr_auc"]), counts_at(THRESHOLDS))


def curves(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sensitivity, false positive rate and precision from (..., 2, thresholds) counts."""
    tp, fp = counts[..., 0, :], counts[..., 1, :]
    return ratio(tp, tp[..., -1:]), ratio(fp, fp[..., -1:]), ratio(tp, tp + fp)


def curve_areas(counts: np.ndarray) -> dict[str, np.ndarray]:
    """The precision-recall area is average precision: steps, since trapezoids would flatter it."""
    sensitivity, false_rate, precision = curves(counts)
    return {
        "roc_auc": np.asarray(np.trapezoid(sensitivity, false_rate)),
        "pr_auc": np.sum(np.diff(sensitivity) * np.nan_to_num(precision[..., 1:]), axis=-1),
    }
