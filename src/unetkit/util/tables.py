"""Rows of results as CSV and JSON."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unetkit.atomic import atomic_path

Rows = Sequence[Mapping[str, Any]]


def columns_of(rows: Rows) -> list[str]:
    """Return every key of the rows, in the order in which they first occur."""
    return list(dict.fromkeys(column for row in rows for column in row))


def write_csv(path: Path, rows: Rows, first_columns: Sequence[str] = ()) -> None:
    """Write the rows as UTF-8, with `first_columns` first. A missing value becomes an empty cell.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    columns = columns_of([dict.fromkeys(first_columns), *rows])
    with (
        atomic_path(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(csv_cell, columns))
        writer.writerows([csv_cell(row.get(column)) for column in columns] for row in rows)


def to_json(content: Mapping[str, Any]) -> str:
    """Return strict JSON in ASCII, which any code page can hold."""
    return json.dumps(content, indent=2, allow_nan=False)


def csv_cell(value: Any) -> Any:
    """Return a value as it is written to a CSV file."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return f"{value:.8g}" if isinstance(value, float) else value
