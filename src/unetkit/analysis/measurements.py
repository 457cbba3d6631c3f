"""Counts, sizes, diameters, centroids and intensities of the objects in a mask."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from unetkit.analysis import geometry
from unetkit.analysis.case_score import Classes
from unetkit.analysis.units import units_of
from unetkit.data.labels import IGNORE, Annotation
from unetkit.io import Image
from unetkit.metrics.objects import components
from unetkit.metrics.overlap import bounding_box, ratio

POINTS_WORTH_A_HULL = 300
Row = dict[str, Any]


@dataclass(frozen=True)
class Measurements:
    """Tables as lists of rows, ready for `pandas.DataFrame`. A column's name ends in its unit."""

    classes: list[Row] = field(default_factory=list)
    """A row for each case and class, also where the class is absent."""
    objects: list[Row] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, list[Row]]:
        return {"classes": self.classes, "objects": self.objects}


def measure_case(
    name: str,
    annotation: Annotation,
    scheme: Classes,
    grid: Image,
    image: Image | None = None,
    min_size: int = 0,
) -> Measurements:
    """Objects are the instances, or else each class's connected parts, of at least `min_size` pixels."""
    result = Measurements()
    for class_name, objects in zip(scheme.names, _objects(annotation, scheme, min_size), strict=True):
        each, whole = _measure(objects, grid, image)
        head = {"case": name, "class": class_name}
        result.classes.extend(head | row for row in _rows(whole))
        result.objects.extend(head | row for row in _rows(each))
    return result


@dataclass(frozen=True)
class _Objects:
    """The voxels of a class as flat lists, so that the cost does not grow as objects × pixels."""

    labels: np.ndarray
    """Each object's number in the mask."""
    owner: np.ndarray
    """For each voxel, its object's place in `labels`."""
    indices: np.ndarray
    """(voxels, axes)."""
    corner: np.ndarray
    """Whether a voxel ends a run along every axis; only such can lie on the convex hull."""
    cut: np.ndarray
    """Whether a voxel lies at the edge of the image or of its annotated part."""

    def sums(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.owner, weights, len(self.labels))


def _objects(annotation: Annotation, scheme: Classes, min_size: int) -> Iterator[_Objects]:
    for index in range(len(scheme.names)):
        overlapping = scheme.kind == "overlapping"
        classes = annotation.classes[..., index] if overlapping else annotation.classes
        mask = classes == (1 if overlapping else index + 1)
        box = bounding_box(mask, margin=1)
        mask = np.ascontiguousarray(mask[box])
        labels = components(mask)[0] if annotation.instances is None else annotation.instances[box] * mask
        sizes = np.bincount(labels[mask], minlength=1)
        (kept,) = np.nonzero(sizes >= max(min_size, 1))
        mask &= (sizes >= min_size)[labels]

        padded, unseen = np.pad(labels, 1), np.pad(classes[box] == IGNORE, 1, constant_values=True)
        corner, cut = mask.copy(), np.zeros_like(mask)
        for axis in range(mask.ndim):
            before, after = (
                tuple(side if each == axis else slice(1, -1) for each in range(mask.ndim))
                for side in (slice(None, -2), slice(2, None))
            )
            corner &= (padded[before] != labels) | (padded[after] != labels)
            cut |= unseen[before] | unseen[after]
        indices = np.argwhere(mask) + [side.start for side in box]
        yield _Objects(kept, np.searchsorted(kept, labels[mask]), indices, corner[mask], cut[mask])


def _measure(objects: _Objects, grid: Image, image: Image | None) -> tuple[Row, Row]:
    """Columns for each object, and for the class as a whole."""
    units = units_of(geometry.upright_spacing(grid), grid.spatial_dims)
    size, diameter = f"{units.extent}_{units.size}", f"diameter_{units.length}"
    weights = geometry.relative_thickness(grid, objects.indices)
    amounts, cut = objects.sums(weights), objects.sums(objects.cut) > 0
    diameters = _longest_diameters(objects, grid)
    unit_ball = math.pi / 4 if grid.spatial_dims == 2 else math.pi / 6
    each = {
        "object": objects.labels,
        size: amounts * units.pixel_size,
        diameter: diameters,
        f"equivalent_{diameter}": (amounts * math.prod(units.spacing) / unit_ball) ** (1 / grid.spatial_dims),
        "cut_by_edge": cut,
    }
    whole = {
        "count": len(cut),
        "cut_by_edge": cut.sum(),
        size: each[size].sum(),
        # An object that is cut has an unknown size.
        f"mean_uncut_{size}": ratio(each[size][~cut].sum(), (~cut).sum()),
        f"largest_{diameter}": diameters.max() if len(cut) else np.nan,
    }
    for column, values in _voxel_values(objects.indices, grid, image):
        known = np.isfinite(values)
        sums, totals = objects.sums(np.where(known, values, 0) * weights), objects.sums(known * weights)
        each[column], whole[column] = ratio(sums, totals), ratio(sums.sum(), totals.sum())
    return each, whole


def _voxel_values(indices: np.ndarray, grid: Image, image: Image | None) -> Iterator[tuple[str, np.ndarray]]:
    """What is averaged over each object."""
    for axis in sorted(grid.spatial_axes):
        yield f"centroid_{axis}_px", indices[:, grid.axes.index(axis)]
    if grid.spacing is not None:
        for axis, values in zip("xyz", geometry.positions(grid, indices).T, strict=False):
            yield f"centroid_{axis}_mm", values
    if image is not None:
        channels = image.array[tuple(indices.T)].reshape(len(indices), image.channels)
        for channel, values in enumerate(channels.T, start=1):
            yield "mean_intensity" + f"_{channel}" * (image.channels > 1), values


def _longest_diameters(objects: _Objects, grid: Image) -> np.ndarray:
    """Measured between the middles of outer faces, so that a row of n pixels is n long."""
    dims, owner = grid.spatial_dims, objects.owner[objects.corner]
    faces = np.vstack([np.eye(dims), -np.eye(dims)]) / 2
    corners = objects.indices[objects.corner][np.argsort(owner)]
    indices = (corners[:, None] + faces).reshape(-1, dims)
    points = geometry.positions(grid, indices)
    ends = len(faces) * np.cumsum(np.r_[0, np.bincount(owner)])
    diameters = []
    for part in map(slice, ends[:-1], ends[1:]):
        outer = (
            ConvexHull(indices[part]).vertices if len(indices[part]) > POINTS_WORTH_A_HULL else slice(None)
        )
        diameters.append(pdist(points[part][outer]).max())
    return np.array(diameters)


def _rows(columns: Row) -> list[Row]:
    lists = [np.atleast_1d(values).tolist() for values in columns.values()]
    return [
        {key: None if math.isnan(value) else value for key, value in zip(columns, row, strict=True)}
        for row in zip(*lists, strict=True)
    ]
