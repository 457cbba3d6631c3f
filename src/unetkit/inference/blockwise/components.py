"""The connected components of a mask that is only ever seen block by block."""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Self

import numpy as np

from unetkit.geometry.boxes import Box, Shape, extent, inside, overlap


@dataclass(frozen=True)
class Packed:
    """A compressed mask or label array. It takes very little memory."""

    content: bytes
    shape: Shape
    dtype: np.dtype

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        raw = np.packbits(array) if array.dtype == bool else np.ascontiguousarray(array)
        return cls(zlib.compress(raw.data, 1), array.shape, array.dtype)

    def unpacked(self) -> np.ndarray:
        raw = np.frombuffer(zlib.decompress(self.content), np.uint8)
        raw = np.unpackbits(raw, count=prod(self.shape)) if self.dtype == bool else raw
        return raw.view(self.dtype).reshape(self.shape)


class BlockMask:
    """A mask on a grid of `shape`, as packed blocks that lie in rows and columns."""

    def __init__(self, shape: Shape, blocks: Iterable[tuple[Box, Packed]]) -> None:
        self.shape = shape
        self._blocks = {_corner(box): (box, packed) for box, packed in blocks if min(extent(box))}
        self._starts = [sorted(set(starts)) for starts in zip(*self._blocks, strict=True)]

    @property
    def boxes(self) -> list[Box]:
        return [box for box, _ in self._blocks.values()]

    def __getitem__(self, box: Box) -> np.ndarray:
        near = (
            starts[bisect_right(starts, side.start) - 1 : bisect_left(starts, side.stop)]
            for starts, side in zip(self._starts, box, strict=True)
        )
        mask = np.empty(extent(box), bool)
        for place, packed in map(self._blocks.__getitem__, product(*near)):
            if common := overlap(place, box):
                mask[inside(common, box)] = packed.unpacked()[inside(common, place)]
        return mask


def with_seams(box: Box, shape: Shape) -> Box:
    """Return the box one voxel longer on each axis, so that it shares a face with each following block."""
    return tuple(slice(side.start, min(side.stop + 1, size)) for side, size in zip(box, shape, strict=True))


@dataclass(frozen=True)
class Faces:
    """The faces of a block, which are needed to join its components with those of its neighbours."""

    count: int
    shared: dict[tuple[int, Shape], Packed]  # by axis and by the corner of the later block

    @classmethod
    def of(cls, numbers: np.ndarray, count: int, box: Box) -> Self:
        """Return the faces of a block, given the component numbers of `with_seams(box)`."""
        corner, shared = _corner(box), {}
        for axis, side in enumerate(box):
            if side.start:
                shared[axis, corner] = Packed.of(numbers.take(0, axis))
            if numbers.shape[axis] > side.stop - side.start:
                following = (*corner[:axis], side.stop, *corner[axis + 1 :])
                shared[axis, following] = Packed.of(numbers.take(-1, axis))
        return cls(count, shared)


def join(blocks: Sequence[Faces], by_majority: bool = False) -> tuple[list[np.ndarray], int]:
    """Return for each block the common index of its components 1, 2, ..., and the number of all.

    Where two blocks may disagree on a border between objects, `by_majority` prevents a single voxel from
    merging two objects.
    """
    offsets = np.cumsum([0, *(block.count for block in blocks)])
    waiting: dict[tuple[int, Shape], tuple[int, Packed]] = {}
    links = []
    for offset, block in zip(offsets.tolist(), blocks, strict=False):
        for key, face in block.shared.items():
            if key not in waiting:
                waiting[key] = offset, face
                continue
            other_offset, other = waiting.pop(key)
            pairs = _pairs(other.unpacked(), face.unpacked(), by_majority)
            links.append(pairs + np.array([[other_offset - 1], [offset - 1]]))
    count, indices = int(offsets[-1]), np.arange(offsets[-1])
    if links and count:
        from scipy.sparse import coo_array, csgraph

        first, second = np.concatenate(links, axis=1)
        graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
        count, indices = csgraph.connected_components(graph, directed=False)
    return np.split(indices, offsets[1:-1]), count


def _pairs(first: np.ndarray, second: np.ndarray, by_majority: bool) -> np.ndarray:
    both = (first > 0) & (second > 0)
    first, second = first[both].astype(np.int64), second[both].astype(np.int64)
    keys, counts = np.unique(first << 32 | second, return_counts=True)
    pairs = np.stack([keys >> 32, keys & 0xFFFFFFFF])
    if not by_majority:
        return pairs
    return pairs[:, 2 * counts > np.minimum(np.bincount(first)[pairs[0]], np.bincount(second)[pairs[1]])]


class ConnectedComponents:
    """The components of a `BlockMask`. With `corners`, voxels that touch diagonally are connected."""

    def __init__(self, mask: BlockMask, corners: bool) -> None:
        self._mask = mask
        self._structure = np.ones((3,) * len(mask.shape)) if corners else None
        self._last: dict[Shape, tuple[np.ndarray, int]] = {}
        self._indices, self._count = join([Faces.of(*self._numbered(box), box) for box in mask.boxes])

    def sizes(self, within: BlockMask | None = None) -> np.ndarray:
        """Return the voxels of each component, or only those that lie in another mask."""
        sizes = np.zeros(self._count, np.int64)
        for box, numbers, indices in self._blocks():
            counted = numbers[(self._mask if within is None else within)[box]]
            np.add.at(sizes, indices, np.bincount(counted, minlength=len(indices) + 1)[1:])
        return sizes

    def where(self, chosen: np.ndarray) -> BlockMask:
        """Return the mask of the components that are true in `chosen`."""
        masks = (
            (box, np.r_[False, chosen[indices]].take(numbers)) for box, numbers, indices in self._blocks()
        )
        return BlockMask(self._mask.shape, ((box, Packed.of(mask)) for box, mask in masks))

    def _blocks(self) -> Iterator[tuple[Box, np.ndarray, np.ndarray]]:
        for box, indices in zip(self._mask.boxes, self._indices, strict=True):
            yield box, self._numbered(box)[0][inside(box, box)], indices

    def _numbered(self, box: Box) -> tuple[np.ndarray, int]:
        from scipy import ndimage

        if _corner(box) not in self._last:
            mask = self._mask[with_seams(box, self._mask.shape)]
            self._last = {_corner(box): ndimage.label(mask, self._structure)}
        return self._last[_corner(box)]


def _corner(box: Box) -> Shape:
    return tuple(side.start for side in box)
