"""Results that need all cases together: agreement, detection by size and by overlap, and calibration."""

from itertools import pairwise
from typing import Any

import numpy as np

from unetkit.evaluation.scores import Scores
from unetkit.metrics import calibration, lesions, objects
from unetkit.metrics.overlap import ratio
from unetkit.metrics.statistics import bootstrap
from unetkit.metrics.statistics.icc import FEWEST_CASES, icc

Row = dict[str, Any]
LIMITS_OF_AGREEMENT_SD = 1.96


def agreeing_keys(scores: Scores) -> dict[str, str]:
    """Return the key of each true size or count, with the key of the predicted one."""
    metrics = scores.metrics.items()
    return {
        key: other
        for key, metric in metrics
        for other, partner in metrics
        if partner.name == metric.agrees_with and partner.unit(other) == metric.unit(key)
    }


def quantity(true_key: str) -> str:
    """Return what a true size or count measures. For example, "truth_volume_ml" gives "volume_ml"."""
    return true_key.partition("_")[2]


def agreement_rows(scores: Scores) -> list[Row]:
    """Return the ICC, the bias and the 95% limits of agreement of each class's size and count."""
    rows = []
    for name in scores.class_names:
        for true_key, predicted_key in agreeing_keys(scores).items():
            table = np.column_stack([scores.values(key, name) for key in (true_key, predicted_key)])
            (known,) = np.nonzero(~np.isnan(table).any(axis=1))
            if len(known) < FEWEST_CASES:
                continue
            differences = table[known, 1] - table[known, 0]
            bias, reach = float(differences.mean()), LIMITS_OF_AGREEMENT_SD * float(differences.std(ddof=1))
            rows.append(
                {"class": name, "quantity": quantity(true_key), "cases": len(known)}
                | icc(table[known], [scores.groups[at] for at in known]).columns("icc")
                | {"bias": bias, "lower_limit": bias - reach, "upper_limit": bias + reach}
            )
    return rows


def size_rows(scores: Scores) -> list[Row]:
    """Return how many true lesions or objects each class has in each size group, and how many were found."""
    rows, weights = [], bootstrap.case_weights(scores.groups)
    none = np.zeros((2, len(lesions.DIAMETER_EDGES) + 1), int)
    for name in scores.class_names:
        for unit, key in lesions.BY_SIZE.items():
            if scores.total(key, name) is None:
                continue
            counts = np.array([case.classes[name].sums.get(key, none) for case in scores.cases])
            true, found = bootstrap.weighted_sums(weights, counts).transpose(1, 2, 0)
            for at, (low, high) in enumerate(pairwise((0, *lesions.DIAMETER_EDGES, None))):
                if patients := bootstrap.count_groups(counts[:, 0, at] > 0, scores.groups):
                    rows.append(
                        {"class": name, "diameter_from": low, "diameter_below": high, "unit": unit}
                        | {"objects": int(true[at, 0]), "found": int(found[at, 0])}
                        | bootstrap.estimate(ratio(found[at], true[at]), patients).columns("sensitivity")
                    )
    return rows


def iou_rows(scores: Scores) -> list[Row]:
    """Return the matches of all cases' objects at each IoU threshold, for classes of instances."""
    rows = []
    for name in scores.class_names:
        counts = [case.classes[name].counts for case in scores.cases]
        true, predicted = (
            sum(each.get(f"{s}_objects", 0) for each in counts) for s in ("truth", "predicted")
        )
        if (matches := scores.total(objects.MATCHES, name)) is None or not true + predicted:
            continue
        precisions = objects.precision_by_iou(matches, true + predicted).tolist()
        for percent, tp, value in zip(
            objects.IOU_PERCENTS.tolist(), matches.tolist(), precisions, strict=True
        ):
            errors = {"tp": tp, "fp": predicted - tp, "fn": true - tp}
            rows.append({"class": name, "iou_threshold": percent / 100, **errors, "average_precision": value})
    return rows


def calibration_rows(scores: Scores) -> list[Row]:
    """Return the calibration curve of each class that has probabilities, over the pixels of all cases."""
    rows = []
    for name in scores.class_names:
        if (histogram := scores.total(calibration.HISTOGRAM, name)) is not None:
            bins = zip(pairwise(calibration.EDGES.tolist()), *histogram.tolist(), strict=True)
            rows += [
                {"class": name, "probability_from": low, "probability_to": high, "pixels": int(pixels)}
                | {"mean_probability": expected / pixels, "true_fraction": true / pixels}
                for (low, high), pixels, true, expected in bins
                if pixels
            ]
    return rows
