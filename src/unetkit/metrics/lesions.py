"""Detection of lesions, which are the connected parts of a class, and how it depends on their size."""

from typing import NamedTuple

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed, Sums
from unetkit.metrics.overlap import ratio
from unetkit.metrics.voxels import components

DIAMETER_EDGES = (5, 10, 20, 50)
"""The limits between the size groups, as equivalent diameters in mm, micrometres or pixels."""
BY_SIZE = {unit: f"found_by_size_{unit}" for unit in ("mm", "um", "px")}
"""For each unit of length, the key of the true and the found objects in each size group."""


class Detection(NamedTuple):
    counts: dict[str, int]
    pixels: np.ndarray
    """The size of each true lesion."""
    is_found: np.ndarray


def compute(masks: ClassMasks) -> Computed:
    """Return the lesion scores of a class that is not divided into instances."""
    if masks.objects is not None:
        return Computed()
    counts, pixels, is_found = detect_lesions(masks.predicted, masks.truth, masks.voxel_weights(masks.truth))
    values = lesion_scores(counts) | {"false_lesions": counts["false_lesions"]}
    return Computed(values, counts, found_by_size(masks, pixels, is_found))


def detect_lesions(predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> Detection:
    """Count the connected parts of two boolean masks, and those that the other mask overlaps.

    `weights` are the relative volumes of the true voxels, if they differ.
    """
    both = predicted & truth
    (ours, predicted_lesions), (theirs, truth_lesions) = components(predicted), components(truth)
    is_found = np.bincount(theirs[both], minlength=truth_lesions + 1)[1:] > 0
    counts = {
        "truth_lesions": truth_lesions,
        "found_lesions": int(is_found.sum()),
        "predicted_lesions": predicted_lesions,
        "false_lesions": predicted_lesions - int(np.count_nonzero(np.bincount(ours[both]))),
    }
    return Detection(counts, np.bincount(theirs[truth], weights)[1:], is_found)


def lesion_scores(counts: Sums) -> dict[str, np.ndarray]:
    """Return the ratios of the counts that `detect_lesions` gives."""
    return {
        "lesion_sensitivity": ratio(counts["found_lesions"], counts["truth_lesions"]),
        "lesion_precision": 1 - ratio(counts["false_lesions"], counts["predicted_lesions"]),
    }


def found_by_size(masks: ClassMasks, pixels: np.ndarray, is_found: np.ndarray) -> dict[str, np.ndarray]:
    """Count the true and the found objects in each size group, given the pixels of each true object."""
    units = masks.options.units.natural()
    groups = np.digitize(units.equivalent_diameter(pixels), DIAMETER_EDGES)
    counts = [np.bincount(each, minlength=len(DIAMETER_EDGES) + 1) for each in (groups, groups[is_found])]
    return {BY_SIZE[units.length]: np.array(counts)}
