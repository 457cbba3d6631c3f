"""Writing review.csv without losing what the user has added to it, also by way of a spreadsheet."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from unetkit import notes
from unetkit.atomic import write_bytes, write_text
from unetkit.findings import Finding
from unetkit.util.tables import Rows, csv_cell
from unetkit.util.text import some

COLUMNS = ("case", "uncertainty", "warnings", "mask")
_COMMENT = "comment"  # gets what the user typed into the warnings column
_BYTE_ORDER_MARK = "\ufeff"


@dataclass
class _SavedRow:
    own: dict[str, str]  # the cells of unetkit's columns
    added: list[str]  # the cells of the user's columns


@dataclass
class _SavedTable:
    """The table as the user left it."""

    added_columns: list[str] = field(default_factory=list)
    rows: list[_SavedRow] = field(default_factory=list)
    prefix: str = ""  # a spreadsheet needs its byte order mark to show the user's text again

    def add_comment(self, row: _SavedRow, text: str) -> None:
        if _COMMENT not in self.added_columns:
            self.added_columns.append(_COMMENT)
            for each in self.rows:
                each.added.append("")
        index = self.added_columns.index(_COMMENT)
        row.added[index] = "; ".join(filter(None, [row.added[index], text]))


def printable(name: str) -> str:
    r"""Return a file name as valid text. A byte that is not UTF-8 is written as in M\xfcller."""
    return os.fsencode(name).decode(errors="backslashreplace")


def update_table(path: Path, rows: Rows, predicted: Collection[str], record: Path) -> None:
    """Write `rows`, each with the cells that the user has added to it. Other rows of the user's come last.

    `predicted` names the cases whose masks are new. `record` keeps the warnings as they were written, so
    that the user's own words in that column can be recognised next time.
    """
    saved = _read(path)
    own = [{column: str(csv_cell(row[column])) for column in COLUMNS} for row in rows]
    matches = _matches(saved.rows, own)
    _move_comments(saved, matches, own, json.loads(record.read_bytes()) if record.exists() else {})
    lines = [[*COLUMNS, *saved.added_columns]]
    for row, match in zip(own, matches, strict=True):
        lines.append([*row.values(), *(match.added if match else [""] * len(saved.added_columns))])
    matched = set(map(id, matches))
    for other in saved.rows:
        is_remark = any(other.own.values()) and not other.own["mask"]
        if id(other) not in matched and (is_remark or any(other.added)):
            lines.append([*other.own.values(), *other.added])
    text = io.StringIO()
    csv.writer(text).writerows(lines)
    write_bytes(path, (saved.prefix + text.getvalue()).encode(errors="surrogateescape"))
    write_text(record, json.dumps({row["mask"]: row["warnings"] for row in own if row["warnings"]}))
    commented = (row["case"] for row, match in zip(rows, matches, strict=True) if match and any(match.added))
    if outdated := [name for name in commented if name in predicted]:
        finding = f"Your entries in {path} for {some(outdated)} were made before these masks were replaced."
        notes.tell(Finding("review_of_earlier_mask", finding, "Check those masks again.", [path]))


def _read(path: Path) -> _SavedTable:
    if not path.exists():
        return _SavedTable()
    # The user's cells pass through byte for byte, whichever encoding the spreadsheet chose.
    text = path.read_bytes().decode(errors="surrogateescape")
    prefix = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    for delimiter in ",;\t":  # spreadsheets use a semicolon in languages with a decimal comma
        try:
            lines = list(csv.reader(io.StringIO(text.removeprefix(prefix), newline=""), delimiter=delimiter))
        except csv.Error:
            continue
        for index, line in enumerate(lines):
            if len(line) > 1 and {"case", "mask"} & {cell.strip().lower() for cell in line}:
                return _parsed(line, lines[:index] + lines[index + 1 :], prefix)
    if text.strip():
        _keep_aside(path)
    return _SavedTable()


def _parsed(header: list[str], lines: Sequence[list[str]], prefix: str) -> _SavedTable:
    width = max(map(len, [header, *lines]))
    header, *lines = (line + [""] * (width - len(line)) for line in (header, *lines))
    names = [cell.strip().lower() for cell in header]
    own = {column: names.index(column) for column in COLUMNS if column in names}
    added = [i for i in range(width) if i not in own.values() and any(line[i] for line in (header, *lines))]
    rows = [
        _SavedRow(
            {name: line[own[name]] if name in own else "" for name in COLUMNS}, [line[i] for i in added]
        )
        for line in lines
    ]
    return _SavedTable([header[index] for index in added], rows, prefix)


def _keep_aside(path: Path) -> None:
    copies = (path.with_stem(f"{path.stem}-{number}") for number in count(1))
    copy = path.replace(next(each for each in copies if not each.exists()))
    finding = f"{path} could not be read as a table with the column 'case', so it was renamed to {copy.name}."
    notes.tell(Finding("review_table_renamed", finding, "Copy your entries into the new table.", [copy]))


def _matches(saved: Sequence[_SavedRow], rows: Sequence[Mapping[str, str]]) -> list[_SavedRow | None]:
    """Return the saved row of each row, if it has one.

    The mask's name comes first, because a spreadsheet turns a case such as 007 or 3-1 into a number or date.
    """
    matches: list[_SavedRow | None] = [None] * len(rows)
    for column, spelling in (("mask", _as_typed), ("case", _as_typed), ("mask", _ascii_part)):
        taken = set(map(id, matches))
        free = {spelling(row.own[column]): row for row in reversed(saved) if id(row) not in taken}
        keys = {index: spelling(row[column]) for index, row in enumerate(rows) if not matches[index]}
        counts = Counter(keys.values())
        for index, key in keys.items():
            if counts[key] == 1 and (spelling is _as_typed or "?" in key):
                matches[index] = free.get(key)
    return matches


def _move_comments(
    saved: _SavedTable,
    matches: Sequence[_SavedRow | None],
    rows: Sequence[Mapping[str, str]],
    earlier_warnings: Mapping[str, str],
) -> None:
    """Move what the user typed into the warnings column to a column that is never replaced."""
    for row, match in zip(rows, matches, strict=True):
        if match is None:
            continue
        text, ours = match.own["warnings"], (earlier_warnings.get(match.own["mask"], ""), row["warnings"])
        comment = text.replace(ours[0], "").replace(ours[1], "").strip(" ;")
        if comment and _ascii_part(text) not in map(_ascii_part, ours):
            saved.add_comment(match, comment)


def _as_typed(cell: str) -> str:
    """Remove the apostrophe that marks a cell as text, since only some spreadsheets keep it."""
    return cell.removeprefix("'")


def _ascii_part(cell: str) -> str:
    """Return what stays the same of a cell when a spreadsheet saves it in another encoding."""
    return re.sub(r"[^ -~]+|\?+", "?", _as_typed(cell))
