"""Computing every score of one case."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from unetkit.geometry.image import FrameInfo, Image
from unetkit.geometry.spacing import slice_depths, upright_spacing
from unetkit.labels.kinds import LabelKind
from unetkit.labels.scheme import IGNORE, Annotation, connected_objects
from unetkit.metrics.class_masks import ClassMasks, ScoreOptions
from unetkit.metrics.table import METRICS
from unetkit.metrics.units import units_of
from unetkit.metrics.voxels import UnevenAxis


class Classes(Protocol):
    """The part of a label scheme that scoring needs."""

    @property
    def label_kind(self) -> LabelKind: ...
    @property
    def names(self) -> tuple[str, ...]: ...


@dataclass
class ClassScore:
    values: dict[str, float] = field(default_factory=dict)
    """The scores, with NaN where one is undefined. There are none if the class is not annotated."""
    counts: dict[str, int] = field(default_factory=dict)
    """The counts that are summed over cases to give the pooled scores."""
    sums: dict[str, np.ndarray] = field(default_factory=dict)
    """The arrays that are summed over cases to give curves and further pooled scores."""


@dataclass(frozen=True)
class CaseScore:
    name: str
    group: str
    classes: dict[str, ClassScore]
    frame: FrameInfo | None = None

    @property
    def frame_columns(self) -> dict[str, Any]:
        """The series, the frame and the time, if the case is one frame of a time series."""
        return self.frame.columns if self.frame else {}

    @cached_property
    def mean(self) -> dict[str, float | None]:
        """Return each score's mean over the classes for which it is defined."""
        defined: dict[str, list[float]] = {}
        for score in self.classes.values():
            for metric, value in score.values.items():
                defined.setdefault(metric, []).extend([] if math.isnan(value) else [value])
        return {metric: statistics.mean(values) if values else None for metric, values in defined.items()}

    @property
    def dice(self) -> float | None:
        return self.mean.get("dice")

    def class_row(self, name: str) -> dict[str, float | None]:
        score = self.classes[name]
        return {
            key: None if math.isnan(value) else value for key, value in (score.values | score.counts).items()
        }

    def to_dict(self) -> dict[str, Any]:
        classes = {name: self.class_row(name) for name in self.classes}
        head = {"name": self.name, **self.frame_columns, "group": self.group}
        return head | {"dice": None, **self.mean, "classes": classes}


def score_case(
    name: str,
    predicted: Annotation,
    truth: Annotation,
    scheme: Classes,
    grid: Image | Sequence[float] | None,
    *,
    group: str | None = None,
    probabilities: np.ndarray | None = None,
    detail: bool = True,
    tolerance: float | None = None,
    centreline: bool | None = None,
) -> CaseScore:
    """Score one case wherever `truth` is annotated.

    `grid` is the image that the masks lie on, or only its spacing in mm, in the order of the arrays' axes.
    With an image, volumes and distances follow the true positions of its slices. `probabilities` has a
    trailing channel for each foreground class. Without `detail` there are only overlap and instance scores.
    `tolerance` is the tolerance of surface Dice. `centreline` is by default scored for thin structures in
    pictures.

        score_case("case 1", predicted, truth, scheme, image).dice
    """
    if predicted.classes.shape != truth.classes.shape:
        raise ValueError(f"{name}: shapes differ, {predicted.classes.shape} and {truth.classes.shape}")
    shape = scheme.label_kind.spatial_shape(truth)
    # NumPy and SciPy are several times slower against the memory order, and NIfTI has Fortran order.
    order = np.argsort([-abs(stride) for stride in truth.classes.strides[: len(shape)]], kind="stable")
    spacing, uneven = upright_spacing(grid) if isinstance(grid, Image) else grid, None
    if isinstance(grid, Image) and (depths := slice_depths(grid)) is not None:
        uneven = UnevenAxis(order.tolist().index(grid.axes.index("z")), depths)
    units = units_of(None if spacing is None else [spacing[axis] for axis in order], len(shape))
    predicted, truth = _transposed(predicted, order), _transposed(truth, order)
    if probabilities is not None:
        probabilities = probabilities.reshape(*shape, len(scheme.names)).transpose(*order, -1)

    options, scores = ScoreOptions(units, uneven, tolerance, centreline), {}
    for index, (ours, theirs, ignored) in enumerate(_class_masks(predicted, truth, scheme)):
        chances = None if probabilities is None else probabilities[..., index]
        masks = ClassMasks(ours, theirs, options, ignored, chances)
        if scheme.label_kind.has_objects:
            masks.objects = (
                _objects(predicted, masks.box, masks.predicted),
                _objects(truth, masks.box, masks.truth),
            )
        scores[scheme.names[index]] = _score_class(masks, detail) if masks.scored else ClassScore()
    return CaseScore(name, group or name, scores, grid.frame if isinstance(grid, Image) else None)


def _score_class(masks: ClassMasks, detail: bool) -> ClassScore:
    metrics = [metric for metric in METRICS if detail or metric.is_quick]
    results = {compute: compute(masks) for compute in dict.fromkeys(metric.compute for metric in metrics)}
    score = ClassScore()
    for result in results.values():
        score.counts |= result.counts
        score.sums |= result.sums
    for metric in metrics:
        if (value := results[metric.compute].values.get(metric.name)) is not None:
            score.values[metric.key(masks.options)] = np.asarray(value).item()
    return score


def _objects(annotation: Annotation, box: tuple[slice, ...], mask: np.ndarray) -> np.ndarray:
    if annotation.instances is not None:
        return annotation.instances[box] * mask
    return connected_objects(mask) if mask.size else mask.astype(int)


def _transposed(annotation: Annotation, order: np.ndarray) -> Annotation:
    classes, instances = annotation.classes, annotation.instances
    return Annotation(
        np.ascontiguousarray(classes.transpose(*order, *range(len(order), classes.ndim))),
        None if instances is None else instances.transpose(order),
    )


def _class_masks(
    predicted: Annotation, truth: Annotation, scheme: Classes
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Yield the predicted, the true and the ignored pixels of each class."""
    if scheme.label_kind.has_planes:
        for index in range(len(scheme.names)):
            plane = truth.classes[..., index]
            yield predicted.classes[..., index] == 1, plane == 1, _ignored(plane)
    else:
        ignored = _ignored(truth.classes)
        for label in range(1, len(scheme.names) + 1):
            yield predicted.classes == label, truth.classes == label, ignored


def _ignored(labels: np.ndarray) -> np.ndarray | None:
    return labels == IGNORE if labels.max() == IGNORE else None
