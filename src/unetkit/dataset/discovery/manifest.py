"""Cases from a CSV manifest, in the forms that spreadsheets save."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from unetkit.dataset.cases import CaseFiles, FoundCases
from unetkit.dataset.discovery.listing import ListedFile, case_names, list_path
from unetkit.errors import UnetkitError
from unetkit.findings import as_finding
from unetkit.io import Source, is_image_file, stem
from unetkit.io.names import suffix
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.name_tokens import (
    FIELD_OF_VIEW_WORDS,
    HELD_OUT_WORDS,
    IMAGE_WORDS,
    LABEL_WORDS,
    TRAINING_WORDS,
    chunks,
    natural_order,
    words_in,
)

SUFFIXES = (".csv", ".tsv", ".txt")
_FILLERS = frozenset({"path", "paths", "file", "files", "filename", "filepath", "name", "id", "no", "ground"})
_GROUP_WORDS = ("group", "patient", "patientid", "subject", "subjectid", "participant")
_EMPTY_CELLS = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")
_HEADER_ROWS = 20

Row = tuple[int, list[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class _Columns:
    images: list[int]
    labels: dict[int, str]
    """With the class that each is named for."""
    roi: int | None
    group: int | None
    name: int | None
    part: int | None


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_manifest(path: Path, for_training: bool = True, labels_are_classes: bool = False) -> FoundCases:
    """Outside training, every row counts and labels may be missing."""
    header, rows = _table(path, for_training)
    columns = _columns(path, header, rows, labels_are_classes or not for_training)
    if for_training and not columns.labels:
        raise UnetkitError(f"{path} has no column of mask files. Add a 'label' column with their paths.")
    used = [*columns.images, *columns.labels, columns.roi, columns.group]
    layout = FoundCases()
    layout.evidence["pairing"] = (
        f"manifest with the columns {', '.join(header[at] for at in used if at is not None)}"
    )
    if for_training and columns.part is not None:
        kept = [row for row in rows if not words_in([row[1][columns.part]]) & HELD_OUT_WORDS]
        if len(kept) < len(rows):
            layout.notes.append(
                as_finding(
                    f"Using only the training part: {len(rows) - len(kept)} rows that the "
                    f"'{header[columns.part]}' column holds out are left out."
                )
            )
        rows = kept
    for line, cells in rows:
        try:
            layout.cases.append(_case(path.parent, header, cells, columns, for_training))
        except UnetkitError as error:
            layout.faults.append(as_finding(f"{path}, line {line}: {error}"))
    if not rows:
        layout.faults.append(as_finding(f"{path} lists no cases to use. Add a row for each image."))
    layout.cases = _named(_with_channels_in_name_order(layout.cases))
    return layout


def _table(path: Path, needs_labels: bool) -> tuple[list[str], list[Row]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnetkitError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise UnetkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    tables = [table for delimiter in ",;\t|" if (table := _below_header(path, text, delimiter, needs_labels))]
    if not tables:
        raise UnetkitError(
            f"{path} has no header row with an 'image' and a 'label' column; it starts with "
            f"{text.strip().partition(chr(10))[0][:80]!r}. Name the columns so."
        )
    return max(tables, key=lambda table: len(table[0]))


def _below_header(
    path: Path, text: str, delimiter: str, needs_labels: bool
) -> tuple[list[str], list[Row]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UnetkitError(f"{path}, line {reader.line_num}: {error}. Save it as 'CSV UTF-8'.") from error
    rows = [row for row in rows if any(row[1])]
    for at, (_, header) in enumerate(rows[:_HEADER_ROWS]):
        kinds = {_kind(cell) for cell in header if not suffix(Path(cell))}
        if "image" in kinds and ("label" in kinds or not needs_labels):
            body = [row for row in rows[at + 1 :] if row[1] != header and not row[1][0].startswith("#")]
            return header, [(line, cells + [""] * (len(header) - len(cells))) for line, cells in body]
    return None


def _kind(title: str) -> str | None:
    found = words_in([title])
    if found & (FIELD_OF_VIEW_WORDS | {"roi"}):
        return "roi"
    if found & LABEL_WORDS or found & {"labelpath", "maskpath", "labelfile", "maskfile"}:
        return "label"
    if found & (IMAGE_WORDS | {"channel", "imagepath", "imagefile"}) or found & {"path", "file", "filename"}:
        return "image"
    return None


def _columns(path: Path, header: list[str], rows: list[Row], labels_are_classes: bool) -> _Columns:
    """Titles say what a column is for; its cells say whether it holds files, unlike "image width"."""

    def holds_files(at: int) -> bool:
        cells = [cells[at] for _, cells in rows if not _is_empty(cells[at])][:_HEADER_ROWS]
        paths = [_path(path.parent, cell) for cell in cells]
        return any(
            suffix(each) or (_exists(each) and (each.is_dir() or is_image_file(each))) for each in paths
        )

    def titled(*options: str) -> int | None:
        titles = [frozenset(chunks(title)) - {"id", "no", "number"} or {"id"} for title in header]
        return next((at for option in options for at, own in enumerate(titles) if own == {option}), None)

    def of_kind(kind: str) -> list[int]:
        named = [at for at, title in enumerate(header) if _kind(title) == kind]
        return [at for at in named if holds_files(at)] or named[: kind != "roi"]

    labels = {at: _class_name(header[at]) for at in of_kind("label")}
    if len(labels) > 1 and not (labels_are_classes or all(labels.values())):
        raise UnetkitError(
            f"In {path}, the columns {' and '.join(repr(header[at]) for at in labels)} could each be the "
            "label. Keep one, or name one for each class, as in 'label liver' and 'label spleen'."
        )
    part = titled("split", "set", "subset", "part", "partition")
    if part is not None and not words_in(cells[part] for _, cells in rows) & (
        TRAINING_WORDS | HELD_OUT_WORDS
    ):
        part = None
    return _Columns(
        images=of_kind("image"),
        labels={at: name or header[at] for at, name in labels.items()},
        roi=next(iter(of_kind("roi")), None),
        group=titled(*_GROUP_WORDS[1:], _GROUP_WORDS[0]),
        name=titled("case", "name", "id"),
        part=part,
    )


def _class_name(title: str) -> str:
    return "_".join(chunk for chunk in chunks(title) if chunk not in LABEL_WORDS | _FILLERS)


def _case(
    folder: Path, header: list[str], cells: list[str], columns: _Columns, needs_labels: bool
) -> CaseFiles:
    def text(at: int | None) -> str:
        return "" if at is None or _is_empty(cells[at]) else cells[at]

    def source(at: int) -> Source:
        if not text(at):
            raise UnetkitError(f"the '{header[at]}' cell is empty. Fill it in or remove the row.")
        path = _path(folder, cells[at])
        if not _exists(path):
            raise UnetkitError(f"{path} does not exist. Paths start from the manifest's folder.")
        entries = list_path(path)
        return entries[0].source if len(entries) == 1 else path

    if any(cells[len(header) :]):
        raise UnetkitError(
            "it has more cells than the header. Put quotes around names that hold a separator."
        )
    images = tuple(map(source, columns.images))
    filled = [at for at in columns.labels if text(at)] or list(columns.labels)[:needs_labels]
    classes = tuple(columns.labels[at] for at in filled) if len(columns.labels) > 1 else ()
    return CaseFiles(
        name=text(columns.name),
        images=images,
        labels=MaskFiles(tuple(map(source, filled)), classes),
        roi=source(columns.roi) if columns.roi is not None and text(columns.roi) else None,
        patient=text(columns.group).casefold() or None,
        folders=tuple(re.findall(r"([^/\\:]+)[/\\]", cells[columns.images[0]])),
    )


def _is_empty(cell: str) -> bool:
    return cell.casefold() in _EMPTY_CELLS


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (pathlib's raises on a cell too long to be a name)


def _path(folder: Path, cell: str) -> Path:
    """Windows writes backslashes, and macOS keeps an accent apart from its letter."""
    name = cell.replace("\\", "/")
    spellings = [folder / name, *(folder / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    return next(filter(_exists, spellings), spellings[0])


def _with_channels_in_name_order(cases: list[CaseFiles]) -> list[CaseFiles]:
    """Folders give channels in name order, so a model trained from a manifest must expect the same."""
    orders = {
        tuple(sorted(range(len(case.images)), key=lambda at: natural_order(str(case.images[at]))))
        for case in cases
    }
    if len(orders) != 1:
        return cases
    order = orders.pop()
    return [replace(case, images=tuple(case.images[at] for at in order)) for case in cases]


def _named(cases: list[CaseFiles]) -> list[CaseFiles]:
    """The name column counts if it gives each case a name of its own that can be a file's name."""
    counts = Counter(case.name for case in cases)
    if all(name and count == 1 and not set(name) & set("/\\") for name, count in counts.items()):
        return cases
    entries = [
        [ListedFile(s, case.folders, stem(s) if isinstance(s, Path) else s.name) for s in case.images]
        for case in cases
    ]
    return [
        replace(
            case, name=name, patient=case.patient or case.name or None
        )  # a name that recurs is a patient's
        for case, name in zip(cases, case_names(entries), strict=True)
    ]
