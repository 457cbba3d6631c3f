"""Charts as coordinates, which a template draws as SVG. A plotting library would take longer to import."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from unetkit.evaluation.scores import Scores
from unetkit.metrics.ranking import CURVE, curves
from unetkit.report.wording import label, number

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
DASHES = ("none", "7 3", "2 2", "9 3 2 3")
LEFT, RIGHT, TOP, BOTTOM = 62, 426, 34, 250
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
    """Plot (x, y) points as lines or, with `tips`, as dots. None if there is nothing to plot."""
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
    marks = [(y_axis.place(value), f"{name} {number(value)}") for name, value in levels.items()]
    return Chart(title, x_label, y_label, x_axis.ticks(), y_axis.ticks(), series, marks)


def score_charts(scores: Scores) -> list[Chart | None]:
    names = scores.class_names[:MOST_CLASSES]
    charts = [_dice_by_rank(scores, names), *_threshold_curves(scores, names)]
    sizes = [metric.removeprefix("truth_") for metric in scores.estimates if metric.startswith("truth_")]
    return charts + [_agreement(scores, name, size) for name in names for size in sizes]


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


def _agreement(scores: Scores, name: str, size: str) -> Chart | None:
    """A Bland-Altman plot, with the bias and the 95% limits of agreement."""
    truth, predicted = scores.values(f"truth_{size}", name), scores.values(f"predicted_{size}", name)
    (known,) = np.nonzero(~np.isnan(truth))
    if len(known) < 3:
        return None
    points = np.column_stack([(predicted + truth) / 2, predicted - truth])[known]
    bias, reach = float(points[:, 1].mean()), 1.96 * float(points[:, 1].std(ddof=1))
    levels = {"bias": bias} | ({"upper limit": bias + reach, "lower limit": bias - reach} if reach else {})
    tips = {name: [scores.cases[index].name for index in known]}
    title = f"Agreement on {size.split('_')[0]}" + f": {name}" * (len(scores.class_names) > 1)
    return chart(title, f"{label(size)}, mean of both", "Predicted − truth", {name: points}, tips, levels)


class _Axis:
    """Spans the values from one round number to another."""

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
        share = (value - self.values[0]) / (self.values[-1] - self.values[0])
        return round(self.start_px + share * (self.end_px - self.start_px), 1)

    def ticks(self) -> list[tuple[float, str]]:
        unit, suffix = (1000, "k") if max(map(abs, self.values)) >= 10_000 else (1, "")
        return [(self.place(value), f"{value / unit:g}{suffix}" if value else "0") for value in self.values]
