"""Centreline Dice (clDice), which weighs a thin vessel as much as a thick one."""

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed
from unetkit.metrics.surface import surface

THIN_WIDTH_PX = 32


def compute(masks: ClassMasks) -> Computed:
    """Return centreline Dice if it was asked for, or else for thin structures in pictures."""
    wanted = masks.options.centreline
    if wanted is None:
        wanted = masks.truth.ndim == 2 and masks.objects is None and is_thin(masks.truth)
    return Computed({"centreline_dice": centreline_dice(masks.predicted, masks.truth)} if wanted else {})


def is_thin(mask: np.ndarray) -> bool:
    """Return whether a 2D mask is made of strokes. Thinning a blob is slow and says nothing."""
    return bool(2 * np.count_nonzero(mask) <= THIN_WIDTH_PX * np.count_nonzero(surface(mask)))


def centreline_dice(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Return the harmonic mean of the fractions of each mask's skeleton that lie within the other mask."""
    if not (predicted.any() and truth.any()):
        return 0.0 if predicted.any() or truth.any() else np.nan
    precision, sensitivity = _fraction_within(predicted, truth), _fraction_within(truth, predicted)
    return 2 * precision * sensitivity / (precision + sensitivity) if precision + sensitivity else 0.0


def _fraction_within(mask: np.ndarray, other: np.ndarray) -> float:
    from skimage.morphology import skeletonize

    skeleton = skeletonize(np.ascontiguousarray(mask))
    # Thinning in 3D can erase a small block of even width altogether.
    return float(other[skeleton if skeleton.any() else mask].mean())
