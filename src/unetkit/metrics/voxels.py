"""Finding things in boolean masks."""

import numpy as np


def bounding_box(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...]:
    """The box around a boolean mask; an empty box for an empty mask."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        (filled,) = np.nonzero(mask[tuple(box)].any(axis=others))
        if not filled.size:
            return (slice(0, 0),) * mask.ndim
        box.append(slice(max(int(filled[0]) - margin, 0), int(filled[-1]) + 1 + margin))
    return tuple(box)


def indices_of(mask: np.ndarray) -> np.ndarray:
    """As `np.argwhere`, which is several times slower on large sparse masks."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape))


def neighbours(axis: int, dims: int) -> list[tuple[slice, ...]]:
    """Index an array that is padded by one with these, to get each voxel's previous and next neighbour."""
    sides = slice(None, -2), slice(2, None)
    return [tuple(side if each == axis else slice(1, -1) for each in range(dims)) for side in sides]
