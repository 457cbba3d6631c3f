"""Thinning a mask to lines that are one voxel wide, with the same branches and loops.

scikit-image's thinning erases a whole tube of even width that runs along an axis. Here, each voxel is tested
again at the moment of its removal, so the end of a line always stays.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from unetkit.evaluation.measurement.objects import flat_indices
from unetkit.metrics.voxels import indices_of

# The 3×3×3 neighbourhood of a voxel is a number with one bit for each of these offsets.
_OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)))
_BITS = 1 << np.arange(27, dtype=np.int32)
_AXES_CHANGED = np.abs(_OFFSETS).sum(axis=1)
_FACES, _FACES_AND_EDGES, _AROUND = (
    int(_BITS[(_AXES_CHANGED > 0) & (most >= _AXES_CHANGED)].sum()) for most in (1, 2, 3)
)
_MOVES = [
    (shift, int(_BITS[_OFFSETS[:, axis] < 1].sum()), int(_BITS[_OFFSETS[:, axis] > -1].sum()))
    for axis, shift in enumerate((9, 3, 1))
]


def thinned(mask: np.ndarray) -> np.ndarray:
    """Return the indices of the skeleton of a 2D or 3D boolean mask, in the order of the array."""
    volume = np.ascontiguousarray(np.pad(mask.reshape((1,) * (3 - mask.ndim) + mask.shape), 1))
    is_set, around = volume.ravel(), flat_indices(_OFFSETS, volume.shape)
    steps = flat_indices(np.eye(3, dtype=int)[-mask.ndim :], volume.shape)
    voxels, count = np.flatnonzero(is_set), -1
    while len(voxels) != count:
        count = len(voxels)
        for direction in np.column_stack([steps, -steps]).ravel():
            border = _removable(voxels[~is_set[voxels + direction]], is_set, around)
            # Voxels whose indices have the same parities never touch, so they can be removed together.
            parities = np.column_stack(np.unravel_index(border, volume.shape)) % 2 @ [4, 2, 1]
            for parity in np.unique(parities):
                is_set[_removable(border[parities == parity], is_set, around)] = False
            voxels = voxels[is_set[voxels]]
    return indices_of(volume)[:, -mask.ndim :] - 1


def _removable(voxels: np.ndarray, is_set: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Return the voxels that end no line, and whose removal neither cuts the mask nor makes a hole."""
    codes = np.zeros(len(voxels), np.int32)
    for offset, bit in zip(around, _BITS, strict=True):
        codes |= is_set[voxels + offset] * bit
    inside, outside = codes & _AROUND, ~codes & _FACES_AND_EDGES
    open_faces = outside & _FACES
    is_one_part = _flooded(inside, inside, _grown_to_corners) == inside
    has_one_outside = _flooded(open_faces, outside, _grown_to_faces) & _FACES == open_faces
    return voxels[(np.bitwise_count(inside) > 1) & is_one_part & has_one_outside]


def _flooded(seeds: np.ndarray, allowed: np.ndarray, grown: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the allowed bits that are connected to the lowest bit of the seeds."""
    reached = seeds & -seeds
    while not np.array_equal(further := grown(reached) & allowed, reached):
        reached = further
    return reached


def _grown_to_faces(bits: np.ndarray) -> np.ndarray:
    grown = bits.copy()
    for shift, can_rise, can_fall in _MOVES:
        grown |= (bits & can_rise) << shift | (bits & can_fall) >> shift
    return grown


def _grown_to_corners(bits: np.ndarray) -> np.ndarray:
    for shift, can_rise, can_fall in _MOVES:
        bits = bits | (bits & can_rise) << shift | (bits & can_fall) >> shift
    return bits
