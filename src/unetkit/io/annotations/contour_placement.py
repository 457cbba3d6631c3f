"""Placing the contours of a structure set on a grid by their positions alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unetkit import notes
from unetkit.findings import Finding
from unetkit.geometry.alignment import TOLERANCE_VOXELS
from unetkit.geometry.boxes import whole
from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.fit import other_image
from unetkit.io.annotations.outlines import OutlineBuilder
from unetkit.io.annotations.placement import to_indices, to_patient
from unetkit.io.annotations.rasterise import rasterise
from unetkit.io.annotations.runs import Runs, runs_of

_SAME_PLANE = 0.05
_MISSING_PLANE = 1.5
"""A gap of this many usual gaps means that the structure is interrupted."""


@dataclass(frozen=True)
class PlanarContours:
    """The closed contours of all structures."""

    points: np.ndarray
    """LPS+ millimetres."""
    sizes: np.ndarray
    owners: np.ndarray
    """For each contour, the index of its object in the builder."""

    @property
    def firsts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def place(
    builder: OutlineBuilder, contours: PlanarContours, grid: Image, is_related: bool, is_own: bool
) -> str:
    """Add the contours to the builder, and return the grid's axes that are their slices, y and x.

    `is_related` says that they share the grid's frame of reference, and `is_own` that they were drawn on it.
    Contours between the slices are placed only if they are related, because any two patients overlap.
    """
    indices, letters = to_indices(grid, contours.points), (grid.spatial_axes + "z")[:3]
    spreads = np.maximum.reduceat(indices, contours.firsts) - np.minimum.reduceat(indices, contours.firsts)
    axis = 2 if grid.spatial_dims == 2 else int(spreads.sum(axis=0).argmin())
    row, column = (each for each in range(3) if each != axis)
    depths = np.add.reduceat(indices[:, axis], contours.firsts) / contours.sizes
    is_parallel = spreads[:, axis].max() <= 2 * TOLERANCE_VOXELS
    if grid.spatial_dims == 2:  # Only the contours in the picture's own plane count.
        depths = np.where(np.abs(depths) <= TOLERANCE_VOXELS, 0, -1)
    is_in_grid = (depths > -1) & (depths < (*grid.spatial_shape, 1)[axis])
    is_on_slices = is_parallel and (np.abs(depths - depths.round())[is_in_grid] <= TOLERANCE_VOXELS).all()
    if not (is_on_slices or is_related) or (grid.spatial_dims == 2 and not is_parallel):
        reason = "its contours do not lie on the slices, and nothing shows that they belong to this scan"
        raise other_image(builder.path, grid, reason)
    if not is_parallel:
        _add_tilted(builder, contours, grid)
        _tell_resampled(builder.path, grid)
        return letters
    gap = _usual_gap(contours.owners, depths) or 1
    if is_on_slices and (is_own or not is_related or round(gap) == 1 or grid.spatial_dims == 2):
        depths, gap = depths.round(), 1
    else:
        _tell_resampled(builder.path, grid)
    rings = np.split((indices[:, [column, row]] + 0.5).ravel(), 2 * contours.firsts[1:])
    _add_slabs(builder, rings, contours.owners, depths, gap, (*grid.spatial_shape, 1)[axis])
    return letters[axis] + letters[row] + letters[column]


def _usual_gap(owners: np.ndarray, depths: np.ndarray) -> float | None:
    order = np.lexsort((depths, owners))
    gaps = np.diff(depths[order])[np.diff(owners[order]) == 0]
    return float(np.median(gaps[gaps > _SAME_PLANE])) if (gaps > _SAME_PLANE).any() else None


def _add_slabs(
    builder: OutlineBuilder,
    rings: list[np.ndarray],
    owners: np.ndarray,
    depths: np.ndarray,
    gap: float,
    count: int,
) -> None:
    """Give each of `count` slices the nearest plane of each structure. Nested contours are holes."""
    order = np.lexsort((depths, owners))
    is_new = np.diff(owners[order], prepend=-1) != 0
    firsts = np.flatnonzero(is_new | (np.diff(depths[order], prepend=-np.inf) > _SAME_PLANE))
    planes = depths[order[firsts]]
    gaps = np.diff(planes, prepend=-np.inf, append=np.inf)
    gaps[np.append(is_new[firsts], True) | (gaps > _MISSING_PLANE * gap)] = gap
    lows, highs = (
        np.ceil(each.round(6)).astype(int) for each in (planes - gaps[:-1] / 2, planes + gaps[1:] / 2)
    )
    for members, low, high in zip(np.split(order, firsts[1:]), lows.tolist(), highs.tolist(), strict=True):
        own = [rings[at] for at in members.tolist()]
        # A plane beyond the grid stays, so that the structure is known to lie outside.
        for depth in range(max(low, 0), min(high, count)) or [-1] * (high <= 0 or low >= count):
            builder.add_part(int(owners[members[0]]), own, depth)


def _add_tilted(builder: OutlineBuilder, contours: PlanarContours, grid: Image) -> None:
    """Draw each structure on a fine grid in its own planes, and look up the voxels of `grid` there."""
    assert grid.spacing is not None
    largest = contours.sizes.argmax()
    ring = contours.points[contours.firsts[largest] :][: contours.sizes[largest]]
    directions = np.linalg.svd(ring - ring.mean(axis=0), full_matrices=False)[2][::-1]
    local = contours.points @ directions.T
    depths = np.add.reduceat(local[:, 0], contours.firsts) / contours.sizes
    if np.abs(local[:, 0] - np.repeat(depths, contours.sizes)).max() > 1:
        raise limits.unsupported(
            builder.path, "has contours that are not parallel", "Export one series' contours."
        )
    gap_mm = _usual_gap(contours.owners, depths) or max(grid.spacing)
    steps = np.array([gap_mm / 8, min(grid.spacing) / 2, min(grid.spacing) / 2])
    for owner in np.unique(contours.owners).tolist():
        is_own = contours.owners == owner
        is_own_point = np.repeat(is_own, contours.sizes)
        corner = local[is_own_point].min(axis=0) - (gap_mm, 0, 0)
        points = (local[is_own_point] - corner) / steps
        shape = tuple((points.max(axis=0) + np.array([9, 1, 1])).astype(int).tolist())
        limits.check_size(builder.path, shape[1:])
        fine = OutlineBuilder(builder.path)
        rings = np.split(points[:, :0:-1].ravel(), 2 * np.cumsum(contours.sizes[is_own])[:-1])
        planes = (depths[is_own] - corner[0]) / steps[0] - 0.5
        _add_slabs(fine, rings, np.full(len(rings), fine.add_object("")), planes, 8, shape[0])
        runs = rasterise(fine.finished(), whole(shape))
        bounds = (np.column_stack([runs.starts, runs.stops]) + runs.rows[:, None] * shape[2]).ravel()
        near = to_indices(grid, contours.points[is_own_point])
        margin = gap_mm / np.array(grid.spacing) + 1
        low, high = (
            each.clip(0, grid.spatial_shape).astype(int)
            for each in (near.min(0) - margin, near.max(0) + margin)
        )
        if (high <= low).any():
            builder.add_part(owner, depth=-1)
            continue
        for depth in range(low[0], high[0]):
            voxels = np.mgrid[depth : depth + 1, low[1] : high[1], low[2] : high[2]].reshape(3, -1).T
            cells = np.floor((to_patient(grid, voxels) @ directions.T - corner) / steps).astype(int)
            inside = (
                np.searchsorted(bounds, np.ravel_multi_index(cells.T, shape, mode="clip"), "right") % 2 == 1
            )
            inside &= ((cells >= 0) & (cells < shape)).all(axis=1)
            found, part = runs_of(inside.reshape(high[1:] - low[1:])), builder.add_part(owner, depth=depth)
            builder.add_runs(
                Runs(found.owners * part, found.rows + low[1], found.starts + low[2], found.stops + low[2])
            )


def _tell_resampled(path: Path, grid: Image) -> None:
    finding = (
        f"The contours of {path} were drawn on other slices than those of {grid.name}, in the same frame of "
        "reference. Each voxel takes the nearest contour plane."
    )
    notes.tell(Finding("contours_resampled", finding, files=[path]))
