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


def slice_depths(grid: Image) -> np.ndarray | None:
    """Return how far each slice lies from the first, in mean gaps, or None if the gaps are even.

    Four slices at 0, 1, 2 and 6 mm give 0, 0.5, 1 and 3.
    """
    origins = slice_origins(grid)
    if origins is None:
        return None
    along = (origins - origins[0]) @ (origins[-1] - origins[0])
    return along / np.diff(along).mean()


def uneven_gaps(grid: Image) -> Finding | None:
    """Return a note if slices of `grid` are missing or their gaps are uneven, and otherwise None.

    The image may have been read from its headers alone. Show the note with `notes.tell`.
    """
    depths, spacing = slice_depths(grid), upright_spacing(grid)
    if depths is None or spacing is None:
        return None
    gaps = np.diff(depths) * spacing[grid.axes.index("z")]
    multiples = gaps / gaps.min()
    missing = multiples.round().astype(int) - 1
    effect = "Sizes follow the true positions, but a network sees the slices as if they were evenly spaced."
    # Scans by design have long runs of thicker slices. Lost files leave a few whole multiples of the gap.
    if np.abs(multiples - 1 - missing).max() < 0.1 and 0 < np.count_nonzero(missing) <= len(gaps) / 3:
        count, widest = int(missing.sum()), int(gaps.argmax())
        found = (
            f"{grid.name} has {count} missing slice{'s' * (count > 1)}: the gap after slice {widest + 1} of "
            f"{len(depths)} is {gaps[widest]:.3g} mm, where the usual gap is {gaps.min():.3g} mm. {effect}"
        )
        return Finding("missing_slices", found, "Copy or export the whole series again.", [grid.name])
    found = f"{grid.name} has uneven gaps between its slices, from {gaps.min():.3g} to {gaps.max():.3g} mm."
    remedy = "If the scan was not taken like this, copy or export the whole series again."
    return Finding("uneven_gaps", f"{found} {effect}", remedy, [grid.name])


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
