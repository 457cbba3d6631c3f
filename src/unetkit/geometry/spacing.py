"""How large the voxels of a grid are, and where they lie."""

import math
from dataclasses import replace

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image


def with_spacing(grid: Image, spacing_mm: float | tuple[float, ...] | None) -> Image:
    """The grid with the user's spacing: one value, or x, y and z. It replaces what the file says."""
    if spacing_mm is None:
        return grid
    steps = np.ravel(spacing_mm).tolist()
    if not all(0 < step < math.inf for step in steps):
        raise UnetkitError(f"--spacing {','.join(map(str, steps))}: give sizes in mm that are above 0.")
    if len(steps) not in (1, grid.spatial_dims):
        raise UnetkitError(
            f"--spacing has {len(steps)} values, but {grid.name} has {grid.spatial_dims} axes. "
            "Give one value in mm, or one for each of x, y and z."
        )
    by_axis = dict(zip("xyz", steps * 3, strict=False))
    return replace(grid, affine=None, spacing=tuple(by_axis[axis] for axis in grid.spatial_axes))


def upright_spacing(grid: Image) -> tuple[float, ...] | None:
    """Spacing whose product is a voxel's volume: under gantry tilt, slices are closer than their origins."""
    if grid.spacing is None or grid.affine is None or grid.spatial_dims == 2:
        return grid.spacing
    spacing = list(grid.spacing)
    spacing[grid.axes.index("z")] *= abs(float(np.linalg.det(grid.affine))) / math.prod(spacing)
    return tuple(spacing)


def slice_origins(grid: Image) -> np.ndarray | None:
    """Where each slice starts, if the gaps between slices are uneven."""
    return grid.source.slice_origins if grid.source and grid.affine is not None else None


def relative_thickness(grid: Image, indices: np.ndarray) -> np.ndarray:
    """For (points, axes) indices, each voxel's volume as a share of the mean voxel's."""
    origins = slice_origins(grid)
    if origins is None:
        return np.ones(len(indices))
    along = origins @ (origins[-1] - origins[0])
    return (np.gradient(along) / np.diff(along).mean())[indices[:, grid.axes.index("z")].astype(int)]


def positions(grid: Image, indices: np.ndarray) -> np.ndarray:
    """x, y (and z) of (points, axes) indices: RAS+ mm, else mm from the first pixel, else pixels."""
    if grid.affine is None:
        return (indices * (grid.spacing or 1.0))[:, np.argsort(list(grid.spatial_axes))]
    points = indices @ grid.affine[:3, : grid.spatial_dims].T + grid.affine[:3, 3]
    if (origins := slice_origins(grid)) is not None:
        depth = indices[:, grid.axes.index("z")]
        shifts = origins - np.linspace(origins[0], origins[-1], len(origins))
        points += np.column_stack([np.interp(depth, np.arange(len(origins)), shift) for shift in shifts.T])
    return points
