"""Linear, antialiased resizing between grids that cover the same extent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple, Self

import numpy as np

from unetkit.geometry.boxes import Box, Shape, extent, whole

# Each axis is resized by a banded matrix, a few rows at a time: BLAS speed at linear cost.
_BAND_ROWS = 32


class Band(NamedTuple):
    target: slice
    source: slice
    weights: np.ndarray


def _support(old: int, new: int, start: int, stop: int) -> slice:
    """Return the old indices that contribute to the new ones from `start` to `stop`."""
    ratio = old / new
    reach = max(ratio, 1.0)
    first, last = ((index + 0.5) * ratio - 0.5 for index in (start, stop - 1))
    low = min(max(int(first - reach) + 1, 0), max(int(first), 0))
    return slice(start, stop) if old == new else slice(low, min(int(np.ceil(last + reach)), old))


@lru_cache(maxsize=256)
def _bands(old: int, new: int, start: int, stop: int) -> tuple[Band, ...]:
    """Return the weights of the new indices from `start` to `stop`, relative to these and their support."""
    ratio, origin, bands = old / new, _support(old, new, start, stop).start, []
    for first in range(start, stop, _BAND_ROWS):
        last = min(first + _BAND_ROWS, stop)
        centres, source = (np.arange(first, last) + 0.5) * ratio - 0.5, _support(old, new, first, last)
        distances = np.abs(np.arange(source.start, source.stop) - centres[:, None])
        weights = np.maximum(1 - distances / max(ratio, 1.0), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        source = slice(source.start - origin, source.stop - origin)
        bands.append(Band(slice(first - start, last - start), source, weights.astype(np.float32)))
    return tuple(bands)


def _apply(band: Band, array: np.ndarray, axis: int) -> np.ndarray:
    source = np.ascontiguousarray(array[(*[slice(None)] * axis, band.source)], dtype=np.float32)
    before, length, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    if after:
        result = band.weights @ source.reshape(-1, length, prod(after))
    else:
        result = source.reshape(-1, length) @ band.weights.T
    return result.reshape(*before, -1, *after)


@dataclass(frozen=True)
class Resizing:
    """One box of what resizing a whole grid would give. It takes arrays that hold the box `source`."""

    old: Shape
    new: Shape
    box: Box

    @classmethod
    def whole(cls, old: Sequence[int], new: Sequence[int]) -> Self:
        return cls(tuple(old), tuple(new), whole(new))

    @property
    def source(self) -> Box:
        return tuple(_support(*self._side(axis)) for axis in range(len(self.box)))

    def __call__(self, array: np.ndarray) -> np.ndarray:
        """Resize the trailing axes. The result is float32, and `array` itself if nothing changes."""
        changed = [axis for axis, old in enumerate(self.old) if old != self.new[axis]]
        # The last axis is the slow one to multiply, so it is resized while the array is at its smallest.
        shrinking = [axis for axis in changed if self.new[axis] < self.old[axis]]
        for axis in shrinking + [axis for axis in reversed(changed) if axis not in shrinking]:
            place = array.ndim - len(self.box) + axis
            array = np.concatenate([_apply(band, array, place) for band in _bands(*self._side(axis))], place)
        return array.astype(np.float32, copy=False)

    def nearest(self, array: np.ndarray) -> np.ndarray:
        for axis, source in enumerate(self.source):
            old, new, start, stop = self._side(axis)
            if old != new:
                indices = ((np.arange(start, stop) + 0.5) * old / new).astype(np.intp)
                array = array.take(indices - source.start, axis=axis)
        return array

    def pieces(self, most_voxels: int) -> Iterator["Resizing"]:
        """Split the resizing into parts that have at most `most_voxels` on both grids."""
        sizes, source = extent(self.box), extent(self.source)
        if max(prod(sizes), prod(source)) <= most_voxels or max(sizes) == 1:
            yield self
            return
        axis = max((axis for axis, size in enumerate(sizes) if size > 1), key=source.__getitem__)
        side = self.box[axis]
        middle = (side.start + side.stop) // 2
        for half in (slice(side.start, middle), slice(middle, side.stop)):
            box = (*self.box[:axis], half, *self.box[axis + 1 :])
            yield from Resizing(self.old, self.new, box).pieces(most_voxels)

    def _side(self, axis: int) -> tuple[int, int, int, int]:
        return self.old[axis], self.new[axis], self.box[axis].start, self.box[axis].stop


def resize(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize the trailing axes to `shape`. The result is float32, and `array` itself if nothing changes."""
    return Resizing.whole(array.shape[array.ndim - len(shape) :], shape)(array)


def resize_nearest(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return Resizing.whole(array.shape, shape).nearest(array)
