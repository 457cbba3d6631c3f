"""An image that is read box by box, from memory or from a file that may be larger."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Protocol, Self

import numpy as np

from unetkit.geometry.boxes import Box, Shape, blocks, whole
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import to_canonical

PIECE_VOXELS = 2**23  # read at once
Spread = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""A function that works like `map`, but may use other threads or machines."""


class Pixels(Protocol):
    def __getitem__(self, box: Box, /) -> np.ndarray:
        """Return the values of a box in canonical order, with any channels last."""


@dataclass(frozen=True)
class Raster:
    """The pixels of an image. A raster that reads from a file is small enough to send to a worker."""

    pixels: Pixels
    shape: Shape  # canonical
    dtype: np.dtype
    chunk_bytes: int = 0  # what the file decodes at once; 0 if the image is in memory

    @classmethod
    def of(cls, image: Image) -> Self:
        pixels = to_canonical(image.array, image)
        return cls(pixels, pixels.shape[: image.spatial_dims], pixels.dtype)

    def pieces(self) -> Iterator[Box]:
        """Yield boxes that cover the image. Their sides are powers of two, like the tiles of most files."""
        size = [2 ** (side - 1).bit_length() for side in self.shape]
        while prod(size) > PIECE_VOXELS:
            size[size.index(max(size))] //= 2
        return blocks(whole(self.shape), size)


def planes_first(array: np.ndarray, dims: int) -> np.ndarray:
    """Return an array, which may have trailing channels, with a channel axis first."""
    return array[None] if array.ndim == dims else np.moveaxis(array, -1, 0)


def decoded_bytes(chunk: Shape, shape: Shape, dtype: np.dtype) -> int:
    """Return the memory of decoding. Zarr decodes up to ten chunks at once, each from a compressed copy."""
    count = prod(-(-size // side) for size, side in zip(shape, chunk, strict=True))
    return 2 * min(count, 10) * prod(chunk) * dtype.itemsize
