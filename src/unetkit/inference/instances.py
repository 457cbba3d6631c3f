"""The table of the ways in which a foreground mask is split into numbered objects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from unetkit.geometry.boxes import Shape
from unetkit.geometry.resample import Resizing

CORE_THRESHOLD = 0.7  # above one half, so that a doubtful neck between two cores separates them


@dataclass(frozen=True)
class InstanceDecoder:
    """One way to split the foreground. To add a way, write its function and add it to `INSTANCE_DECODERS`."""

    split: Callable[[np.ndarray, np.ndarray, Resizing], np.ndarray]
    """Return the objects' numbers, in any order and with gaps.

    It takes the foreground mask on the image's grid, the network's further planes on the working grid, and
    the resizing between the two grids.
    """
    margins: Mapping[int, int] | None = None
    """The working voxels that it must see around a block, in 2D and in 3D. None means that it splits the
    foreground exactly as in one pass, as soon as neighbouring blocks share one layer of voxels."""
    bytes_per_voxel: int = 0
    """Its working memory for each voxel of the image, beside the mask and the result."""


def _connected_objects(mask: np.ndarray, _planes: np.ndarray, _resizing: Resizing) -> np.ndarray:
    from scipy import ndimage

    return ndimage.label(mask)[0]


def _grown_cores(mask: np.ndarray, planes: np.ndarray, resizing: Resizing) -> np.ndarray:
    """Grow each core out to the mask's border. A part of the mask with no core is an object too."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    cores = planes[0]
    seeds, count = ndimage.label(cores > CORE_THRESHOLD)
    seeds = resizing.nearest(seeds) * mask
    # Only seeds beside an unseeded voxel can grow, and flooding from the others would be most of the time.
    unseeded = mask & (seeds == 0)
    flooded = _dilated(unseeded) & mask
    objects = np.maximum(seeds, watershed(-resizing(cores), seeds * flooded, mask=flooded))
    if (coreless := unseeded & (objects == 0)).any():
        objects[coreless] = ndimage.label(coreless)[0][coreless] + count
    return objects


def _dilated(mask: np.ndarray) -> np.ndarray:
    """Add each voxel's direct neighbours. SciPy's dilation takes twenty times as long."""
    wider = mask.copy()
    for axis in range(mask.ndim):
        source, target = mask.swapaxes(0, axis), wider.swapaxes(0, axis)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return wider


# The watershed pads and copies its landscape (float32, and twice float64) and its seeds (five times int32).
# About twelve masks of one byte are alive beside them.
_WATERSHED_BYTES = (4 + 2 * 8) + 5 * 4 + 12

INSTANCE_DECODERS: dict[str | None, InstanceDecoder] = {
    None: InstanceDecoder(_connected_objects),
    "gap": InstanceDecoder(_connected_objects),
    "core": InstanceDecoder(_grown_cores, {2: 128, 3: 32}, _WATERSHED_BYTES),
    "flow": InstanceDecoder(_grown_cores, {2: 128, 3: 32}, _WATERSHED_BYTES),
}
"""The keys are the values of a model's `separation`."""


def numbered_in_order(objects: np.ndarray) -> np.ndarray:
    """Return the objects numbered from 1 without gaps, in the order of their first voxels."""
    first = first_voxels(objects, int(objects.max()), (0,) * objects.ndim, objects.shape)
    return np.r_[np.uint32(0), ranks(first)][objects]


def ranks(first: np.ndarray) -> np.ndarray:
    """Return the number of each object, from 1, given the flat index of its first voxel."""
    numbers = np.empty(len(first), np.uint32)
    numbers[np.argsort(first)] = np.arange(1, len(first) + 1)
    return numbers


def first_voxels(objects: np.ndarray, count: int, corner: Sequence[int], shape: Shape) -> np.ndarray:
    """Return the flat index at which each object begins, on a grid of `shape`.

    `objects` holds the box of that grid that starts at `corner`. An absent object gets the grid's size.
    """
    begins = objects > 0
    begins[..., 1:] &= objects[..., 1:] != objects[..., :-1]
    places = np.unravel_index(np.flatnonzero(begins), begins.shape)
    flat = np.ravel_multi_index(tuple(axis + at for axis, at in zip(places, corner, strict=True)), shape)
    first = np.full(count + 1, prod(shape), np.int64)
    np.minimum.at(first, objects[places], flat)
    return first[1:]
