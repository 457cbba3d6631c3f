"""Counts, sizes, diameters, centroids and intensities of the objects in a mask."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from unetkit import notes
from unetkit.evaluation.case_score import Classes
from unetkit.findings import Finding, option
from unetkit.geometry import spacing
from unetkit.geometry.image import Image
from unetkit.labels.scheme import IGNORE, Annotation
from unetkit.metrics.overlap import ratio
from unetkit.metrics.units import units_of
from unetkit.metrics.voxels import bounding_box, components, indices_of, neighbours

POINTS_WORTH_A_HULL = 300
Row = dict[str, Any]


@dataclass(frozen=True)
class Measurements:
    """Tables as lists of rows, ready for `pandas.DataFrame`. A column's name ends in its unit."""

    classes: list[Row] = field(default_factory=list)
    """This has a row for each case and class, also where the class is absent."""
    objects: list[Row] = field(default_factory=list, repr=False)
    notes: list[Finding] = field(default_factory=list, repr=False)
    """What was assumed or left out."""

    @classmethod
    def joined(cls, cases: Sequence["Measurements"], notes: Iterable[Finding]) -> "Measurements":
        """Return the rows of several cases as one result, with the job's notes."""
        classes = [row for case in cases for row in case.classes]
        return cls(classes, [row for case in cases for row in case.objects], list(notes))

    def to_dict(self) -> dict[str, list[Any]]:
        return {"classes": self.classes, "objects": self.objects, "notes": self.notes}


def measure_case(
    name: str,
    annotation: Annotation,
    scheme: Classes,
    grid: Image,
    image: Image | None = None,
    min_size: int = 0,
    numbers: Mapping[str, np.ndarray] | None = None,
) -> Measurements:
    """Measure the objects of each class in `annotation`, which lies on `grid`, and return the two tables.

    The objects are the instances, or else each class's connected parts, of at least `min_size` pixels.
    With an `image`, the tables also hold mean intensities. `numbers` holds the object numbers of classes
    that have their own.

        measure_case("case 1", annotation, scheme, grid).objects
    """
    result = Measurements()
    has_unknown_ends = grid.source is not None and grid.source.may_omit_slices
    open_axis = grid.axes.index("z") if has_unknown_ends and grid.spatial_dims == 3 else None
    for index, class_name in enumerate(scheme.names):
        instances = (numbers or {}).get(class_name, annotation.instances)
        if scheme.label_kind.has_planes:
            objects = _Objects(annotation.classes[..., index], 1, instances, min_size, open_axis)
        else:
            objects = _Objects(annotation.classes, index + 1, instances, min_size, open_axis)
        each, whole = _measure(objects, grid, image)
        if objects.maybe_cut.any():
            notes.tell(_unknown_ends_note(grid))
        head = {"case": name, "class": class_name}
        result.classes.extend(head | row for row in _rows(whole))
        result.objects.extend(head | row for row in _rows(each))
    return result


def _unknown_ends_note(grid: Image) -> Finding:
    """The text names no file, so that a job over many masks shows it once."""
    found = (
        "A DICOM SEG without its empty slices does not show where the scan ends. For objects on its first or "
        "last slice, cut_by_edge is left empty, and they count towards the mean size of uncut objects."
    )
    return Finding("scan_ends_unknown", found, f"Give the scans with {option('images')}.", [grid.name])


class _Objects:
    """The objects of one class as runs along the last axis, so that the cost is never objects × pixels.

    Along `open_axis`, the ends of the array need not be the ends of the image.
    """

    def __init__(
        self,
        classes: np.ndarray,
        label: int,
        instances: np.ndarray | None,
        min_size: int,
        open_axis: int | None,
    ) -> None:
        mask = classes == label
        self.box = bounding_box(mask, margin=1)
        self.mask = mask = np.ascontiguousarray(mask[self.box])
        labels = components(mask)[0] if instances is None else instances[self.box] * mask
        if min_size > 1:
            _, owners, sizes = np.unique(labels[mask], return_inverse=True, return_counts=True)
            mask[mask.copy()] = (sizes >= min_size)[owners]

        # Only a voxel that ends a run along every axis can lie on the convex hull.
        corner, cut, maybe_cut = mask.copy(), np.zeros_like(mask), np.zeros(0, labels.dtype)
        padded, unseen = np.pad(labels, 1), np.pad(classes[self.box] == IGNORE, 1, constant_values=True)
        for axis in range(mask.ndim):
            before, after = neighbours(axis, mask.ndim)
            first, last = mask & (padded[before] != labels), mask & (padded[after] != labels)
            corner &= first | last
            if axis == open_axis:
                maybe_cut = labels[unseen[before] | unseen[after]]
            else:
                cut |= unseen[before] | unseen[after]

        origin = np.array([side.start for side in self.box], dtype=float)
        self.labels, self.run_owners = np.unique(labels[first], return_inverse=True)
        self.run_lengths = np.flatnonzero(last) - np.flatnonzero(first) + 1
        self.run_middles = origin + (indices_of(first) + indices_of(last)) / 2
        self.corners = origin + indices_of(corner)
        self.corner_owners = np.searchsorted(self.labels, labels[corner])
        self.cut = np.isin(self.labels, labels[cut])
        self.maybe_cut = np.isin(self.labels, maybe_cut) & ~self.cut

    def sums(self, of_runs: np.ndarray) -> np.ndarray:
        return np.bincount(self.run_owners, of_runs, len(self.labels))

    def run_sums(self, of_voxels: np.ndarray) -> np.ndarray:
        return np.add.reduceat(of_voxels, np.cumsum(self.run_lengths) - self.run_lengths, dtype=float)


def _measure(objects: _Objects, grid: Image, image: Image | None) -> tuple[Row, Row]:
    """Return the columns for each object, and those for the class as a whole."""
    units = units_of(spacing.upright_spacing(grid), grid.spatial_dims)
    size, diameter = f"{units.extent}_{units.size}", f"diameter_{units.length}"
    thickness = spacing.relative_thickness(grid, objects.run_middles)
    amounts, cut = objects.sums(objects.run_lengths * thickness), objects.cut
    diameters = _longest_diameters(objects, grid)
    unit_ball = math.pi / 4 if grid.spatial_dims == 2 else math.pi / 6
    each = {
        "object": objects.labels,
        size: amounts * units.pixel_size,
        diameter: diameters,
        f"equivalent_{diameter}": (amounts * math.prod(units.spacing) / unit_ball) ** (1 / grid.spatial_dims),
        "cut_by_edge": np.where(objects.maybe_cut, np.array(np.nan, object), cut.astype(object)),
    }
    whole = {
        "count": len(cut),
        "cut_by_edge": np.nan if objects.maybe_cut.any() else cut.sum(),
        size: each[size].sum(),
        # An object that is cut has an unknown size.
        f"mean_uncut_{size}": ratio(each[size][~cut].sum(), (~cut).sum()),
        f"largest_{diameter}": diameters.max() if len(cut) else np.nan,
    }
    for column, run_sums, run_counts in _averaged(objects, grid, image):
        sums, counts = objects.sums(run_sums * thickness), objects.sums(run_counts * thickness)
        each[column], whole[column] = ratio(sums, counts), ratio(sums.sum(), counts.sum())
    return each, whole


def _averaged(
    objects: _Objects, grid: Image, image: Image | None
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each column that is a mean over voxels, with every run's sum and count."""
    middles, lengths = objects.run_middles, objects.run_lengths
    for axis in sorted(grid.spatial_axes):
        yield f"centroid_{axis}_px", middles[:, grid.axes.index(axis)] * lengths, lengths
    if grid.spacing is not None:
        for axis, values in zip("xyz", spacing.positions(grid, middles).T, strict=False):
            yield f"centroid_{axis}_mm", values * lengths, lengths
    if image is not None:
        channels = image.array[objects.box][objects.mask].reshape(-1, image.channels)
        names = image.channel_names or ()
        is_named = len(set(names)) == image.channels and all(names)
        for channel, values in zip(
            names if is_named else range(1, image.channels + 1), channels.T, strict=True
        ):
            column, known = "mean_intensity" + f"_{channel}" * (image.channels > 1), np.isfinite(values)
            yield column, objects.run_sums(np.where(known, values, 0)), objects.run_sums(known)


def _longest_diameters(objects: _Objects, grid: Image) -> np.ndarray:
    """Measure between the middles of outer faces, so that a row of n pixels is n long."""
    dims, owner = grid.spatial_dims, objects.corner_owners
    faces = np.vstack([np.eye(dims), -np.eye(dims)]) / 2
    corners = objects.corners[np.argsort(owner)]
    indices = (corners[:, None] + faces).reshape(-1, dims)
    points = spacing.positions(grid, indices)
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
