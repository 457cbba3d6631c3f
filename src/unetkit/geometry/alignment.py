"""Putting one image on the grid of another that covers the same voxels."""

from dataclasses import replace
from itertools import product

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.boxes import inside, overlap, whole
from unetkit.geometry.image import Image, placeholder, size_text
from unetkit.geometry.orientation import in_axis_order, reordered, without_shear
from unetkit.geometry.spacing import on_file_grid

TOLERANCE_VOXELS = 0.25
"""Headers are rounded, so two grids agree if no voxel of one is further than this from its counterpart."""


def align(image: Image, like: Image) -> Image:
    """Return `image` with the axis order and geometry of `like`, or raise an error if they do not fit.

    The array is transposed and flipped, and never resampled. A segmentation that its file holds cropped is
    padded with zeros. The image keeps its palette, its channel names and its stated labels.

    Example:
        >>> align(read("mask.nrrd"), like=read("ct.nii.gz")).axes
        'xyz'
    """
    array = _aligned_array(on_file_grid(image), on_file_grid(like))
    return replace(
        like,
        array=array,
        axes=like.spatial_axes + "c" * (array.ndim > like.spatial_dims),
        palette=image.palette,
        channel_names=image.channel_names,
        stated_labels=image.stated_labels,
    )


def _aligned_array(image: Image, like: Image) -> np.ndarray:
    if image.source and image.source.is_cropped and (array := uncropped(image, like)) is not None:
        return array
    if image.spatial_dims != like.spatial_dims:
        raise _size_error(image, like)
    if image.affine is None or like.affine is None:
        array = in_axis_order(image, like.spatial_axes)
    else:
        array = _by_geometry(image, image.affine, like, like.affine)
    if array.shape[: like.spatial_dims] != like.spatial_shape:
        raise _size_error(image, like)
    _check_slice_origins(image, like)
    return array


def uncropped(mask: Image, like: Image) -> np.ndarray | None:
    """Return the mask's values on the grid of `like`, placed by their position, with zeros around them.

    Return None if its voxels are not voxels of that grid, or if it has labels outside the grid.
    """
    if mask.affine is None or like.affine is None:
        return None
    channels = mask.array.shape[mask.spatial_dims :]
    own_shape, shape = (*mask.spatial_shape, 1)[:3], (*like.spatial_shape, 1)[:3]
    is_header_only = not any(mask.array.strides)
    if own_shape == (1, 1, 1) and not mask.array.any():  # 3D Slicer saves an empty segmentation so.
        return np.zeros(like.spatial_shape + channels, mask.array.dtype)
    for target in _placements(like, like.affine):
        to_like = np.linalg.solve(target, mask.affine)
        order = tuple(np.abs(to_like[:3, :3]).argmax(axis=1).tolist())
        exact, corners = to_like.round(), _corners(own_shape)
        exact[:3, :3] = np.eye(3)[list(order)] * np.sign(to_like[:3, :3])
        if len(set(order)) < 3 or not _agree(to_like @ corners, exact @ corners):
            continue
        if is_header_only:
            return placeholder(like.spatial_shape + channels, mask.array.dtype)
        flipped = tuple(axis for axis in range(3) if exact[axis, order[axis]] < 0)
        values = reordered(mask.array.reshape(own_shape + channels), order, flipped)
        box = tuple(slice(int(ends.min()), int(ends.max()) + 1) for ends in (exact @ corners)[:3])
        if box == whole(shape):
            return values.reshape(like.spatial_shape + channels)
        shared = overlap(box, whole(shape))
        if shared is None or np.count_nonzero(values[inside(shared, box)]) != np.count_nonzero(values):
            continue
        # With the channels first, the empty parts of each plane take no memory.
        array = np.zeros(channels + shape, mask.array.dtype)
        array = np.moveaxis(array, 0, -1) if channels else array
        array[shared] = values[inside(shared, box)]
        return array.reshape(like.spatial_shape + channels)
    return None


def _placements(image: Image, affine: np.ndarray) -> list[np.ndarray]:
    """Return the image's affine, and then those by which other programs place the same voxels."""
    upright = [without_shear(affine, image.axes.index("z"))] if image.spatial_dims == 3 else []
    return [affine, *upright, *(image.source.other_affines if image.source else ())]


def _by_geometry(image: Image, affine: np.ndarray, like: Image, like_affine: np.ndarray) -> np.ndarray:
    dims, corners = like.spatial_dims, _corners(image.spatial_shape)
    if like.source and image.spatial_shape == like.spatial_shape:
        for other in like.source.other_affines:
            if _agree(np.linalg.solve(other, affine) @ corners, corners):
                return image.array
    for own, target in product(_placements(image, affine), _placements(like, like_affine)):
        to_like = np.linalg.solve(target, own)
        order = tuple(np.abs(to_like[:dims, :dims]).argmax(axis=1).tolist())
        if len(set(order)) < dims or not (own is affine or target is like_affine):
            continue
        flipped = tuple(axis for axis in range(dims) if to_like[axis, order[axis]] < 0)
        array = reordered(image.array, order, flipped)
        if array.shape[:dims] != like.spatial_shape:
            continue
        expected = corners[[*order, *range(dims, 4)]]
        for axis in flipped:
            expected[axis] = like.spatial_shape[axis] - 1 - expected[axis]
        if _agree(to_like @ corners, expected):
            return array
    is_cropped = image.source is not None and image.source.is_cropped
    if sorted(image.spatial_shape) != sorted(like.spatial_shape) and not is_cropped:
        raise _size_error(image, like)
    raise geometry_error(image.name, _geometry_text(image), like)


def _corners(shape: tuple[int, ...]) -> np.ndarray:
    """Return the homogeneous indices of a grid's corners, one in each column."""
    ends = [(0, size - 1) for size in (*shape, 1)[:3]]
    return np.array(list(product(*ends, [1])), dtype=np.float64).T


def _agree(indices: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.abs(indices - expected).max() <= TOLERANCE_VOXELS)


def _check_slice_origins(image: Image, like: Image) -> None:
    """Refuse two uneven series that have the same ends and number of slices, but miss different slices."""
    ours, theirs = (each.source.slice_origins if each.source else None for each in (image, like))
    if ours is None or theirs is None or like.affine is None:
        return
    depths = [np.sort(np.linalg.inv(like.affine)[0, :3] @ origins.T) for origins in (ours, theirs)]
    if not _agree(*depths):
        raise geometry_error(image.name, "slices at other positions", like)


def _size_error(image: Image, like: Image) -> UnetkitError:
    finding = (
        f"The sizes disagree: {image.name} is {size_text(image.spatial_shape)} ({image.spatial_axes}), but "
        f"{like.name} is {size_text(like.spatial_shape)} ({like.spatial_axes})."
    )
    remedy = "Check that they belong together, and export both on one grid."
    files = [each.name for each in (image, like) if each.source]
    return UnetkitError(Finding("sizes_disagree", finding, remedy, files))


def geometry_error(name: str, found: str, like: Image) -> UnetkitError:
    """Return the error for the file `name`, whose position `found` is not that of `like`."""
    finding = f"The geometry disagrees: {name} has {found}, but {like.name} has {_geometry_text(like)}."
    remedy = "Check that they belong together, then resample one onto the other's grid or correct its header."
    return UnetkitError(Finding("geometry_disagrees", finding, remedy, [name, like.name]))


def _geometry_text(image: Image) -> str:
    if image.affine is None:
        return "no position"
    columns = image.affine[:3, : image.spatial_dims].T
    steps = ", ".join(point_text(column) for column in columns)
    return f"origin {point_text(image.affine[:3, 3])} and voxel steps {steps} mm (RAS)"


def point_text(point: np.ndarray) -> str:
    return "(" + ", ".join(f"{value:g}" for value in point.round(4) + 0.0) + ")"
