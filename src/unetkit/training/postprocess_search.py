"""Which clean-ups are safe to try. A few validation cases cannot vouch for that, so the true masks must."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from unetkit.config.plan import PostProcessing
from unetkit.inference import postprocess
from unetkit.preprocessing.targets import Targets

_MOST_VOXELS, _FEWEST_CASES = 8_000_000, 8
_NARROW_VOXELS = {2: 5, 3: 3}  # a network is apt to leave a gap in anything narrower
_THICK_SHARE = {2: 0.9, 3: 0.8}  # even a solid object loses its edges, and more of them in 3D


def safe_clean_ups(true_shares: Iterable[np.ndarray], targets: Targets) -> list[PostProcessing]:
    """Those that would leave the true masks alone, also with the small gaps that a prediction has."""
    sizes, sturdy, voxels = [], [], 0
    for shares in true_shares:
        found = postprocess.part_sizes(shares, targets)
        if found.size:
            sizes.append(found)
            sturdy.append(bool(targets.separation) or _holds_together(shares.sum(axis=0) > 0.5, found))
        voxels += shares[0].size
        if voxels > _MOST_VOXELS and len(sizes) >= _FEWEST_CASES:
            break
    if not sizes or np.mean(sturdy) < 0.75:
        return []
    if np.mean([found.max() >= 0.98 * found.sum() for found in sizes]) >= 0.95:
        return [PostProcessing(largest_component=True)]
    # The smallest tenth may be mere slivers, cut off by the image's edge.
    min_voxels = int((np.percentile(np.concatenate(sizes), [10, 25]) / [4, 8]).max())
    return [PostProcessing(min_voxels=min_voxels)] if min_voxels > 1 else []


def _holds_together(mask: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the largest part stays nearly whole once all that is narrow is gone. A vessel tree does not."""
    thick = ndimage.grey_opening(mask, (_NARROW_VOXELS[mask.ndim],) * mask.ndim)
    parts = ndimage.label(thick, np.ones((3,) * mask.ndim))[0]
    return bool(np.bincount(parts[thick]).max(initial=0) >= _THICK_SHARE[mask.ndim] * sizes.max())
