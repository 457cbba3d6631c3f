"""Classes that are each other's mirror image, such as a left and a right kidney. A flip would swap them."""

from collections.abc import Sequence
from itertools import combinations
from math import ceil

import numpy as np

from unetkit.labels.scheme import IGNORE
from unetkit.util.name_tokens import chunks

_SIDES = {"left": "l", "lt": "l", "lh": "l", "l": "l", "right": "r", "rt": "r", "rh": "r", "r": "r"}
_SAMPLE_VOXELS = 250_000
_MIN_AGREEMENT = 0.85
_MAX_SIZE_RATIO = 2.0
_MAX_SPREAD_RATIO = 1.6
_APART_SPREADS = 2.2
"""Two halves of one bar lie 1.73 times the sum of their spreads apart, and two touching discs 2 times."""


def class_moments(classes: np.ndarray, count: int, spatial_dims: int) -> np.ndarray:
    """Return a row for each class with its size, its centre and its spread, or with NaN if it is absent."""
    step = ceil((classes.size / _SAMPLE_VOXELS) ** (1 / spatial_dims))
    sample = classes[(slice(None, None, step),) * spatial_dims]
    spots = np.nonzero((sample != 0) & (sample != IGNORE))
    owners = spots[-1] if classes.ndim > spatial_dims else sample[spots].astype(int) - 1
    sizes = np.bincount(owners, minlength=count).astype(float)
    sizes[sizes == 0] = np.nan
    centres, squares = (
        np.array([np.bincount(owners, at**power, count) / sizes for at in spots[:spatial_dims]])
        for power in (1, 2)
    )
    spreads = np.sqrt(np.maximum(squares - centres**2, 0) + 1 / 12)  # a voxel has its own
    return np.column_stack([sizes, centres.T * step, spreads.T * step])


def find_mirrored_classes(
    names: Sequence[str], moments: np.ndarray, oriented: bool
) -> dict[tuple[str, str], int]:
    """Return each pair of mirrored classes with the canonical axis along which they lie side by side.

    `moments` holds the `class_moments` of some cases. An example result is {("left lung", "right lung"): 2}.
    """
    dims = moments.shape[-1] // 2
    pairs = {}
    for first, second in combinations(range(len(names)), 2):
        both = moments[:, [first, second]]
        both = both[~np.isnan(both[:, :, 0]).any(axis=1)]
        if _differ_only_in_side(names[first], names[second]):
            axis: int | None = _named_axis(both, dims)
        else:
            axis = _mirror_axis(both, dims, oriented) if len(both) else None
        if axis is not None:
            pairs[names[first], names[second]] = axis
    return pairs


def _differ_only_in_side(first: str, second: str) -> bool:
    sides = [{_SIDES[word] for word in chunks(name) if word in _SIDES} for name in (first, second)]
    rests = [[word for word in chunks(name) if word not in _SIDES] for name in (first, second)]
    return rests[0] == rests[1] and sides in ([{"l"}, {"r"}], [{"r"}, {"l"}])


def _separations(both: np.ndarray, dims: int) -> np.ndarray:
    """Return how far the second class lies from the first along each axis, in sums of their spreads."""
    centres, spreads = both[:, :, 1 : dims + 1], both[:, :, dims + 1 :]
    return (centres[:, 1] - centres[:, 0]) / spreads.sum(axis=1)


def _named_axis(both: np.ndarray, dims: int) -> int:
    """Headers can be wrong, so the labels say where left and right lie. Without labels, the axis is x."""
    if not len(both):
        return dims - 1
    separation = np.abs(np.median(_separations(both, dims), axis=0))
    return dims - 1 if separation[-1] >= separation.max() / 2 else int(separation.argmax())


def _mirror_axis(both: np.ndarray, dims: int, oriented: bool) -> int | None:
    """Mirrored classes are alike in size and shape, and lie side by side in one order in most cases."""
    ratios = np.exp(np.median(np.abs(np.log(both[:, 0] / np.maximum(both[:, 1], 1e-9) + 1e-9)), axis=0))
    if ratios[0] > _MAX_SIZE_RATIO or ratios[dims + 1 :].max() > _MAX_SPREAD_RATIO:
        return None
    separations = _separations(both, dims)
    distances = np.median(np.abs(separations), axis=0)
    axis = int(distances.argmax())
    agreement = abs(np.sign(separations[:, axis]).mean()) / 2 + 0.5
    if agreement < _MIN_AGREEMENT or np.delete(distances, axis).max() > distances[axis] / 2:
        return None
    if axis == dims - 1:
        return axis if distances[axis] > 1 else None
    # Along other axes, parts that touch are the front and back of one structure.
    return axis if distances[axis] > _APART_SPREADS * (2 if oriented else 1) else None
