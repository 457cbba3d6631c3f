"""Results in words and digits, the same in the terminal and on a page."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from unetkit.evaluation.scores import Scores
from unetkit.metrics.statistics.bootstrap import RESAMPLES, Estimate
from unetkit.metrics.table import POOLED, metric_of
from unetkit.metrics.units import SYMBOLS
from unetkit.util.tables import Rows, columns_of
from unetkit.util.text import counted

UNDEFINED = "–"
MOST_CLASS_TABLES = 3
WORDS = {"dice": "Dice", "iou": "IoU", "icc": "ICC", "gflops": "GFLOPs", "sd": "SD", "std": "SD"}
SPECIAL_CASES = {
    "both_empty": "with both masks empty (left out)",
    "empty_prediction": "with an empty prediction (Dice 0)",
    "empty_truth": "with an empty truth (Dice 0)",
    "not_annotated": "not annotated (left out)",
}


class Cell(NamedTuple):
    text: str
    interval: str = ""
    number: float | None = None
    """The number by which the cell is sorted. Without one, it is sorted by its text."""


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Cell]]

    @property
    def numeric(self) -> list[bool]:
        return [any(row[i].number is not None for row in self.rows) for i in range(len(self.header))]


def label(key: str) -> str:
    """Return the heading of a score or of any other column. For example, "hd95_mm" gives "HD95 (mm)"."""
    if metric := metric_of(key):
        return metric.label(key)
    *words, last = [WORDS.get(word, word) for word in key.split("_")]
    if words and last in SYMBOLS:
        last = SYMBOLS[last] if words[-1] == "per" else f"({SYMBOLS[last]})"
    text = " ".join([*words, last])
    return text[:1].upper() + text[1:]


def number(value: float | None) -> str:
    """Return a number with enough digits for a paper, and with commas between thousands."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if isinstance(value, int):
        return f"{value:,}"
    if 0 < abs(value) < 1e-4:
        return f"{value:.1e}"
    if 0 < abs(value) < 1e-2:
        return f"{value:.5f}"
    decimals = 4 if abs(value) <= 1 else max(0, 3 - int(math.log10(abs(value))))
    return f"{value:,.{decimals}f}"


def shortened(text: str, length: int) -> str:
    """Shorten a name in its middle, because names tend to differ at one end."""
    return text if len(text) <= length else f"{text[: length - 13]}...{text[-10:]}"


def cell(value: Any) -> Cell:
    """Return a value, or an estimate with its interval, as the cell of a table."""
    if isinstance(value, Estimate):
        interval = "" if value.low is None else f"[{number(value.low)}, {number(value.high)}]"
        return Cell(number(value.value), interval, value.value)
    if isinstance(value, bool):
        return Cell("yes" if value else "no")
    if isinstance(value, int | float):
        return Cell(number(value), number=value if math.isfinite(value) else None)
    return Cell(UNDEFINED if value is None else str(value))


def table_of(rows: Rows) -> Table:
    """Return rows as a table, in which the columns `x_low` and `x_high` become the interval of `x`."""
    joined = [_with_intervals(row) for row in rows]
    columns = columns_of(joined)
    return Table([label(key) for key in columns], [[cell(row.get(key)) for key in columns] for row in joined])


def score_tables(scores: Scores) -> dict[str, Table]:
    """Return tables by title: one for each class, or one with a row for each of many, and then their mean."""
    if len(scores.class_names) == 1:
        return {"Scores": _means_and_pools(scores.estimates)}
    classes = scores.class_estimates.items()
    if len(classes) <= MOST_CLASS_TABLES:
        tables = {f"Class {name}": _means_and_pools(estimates) for name, estimates in classes}
    else:
        metrics = [key for key, metric in scores.metrics.items() if metric.in_class_table]
        rows = [{"class": name} | {key: estimates.get(key) for key in metrics} for name, estimates in classes]
        tables = {"Classes": table_of(rows)}
    return tables | {"Mean over classes": _means_and_pools(scores.estimates)}


def _means_and_pools(estimates: Mapping[str, Estimate]) -> Table:
    rows = [
        [Cell(label(metric)), cell(estimate), cell(estimates.get(POOLED + metric, ""))]
        for metric, estimate in estimates.items()
        if metric_of(metric)
    ]
    return Table(["Score", "Mean of cases", "Pooled"], rows)


def score_notes(scores: Scores) -> list[str]:
    """Return the sentences that a reader needs in order to trust the means."""
    cases, groups = counted(len(scores.cases), "case"), len(set(scores.groups))
    notes = [
        f"{cases}. Brackets hold 95% bootstrap intervals over {_resampled(scores)}."
        if groups > 1
        else f"{cases}. An interval needs two or more patients."
    ]
    for name in scores.class_names:
        histogram = scores.histogram(name)
        special = [
            f"{counted(histogram[key], 'case')} {text}"
            for key, text in SPECIAL_CASES.items()
            if histogram[key]
        ]
        if special:
            notes.append(f"{name}: {', '.join(special)}.")
    units = {metric.unit(key) for key, metric in scores.metrics.items()}
    if {SYMBOLS["mm"], SYMBOLS["px"]} <= units:
        notes.append("Some cases have no spacing. Their lengths and sizes are averaged apart, in pixels.")
    return notes


def scoring_methods(scores: Scores) -> str:
    """Return a paragraph for a paper that defines the scores that were computed."""
    used = [
        f"Segmentations of {counted(len(scores.cases), 'case')} were scored with unetkit, for each case and "
        "class, on annotated pixels only. Means are over cases and then over foreground classes; pooled "
        "values sum the counts of all cases first.",
        *dict.fromkeys(metric.methods for metric in scores.metrics.values() if metric.methods),
    ]
    if len(set(scores.groups)) > 1:
        used.append(
            f"Intervals are 95% percentile intervals from {RESAMPLES:,} bootstrap resamples "
            f"of {_resampled(scores)}."
        )
    return " ".join(used)


def _resampled(scores: Scores) -> str:
    groups = len(set(scores.groups))
    return "the cases" if groups == len(scores.cases) else f"{groups:,} patients"


def _with_intervals(row: Mapping[str, Any]) -> dict[str, Any]:
    joined = dict(row)
    for key in row:
        if f"{key}_low" in row and f"{key}_high" in row:
            joined[key] = Estimate(row[key], joined.pop(f"{key}_low"), joined.pop(f"{key}_high"))
    return joined
