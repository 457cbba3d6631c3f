"""Scores of instances, which rest on matching predicted objects with true ones."""

from typing import Any

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed, Sums
from unetkit.metrics.lesions import found_by_size
from unetkit.metrics.overlap import ratio

IOU_PERCENTS = np.arange(50, 100, 5)
MATCHES = "matches_by_iou"
"""The key of the number of matched objects at each of the IoU thresholds."""
_PANOPTIC = "panoptic_matches"
_RECALL_LEVELS = np.linspace(0, 1, 101)


class Overlaps:
    """The pairs of a predicted and a true object that share pixels, found in one pass over the masks."""

    def __init__(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        self.predicted_owners, self.predicted_sizes = _numbered_from_zero(predicted[predicted > 0])
        self.truth_owners, self.truth_sizes = _numbered_from_zero(truth[truth > 0])
        base = max(len(self.truth_sizes), 1)
        codes = self.predicted_owners[truth[predicted > 0] > 0] * base
        codes += self.truth_owners[predicted[truth > 0] > 0]
        pairs, self.shared = np.unique(codes, return_counts=True)
        self.predicted, self.truth = np.divmod(pairs, base)
        self.union = self.predicted_sizes[self.predicted] + self.truth_sizes[self.truth] - self.shared

    def matches(self, iou_percent: int) -> np.ndarray:
        """Return the indices of the pairs that match one to one at a threshold of 50 or more."""
        (pairs,) = np.nonzero(100 * self.shared >= iou_percent * self.union)
        if iou_percent == 50:  # an object that is cut into exact halves matches both, and may count only once
            for side in (self.predicted, self.truth):
                pairs = pairs[np.unique(side[pairs], return_index=True)[1]]
        return pairs

    def counts(self) -> dict[str, int]:
        """Count the objects, the matches at an IoU of at least 0.5, the merges and the splits."""
        return {
            "truth_objects": len(self.truth_sizes),
            "predicted_objects": len(self.predicted_sizes),
            "matched_objects": len(self.matches(50)),
            "merges": _repeats(self.predicted[2 * self.shared > self.truth_sizes[self.truth]]),
            "splits": _repeats(self.truth[2 * self.shared > self.predicted_sizes[self.predicted]]),
        }


def compute(masks: ClassMasks) -> Computed:
    """Return the object scores, if the labels are instances."""
    if masks.objects is None:
        return Computed()
    overlaps = Overlaps(*masks.objects)
    counts, matches = overlaps.counts(), [overlaps.matches(percent) for percent in IOU_PERCENTS.tolist()]
    ious = (overlaps.shared / overlaps.union)[2 * overlaps.shared > overlaps.union]
    sums = {MATCHES: np.array(list(map(len, matches))), _PANOPTIC: np.array([len(ious), ious.sum()])}
    pixels = np.bincount(overlaps.truth_owners, masks.voxel_weights(masks.objects[1] > 0))
    sums |= found_by_size(masks, pixels, np.isin(np.arange(len(pixels)), overlaps.truth[matches[0]]))
    bias = counts["predicted_objects"] - counts["truth_objects"]
    values: dict[str, Any] = object_scores(counts | sums) | counts
    values |= {"count_error": abs(bias), "count_bias": bias}
    if masks.probabilities is not None:
        probabilities = masks.probabilities[masks.box][masks.objects[0] > 0]
        values["coco_average_precision"] = _coco_average_precision(overlaps, matches, probabilities)
    return Computed(values, counts, sums)


def object_scores(sums: Sums) -> dict[str, np.ndarray]:
    """Return the ratios of what `compute` counts."""
    matched, truth, predicted = (sums[f"{kind}_objects"] for kind in ("matched", "truth", "predicted"))
    close_matches, summed_iou = np.moveaxis(sums[_PANOPTIC], -1, 0)
    precisions = precision_by_iou(sums[MATCHES], truth + predicted)
    return {
        "object_f1": ratio(2 * matched, truth + predicted),
        "object_sensitivity": ratio(matched, truth),
        "object_precision": ratio(matched, predicted),
        "panoptic_quality": ratio(2 * summed_iou, truth + predicted),
        "segmentation_quality": ratio(summed_iou, close_matches),
        "average_precision": precisions.mean(axis=-1),
        "average_precision_50": precisions[..., IOU_PERCENTS.searchsorted(50)],
        "average_precision_75": precisions[..., IOU_PERCENTS.searchsorted(75)],
    }


def precision_by_iou(matches: np.ndarray, objects: np.ndarray | int) -> np.ndarray:
    """Return TP / (TP + FP + FN) at each threshold, given the number of objects in both masks together."""
    return ratio(matches, np.expand_dims(objects, -1) - matches)


def _coco_average_precision(
    overlaps: Overlaps, matches: list[np.ndarray], probabilities: np.ndarray
) -> float:
    """Rank the objects by their mean probability, and average the precision over recalls and thresholds."""
    if not len(overlaps.truth_sizes):
        return np.nan
    confidence = np.bincount(overlaps.predicted_owners, probabilities) / overlaps.predicted_sizes
    ranking, precisions = np.argsort(-confidence, kind="stable"), []
    for pairs in matches:
        found = np.cumsum(np.isin(ranking, overlaps.predicted[pairs]))
        best_from_here = np.maximum.accumulate(np.r_[found / np.arange(1, len(found) + 1), 0][::-1])[::-1]
        precisions.append(best_from_here[np.searchsorted(found / len(overlaps.truth_sizes), _RECALL_LEVELS)])
    return float(np.mean(precisions))


def _numbered_from_zero(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank of each pixel's object number, and the size of each object."""
    if numbers.max(initial=0) > 16 * len(numbers) + 2**16:  # a table of all numbers would be too large
        return np.unique(numbers, return_inverse=True, return_counts=True)[1:]
    sizes = np.bincount(numbers)
    return (np.cumsum(sizes > 0) - 1)[numbers], sizes[sizes > 0]


def _repeats(labels: np.ndarray) -> int:
    return len(labels) - len(np.unique(labels))
