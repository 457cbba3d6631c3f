"""Putting one image on the grid of another that covers the same voxels."""

from dataclasses import replace
from itertools import product

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image, size_text
from unetkit.geometry.orientation import reordered

TOLERANCE_VOXELS = 0.25
"""Headers are rounded, so grids agree if no voxel of one is further than this from its twin."""


def align(image: Image, like: Image) -> Image:
    """`image` with the axis order and geometry of `like`. It is transposed and flipped, never resampled."""
    if image.spatial_dims != like.spatial_dims:
        raise _size_error(image, like)
    if image.affine is None or like.affine is None:
        array = reordered(image.array, tuple(map(image.axes.index, like.spatial_axes)), ())
    else:
        array = _by_geometry(image, image.affine, like, like.affine)
    if array.shape[: like.spatial_dims] != like.spatial_shape:
        raise _size_error(image, like)
    _check_slice_origins(image, like)
    return replace(like.with_array(array), palette=image.palette, channel_names=image.channel_names)


def _by_geometry(image: Image, affine: np.ndarray, like: Image, like_affine: np.ndarray) -> np.ndarray:
    dims = like.spatial_dims
    twin = like.source.qform_affine if like.source else None
    if twin is not None and image.spatial_shape == like.spatial_shape:
        corners = _corners(like.spatial_shape)
        if _agree(np.linalg.solve(twin, affine) @ corners, corners):
            return image.array
    for target in (like_affine, _without_shear(like_affine)):
        to_like = np.linalg.solve(target, affine)
        order = tuple(np.abs(to_like[:dims, :dims]).argmax(axis=1).tolist())
        if len(set(order)) < dims:
            continue
        flipped = tuple(axis for axis in range(dims) if to_like[axis, order[axis]] < 0)
        array = reordered(image.array, order, flipped)
        if array.shape[:dims] != like.spatial_shape:
            raise _size_error(image, like)
        corners = _corners(image.spatial_shape)
        expected = corners[[*order, *range(dims, 4)]]
        for axis in flipped:
            expected[axis] = like.spatial_shape[axis] - 1 - expected[axis]
        if _agree(to_like @ corners, expected):
            return array
    raise geometry_error(image.name, _geometry_text(image), like)


def _corners(shape: tuple[int, ...]) -> np.ndarray:
    """Homogeneous indices, one corner in each column."""
    ends = [(0, size - 1) for size in (*shape, 1)[:3]]
    return np.array(list(product(*ends, [1])), dtype=np.float64).T


def _agree(indices: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.abs(indices - expected).max() <= TOLERANCE_VOXELS)


def _without_shear(affine: np.ndarray) -> np.ndarray:
    """A tilted series as ITK places it, and so the masks drawn in ITK's viewers: stacked along the normal."""
    normal = np.cross(affine[:3, 1], affine[:3, 2])
    normal *= np.sign(normal @ affine[:3, 0]) / np.linalg.norm(normal)
    straight = affine.copy()
    straight[:3, 0] = normal * np.linalg.norm(affine[:3, 0])
    return straight


def _check_slice_origins(image: Image, like: Image) -> None:
    """Two uneven series can share their ends and their number of slices, yet miss different slices."""
    ours, theirs = (each.source.slice_origins if each.source else None for each in (image, like))
    if ours is None or theirs is None or like.affine is None:
        return
    depths = [np.sort(np.linalg.inv(like.affine)[0, :3] @ origins.T) for origins in (ours, theirs)]
    if not _agree(*depths):
        raise geometry_error(image.name, "slices at other positions", like)


def _size_error(image: Image, like: Image) -> UnetkitError:
    return UnetkitError(
        f"The sizes disagree: {image.name} is {size_text(image.spatial_shape)} ({image.spatial_axes}), but "
        f"{like.name} is {size_text(like.spatial_shape)} ({like.spatial_axes}). "
        "Check that they belong together, and export both on one grid."
    )


def geometry_error(name: str, found: str, like: Image) -> UnetkitError:
    return UnetkitError(
        f"The geometry disagrees: {name} has {found}, but {like.name} has {_geometry_text(like)}. "
        "Check that they belong together, then resample one onto the other's grid or mend its header."
    )


def _geometry_text(image: Image) -> str:
    if image.affine is None:
        return "no position"
    columns = image.affine[:3, : image.spatial_dims].T
    steps = ", ".join(point_text(column) for column in columns)
    return f"origin {point_text(image.affine[:3, 3])} and voxel steps {steps} mm (RAS)"


def point_text(point: np.ndarray) -> str:
    return "(" + ", ".join(f"{value:g}" for value in point.round(4) + 0.0) + ")"
