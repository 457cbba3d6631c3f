"""The tables that `measure` returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from unetkit.evaluation.measurement.volume_curves import curve_rows
from unetkit.findings import Finding

Row = dict[str, Any]
TABLES = ("classes", "objects", "slices", "segments", "curves")


@dataclass(frozen=True)
class Measurements:
    """Tables as lists of rows, ready for `pandas.DataFrame`. A column's name ends in its unit."""

    classes: list[Row] = field(default_factory=list)
    """This has a row for each case and annotated class, also where the class is absent."""
    objects: list[Row] = field(default_factory=list, repr=False)
    slices: list[Row] = field(default_factory=list, repr=False)
    """For scans, this has the area of each object on each axial slice."""
    segments: list[Row] = field(default_factory=list, repr=False)
    """For vessels, this has a row for each stretch between two branch points or ends."""
    curves: list[Row] = field(default_factory=list, repr=False)
    """For time series, this has the extremes of each class's size and the ejection fraction."""
    notes: list[Finding] = field(default_factory=list, repr=False)
    """What was assumed or left out."""
    nested: set[tuple[str, str]] = field(default_factory=set, repr=False)
    """The pairs of classes in which an object of the first lies inside one of the second."""

    @classmethod
    def joined(cls, cases: Sequence["Measurements"], notes: Iterable[Finding] = ()) -> "Measurements":
        """Return the rows of several cases or frames as one result, with the job's notes."""
        classes, objects, slices, segments = (
            [row for case in cases for row in getattr(case, table)]
            for table in ("classes", "objects", "slices", "segments")
        )
        nested = {pair for case in cases for pair in case.nested}
        for case in cases:  # a cell without any spot has 0 of them, also in a picture that has no spots
            for child, parent in sorted(nested - case.nested):
                for row in case.objects:
                    if row["class"] == parent:
                        row[count_column(child)] = 0
                    elif row["class"] == child:
                        row[parent_column(parent)] = None
        curves = curve_rows(classes)  # it may tell a note, so it runs before the notes are copied
        return cls(classes, objects, slices, segments, curves, list(notes), nested)

    def tables(self) -> dict[str, list[Row]]:
        """Return the tables by name. Those of slices, segments and curves are there if they have rows."""
        return {name: getattr(self, name) for name in TABLES if name in TABLES[:2] or getattr(self, name)}

    def to_dict(self) -> dict[str, list[Any]]:
        return {**self.tables(), "notes": self.notes}


def parent_column(parent_class: str) -> str:
    return f"inside_{parent_class}"


def count_column(child_class: str) -> str:
    return f"contains_{child_class}"


def rows_of(head: Row, columns: Mapping[str, Any]) -> list[Row]:
    """Return columns of equal length as rows that start with `head`. NaN becomes None."""
    lists = []
    for values in map(np.atleast_1d, columns.values()):
        is_missing = np.isnan(values) if values.dtype.kind == "f" else np.False_
        lists.append((np.where(is_missing, np.array(None), values) if is_missing.any() else values).tolist())
    keys = [*head, *columns]
    return [
        dict(zip(keys, row, strict=True)) for row in zip(*map(repeat, head.values()), *lists, strict=False)
    ]
