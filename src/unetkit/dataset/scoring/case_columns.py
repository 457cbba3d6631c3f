"""What a table says about each scored case, such as its site or its scanner."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from unetkit import notes
from unetkit.dataset.discovery.for_evaluation import MaskPair
from unetkit.dataset.discovery.manifest import read_manifest
from unetkit.dataset.discovery.manifest_table import read_table
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.io import stem
from unetkit.labels.options import name_key
from unetkit.util.text import counted, some

NO_VALUE = "(no value)"
Rows = Mapping[str, Sequence[Sequence[str]]]
"""The rows that describe each case, by its name."""


def manifest_columns(
    path: Path, titles: Sequence[str], pairs: Sequence[MaskPair]
) -> dict[str, dict[str, str]]:
    """Return each case's value in the named columns of the manifest that listed the true masks."""
    table, cases = read_table(path, False, True), read_manifest(path, False, "overlapping").cases
    by_name = {case.name: [cells] for case, (_, cells) in zip(cases, table.rows, strict=True)}
    rows = {pair.name: by_name.get(_listed_name(pair), []) for pair in pairs}
    return _columns(path, table.header, rows, titles)


def table_columns(path: Path, titles: Sequence[str], pairs: Sequence[MaskPair]) -> dict[str, dict[str, str]]:
    """Return each case's value in the named columns of any CSV table.

    The column that names the most cases identifies them. It may hold case names, file names or patients.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        finding = f"Cannot read {path}: {error}."
        raise UnetkitError(Finding("bad_table", finding, "Save it as 'CSV UTF-8'.", [path])) from error
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    lines = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)]
    header, *body = [line for line in lines if any(line)] or [[""]]
    body = [cells + [""] * (len(header) - len(cells)) for cells in body]

    def rows_by(at: int) -> Rows:
        index = defaultdict(list)
        for cells in body:
            for key in {cells[at].casefold(), stem(Path(PureWindowsPath(cells[at]).name)).casefold()} - {""}:
                index[key].append(cells)
        return {pair.name: next((index[k] for k in _names_of(pair) if k in index), []) for pair in pairs}

    rows = max(map(rows_by, range(len(header))), key=lambda rows: sum(map(bool, rows.values())))
    if not any(rows.values()):
        finding = f"No column of {path} names the cases, such as {pairs[0].name}."
        raise UnetkitError(Finding("bad_table", finding, "Add a column with the names of the cases.", [path]))
    return _columns(path, header, rows, titles)


def _listed_name(pair: MaskPair) -> str:
    return pair.frame.sequence if pair.frame else pair.name


def _names_of(pair: MaskPair) -> list[str]:
    files = [stem(each) for each in (pair.image, pair.truth.sources[0]) if isinstance(each, Path)]
    return [name.casefold() for name in (pair.name, _listed_name(pair), *files, pair.group) if name]


def _columns(path: Path, header: list[str], rows: Rows, titles: Sequence[str]) -> dict[str, dict[str, str]]:
    columns, keys = {}, list(map(name_key, header))
    for title in titles:
        if name_key(title) not in keys:
            finding = f"{option('by', title)} cannot be used, because {path} has no such column."
            raise UnetkitError(Finding("bad_option", finding, f"Choose among {some(header, 20)}.", [path]))
        at, spellings, values = keys.index(name_key(title)), dict[str, str](), {}
        for name, own in rows.items():
            # "Oslo" and "oslo" are one site.
            found = {spellings.setdefault(c[at].casefold(), c[at]) for c in own if c[at]}
            if len(found) > 1:
                finding = f"{path} gives {name} several values of {title!r}: {some(sorted(found))}."
                raise UnetkitError(Finding("bad_table", finding, "Give each case one row.", [path]))
            values[name] = found.pop() if found else NO_VALUE
        if missing := [name for name, value in values.items() if value == NO_VALUE]:
            finding = f"{path} has no {title!r} for {counted(len(missing), 'case')}: {some(missing)}."
            notes.tell(Finding("no_value", finding, f"They form the subgroup {NO_VALUE}.", [path]))
        columns[header[at]] = values
    return columns
