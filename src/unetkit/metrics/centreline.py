"""Centreline Dice (clDice), which weighs a thin vessel as much as a thick one."""

import numpy as np

from unetkit.metrics.surface import surface

THIN_WIDTH_PX = 32


def is_thin(mask: np.ndarray) -> bool:
    """Whether a 2D mask is made of strokes. Thinning a blob is slow and says nothing."""
    return bool(2 * np.count_nonzero(mask) <= THIN_WIDTH_PX * np.count_nonzero(surface(mask)))


def centreline_dice(predicted: np.ndarray, truth: np.ndarray) -> float:
    """The harmonic mean of the shares of each mask's skeleton that lie within the other mask."""
    if not (predicted.any() and truth.any()):
        return 0.0 if predicted.any() or truth.any() else np.nan
    precision, sensitivity = _share_within(predicted, truth), _share_within(truth, predicted)
    return 2 * precision * sensitivity / (precision + sensitivity) if precision + sensitivity else 0.0


def _share_within(mask: np.ndarray, other: np.ndarray) -> float:
    from skimage.morphology import skeletonize

    skeleton = skeletonize(np.ascontiguousarray(mask))
    # Thinning in 3D can erase a small block of even width altogether.
    return float(other[skeleton if skeleton.any() else mask].mean())
