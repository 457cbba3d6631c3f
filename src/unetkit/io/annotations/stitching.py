"""Joining the outlines of single slices into objects."""

import numpy as np

_SAME_OBJECT_IOU = 0.25


def joined_through_slices(slices: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a number for each outline. Those of one class that cover each other in two slices share one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    count = len(classes)
    is_both = (slices[:-1] > 0) & (slices[1:] > 0)
    pairs = (slices[:-1][is_both].astype(np.int64) - 1) * count + slices[1:][is_both] - 1
    pairs, shared = np.unique(pairs, return_counts=True)
    (first, second), areas = np.divmod(pairs, max(count, 1)), np.bincount(slices[slices > 0])[1:]
    is_same = shared >= _SAME_OBJECT_IOU * (areas[first] + areas[second] - shared)
    is_same &= classes[first] == classes[second]
    links = csr_array((shared[is_same], (first[is_same], second[is_same])), (count, count))
    return connected_components(links, directed=False)[1] + 1
