"""Charts as coordinates, which a template draws as SVG. A plotting library would take longer to import."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from unetkit.evaluation import details
from unetkit.evaluation.differences import Differences
from unetkit.evaluation.scores import Scores
from unetkit.metrics.ranking import CURVE, curves
from unetkit.metrics.statistics.icc import FEWEST_CASES
from unetkit.report.wording import label, number, shortened
from unetkit.util.tables import Rows

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
DASHES = ("none", "7 3", "2 2", "9 3 2 3")
LEFT, RIGHT, TOP, BOTTOM = 62, 426, 34, 250
_TEXT_HEIGHT = 11
MOST_POINTS = 400
MOST_CLASSES = 6


@dataclass(frozen=True)
class Curve:
    name: str
    colour: str
    dashes: str
    points: list[tuple[float, float]]
    tips: Sequence[str]
    """A name for each point, if they are drawn as dots."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Curve]
    levels: list[tuple[float, str]] = field(default_factory=list)


def chart(
    title: str,
    x_label: str,
    y_label: str,
    lines: Mapping[str, ArrayLike],
    tips: Mapping[str, Sequence[str]] | None = None,
    levels: Mapping[str, float] | None = None,
) -> Chart | None:
    """Plot (x, y) points as lines, or as dots if they have `tips`. Return None if there are no points."""
    arrays = {name: np.asarray(points, dtype=float).reshape(-1, 2) for name, points in lines.items()}
    arrays = {name: points[np.isfinite(points).all(axis=1)] for name, points in arrays.items()}
    arrays = {name: points for name, points in arrays.items() if len(points)}
    if not arrays:
        return None
    levels = levels or {}
    xs, ys = np.concatenate(list(arrays.values())).T
    x_axis, y_axis = _Axis(xs, LEFT, RIGHT), _Axis(np.r_[ys, list(levels.values())], BOTTOM, TOP)
    series = []
    for index, (name, points) in enumerate(arrays.items()):
        if not tips and len(points) > MOST_POINTS:
            points = points[np.linspace(0, len(points) - 1, MOST_POINTS).astype(int)]
        placed = [(x_axis.place(x), y_axis.place(y)) for x, y in points.tolist()]
        style = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
        series.append(Curve(name, *style, placed, tips[name] if tips else ()))
    lines_across: list[tuple[float, str]] = []
    for name, value in levels.items():  # a text that would cover an earlier one is left out
        y = y_axis.place(value)
        is_free = all(abs(y - other) > _TEXT_HEIGHT for other, _ in lines_across)
        lines_across.append((y, f"{name} {number(value)}" * is_free))
    return Chart(title, x_label, y_label, x_axis.ticks(), y_axis.ticks(), series, lines_across)


def score_charts(scores: Scores) -> list[Chart | None]:
    """Return the charts of the first few classes. Those that do not apply are None."""
    names, sizes = scores.class_names[:MOST_CLASSES], details.agreeing_keys(scores).items()
    by_iou = _lines(details.iou_rows(scores), names, "iou_threshold", "average_precision")
    calibration = _lines(details.calibration_rows(scores), names, "mean_probability", "true_fraction")
    diagonal = {"perfect": [(0.0, 0.0), (1.0, 1.0)]} if calibration else {}
    return [
        _dice_by_rank(scores, names),
        chart("Average precision, pooled", "IoU threshold", "TP / (TP + FP + FN)", by_iou),
        *_threshold_curves(scores, names),
        chart("Calibration, pooled", "Mean probability", "Fraction of true pixels", calibration | diagonal),
        *(_agreement(scores, name, *keys) for name in names for keys in sizes),
    ]


def difference_charts(against: Differences) -> list[Chart | None]:
    """Return a chart for each of the first few classes, with each case's difference and their mean."""
    key, names, charts = against.main_metric, against.class_names[:MOST_CLASSES], []
    for row in (row for row in against.rows if row["metric"] == key and row["class"] in names):
        first, second = against.values(key, name := row["class"])
        (known,) = np.nonzero(~np.isnan(first - second))
        points = {name: np.column_stack([(first + second) / 2, first - second])[known]}
        tips = {name: [against.first.cases[index].name for index in known]}
        limits = {"mean": "difference", "95% CI from": "difference_low", "95% CI to": "difference_high"}
        levels = {text: row[column] for text, column in limits.items() if row[column] is not None}
        title = f"Difference in {label(key)}" + f": {name}" * (len(against.class_names) > 1)
        y_label = " − ".join(shortened(each, 18) for each in against.names)
        charts.append(chart(title, f"{label(key)}, mean of both", y_label, points, tips, levels))
    return charts


def _lines(rows: Rows, names: Sequence[str], x: str, y: str) -> dict[str, list[tuple[float, float]]]:
    lines = {name: [(row[x], row[y]) for row in rows if row["class"] == name] for name in names}
    return {name: points for name, points in lines.items() if points}


def _dice_by_rank(scores: Scores, names: Sequence[str]) -> Chart | None:
    lines, tips = {}, {}
    for name in names:
        dice = scores.values("dice", name)
        order = np.argsort(dice)[: np.count_nonzero(~np.isnan(dice))]
        lines[name] = np.column_stack([100 * (np.arange(len(order)) + 0.5) / max(len(order), 1), dice[order]])
        tips[name] = [scores.cases[index].name for index in order]
    return chart("Dice of each case", "Percentile, worst first", "Dice", lines, tips)


def _threshold_curves(scores: Scores, names: Sequence[str]) -> list[Chart | None]:
    rates = {name: curves(counts) for name in names if (counts := scores.total(CURVE, name)) is not None}
    roc = {name: np.column_stack([false, true]) for name, (true, false, _) in rates.items()}
    # Before the first positive, precision is undefined: carry the first value back to the axis.
    precision = {
        name: np.column_stack([true, np.nan_to_num(precise, nan=precise[np.isfinite(precise).argmax()])])
        for name, (true, _, precise) in rates.items()
    }
    return [
        chart("ROC curve, pooled", "1 − specificity", "Sensitivity", roc),
        chart("Precision and recall, pooled", "Sensitivity", "Precision", precision),
    ]


def _agreement(scores: Scores, name: str, true_key: str, predicted_key: str) -> Chart | None:
    """Return a Bland-Altman plot, with the bias and the 95% limits of agreement."""
    truth, predicted = scores.values(true_key, name), scores.values(predicted_key, name)
    size = details.quantity(true_key)
    (known,) = np.nonzero(~np.isnan(truth))
    if len(known) < FEWEST_CASES:
        return None
    points = np.column_stack([(predicted + truth) / 2, predicted - truth])[known]
    bias, reach = float(points[:, 1].mean()), details.LIMITS_OF_AGREEMENT_SD * float(points[:, 1].std(ddof=1))
    levels = {"bias": bias} | ({"upper limit": bias + reach, "lower limit": bias - reach} if reach else {})
    tips = {name: [scores.cases[index].name for index in known]}
    title = f"Agreement on {size.split('_')[0]}" + f": {name}" * (len(scores.class_names) > 1)
    return chart(title, f"{label(size)}, mean of both", "Predicted − truth", {name: points}, tips, levels)


class _Axis:
    """An axis that runs from one round number to another, and holds all the values."""

    def __init__(self, values: np.ndarray, start_px: int, end_px: int) -> None:
        low, high = float(values.min()), float(values.max())
        if math.isclose(low, high):
            low, high = sorted((0, low or 1))
        rough = (high - low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        self.values = [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
        self.start_px, self.end_px = start_px, end_px

    def place(self, value: float) -> float:
        fraction = (value - self.values[0]) / (self.values[-1] - self.values[0])
        return round(self.start_px + fraction * (self.end_px - self.start_px), 1)

    def ticks(self) -> list[tuple[float, str]]:
        unit, suffix = (1000, "k") if max(map(abs, self.values)) >= 10_000 else (1, "")
        return [(self.place(value), f"{value / unit:g}{suffix}" if value else "0") for value in self.values]
