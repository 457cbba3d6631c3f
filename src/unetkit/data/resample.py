"""Linear, antialiased resizing between grids that cover the same extent."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

# Each axis is resized by a banded matrix, a few rows at a time: BLAS speed at linear cost.
_BAND_ROWS = 32


class Band(NamedTuple):
    target: slice
    source: slice
    weights: np.ndarray


@lru_cache(maxsize=64)
def _bands(old: int, new: int) -> tuple[Band, ...]:
    ratio = old / new
    reach = max(ratio, 1.0)
    bands = []
    for start in range(0, new, _BAND_ROWS):
        centres = (np.arange(start, min(start + _BAND_ROWS, new)) + 0.5) * ratio - 0.5
        low, high = max(int(centres[0] - reach) + 1, 0), min(int(np.ceil(centres[-1] + reach)), old)
        low = min(low, max(int(centres[0]), 0))
        weights = np.maximum(1 - np.abs(np.arange(low, high) - centres[:, None]) / reach, 0)
        weights /= weights.sum(axis=1, keepdims=True)
        bands.append(Band(slice(start, start + len(centres)), slice(low, high), weights.astype(np.float32)))
    return tuple(bands)


def _apply(band: Band, array: np.ndarray, axis: int) -> np.ndarray:
    source = np.ascontiguousarray(array[(*[slice(None)] * axis, band.source)], dtype=np.float32)
    before, length, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    if after:
        result = band.weights @ source.reshape(-1, length, prod(after))
    else:
        result = source.reshape(-1, length) @ band.weights.T
    return result.reshape(*before, -1, *after)


def resize(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize the trailing axes to `shape`. The result is float32, and `array` itself if nothing changes."""
    sizes = dict(enumerate(shape, start=array.ndim - len(shape)))
    changed = [axis for axis, size in sizes.items() if size != array.shape[axis]]
    # The last axis is the slow one to multiply, so it is resized while the array is at its smallest.
    shrinking = [axis for axis in changed if sizes[axis] < array.shape[axis]]
    for axis in shrinking + [axis for axis in reversed(changed) if axis not in shrinking]:
        bands = _bands(array.shape[axis], sizes[axis])
        array = np.concatenate([_apply(band, array, axis) for band in bands], axis=axis)
    return array.astype(np.float32, copy=False)


def slabs(planes: np.ndarray, length: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Resize axis 1 of `planes` to `length`, handing out a few rows at a time with their place."""
    for band in _bands(planes.shape[1], length):
        yield band.target, planes[:, band.target] if length == planes.shape[1] else _apply(band, planes, 1)


def resize_nearest(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        if old != new:
            array = array.take(((np.arange(new) + 0.5) * old / new).astype(np.intp), axis=axis)
    return array
