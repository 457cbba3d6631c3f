"""The few facts about a data set that decide its plan."""

from dataclasses import dataclass
from math import ceil, prod
from typing import Self

import numpy as np

from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.geometry.orientation import to_canonical
from unetkit.labels.scheme import IGNORE, LabelScheme
from unetkit.preprocessing.targets import with_gaps

_MAX_CASES = 40
_MAX_VOXELS = 200_000_000
_INTENSITY_SAMPLES = 50_000
_MAP_CELLS = 8
_MIRROR_LIKENESS = 0.8
_AIR_HU = -900


@dataclass(frozen=True)
class Intensities:
    """Of one channel."""

    low: float
    high: float
    foreground_percentiles: tuple[float, float]  # 0.5 and 99.5
    foreground_mean: float
    foreground_std: float


@dataclass(frozen=True)
class Fingerprint:
    """Axes are canonical. Lengths are in mm if `spacing_mm` is known, and in pixels otherwise."""

    scheme: LabelScheme
    cases: int
    shapes: np.ndarray  # (cases, axes)
    spacings: np.ndarray  # (cases, axes); ones where unknown
    spacing_mm: tuple[float, ...] | None  # the median
    oriented: bool
    has_empty_cases: bool
    intensities: tuple[Intensities, ...]
    is_ct: bool
    thickness: float  # the foreground's volume over the area of its outer voxel faces; 0.4 of a disc's radius
    finest_thickness: float  # the same, of the finest class
    mirror_axes: tuple[int, ...]  # along which a flipped case looks like another case
    mirrored_class_axes: tuple[int, ...]  # along which classes are each other's mirror image

    @property
    def dims(self) -> int:
        return self.shapes.shape[1]

    @property
    def extent(self) -> np.ndarray:
        return np.median(self.shapes * self.spacings, axis=0)

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        cases = dataset.cases
        known = [case.spacing for case in cases if case.spacing]
        median = np.median(known, axis=0) if known else np.ones(dataset.spatial_dims)
        case_statistics = [
            _CaseStatistics.of(dataset, case, case.spacing or tuple(median)) for case in _examples(cases)
        ]
        volumes, surfaces = np.sum(
            [statistics.volumes_and_surfaces for statistics in case_statistics], axis=0
        )
        # Thin gaps between thick objects, such as membranes between cells, need resolving too.
        volumes[0] = (
            min(volumes[0], len(case_statistics) - volumes[0])
            if volumes[0] < len(case_statistics)
            else volumes[0]
        )
        thickness = np.divide(volumes, surfaces, out=np.full(len(volumes), np.inf), where=surfaces > 0)
        intensities = tuple(_intensities(case_statistics, channel) for channel in range(dataset.channels))
        has_air = dataset.spatial_dims == 3 and all(
            _looks_like_ct(statistics.values[:, 0]) for statistics in case_statistics
        )
        return cls(
            scheme=dataset.scheme,
            cases=len(cases),
            shapes=np.array([case.shape for case in cases]),
            spacings=np.array([case.spacing or median for case in cases]),
            spacing_mm=tuple(float(f"{value:.5g}") for value in median) if known else None,
            oriented=all(case.oriented for case in cases),
            has_empty_cases=any(not any(case.class_voxels[1:]) for case in cases),
            intensities=intensities,
            is_ct=dataset.channels == 1 and (dataset.modality == "CT" or (not dataset.modality and has_air)),
            thickness=float(thickness[0] if np.isfinite(thickness[0]) else median.min()),
            finest_thickness=float(thickness.min()),
            mirror_axes=_mirror_axes(np.stack([statistics.class_maps for statistics in case_statistics])),
            mirrored_class_axes=dataset.no_flip_axes,
        )


@dataclass(frozen=True)
class _CaseStatistics:
    """What one case adds to the fingerprint."""

    values: np.ndarray  # (samples, channels)
    in_foreground: np.ndarray
    volumes_and_surfaces: np.ndarray  # (2, the foreground and then each class)
    class_maps: np.ndarray  # (classes, cells, cells[, cells])

    @classmethod
    def of(cls, dataset: Dataset, case: CaseInfo, spacing: tuple[float, ...]) -> Self:
        image, annotation = dataset.load(case)
        dims, count = image.spatial_dims, len(dataset.scheme.names)
        classes = to_canonical(annotation.classes, image)
        if classes.ndim > dims:  # overlapping classes: the last one lies on top
            classes = ((classes == 1) * np.arange(1, count + 1, dtype=np.uint8)).max(axis=-1)
        if annotation.instances is not None:  # a sheet of cells is only as thick as one of them
            objects = to_canonical(annotation.instances, image)
            classes = np.where(with_gaps(objects) == objects, classes, 0)
        step = ceil((prod(case.shape) / _INTENSITY_SAMPLES) ** (1 / dims))
        sparse = (slice(step // 2, None, step),) * dims if min(case.shape) > step else (...,)
        labels = classes[sparse]
        values = to_canonical(image.array, image)[sparse].reshape(labels.size, -1).astype(np.float32)
        values = np.broadcast_to(values, (labels.size, dataset.channels))
        finite = np.isfinite(values).all(axis=1)
        return cls(
            values[finite],
            ((labels > 0) & (labels != IGNORE)).ravel()[finite],
            _volumes_and_surfaces(classes, count, spacing),
            _class_maps(labels, count),
        )


def _examples(cases: list[CaseInfo]) -> list[CaseInfo]:
    """A bounded number of cases, in which every class occurs."""
    typical = np.median([prod(case.shape) for case in cases])
    count = int(np.clip(_MAX_VOXELS // typical, 4, _MAX_CASES))
    chosen = set(np.random.default_rng(0).permutation(len(cases))[:count].tolist())
    for holders in np.array([case.class_voxels[1:] for case in cases]).T:
        if not holders[list(chosen)].any():
            chosen.add(int(holders.argmax()))
    return [cases[index] for index in sorted(chosen)]


def _volumes_and_surfaces(classes: np.ndarray, count: int, spacing: tuple[float, ...]) -> np.ndarray:
    """Estimated by stereology: lines along each axis cross a surface in proportion to its area."""
    step = ceil((classes.size / 500_000) ** (1 / (classes.ndim - 1)))
    totals = np.zeros((2, count + 1))
    for axis, pitch in enumerate(spacing):
        lines = np.moveaxis(classes, axis, -1)[(slice(None, None, step),) * (classes.ndim - 1)]
        before, after = lines[..., :-1], lines[..., 1:]
        crossing = before != after
        sides = np.stack([before[crossing], after[crossing]])
        sides = sides[:, (sides != IGNORE).all(axis=0)]
        voxels = np.bincount(lines.ravel(), minlength=256)[1 : count + 1]
        faces = np.bincount(sides.ravel(), minlength=256)[
            : count + 1
        ]  # the background's are the foreground's
        totals += np.array([np.r_[voxels.sum(), voxels] / classes.ndim, faces / pitch]) / lines.size
    return totals


def _class_maps(labels: np.ndarray, count: int) -> np.ndarray:
    """Where in the frame each class lies, with each class's map of unit length."""
    spots = np.nonzero((labels > 0) & (labels != IGNORE))
    cells = [
        ((at + 0.5) * _MAP_CELLS / size).astype(int) for at, size in zip(spots, labels.shape, strict=True)
    ]
    shape = (count, *[_MAP_CELLS] * labels.ndim)
    counts = np.bincount(np.ravel_multi_index((labels[spots] - 1, *cells), shape), minlength=prod(shape))
    maps = counts.reshape(count, -1)
    return (maps / np.maximum(np.linalg.norm(maps, axis=1, keepdims=True), 1)).reshape(shape)


def _mirror_axes(maps: np.ndarray) -> tuple[int, ...]:
    def likeness(others: np.ndarray) -> float:
        """Summed over all pairs of different cases."""
        return float((maps.sum(axis=0) * others.sum(axis=0)).sum() - (maps * others).sum())

    plain = likeness(maps)
    axes = range(maps.ndim - 2)
    return tuple(axis for axis in axes if likeness(np.flip(maps, axis + 2)) >= _MIRROR_LIKENESS * plain)


def _intensities(case_statistics: list[_CaseStatistics], channel: int) -> Intensities:
    values = np.concatenate([statistics.values[:, channel] for statistics in case_statistics])
    foreground = values[np.concatenate([statistics.in_foreground for statistics in case_statistics])]
    if len(foreground) < 20:  # too fine a structure for the sparse sample
        foreground = values
    low, high = np.percentile(foreground, [0.5, 99.5]).tolist()
    return Intensities(
        float(values.min()),
        float(values.max()),
        (low, high),
        float(foreground.mean()),
        float(foreground.std()),
    )


def _looks_like_ct(values: np.ndarray) -> bool:
    """Air near −1000 and tissue near 0 are what Hounsfield units mean."""
    air, tissue = (values > -1100) & (values < _AIR_HU), np.abs(values) < 200
    return bool(air.mean() > 0.01 and tissue.mean() > 0.05 and np.percentile(values, 99) < 4000)
