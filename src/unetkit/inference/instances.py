"""The table of the ways in which a foreground mask is split into numbered objects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.boxes import Shape
from unetkit.geometry.resample import Resizing
from unetkit.labels.kinds import TYPE_BITS

CORE_THRESHOLD = 0.7  # above one half, so that a doubtful neck between two cores separates them
_FLOW_STEP = 1.5  # voxels; a longer step would jump into a touching object
_FLOW_DOUBLINGS = 7  # each doubles the steps that a voxel has taken


@dataclass(frozen=True)
class InstanceDecoder:
    """One way to split the foreground. To add a way, write its function and add it to `INSTANCE_DECODERS`."""

    split: Callable[[np.ndarray, np.ndarray, Resizing, int], np.ndarray]
    """Return the objects' numbers, in any order and with gaps.

    It takes the foreground mask on the image's grid, the scores on the working grid, the resizing between
    the two grids, and the clean-up's `min_voxels`.
    """
    margins: Mapping[int, int] | None = None
    """The working voxels that it must see around a block, in 2D and in 3D. None means that it splits the
    foreground exactly as in one pass, as soon as neighbouring blocks share one layer of voxels."""
    bytes_per_voxel: int = 0
    """Its working memory for each voxel of the image, beside the mask and the result."""


def _connected_objects(
    mask: np.ndarray, _scores: np.ndarray, _resizing: Resizing, _min_voxels: int
) -> np.ndarray:
    from scipy import ndimage

    return ndimage.label(mask)[0]


def _grown_cores(mask: np.ndarray, scores: np.ndarray, resizing: Resizing, _min_voxels: int) -> np.ndarray:
    from scipy import ndimage

    return _grown(ndimage.label(scores[1] > CORE_THRESHOLD)[0], mask, scores[1], resizing)


def _followed_flows(mask: np.ndarray, scores: np.ndarray, resizing: Resizing, min_voxels: int) -> np.ndarray:
    """Let each voxel follow the flows. Those that meet are one object, and a fragment joins a neighbour."""
    from scipy import ndimage

    inside = scores[0] > 0.5
    places = np.array(np.nonzero(inside))
    own = np.arange(places.shape[1], dtype=np.int32)
    numbers = np.full(inside.shape, -1, np.int32)
    numbers[inside] = own
    steps = scores[2:, inside] - 0.5
    steps *= _FLOW_STEP / np.maximum(np.linalg.norm(steps, axis=0), 1e-6)
    following = numbers.ravel()[
        np.ravel_multi_index(tuple(places + np.rint(steps).astype(int)), inside.shape, "clip")
    ]
    ends = np.where(following < 0, own, following)
    for _ in range(_FLOW_DOUBLINGS):
        ends = ends[ends]
    meeting = np.zeros_like(inside)
    meeting[tuple(places[:, ends])] = True
    basins = ndimage.label(_dilated(meeting, corners=True) & inside, np.ones((3,) * inside.ndim))[0][inside][
        ends
    ]
    numbers[inside] = np.where(np.bincount(basins)[basins] < min_voxels, 0, basins)
    return _grown(numbers.clip(min=0), mask, scores[1], resizing)


def _grown(seeds: np.ndarray, mask: np.ndarray, cores: np.ndarray, resizing: Resizing) -> np.ndarray:
    """Grow each seed out to the mask's border. A part of the mask with no seed is an object too."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    count = seeds.max()
    seeds = resizing.nearest(seeds) * mask
    # Only seeds beside an unseeded voxel can grow, and flooding from the others would be most of the time.
    unseeded = mask & (seeds == 0)
    flooded = _dilated(unseeded) & mask
    objects = np.maximum(seeds, watershed(-resizing(cores), seeds * flooded, mask=flooded))
    if (coreless := unseeded & (objects == 0)).any():
        objects[coreless] = ndimage.label(coreless)[0][coreless] + count
    return objects


def _dilated(mask: np.ndarray, corners: bool = False) -> np.ndarray:
    """Add each voxel's neighbours. SciPy's dilation takes twenty times as long."""
    wider = mask.copy()
    for axis in range(mask.ndim):
        source, target = (wider.copy() if corners else mask).swapaxes(0, axis), wider.swapaxes(0, axis)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return wider


# The watershed pads and copies its landscape (float32, and twice float64) and its seeds (five times int32).
# About twelve masks of one byte are alive beside them.
_WATERSHED_BYTES = (4 + 2 * 8) + 5 * 4 + 12
# Following flows holds three coordinates twice as int64, and once as float32.
_FLOW_BYTES = 3 * (2 * 8 + 4)

INSTANCE_DECODERS: dict[str | None, InstanceDecoder] = {
    None: InstanceDecoder(_connected_objects),
    "gap": InstanceDecoder(_connected_objects),
    "core": InstanceDecoder(_grown_cores, {2: 128, 3: 32}, _WATERSHED_BYTES),
    "flow": InstanceDecoder(_followed_flows, {2: 128, 3: 32}, _WATERSHED_BYTES + _FLOW_BYTES),
}
"""The keys are the values of a model's `separation`."""


def numbered_in_order(objects: np.ndarray) -> np.ndarray:
    """Return the objects numbered from 1 without gaps, in the order of their first voxels."""
    first = first_voxels(objects, int(objects.max()), (0,) * objects.ndim, objects.shape)
    return np.r_[np.uint32(0), ranks(first)][objects]


def with_types(numbers: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return the label of each typed object, which takes the class of most of its voxels."""
    if len(numbers) >= (most := 2 ** (32 - TYPE_BITS)):
        finding = f"The image has {len(numbers):,} objects, and a mask of typed objects holds {most - 1:,}."
        raise UnetkitError(Finding("too_many_objects", finding, "Predict parts of the image one by one."))
    return numbers.astype(np.uint32) << TYPE_BITS | (votes.argmax(axis=1) + 1).astype(np.uint32)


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
