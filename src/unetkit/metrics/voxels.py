"""Finding things in boolean masks."""

from typing import NamedTuple

import numpy as np


class UnevenAxis(NamedTuple):
    """An axis whose slices are not evenly spaced."""

    axis: int
    positions: np.ndarray
    """The position of each slice, in units of the axis's spacing."""

    def cropped(self, box: tuple[slice, ...]) -> "UnevenAxis":
        return UnevenAxis(self.axis, self.positions[box[self.axis]])


def components(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the connected parts of a mask from 1. Pixels that touch at a corner are connected."""
    from scipy import ndimage

    if not mask.size:
        return np.zeros(mask.shape, np.int32), 0
    return ndimage.label(mask, np.ones((3,) * mask.ndim))


def bounding_box(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...]:
    """Return the box around a boolean mask. An empty mask gives an empty box."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        (filled,) = np.nonzero(mask[tuple(box)].any(axis=others))
        if not filled.size:
            return (slice(0, 0),) * mask.ndim
        box.append(slice(max(int(filled[0]) - margin, 0), int(filled[-1]) + 1 + margin))
    return tuple(box)


def indices_of(mask: np.ndarray) -> np.ndarray:
    """Return what `np.argwhere` returns, several times faster on large sparse masks."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape))


def neighbours(axis: int, dims: int) -> list[tuple[slice, ...]]:
    """Return the slices that give each voxel's previous and next neighbour in an array padded by one."""
    sides = slice(None, -2), slice(2, None)
    return [tuple(side if each == axis else slice(1, -1) for each in range(dims)) for side in sides]
