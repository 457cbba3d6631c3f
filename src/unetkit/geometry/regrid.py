"""Resampling an image onto another grid, by the positions that their headers state."""

from itertools import product

import numpy as np

from unetkit.geometry.alignment import TOLERANCE_VOXELS
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.spacing import slice_depths, slice_origins

_SAMPLES_PER_AXIS = 12


def resampled(image: Image, like: Image, as_labels: bool = False) -> np.ndarray:
    """Return the values of `image` at the voxels of `like`, with any channels last. Both need an affine.

    Intensities are interpolated linearly, and labels take the nearest value. Outside the image, labels are
    0, and intensities are 0 or, as in CT, the lowest value if that is below 0.

    Example:
        >>> pet_on_ct = ct.with_array(resampled(pet, like=ct))
    """
    import SimpleITK

    channels, dtype = image.array.shape[image.spatial_dims :], image.array.dtype if as_labels else np.float32
    if not any(image.array.strides):
        return placeholder(like.spatial_shape + channels, dtype)
    stored = np.float32 if dtype == np.float16 else dtype
    values = _with_even_gaps(image, as_labels).astype(stored, copy=False).reshape(*_shape_3d(image), -1)
    result = np.empty((values.shape[-1], *_shape_3d(like)), stored)
    method = SimpleITK.sitkNearestNeighbor if as_labels else SimpleITK.sitkLinear
    for plane, out in zip(np.moveaxis(values, -1, 0), result, strict=True):
        outside = 0.0 if as_labels else float(plane.min(where=np.isfinite(plane), initial=0))
        source = SimpleITK.GetImageFromArray(plane)
        for place, affine in _regular_parts(like):
            # ITK counts the axes of an array backwards. Both grids are given to it as plain indices.
            matrix = np.linalg.solve(_affine(image), affine)[2::-1]
            transform = SimpleITK.AffineTransform(matrix[:, 2::-1].ravel().tolist(), matrix[:, 3].tolist())
            part = SimpleITK.Resample(
                source, out[place].shape[::-1], transform, method, defaultPixelValue=outside
            )
            out[place] = SimpleITK.GetArrayViewFromImage(part)
    return np.moveaxis(result, 0, -1).reshape(like.spatial_shape + channels)


def fraction_inside(image: Image, other: Image) -> float:
    """Return about how much of the image's field of view lies within that of `other`."""
    steps = (np.arange(_SAMPLES_PER_AXIS) + 0.5) / _SAMPLES_PER_AXIS
    indices = np.array(list(product(steps, repeat=3))) * _shape_3d(image) - 0.5
    return float(are_inside(indices, image, other).mean())


def are_inside(indices: np.ndarray, image: Image, other: Image) -> np.ndarray:
    """Return which of the image's (points, axes) indices lie in the field of view of `other`."""
    there = _indices_in(indices, image, other)
    return np.asarray(((there >= -0.5) & (there < np.subtract(_shape_3d(other), 0.5))).all(axis=1))


def is_same_field_of_view(image: Image, other: Image) -> bool:
    """Return whether one grid is the other one with larger or smaller voxels.

    A program that resamples keeps the borders of the field of view to within one of the larger voxels.
    """
    if sorted(image.spatial_shape) == sorted(other.spatial_shape):
        return False
    steps = np.abs(np.linalg.solve(_affine(other), _affine(image))[:3, :3])
    sizes = steps.max(axis=1)
    if len(set(steps.argmax(axis=1).tolist())) < 3:
        return False
    corners = _indices_in(np.array(list(product(*((-0.5, n - 0.5) for n in _shape_3d(image))))), image, other)
    gaps = np.minimum(np.abs(corners + 0.5), np.abs(corners + 0.5 - _shape_3d(other)))
    allowed = np.where(np.isclose(sizes, 1, rtol=1e-3), TOLERANCE_VOXELS, 1.001 * np.maximum(sizes, 1))
    return bool((gaps <= allowed).all())


def voxel_size(image: Image) -> float:
    """Return the volume of a voxel, or the area of a pixel, by the affine."""
    steps = _affine(image)[:3, : image.spatial_dims]
    return float(np.sqrt(np.linalg.det(steps.T @ steps)))


def _affine(image: Image) -> np.ndarray:
    assert image.affine is not None
    return image.affine


def _shape_3d(image: Image) -> tuple[int, ...]:
    return (*image.spatial_shape, 1)[:3]


def _indices_in(indices: np.ndarray, image: Image, other: Image) -> np.ndarray:
    matrix = np.linalg.solve(_affine(other), _affine(image))
    return np.asarray(indices @ matrix[:3, : indices.shape[1]].T + matrix[:3, 3])


def _regular_parts(grid: Image) -> list[tuple[slice, np.ndarray]]:
    """Return the whole grid with its affine, or each slice with its own if their gaps are uneven."""
    origins = slice_origins(grid)
    if origins is None:
        return [(slice(None), _affine(grid))]
    return [
        (slice(at, at + 1), np.column_stack([_affine(grid)[:, :3], [*origin, 1]]))
        for at, origin in enumerate(origins)
    ]


def _with_even_gaps(image: Image, as_labels: bool) -> np.ndarray:
    """Return the values at the affine's evenly spaced slices. DICOM has its slices on the first axis."""
    depths = slice_depths(image)
    if depths is None:
        return image.array
    numbers = np.arange(len(depths))
    exact = np.interp(numbers, depths, numbers)
    if as_labels:
        return image.array[exact.round().astype(int)]
    below = exact.astype(int).clip(max=len(depths) - 2)
    weights = (exact - below).astype(np.float32).reshape(-1, *[1] * (image.array.ndim - 1))
    return image.array[below] * (1 - weights) + image.array[below + 1] * weights
