"""The table of metrics. To add one, write its computation in a file of this package, and add an entry here.

Results, tables, charts, comparisons and the methods paragraph all follow from the entry.
"""

from collections.abc import Iterable
from functools import cache, partial

from unetkit.metrics import calibration, centreline, lesions, objects, overlap, ranking, size, surface
from unetkit.metrics.metric import Metric

POOLED = "pooled_"
"""The start of the key of a score that sums the counts of all cases first."""

_overlap = partial(Metric, compute=overlap.compute, pool=overlap.overlap_scores, is_quick=True)
_object_ratio = partial(Metric, compute=objects.compute, pool=objects.object_scores, is_quick=True)
_object_count = partial(Metric, compute=objects.compute, better="lower", is_quick=True)
_lesion = partial(Metric, compute=lesions.compute, pool=lesions.lesion_scores)
_surface = partial(Metric, compute=surface.compute, is_compared=True)
_size = partial(Metric, compute=size.compute)
_ranking = partial(Metric, compute=ranking.compute, pool=ranking.pooled_areas)
_calibration = partial(Metric, compute=calibration.compute, pool=calibration.errors, better="lower")

METRICS: tuple[Metric, ...] = (
    _overlap(
        "dice",
        "Dice",
        headline=0,
        in_case_table=True,
        in_class_table=True,
        is_compared=True,
        methods="Dice is 0 where one mask is empty, and is left out where both are.",
    ),
    _overlap("iou", "IoU"),
    _overlap("sensitivity", "Sensitivity", headline=8, in_case_table=True, is_compared=True),
    _overlap("specificity", "Specificity"),
    _overlap("precision", "Precision", headline=9, in_case_table=True),
    _overlap("accuracy", "Accuracy"),
    _object_ratio(
        "object_f1",
        "Object F1",
        headline=1,
        in_case_table=True,
        in_class_table=True,
        is_compared=True,
        methods="Objects were matched one to one at an intersection over union (IoU) of at least 0.5.",
    ),
    _object_ratio("object_sensitivity", "Object sensitivity"),
    _object_ratio("object_precision", "Object precision"),
    _object_ratio(
        "panoptic_quality",
        "Panoptic quality",
        headline=2,
        in_case_table=True,
        in_class_table=True,
        is_compared=True,
        methods="Panoptic quality is the sum of the IoUs above 0.5, divided by TP + FP/2 + FN/2.",
    ),
    _object_ratio("segmentation_quality", "Mean IoU of matches"),
    _object_ratio(
        "average_precision",
        "Average precision, IoU 0.5 to 0.95",
        is_compared=True,
        methods="The average precision of objects is TP / (TP + FP + FN), averaged over the IoU thresholds "
        "0.50, 0.55, …, 0.95.",
    ),
    _object_ratio("average_precision_50", "Average precision, IoU 0.5"),
    _object_ratio("average_precision_75", "Average precision, IoU 0.75"),
    _object_count(
        "coco_average_precision",
        "COCO average precision",
        better="higher",
        methods="For COCO's average precision, the objects of a case were ranked by their mean probability.",
    ),
    _lesion(
        "lesion_sensitivity",
        "Lesion sensitivity",
        methods="A lesion is a connected component, and counts as found if the other mask overlaps it.",
    ),
    _lesion("lesion_precision", "Lesion precision"),
    _lesion("false_lesions", "False lesions", better="lower", pool=None),
    _object_count(
        "truth_objects", "True objects", better=None, in_case_table=True, agrees_with="predicted_objects"
    ),
    _object_count("predicted_objects", "Predicted objects", better=None, in_case_table=True),
    _object_count("merges", "Merges"),
    _object_count("splits", "Splits"),
    _object_count("count_error", "Count error", headline=3, is_compared=True),
    _object_count("count_bias", "Count bias", better="zero"),
    _surface(
        "hd95",
        "HD95",
        pattern="hd95_{length}",
        better="lower",
        headline=6,
        in_case_table=True,
        in_class_table=True,
        methods="HD95 is the larger of the two directed 95th percentiles of the distances between boundary "
        "pixels, ASSD is the mean of the distances in both directions, and surface Dice is the fraction of "
        "them within the stated tolerance. Where one mask is empty, both distances are the image's diagonal.",
    ),
    _surface("assd", "ASSD", pattern="assd_{length}", better="lower"),
    _surface("surface_dice", "Surface Dice", pattern="surface_dice_{tolerance}", in_case_table=True),
    _size(
        "truth_size",
        "True {extent}",
        pattern="truth_{extent}_{size}",
        better=None,
        agrees_with="predicted_size",
    ),
    _size("predicted_size", "Predicted {extent}", pattern="predicted_{extent}_{size}", better=None),
    _size("size_error", "{extent} error", pattern="{extent}_error_{size}", better="lower", is_compared=True),
    _size("size_bias", "{extent} bias", pattern="{extent}_bias_{size}", better="zero"),
    _size(
        "relative_size_error",
        "Relative {extent} error",
        pattern="relative_{extent}_error",
        better="lower",
        in_case_table=True,
    ),
    Metric(
        "centreline_dice",
        "Centreline Dice",
        centreline.compute,
        headline=4,
        in_case_table=True,
        is_compared=True,
        needs_all_cases=True,
        methods="Centreline Dice (clDice) uses the skeletons of both masks.",
    ),
    _ranking("roc_auc", "ROC AUC", headline=5, in_case_table=True),
    _ranking(
        "pr_auc", "PR AUC", methods="The area under the precision-recall curve is the average precision."
    ),
    _calibration(
        "calibration_error",
        "Expected calibration error",
        methods="Calibration errors compare the mean probability with the fraction of true pixels in "
        f"{calibration.BINS} equal bins of probability.",
    ),
    _calibration("average_calibration_error", "Average calibration error"),
)


@cache
def metric_of(key: str) -> Metric | None:
    """Return the metric of a key in results, such as "hd95_mm", or None if it is the key of no metric."""
    return next((metric for metric in METRICS if metric.owns(key)), None)


def with_metrics(keys: Iterable[str]) -> dict[str, Metric]:
    """Return those keys that belong to a metric, each with its metric. Pooled scores are left out."""
    return {key: metric for key in keys if (metric := metric_of(key))}
