"""Running a network over an image of any size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import ceil, prod
from typing import Any, Protocol

import numpy as np

Box = tuple[Any, ...]  # an index of the trailing axes: an ellipsis, then a slice for each
_WINDOW_STEP_SHARE = 0.7
_LEAST_USEFUL_SHARE = 0.2  # of a tile; below it the halo costs more than blended windows do


@dataclass(frozen=True)
class Geometry:
    """For each axis of a network."""

    stride: tuple[int, ...]  # tiles equal a single pass only if they start at multiples of it
    halo: tuple[int, ...] | None  # how far an output looks; None if it looks at the whole input
    margin: tuple[int, ...]  # what an unpadded network loses on each side
    smallest_output: tuple[int, ...]  # of an unpadded network; the other legal sizes are whole strides more


class Runtime(Protocol):
    @property
    def geometry(self) -> Geometry: ...

    @property
    def max_voxels(self) -> int:
        """Of one call, to stay within the memory limit."""

    @property
    def batch_voxels(self) -> int:
        """Of a batch of slices or windows that keeps the device busy."""

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """(batch, channels, ...) to the probabilities of the foreground planes."""


@dataclass(frozen=True)
class Tiler:
    runtime: Runtime
    patch: tuple[int, ...]
    window_step: int | None = None

    def __call__(self, images: np.ndarray) -> np.ndarray:
        shape = images.shape[2:]
        if core := self._core(shape):
            return self._halo_tiles(images, core)
        return self._blended_windows(images)

    def batch_size(self, shape: Sequence[int]) -> int:
        return max(min(self.runtime.batch_voxels, self.runtime.max_voxels) // prod(shape), 1)

    def _core(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """The size of the parts that halo tiles label, or None where windows must be blended instead."""
        geometry = self.runtime.geometry
        if not any(geometry.margin):
            if all(size <= side for size, side in zip(shape, self.patch, strict=True)):
                return shape
            if geometry.halo is None or self.window_step:
                return None
        counts, core = [1] * len(shape), shape
        while self._tile_voxels(shape, core) > self.runtime.max_voxels:
            axis = int(np.argmax(np.divide(core, geometry.stride)))
            if core[axis] <= geometry.stride[axis]:
                break
            counts[axis] += 1
            core = tuple(
                size if count == 1 else _round_up(ceil(size / count), stride)
                for size, count, stride in zip(shape, counts, geometry.stride, strict=True)
            )
        worthwhile = prod(core) >= _LEAST_USEFUL_SHARE * self._tile_voxels(shape, core)
        return core if worthwhile or any(geometry.margin) else None

    def _tile_voxels(self, shape: tuple[int, ...], core: tuple[int, ...]) -> int:
        sides = zip(shape, core, self._reach(), self.runtime.geometry.margin, strict=True)
        return prod(min(side + 2 * reach, size) + 2 * margin for size, side, reach, margin in sides)

    def _reach(self) -> list[int]:
        geometry = self.runtime.geometry
        if geometry.halo is None or any(geometry.margin):
            return [0] * len(geometry.stride)
        return [_round_up(halo, stride) for halo, stride in zip(geometry.halo, geometry.stride, strict=True)]

    def _halo_tiles(self, images: np.ndarray, core: tuple[int, ...]) -> np.ndarray:
        shape, reach = images.shape[2:], self._reach()
        if core == shape:
            return self._label(images, (..., *(slice(0, size) for size in shape)))
        result = None
        for origin in product(*(range(0, size, side) for size, side in zip(shape, core, strict=True))):
            low, high = np.array(origin), np.minimum(np.add(origin, core), shape)
            start, stop = np.maximum(low - reach, 0), np.minimum(high + reach, shape)
            scores = self._label(images, _box(start, stop))
            if result is None:
                result = np.empty((*scores.shape[:2], *shape), np.float32)
            result[_box(low, high)] = scores[_box(low - start, high - start)]
        assert result is not None
        return result

    def _label(self, images: np.ndarray, box: Box) -> np.ndarray:
        geometry = self.runtime.geometry
        if not any(geometry.margin):
            return self.runtime(images[box])
        # Overlap-tile: real pixels as far as the image goes, and its mirror image beyond.
        low, high = np.array([(side.start, side.stop) for side in box[1:]]).T
        least, stride = np.array(geometry.smallest_output), np.array(geometry.stride)
        output = least + np.ceil(np.maximum(high - low - least, 0) / stride).astype(int) * stride
        for axis, (start, size, margin) in enumerate(zip(low, output, geometry.margin, strict=True), start=2):
            images = images.take(_mirrored(start - margin, start + size + margin, images.shape[axis]), axis)
        return self.runtime(images)[_box(low * 0, high - low)]

    def _blended_windows(self, images: np.ndarray) -> np.ndarray:
        shape = images.shape[2:]
        window = np.minimum(self.patch, shape)
        weight = np.ones(window, np.float32) if self.window_step else _bell(window)
        boxes = list(windows(shape, self.patch, self.window_step))
        coverage = np.zeros(shape, np.float32)
        for box in boxes:
            coverage[box] += weight
        jobs, size, total = list(product(range(len(images)), boxes)), self.batch_size(window.tolist()), None
        for first in range(0, len(jobs), size):
            batch = jobs[first : first + size]
            scores = self.runtime(np.stack([images[index][box] for index, box in batch]))
            if total is None:
                total = np.zeros((len(images), scores.shape[1], *shape), np.float32)
            for (index, box), planes in zip(batch, scores, strict=True):
                total[index][box] += planes * weight
        assert total is not None
        total /= coverage
        return total


def windows(shape: Sequence[int], patch: Sequence[int], step: int | None) -> Iterator[Box]:
    """Overlapping boxes that cover an image up to its far edges."""
    sides = []
    for size, side in zip(shape, np.minimum(patch, shape).tolist(), strict=True):
        if step:
            starts = [*range(0, size - side, min(step, side)), size - side]
        else:
            count = ceil((size - side) / (_WINDOW_STEP_SHARE * side)) + 1
            starts = np.linspace(0, size - side, count).round().astype(int).tolist()
        sides.append([slice(start, start + side) for start in starts])
    return ((..., *box) for box in product(*sides))


def _bell(window: np.ndarray) -> np.ndarray:
    """A window's middle saw the most context, so it counts the most."""
    sides = [np.exp(-4 * np.linspace(-1, 1, side, dtype=np.float32) ** 2) for side in window]
    return reduce(np.multiply.outer, sides)


def _mirrored(start: int, stop: int, size: int) -> np.ndarray:
    period = max(2 * size - 2, 1)
    indices = np.arange(start, stop) % period
    return np.minimum(indices, period - indices)


def _box(low: np.ndarray, high: np.ndarray) -> Box:
    return (..., *map(slice, low.tolist(), high.tolist()))


def _round_up(value: int, step: int) -> int:
    return ceil(value / step) * step
