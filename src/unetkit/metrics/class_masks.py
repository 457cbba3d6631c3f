"""What every metric is computed from, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unetkit.metrics.units import Units
from unetkit.metrics.voxels import UnevenAxis, bounding_box

DEFAULT_TOLERANCE = 2.0
Sums = Mapping[str, Any]
"""The counts of one case, or their sums over cases with a first axis for the resamples."""


@dataclass(frozen=True)
class Computed:
    """The result of one computation on one class of one case."""

    values: Mapping[str, Any] = field(default_factory=dict)
    """The scores, by the names of their metrics. NaN means undefined."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """Counts that are reported, and summed over cases for the pooled scores."""
    sums: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Arrays that are summed over cases for pooled scores and curves, and are not reported themselves."""


@dataclass(frozen=True)
class ScoreOptions:
    """How one case is scored."""

    units: Units
    uneven: UnevenAxis | None = None
    tolerance: float | None = None
    """The tolerance of surface Dice in the unit of lengths, if the user chose one."""
    centreline: bool | None = None
    """Whether centreline Dice is scored. By default it is, for thin structures in pictures."""

    @property
    def surface_tolerance(self) -> tuple[float, str]:
        """The tolerance of surface Dice in the unit of lengths, and as it is spelled in the score's key."""
        if self.tolerance is None and self.units.is_microscopic:
            return DEFAULT_TOLERANCE * min(self.units.spacing), f"{DEFAULT_TOLERANCE:g}px"
        tolerance = DEFAULT_TOLERANCE if self.tolerance is None else self.tolerance
        return tolerance, f"{tolerance:g}{self.units.length}"


class ClassMasks:
    """One class's boolean masks, cleared where ignored and cropped to the box that holds both."""

    def __init__(
        self,
        predicted: np.ndarray,
        truth: np.ndarray,
        options: ScoreOptions,
        ignored: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
    ) -> None:
        if ignored is not None:
            predicted = predicted & ~ignored
        self.options, self.shape, self.probabilities = options, truth.shape, probabilities
        self._whole_truth, self._whole_ignored = truth, ignored
        self.scored = truth.size - (0 if ignored is None else int(np.count_nonzero(ignored)))
        """The number of annotated pixels in the whole image."""
        self.box = bounding_box(predicted | truth, margin=1)
        self.predicted, self.truth = predicted[self.box], truth[self.box]
        self.ignored = None if ignored is None else ignored[self.box]
        self.objects: tuple[np.ndarray, np.ndarray] | None = None
        """The predicted and the true object numbers inside the box, if the labels are instances."""

    @cached_property
    def sorted_probabilities(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The probabilities of the annotated pixels inside and outside the true mask, each sorted."""
        if self.probabilities is None:
            return None
        inside, ignored = self._whole_truth, self._whole_ignored
        outside = ~inside if ignored is None else ~(inside | ignored)
        parts = [self.probabilities[part].astype(np.float32, copy=False) for part in (inside, outside)]
        for part in parts:
            part.sort()
        return parts[0], parts[1]

    def voxel_weights(self, mask: np.ndarray) -> np.ndarray | None:
        """Return the relative volume of each voxel of a cropped mask, or None if all voxels are alike."""
        if (uneven := self.options.uneven) is None:
            return None
        return np.gradient(uneven.positions)[self.box[uneven.axis]][np.nonzero(mask)[uneven.axis]]
