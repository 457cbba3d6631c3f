"""Computing every score of one case."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from unetkit.evaluation.result_units import Units, units_of
from unetkit.geometry.image import Image
from unetkit.geometry.spacing import slice_depths, upright_spacing
from unetkit.labels.kinds import LabelKind
from unetkit.labels.scheme import IGNORE, Annotation, connected_objects
from unetkit.metrics.centreline import centreline_dice, is_thin
from unetkit.metrics.objects import detect_lesions, lesion_scores, match_objects, object_scores
from unetkit.metrics.overlap import confusion, overlap_scores, ratio
from unetkit.metrics.ranking import rank
from unetkit.metrics.surface import UnevenAxis, surface_scores
from unetkit.metrics.voxels import bounding_box

DEFAULT_TOLERANCE = 2.0
MICROSCOPY_SPACING_MM = 0.05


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
    curve: np.ndarray | None = None
    """The true and false positives at each threshold, if there were probabilities."""


@dataclass(frozen=True)
class CaseScore:
    name: str
    group: str
    classes: dict[str, ClassScore]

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
        return {"name": self.name, "group": self.group, "dice": None, **self.mean, "classes": classes}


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

    scores = {}
    for index, masks in enumerate(_class_masks(predicted, truth, scheme)):
        score = scores[scheme.names[index]] = ClassScore()
        if not masks.scored:
            continue
        score.counts = confusion(masks.predicted, masks.truth, masks.scored)
        if scheme.label_kind.has_objects:
            score.counts |= match_objects(
                masks.objects(predicted, masks.predicted), masks.objects(truth, masks.truth)
            )
        elif detail:
            score.counts |= detect_lesions(masks.predicted, masks.truth)
        values: dict[str, Any] = ratio_scores(score.counts) | _count_scores(score.counts)
        if detail:
            values |= _surface_scores(masks, units, tolerance, uneven) | _size_scores(masks, units, uneven)
            thin = len(shape) == 2 and not scheme.label_kind.has_objects and is_thin(masks.truth)
            if thin if centreline is None else centreline:
                values["centreline_dice"] = centreline_dice(masks.predicted, masks.truth)
        if probabilities is not None:
            ranking = rank(*masks.scored_pixels(probabilities[..., index]))
            values["roc_auc"], values["pr_auc"], score.curve = ranking
        score.values = {metric: np.asarray(value).item() for metric, value in values.items()}
    return CaseScore(name, group or name, scores)


def ratio_scores(counts: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Return the scores that can be pooled, from the counts of one case or their sums."""
    scores = overlap_scores(counts)
    if "matched_objects" in counts:
        scores |= object_scores(counts)
    if "found_lesions" in counts:
        scores |= lesion_scores(counts)
    return scores


class _Masks:
    """One class's boolean masks, cleared where ignored and cropped to the box that holds both."""

    def __init__(self, predicted: np.ndarray, truth: np.ndarray, ignored: np.ndarray | None) -> None:
        if ignored is not None:
            predicted &= ~ignored
        self.whole_truth, self.whole_ignored = truth, ignored
        self.scored = truth.size - (0 if ignored is None else int(np.count_nonzero(ignored)))
        self.box = bounding_box(predicted | truth, margin=1)
        self.predicted, self.truth = predicted[self.box], truth[self.box]
        self.ignored = None if ignored is None else ignored[self.box]

    def objects(self, annotation: Annotation, mask: np.ndarray) -> np.ndarray:
        if annotation.instances is not None:
            return annotation.instances[self.box] * mask
        return connected_objects(mask) if mask.size else mask.astype(int)

    def scored_pixels(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.whole_ignored is None:
            return values, self.whole_truth
        return values[~self.whole_ignored], self.whole_truth[~self.whole_ignored]


def _transposed(annotation: Annotation, order: np.ndarray) -> Annotation:
    classes, instances = annotation.classes, annotation.instances
    return Annotation(
        np.ascontiguousarray(classes.transpose(*order, *range(len(order), classes.ndim))),
        None if instances is None else instances.transpose(order),
    )


def _class_masks(predicted: Annotation, truth: Annotation, scheme: Classes) -> Iterator[_Masks]:
    if scheme.label_kind.has_planes:
        for index in range(len(scheme.names)):
            plane = truth.classes[..., index]
            yield _Masks(predicted.classes[..., index] == 1, plane == 1, _ignored(plane))
    else:
        ignored = _ignored(truth.classes)
        for label in range(1, len(scheme.names) + 1):
            yield _Masks(predicted.classes == label, truth.classes == label, ignored)


def _ignored(labels: np.ndarray) -> np.ndarray | None:
    return labels == IGNORE if labels.max() == IGNORE else None


def _count_scores(counts: Mapping[str, int]) -> dict[str, float]:
    listed = ("truth_objects", "predicted_objects", "merges", "splits", "false_lesions")
    scores: dict[str, float] = {key: counts[key] for key in listed if key in counts}
    if "truth_objects" in counts:
        bias = counts["predicted_objects"] - counts["truth_objects"]
        scores |= {"count_error": abs(bias), "count_bias": bias}
    return scores


def _size_scores(masks: _Masks, units: Units, uneven: UnevenAxis | None) -> dict[str, float]:
    def size(mask: np.ndarray) -> float:
        if uneven is None:
            return int(np.count_nonzero(mask)) * units.pixel_size
        thickness = np.gradient(uneven.positions)[masks.box[uneven.axis]]
        counts = np.count_nonzero(np.moveaxis(mask, uneven.axis, 0), axis=(1, 2))
        return float(counts @ thickness) * units.pixel_size

    truth, predicted = size(masks.truth), size(masks.predicted)
    return {
        f"truth_{units.extent}_{units.size}": truth,
        f"predicted_{units.extent}_{units.size}": predicted,
        f"{units.extent}_error_{units.size}": abs(predicted - truth),
        f"{units.extent}_bias_{units.size}": predicted - truth,
        f"relative_{units.extent}_error": float(ratio(abs(predicted - truth), truth)),
    }


def _surface_scores(
    masks: _Masks, units: Units, tolerance: float | None, uneven: UnevenAxis | None
) -> dict[str, float]:
    if tolerance is None and min(units.spacing) < MICROSCOPY_SPACING_MM:
        tolerance, within = DEFAULT_TOLERANCE * min(units.spacing), f"{DEFAULT_TOLERANCE:g}px"
    else:
        tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
        within = f"{tolerance:g}{units.length}"
    uneven = uneven.cropped(masks.box) if uneven else None
    scores = surface_scores(masks.predicted, masks.truth, units.spacing, tolerance, masks.ignored, uneven)
    # A structure that is wholly missed gets the worst distance there is. Leaving it out would be a reward.
    diagonal = np.linalg.norm(np.multiply(masks.whole_truth.shape, units.spacing))
    return {
        f"hd95_{units.length}": np.minimum(scores.hd95, diagonal),
        f"assd_{units.length}": np.minimum(scores.average_distance, diagonal),
        f"surface_dice_{within}": scores.surface_dice,
    }
