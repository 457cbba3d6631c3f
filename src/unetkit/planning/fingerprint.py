"""The few facts about a data set that decide its plan."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.labels.scheme import LabelScheme
from unetkit.planning.case_statistics import CaseStatistics

_MAX_CASES = 40
_MAX_VOXELS = 200_000_000
_MIRROR_LIKENESS = 0.8
_AIR_HU = -900
_BALL_THICKNESS = {2: np.pi / 16, 3: 1 / 9}  # the `thickness` of a ball whose diameter is 1


@dataclass(frozen=True)
class Intensities:
    """The intensities of one channel."""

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
    rarest_class_fraction: float  # of the annotated voxels
    intensities: tuple[Intensities, ...]
    is_ct: bool
    thickness: float  # the foreground's volume over the area of its outer voxel faces; 0.4 of a disc's radius
    finest_thickness: float  # the same, of the finest class
    class_intensities: np.ndarray  # (classes that occur, 2): the first channel's percentiles 2 and 98
    diameters: np.ndarray  # of all objects in the sampled cases
    small_diameter: float  # a quarter of the objects of some class are smaller in a typical case
    mirror_axes: tuple[int, ...]  # along which a flipped case looks like another case
    mirrored_class_axes: tuple[int, ...]  # along which classes are each other's mirror image

    @property
    def dims(self) -> int:
        return self.shapes.shape[1]

    @property
    def extent(self) -> np.ndarray:
        return np.median(self.shapes * self.spacings, axis=0)

    @property
    def elongation(self) -> float:
        """The objects' surface over that of balls with the same volumes."""
        volume, surface = (float(np.sum(self.diameters**power)) for power in (self.dims, self.dims - 1))
        return volume / max(surface, 1e-9) * _BALL_THICKNESS[self.dims] / self.finest_thickness

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        cases = dataset.cases
        known = [case.spacing for case in cases if case.spacing]
        median = np.median(known, axis=0) if known else np.ones(dataset.spatial_dims)
        case_statistics = [
            CaseStatistics.of(dataset, case, case.spacing or tuple(median)) for case in _examples(cases)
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
        voxels = np.sum([case.class_voxels for case in cases], axis=0)
        return cls(
            scheme=dataset.scheme,
            cases=len(cases),
            shapes=np.array([case.shape for case in cases]),
            spacings=np.array([case.spacing or median for case in cases]),
            spacing_mm=tuple(float(f"{value:.5g}") for value in median) if known else None,
            oriented=all(case.oriented for case in cases),
            has_empty_cases=any(not any(case.class_voxels[1:]) for case in cases),
            rarest_class_fraction=float(voxels[1:][voxels[1:] > 0].min(initial=voxels.sum()) / voxels.sum()),
            intensities=intensities,
            is_ct=dataset.channels == 1 and (dataset.modality == "CT" or (not dataset.modality and has_air)),
            thickness=float(thickness[0] if np.isfinite(thickness[0]) else median.min()),
            finest_thickness=float(thickness.min()),
            class_intensities=_class_intensities(case_statistics),
            diameters=np.concatenate([each for case in case_statistics for each in case.diameters]),
            small_diameter=_small_diameter(case_statistics),
            mirror_axes=_mirror_axes(np.stack([statistics.class_maps for statistics in case_statistics])),
            mirrored_class_axes=dataset.no_flip_axes,
        )


def _examples(cases: list[CaseInfo]) -> list[CaseInfo]:
    """Return a bounded number of cases, in which every class occurs."""
    typical = np.median([prod(case.shape) for case in cases])
    count = int(np.clip(_MAX_VOXELS // typical, 4, _MAX_CASES))
    chosen = set(np.random.default_rng(0).permutation(len(cases))[:count].tolist())
    for holders in np.array([case.class_voxels[1:] for case in cases]).T:
        if not holders[list(chosen)].any():
            chosen.add(int(holders.argmax()))
    return [cases[index] for index in sorted(chosen)]


def _class_intensities(cases: list[CaseStatistics]) -> np.ndarray:
    samples = map(np.concatenate, zip(*(case.class_values for case in cases), strict=True))
    return np.array([np.percentile(values, [2, 98]) for values in samples if len(values)]).reshape(-1, 2)


def _small_diameter(cases: list[CaseStatistics]) -> float:
    """Take the median over the cases, so that the specks of one careless mask do not set the grid."""
    by_class = zip(*(case.diameters for case in cases), strict=True)
    quartiles = ([np.percentile(each, 25, method="higher") for each in own if len(each)] for own in by_class)
    return min((float(np.median(own)) for own in quartiles if own), default=np.inf)


def _mirror_axes(maps: np.ndarray) -> tuple[int, ...]:
    def likeness(others: np.ndarray) -> float:
        """Return the sum over all pairs of different cases."""
        return float((maps.sum(axis=0) * others.sum(axis=0)).sum() - (maps * others).sum())

    plain = likeness(maps)
    axes = range(maps.ndim - 2)
    return tuple(axis for axis in axes if likeness(np.flip(maps, axis + 2)) >= _MIRROR_LIKENESS * plain)


def _intensities(case_statistics: list[CaseStatistics], channel: int) -> Intensities:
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
    """Return whether there is air near −1000 and tissue near 0, as in Hounsfield units."""
    air, tissue = (values > -1100) & (values < _AIR_HU), np.abs(values) < 200
    return bool(air.mean() > 0.01 and tissue.mean() > 0.05 and np.percentile(values, 99) < 4000)
