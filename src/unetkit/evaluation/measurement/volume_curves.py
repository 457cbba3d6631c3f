"""How the size of a class changes over the frames of a time series."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from unetkit import notes
from unetkit.findings import Finding
from unetkit.util.text import some

Row = dict[str, Any]
SIZE_COLUMNS = ("volume_um3", "volume_ml", "volume_voxels", "area_um2", "area_mm2", "area_px")


def series_of(class_rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    """Return the rows of each case and class that has several frames, in the order of the frames."""
    series = defaultdict(list)
    for row in class_rows:
        if row.get("frame") is not None:
            series[row["case"], row["class"]].append(row)
    return {key: sorted(rows, key=lambda row: row["frame"]) for key, rows in series.items() if len(rows) > 1}


def size_column(row: Row) -> str:
    """Return the name of the column that holds a row's area or volume."""
    return next(column for column in SIZE_COLUMNS if column in row)


def curve_rows(class_rows: Sequence[Row]) -> list[Row]:
    """Return a row for each time series and class, with the extremes of its size and their difference.

    Frames in which the class is absent are left out, because they would give an ejection fraction of 100%.
    """
    rows, with_gaps = [], []
    for (case, name), frames in series_of(class_rows).items():
        size = size_column(frames[0])
        present = [frame for frame in frames if frame[size]]
        row: Row = {"case": case, "class": name, "frames": len(frames)}
        row["empty_frames"] = len(frames) - len(present)
        if 0 < len(present) < len(frames):
            with_gaps.append(f"{name} in {case}")
        rows.append(row | (_extremes(present, size) if len(present) > 1 else {}))
    if with_gaps:
        found = f"Some frames have no {some(with_gaps)}. The extremes are those of the other frames."
        notes.tell(Finding("empty_frames", found, "Check that the smallest size is not among those frames."))
    return rows


def _extremes(frames: list[Row], size: str) -> Row:
    largest, smallest = (choose(frames, key=lambda frame: frame[size]) for choose in (max, min))
    change = largest[size] - smallest[size]
    row = {f"max_{size}": largest[size], "max_frame": largest["frame"]}
    row |= {f"min_{size}": smallest[size], "min_frame": smallest["frame"]}
    if size.startswith("area"):
        return row | {"fractional_area_change_percent": 100 * change / largest[size]}
    return row | {f"stroke_{size}": change, "ejection_fraction_percent": 100 * change / largest[size]}
