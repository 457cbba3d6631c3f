"""How well the area or volume of a class agrees with the truth."""

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed
from unetkit.metrics.overlap import ratio


def compute(masks: ClassMasks) -> Computed:
    """Return both sizes, and their difference in three forms."""
    truth, predicted = _size(masks, masks.truth), _size(masks, masks.predicted)
    return Computed(
        {
            "truth_size": truth,
            "predicted_size": predicted,
            "size_error": abs(predicted - truth),
            "size_bias": predicted - truth,
            "relative_size_error": ratio(abs(predicted - truth), truth),
        }
    )


def _size(masks: ClassMasks, mask: np.ndarray) -> float:
    weights = masks.voxel_weights(mask)
    pixels = int(np.count_nonzero(mask)) if weights is None else float(weights.sum())
    return pixels * masks.options.units.pixel_size
