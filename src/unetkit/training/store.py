"""Preprocessed cases, ready to be sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.errors import naming
from unetkit.labels.scheme import Annotation
from unetkit.preprocessing.preprocess import Plane, Preprocessing, WorkingView, preprocess
from unetkit.preprocessing.targets import Targets
from unetkit.preprocessing.training_ranges import TrainingRanges
from unetkit.util.spill_cache import SpillCache
from unetkit.util.threads import for_each

_LOCATIONS_PER_CLASS = 512
_HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class PreprocessedCase:
    """One case on its working grid: float16 planes, the image's channels and then those of `Targets.make`."""

    stored: np.ndarray | Path
    foreground_locations: dict[int, np.ndarray]  # for each class that is present, flat indices of some voxels
    annotated_locations: np.ndarray | None  # None if every voxel is annotated
    object_sizes: np.ndarray  # in working voxels; empty unless the labels are instances

    @property
    def planes(self) -> np.ndarray:
        return SpillCache.get(self.stored)


class PreprocessedCases:
    """The cases of a data set on their working grid, in memory while they fit and on disk beyond that."""

    def __init__(self, preprocessing: Preprocessing, targets: Targets, spill_cache: SpillCache) -> None:
        self.preprocessing = preprocessing
        self.targets = targets
        self.spill_cache = spill_cache
        self._samples: dict[str, list[PreprocessedCase]] = {}
        self.domains: list[TrainingRanges] = []

    def fill(self, dataset: Dataset, planes: Sequence[Plane]) -> None:
        def prepare(case: CaseInfo) -> list[PreprocessedCase]:
            image, annotation = dataset.load(case)
            samples = []
            for plane in planes:
                view = WorkingView.of(image, self.preprocessing, plane)
                with naming(case.name):
                    channels = preprocess(view, self.preprocessing)
                samples.append(
                    self._keep(channels, self.targets.make(annotation, view), _object_sizes(annotation, view))
                )
            self.domains.append(TrainingRanges.of(image, self.preprocessing.channels))
            return samples

        prepared = for_each(prepare, dataset.cases, "Preparing")
        self._samples = {case.name: samples for samples, case in zip(prepared, dataset.cases, strict=True)}

    def samples(self, cases: Sequence[CaseInfo]) -> list[PreprocessedCase]:
        return [sample for case in cases for sample in self._samples[case.name]]

    def _keep(
        self, channels: np.ndarray, labels: list[np.ndarray], object_sizes: np.ndarray
    ) -> PreprocessedCase:
        planes = np.stack([*channels.clip(-_HALF_MAX, _HALF_MAX), *labels], dtype=np.float16)
        locations = (_locations(plane > 0.5) for plane in labels[: len(self.targets.scheme.names)])
        valid = labels[self.targets.planes :][: self.targets.valid_planes]
        annotated = np.logical_or.reduce([plane > 0.1 for plane in valid])
        return PreprocessedCase(
            self.spill_cache.put(planes),
            {index: indices for index, indices in enumerate(locations) if len(indices)},
            None if annotated.all() or not annotated.any() else _locations(annotated),
            object_sizes,
        )


def _object_sizes(annotation: Annotation, view: WorkingView) -> np.ndarray:
    if (objects := annotation.instances) is None:
        return np.empty(0)
    sizes = np.bincount(objects[objects > 0])
    return sizes[sizes > 0] * prod(view.shape) / objects.size


def _locations(mask: np.ndarray) -> np.ndarray:
    indices = np.flatnonzero(mask)
    if len(indices) <= _LOCATIONS_PER_CLASS:
        return indices
    return np.random.default_rng(0).choice(indices, _LOCATIONS_PER_CLASS)
