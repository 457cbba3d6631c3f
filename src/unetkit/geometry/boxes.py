"""Rectangular parts of a grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

Shape = tuple[int, ...]
Box = tuple[Any, ...]  # One slice for each axis. NumPy's type hints refuse `[..., *slices]`.


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def extent(box: Box) -> Shape:
    return tuple(side.stop - side.start for side in box)


def grown(box: Box, margins: Sequence[int], shape: Sequence[int]) -> Box:
    """Return the box with a margin on every side, cut off at the edges of the grid."""
    sides = zip(box, margins, shape, strict=True)
    return tuple(slice(max(side.start - by, 0), min(side.stop + by, size)) for side, by, size in sides)


def inside(box: Box, outer: Box) -> Box:
    """Return where `box` lies in an array that holds `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def overlap(first: Box, second: Box) -> Box | None:
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return box if min(extent(box)) > 0 else None


def blocks(box: Box, size: Sequence[int]) -> Iterator[Box]:
    """Yield boxes of the given size that cover `box`. The last axis changes fastest."""
    return product(
        *(
            [slice(start, min(start + step, side.stop)) for start in range(side.start, side.stop, step)]
            for side, step in zip(box, size, strict=True)
        )
    )


def flipped(box: Box, axes: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(
        slice(size - side.stop, size - side.start) if axis in axes else side
        for axis, (side, size) in enumerate(zip(box, shape, strict=True))
    )


@dataclass(frozen=True)
class Crop:
    """An array whose trailing axes hold `box` of a grid of `shape`. It is indexed as the grid would be."""

    array: np.ndarray
    box: Box
    shape: Shape

    @classmethod
    def whole(cls, array: np.ndarray, dims: int) -> Self:
        return cls(array, whole(array.shape[-dims:]), array.shape[-dims:])

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.array[..., *inside(box, self.box)]

    def flipped(self, axes: Sequence[int]) -> "Crop":
        array = np.flip(self.array, tuple(axis - len(self.shape) for axis in axes))
        return Crop(array, flipped(self.box, axes, self.shape), self.shape)
