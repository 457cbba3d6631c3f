"""How large the voxels of a grid are, and where they lie."""

import math
from dataclasses import replace

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image


def with_spacing(grid: Image, spacing_mm: float | tuple[float, ...] | None) -> Image:
    """Return the grid with the user's spacing, which is one value or x, y and z, and with no position."""
    return (
        grid if spacing_mm is None else replace(grid, affine=None, spacing=_in_array_order(grid, spacing_mm))
    )


def with_given_spacing(image: Image, spacing_mm: float | tuple[float, ...] | None) -> Image:
    """Return the image with the user's spacing. Unlike `with_spacing`, it keeps its orientation."""
    if spacing_mm is None:
        return image
    source, affine = image.source, image.affine
    spacing = np.multiply(_in_array_order(image, spacing_mm), (source and source.downsampling) or 1)
    if affine is not None:
        source = source and replace(source, file_affine=affine)
        affine = affine.copy()
        affine[:3, : len(spacing)] *= spacing / np.linalg.norm(affine[:3, : len(spacing)], axis=0)
    return replace(image, affine=affine, spacing=tuple(spacing), source=source)


def on_file_grid(image: Image) -> Image:
    """Return the image where its file places it. Masks are matched and written there."""
    if image.source is None or image.source.file_affine is None:
        return image
    source = replace(image.source, file_affine=None)
    return replace(image, affine=image.source.file_affine, spacing=None, source=source)


def _in_array_order(grid: Image, spacing_mm: float | tuple[float, ...]) -> tuple[float, ...]:
    steps = np.ravel(spacing_mm).tolist()
    if not all(0 < step < math.inf for step in steps):
        finding = f"{option('spacing')} is {','.join(map(str, steps))}."
        raise UnetkitError(Finding("invalid_spacing", finding, "Give sizes in mm that are above 0."))
    if len(steps) not in (1, grid.spatial_dims):
        finding = (
            f"{option('spacing')} has {len(steps)} values, but {grid.name} has {grid.spatial_dims} axes."
        )
        remedy = "Give one value in mm, or one for each of x, y and z."
        raise UnetkitError(Finding("invalid_spacing", finding, remedy, [grid.name] if grid.source else []))
    by_axis = dict(zip("xyz", steps * 3, strict=False))
    return tuple(by_axis[axis] for axis in grid.spatial_axes)


def upright_spacing(grid: Image) -> tuple[float, ...] | None:
    """Return a spacing whose product is a voxel's volume. Tilted slices are closer than their origins."""
    if grid.spacing is None or grid.affine is None or grid.spatial_dims == 2:
        return grid.spacing
    spacing = list(grid.spacing)
    spacing[grid.axes.index("z")] *= abs(float(np.linalg.det(grid.affine))) / math.prod(spacing)
    return tuple(spacing)


def slice_origins(grid: Image) -> np.ndarray | None:
    """Return the position of each slice, if the gaps between slices are uneven."""
    return grid.source.slice_origins if grid.source and grid.affine is not None else None


def relative_thickness(grid: Image, indices: np.ndarray) -> np.ndarray:
    """Return the volume of the voxels at (points, axes) indices, relative to the mean voxel's volume."""
    origins = slice_origins(grid)
    if origins is None:
        return np.ones(len(indices))
    along = origins @ (origins[-1] - origins[0])
    return (np.gradient(along) / np.diff(along).mean())[indices[:, grid.axes.index("z")].astype(int)]


def positions(grid: Image, indices: np.ndarray) -> np.ndarray:
    """Return x, y (and z) of (points, axes) indices.

    They are RAS+ mm. Without an orientation they are mm from the first pixel, and without a spacing, pixels.
    """
    if grid.affine is None:
        return (indices * (grid.spacing or 1.0))[:, np.argsort(list(grid.spatial_axes))]
    points = indices @ grid.affine[:3, : grid.spatial_dims].T + grid.affine[:3, 3]
    if (origins := slice_origins(grid)) is not None:
        depth = indices[:, grid.axes.index("z")]
        shifts = origins - np.linspace(origins[0], origins[-1], len(origins))
        points += np.column_stack([np.interp(depth, np.arange(len(origins)), shift) for shift in shifts.T])
    return points
