"""Masks as runs of equal values, which are small to keep and quick to count and to relabel."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class RunLengths:
    """An array in run-length form. For example, 0, 0, 7, 7, 7 is a run of two 0s and a run of three 7s."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    """The axes from slowest to fastest in memory, so that no step has to shuffle voxels."""
    values: np.ndarray
    """The distinct values, ascending."""
    slots: np.ndarray
    """For each run, the index of its value in `values`."""
    lengths: np.ndarray
    counts: np.ndarray
    """For each value, the number of its voxels."""
    solid: np.ndarray
    """For each value, its voxels in runs that are part of a 2×2 block. Stray and edge values have few."""
    between: np.ndarray
    """For each value, its voxels in runs with a lower value on one side and a higher on the other."""

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        """Return the runs of an array."""
        order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
        flat = np.ascontiguousarray(array.transpose(order)).reshape(-1)
        bounds = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
        starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
        values, slots = _distinct(flat[starts])
        is_solid, is_between = _surroundings(flat, starts, lengths, row=array.shape[order[-1]])
        return cls(
            array.shape,
            order,
            values,
            slots.astype(np.min_scalar_type(len(values))),
            lengths.astype(np.uint32),
            counts=np.bincount(slots, lengths, len(values)).astype(np.int64),
            solid=np.bincount(slots, lengths * is_solid, len(values)).astype(np.int64),
            between=np.bincount(slots, lengths * is_between, len(values)).astype(np.int64),
        )

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes + self.lengths.nbytes + 4 * self.counts.nbytes

    def expand(self, replacements: np.ndarray) -> np.ndarray:
        """Return the array, with `replacements[i]` in place of `values[i]`."""
        flat = np.repeat(replacements[self.slots], self.lengths)
        return flat.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype not in (np.uint8, np.uint16):
        return np.unique(values, return_inverse=True)
    present = np.bincount(values) > 0  # no sorting
    return np.flatnonzero(present), (np.cumsum(present) - 1)[values]


def _surroundings(
    flat: np.ndarray, starts: np.ndarray, lengths: np.ndarray, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each run is solid and whether it lies on a slope, judged at its middle."""
    middles, own = starts + lengths // 2, flat[starts]

    def at(places: np.ndarray) -> np.ndarray:
        return flat.take(places, mode="clip")

    def is_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (np.minimum(first, second) < own) & (own < np.maximum(first, second))

    above, below = at(middles - row), at(middles + row)
    joins_above = (middles > row) & (above == own) & (at(middles - row - 1) == own)
    joins_below = (middles + row < flat.size) & (below == own) & (at(middles + row - 1) == own)
    is_solid = (lengths > 1) & (joins_above | joins_below | (lengths > row))
    return is_solid, is_between(above, below) | is_between(at(starts - 1), at(starts + lengths))
