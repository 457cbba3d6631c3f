"""The files that `measure` writes: its tables, and a report with the distributions and any volume curves."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from unetkit import atomic
from unetkit.evaluation.measurement.tables import TABLES, Measurements
from unetkit.evaluation.measurement.volume_curves import series_of, size_column
from unetkit.findings import for_command
from unetkit.report import charts, pages
from unetkit.report.wording import MOST_CLASS_TABLES, label, shortened, table_of
from unetkit.util.tables import Rows, to_json, write_csv
from unetkit.util.text import counted

Row = dict[str, Any]
OUTPUTS = (*(f"{name}.csv" for name in TABLES), "measurements.json", "measurements.html")
_FEWEST_FOR_A_CHART = 10
_PERCENTILES = np.linspace(0, 100, 201)
# These name columns without their units.
_OBJECTS = ("count", "cut_by_edge", "area", "volume", "largest_diameter", "mean_intensity")
_VESSELS = ("length", "width", "tortuosity", "vessel_density", "branch_points")
_SHAPES = ("area", "volume", "axial_diameter", "circularity", "sphericity", "solidity", "eccentricity")
_SEGMENTS = ("length", "width", "tortuosity")

_OBJECT_METHODS = (
    "Objects were measured with unetkit. An object is an instance, or else a connected component of a class. "
    "Perimeters and surfaces follow Crofton's formula. Axes are those of the ellipse or ellipsoid with the "
    "same second moments, and solidity is the object's fraction of the pixels in its convex hull."
)
_VESSEL_METHODS = (
    "Vessels were thinned to centrelines with unetkit, which were pruned, cut into segments at their branch "
    "points, and smoothed. A segment's width follows from its size and its length, and its tortuosity is its "
    "length divided by its chord. Both were averaged over segments, weighted by their lengths."
)
_CURVE_METHODS = "The ejection fraction is the largest volume minus the smallest, divided by the largest."


def write_measurements(folder: Path, result: Measurements) -> None:
    """Write those `OUTPUTS` that apply into a folder."""
    for name, rows in result.tables().items():
        # A table without rows still gets a header.
        write_csv(folder / f"{name}.csv", rows, () if rows else ("case", "class", "object"))
    atomic.write_text(folder / "measurements.json", to_json(result.to_dict()))
    are_vessels = "tortuosity" in result.classes[0]
    parts, names = (result.segments, _SEGMENTS) if are_vessels else (result.objects, _SHAPES)
    values = _values_by_class([row for row in parts if not row.get("cut_by_edge")], names)
    noun = "segment" if are_vessels else "object"
    title = "Vessel segments" if are_vessels else "Objects that are not cut by an edge"
    summary, cases = _summary_rows(values), len({row["case"] for row in result.classes})
    methods = _VESSEL_METHODS if are_vessels else _OBJECT_METHODS
    pages.write_page(
        folder / "measurements.html",
        title="Measurements",
        subtitle=f"{counted(len(parts), noun)} in {counted(cases, 'case')}.",
        notes=list(map(for_command, result.notes)),
        leading_tables={"Time series": table_of(result.curves)} if result.curves else {},
        charts=_curve_charts(result) + ([] if result.curves else _distribution_charts(values, noun)),
        cards=[],
        cases=table_of(list(map(brief, result.classes))),
        tables={title: table_of(summary)} if summary and not result.curves else {},
        methods={"": f"{methods} {_CURVE_METHODS}" if result.curves else methods},
    )


def brief(row: Row) -> Row:
    """Return the main columns of a class's row, which fit a terminal."""
    names = _VESSELS if "tortuosity" in row else _OBJECTS
    return {key: row[key] for key in _keys(row, ("case", "frame", "class", *names))}


def _keys(row: Row, names: tuple[str, ...]) -> list[str]:
    """Return the row's keys that have these names, in micrometres if it has that unit."""
    is_microscopic = any(key in row for key in ("area_um2", "volume_um3", "length_um"))
    units = ("um", "um2", "um3") if is_microscopic else ("mm", "mm2", "ml", "px", "voxels")
    return [key for name in names for key in (name, *(f"{name}_{unit}" for unit in units)) if key in row]


def _values_by_class(rows: Rows, names: tuple[str, ...]) -> dict[str, dict[str, list[float]]]:
    """Return for each column the defined values of each class."""
    cases = defaultdict(list)
    for row in rows:
        cases[row["case"], row["class"]].append(row)
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (_, name), own in cases.items():
        for key in _keys(dict(own[0]), names):
            values[key][name] += [value for row in own if (value := row.get(key)) is not None]
    return values


def _summary_rows(values: dict[str, dict[str, list[float]]]) -> list[Row]:
    rows = []
    for at, (key, classes) in enumerate(values.items()):
        for name, own in classes.items():
            if own and (at == 0 or len(classes) <= MOST_CLASS_TABLES):  # many classes get only their size
                q1, median, q3 = np.percentile(own, [25, 50, 75]).tolist()
                row = {
                    "class": name,
                    "measurement": label(key),
                    "count": len(own),
                    "mean": float(np.mean(own)),
                }
                rows.append(row | {"median": median, "lower_quartile": q1, "upper_quartile": q3})
    return sorted(rows, key=lambda row: row["class"])


def _distribution_charts(values: dict[str, dict[str, list[float]]], noun: str) -> list[charts.Chart | None]:
    plots = []
    for key, classes in list(values.items())[:3]:
        many = [(name, own) for name, own in classes.items() if len(own) >= _FEWEST_FOR_A_CHART]
        # The largest hundredth is left out, because a few outliers would squeeze the rest together.
        lines = {
            name: np.column_stack([np.percentile(own, _PERCENTILES), _PERCENTILES])[:-2]
            for name, own in many[: charts.MOST_CLASSES]
        }
        plots.append(charts.chart(label(key), label(key), f"% of {noun}s up to this value", lines))
    return plots


def _curve_charts(result: Measurements) -> list[charts.Chart | None]:
    by_case: dict[str, dict[str, list[Row]]] = defaultdict(dict)
    for (case, name), frames in series_of(result.classes).items():
        by_case[case][name] = frames
    plots = []
    for case, classes in list(by_case.items())[: pages.MOST_PREVIEWS]:
        first = next(iter(classes.values()))[0]
        time, size = "time_seconds" if "time_seconds" in first else "frame", size_column(first)
        lines = {name: [(row[time], row[size]) for row in frames] for name, frames in classes.items()}
        shown = dict(list(lines.items())[: charts.MOST_CLASSES])
        plots.append(charts.chart(shortened(case, 36), label(time), label(size), shown))
    return plots
