"""Running a network over an image of any size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import product
from math import ceil, inf, prod

import numpy as np

from unetkit.geometry.boxes import Box, Crop, Shape, blocks, extent, grown, inside, overlap, whole
from unetkit.runtime.interface import Runtime

WINDOW_STEP_SHARE = Fraction(7, 10)  # exact, so that an exported graph places the same windows
BELL_SHARPNESS = 4
# A tile's useful fraction is the part that is not halo.
_LEAST_USEFUL_FRACTION = 0.2  # below it, the halo costs more than blended windows do
_LEAST_TOLERABLE_FRACTION = 0.1  # where memory is short
_AMPLE_FRACTION = 0.9  # of the usual tile's useful fraction


@dataclass(frozen=True)
class Tiler:
    """Runs a network on tiles that carry its halo, or on overlapping windows that are blended.

    `max_voxels` changes how an image is cut, but never the result.
    """

    runtime: Runtime
    patch: Shape
    window_step: int | None = None
    usual_voxels: float = inf  # of one call, where its outputs leave less room than the runtime has
    max_voxels: float = inf  # of one call, where memory is short

    def part(self, images: Crop, box: Box) -> np.ndarray:
        """Return one box of the whole image's scores. `images` must reach `context` beyond the box."""
        return (self._blended_windows if self._blends(images.shape) else self._halo_tiles)(images, box)

    def context(self, shape: Shape) -> Shape:
        """Return for each axis how far beyond a box the network looks, in an image of this shape."""
        geometry = self.runtime.geometry
        if self._blends(shape):
            return self.patch
        unpadded = np.add(geometry.margin, geometry.smallest_output) * any(geometry.margin)
        return tuple((unpadded + self._reach() + 2 * np.array(geometry.stride)).tolist())

    def batch_size(self, shape: Sequence[int]) -> int:
        """Return how many slices or windows of this shape go into one call."""
        return max(int(min(self.runtime.batch_voxels, self._most_voxels)) // prod(shape), 1)

    def ample_call(self, shape: Shape) -> int:
        """Return the voxels of the call beyond which a larger one saves little time."""
        usual = self._core(shape, shape, self._usual)
        if self._blends(shape) or usual == shape:
            return max(self._call_with(shape, 1), min(self.runtime.batch_voxels, self.runtime.max_voxels))
        return self._call_with(shape, _AMPLE_FRACTION * prod(usual) / self._tile_voxels(shape, usual))

    def smallest_call(self, shape: Shape) -> int:
        """Return the voxels of the smallest call with which this image is labelled in reasonable time."""
        return self._call_with(shape, _LEAST_TOLERABLE_FRACTION)

    def _call_with(self, shape: Shape, useful_fraction: float) -> int:
        """Return the voxels of the smallest tile with this useful fraction, or else of the usual tile."""
        if self._blends(shape):
            return prod(map(min, shape, self.patch))
        voxels = self._tile_voxels(shape, self._core(shape, shape, self._usual))
        for core in () if self._is_one_patch(shape) or useful_fraction == 1 else self._cores(shape):
            if prod(core) < useful_fraction * (tile := self._tile_voxels(shape, core)):
                break
            voxels = min(voxels, tile)
        return voxels

    def work(self, shape: Shape, size: Shape) -> float:
        """Return about how many voxels the network sees for each that it labels, in parts of this size."""
        if self._blends(shape):
            beyond = self.patch
        else:
            beyond = tuple(
                2 * (a + b) for a, b in zip(self._reach(), self.runtime.geometry.margin, strict=True)
            )
        return prod(min(a + b, most) / a for a, b, most in zip(size, beyond, shape, strict=True))

    @property
    def _usual(self) -> float:
        return min(self.usual_voxels, self.runtime.max_voxels)

    @property
    def _most_voxels(self) -> float:
        return min(self.max_voxels, self.runtime.max_voxels)

    def _is_one_patch(self, shape: Shape) -> bool:
        fits = all(size <= side for size, side in zip(shape, self.patch, strict=True))
        return fits and not any(self.runtime.geometry.margin)

    def _blends(self, shape: Shape) -> bool:
        """Return whether windows are blended. That changes the result, so `max_voxels` has no say."""
        geometry = self.runtime.geometry
        if geometry.needs_windows(self.window_step):
            return True
        if any(geometry.margin):
            return False
        core = self._core(shape, shape, self._usual)
        return prod(core) < _LEAST_USEFUL_FRACTION * self._tile_voxels(shape, core)

    def _cores(self, size: Shape) -> Iterator[Shape]:
        """Yield ever smaller sizes that cut a box of this size evenly."""
        stride, counts, core = self.runtime.geometry.stride, [1] * len(size), size
        yield core
        while core[axis := max(range(len(size)), key=lambda a: core[a] / stride[a])] > stride[axis]:
            counts[axis] += 1 + counts[axis] // 16
            core = tuple(
                side if count == 1 else _round_up(ceil(side / count), step)
                for side, count, step in zip(size, counts, stride, strict=True)
            )
            yield core

    def _core(self, shape: Shape, size: Shape, max_voxels: float) -> Shape:
        """Return the size of a tile without its halo."""
        for core in self._cores(size):
            if self._is_one_patch(shape) or self._tile_voxels(shape, core, size) <= max_voxels:
                break
        return core

    def _tile_voxels(self, shape: Shape, core: Shape, box: Shape | None = None) -> int:
        """Return the voxels of a box's largest tile. Half of a whole axis has a halo on one side only."""
        sides = zip(shape, box or shape, core, self._reach(), self.runtime.geometry.margin, strict=True)
        return prod(
            min(side + reach * (1 if size == cut <= 2 * side else 2), size) + 2 * margin
            for size, cut, side, reach, margin in sides
        )

    def _reach(self) -> list[int]:
        geometry = self.runtime.geometry
        if geometry.halo is None or any(geometry.margin):
            return [0] * len(geometry.stride)
        return [_round_up(halo, stride) for halo, stride in zip(geometry.halo, geometry.stride, strict=True)]

    def _halo_tiles(self, images: Crop, box: Box) -> np.ndarray:
        aligned = tuple(
            slice(side.start // stride * stride, min(_round_up(side.stop, stride), size))
            for side, stride, size in zip(box, self.runtime.geometry.stride, images.shape, strict=True)
        )
        core = self._core(images.shape, extent(aligned), self._most_voxels)
        result = None
        for part in blocks(aligned, core):
            if not (wanted := overlap(part, box)):
                continue
            tile = grown(part, self._reach(), images.shape)
            scores = self._label(images, tile)[..., *inside(wanted, tile)]
            if wanted == box:
                return scores
            if result is None:
                result = np.empty((*scores.shape[:2], *extent(box)), np.float32)
            result[..., *inside(wanted, box)] = scores
            del scores  # before the next tile's are made
        assert result is not None
        return result

    def _label(self, images: Crop, box: Box) -> np.ndarray:
        geometry = self.runtime.geometry
        if not any(geometry.margin):
            return self.runtime(np.ascontiguousarray(images[box]))
        # Overlap-tile: real pixels as far as the image goes, and its mirror image beyond.
        indices = []
        for axis, side in enumerate(box):
            least, margin = geometry.smallest_output[axis], geometry.margin[axis]
            output = least + _round_up(max(side.stop - side.start - least, 0), geometry.stride[axis])
            mirrored = _mirrored(side.start - margin, side.start + output + margin, images.shape[axis])
            indices.append(mirrored - images.box[axis].start)
        return self.runtime(np.ascontiguousarray(images.array[..., *np.ix_(*indices)]))

    def _blended_windows(self, images: Crop, box: Box) -> np.ndarray:
        if self._is_one_patch(images.shape):
            return self._label(images, whole(images.shape))[..., *box]
        sides = [
            _weighted_sides(size, window, self.window_step, wanted)
            for size, window, wanted in zip(images.shape, self.patch, box, strict=True)
        ]
        jobs, total = list(product(range(len(images.array)), product(*sides))), None
        size = self.batch_size(list(map(min, images.shape, self.patch)))
        for first in range(0, len(jobs), size):
            batch = [(index, *zip(*window, strict=True)) for index, window in jobs[first : first + size]]
            scores = self.runtime(np.stack([images[window][index] for index, window, _, _ in batch]))
            if total is None:
                total = np.zeros((len(images.array), scores.shape[1], *extent(box)), np.float32)
            for (index, window, wanted, weights), planes in zip(batch, scores, strict=True):
                weight = reduce(np.multiply.outer, weights)
                total[index, :, *inside(wanted, box)] += planes[:, *inside(wanted, window)] * weight
        assert total is not None
        return total


def windows(shape: Sequence[int], patch: Sequence[int], step: int | None) -> Iterator[Box]:
    """Yield overlapping boxes of the size `patch` that cover an image up to its far edges."""
    return product(*(_sides(size, window, step) for size, window in zip(shape, patch, strict=True)))


def _sides(size: int, window: int, step: int | None) -> list[slice]:
    window = min(window, size)
    if step:
        starts = [*range(0, size - window, min(step, window)), size - window]
    else:
        gaps = ceil((size - window) / (WINDOW_STEP_SHARE * window))
        starts = [round(index * (size - window) / max(gaps, 1)) for index in range(gaps + 1)]
    return [slice(start, start + window) for start in starts]


def _weighted_sides(
    size: int, window: int, step: int | None, wanted: slice
) -> list[tuple[slice, slice, np.ndarray]]:
    """Return each window on one axis that meets `wanted`, with their common part and its weights."""
    sides = _sides(size, window, step)
    # A window's middle saw the most context, so it counts the most.
    bell = np.exp(
        (0 if step else -BELL_SHARPNESS) * np.linspace(-1, 1, min(window, size), dtype=np.float32) ** 2
    )
    coverage = np.zeros(size, np.float32)
    for side in sides:
        coverage[side] += bell
    return [
        (side, common[0], bell[inside(common, (side,))] / coverage[common])
        for side in sides
        if (common := overlap((side,), (wanted,)))
    ]


def _mirrored(start: int, stop: int, size: int) -> np.ndarray:
    period = max(2 * size - 2, 1)
    indices = np.arange(start, stop) % period
    return np.minimum(indices, period - indices)


def _round_up(value: int, step: int) -> int:
    return ceil(value / step) * step
