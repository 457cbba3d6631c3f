"""Reading a CSV manifest in the forms that spreadsheets save, and deciding what each column holds."""

import csv
import io
import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from unetkit.dataset.cases import Part
from unetkit.dataset.discovery.channels import UNNAMED, is_known_channel
from unetkit.dataset.discovery.files.parts import part_of_value
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.io import is_image_file
from unetkit.io.names import suffix
from unetkit.util.name_tokens import FIELD_OF_VIEW_WORDS, IMAGE_WORDS, LABEL_WORDS, chunks, words_in

_FILLERS = frozenset({"path", "paths", "file", "files", "filename", "filepath", "name", "id", "no", "ground"})
_IMAGE_TITLES = IMAGE_WORDS | {"channel", "imagepath", "imagefile", "path", "file", "filename"}
_LABEL_TITLES = LABEL_WORDS | {"labelpath", "maskpath", "labelfile", "maskfile"}
_PATIENT_TITLES = (
    *("patient", "subject", "participant", "pid", "mrn", "pat", "pt", "subj", "person"),
    *("volunteer", "individual", "donor", "animal", "mouse", "group", "studyinstance", "seriesinstance"),
)
_IDENTIFIER_WORDS = (
    "identifier",
    "number",
    "name",
    "code",
    "hash",
    "uuid",
    "uid",
    "key",
    "num",
    "id",
    "no",
    "nr",
)
_ANONYMOUS_WORDS = frozenset(
    {"anon", "anonymous", "anonymised", "anonymized", "pseudo", "unique", "study", "s"}
)
_SPLIT_TITLES = frozenset({"split", "splits", "datasplit", "partition"})
_WEAK_SPLIT_TITLES = frozenset(
    {"set", "subset", "part", "dataset", "phase", "fold", "usage", "use", "cohort"}
)
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")
_EMPTY_CELLS = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")
_HEADER_ROWS = 20
_SAVE_AS = "Save it as 'CSV UTF-8'."

Row = tuple[int, list[str]]
"""A line number and the cells of that line."""


@dataclass
class ManifestTable:
    """The rows of a manifest, and the index of each column that has a meaning."""

    path: Path
    header: list[str]
    rows: list[Row]
    images: dict[int, str] = field(default_factory=dict)
    """The columns of images, each with the channel that its title names."""
    labels: dict[int, str] = field(default_factory=dict)
    """The columns of labels, each with the class that its title names."""
    roi: int | None = None
    patient: int | None = None
    name: int | None = None
    split: int | None = None
    notes: list[Finding] = field(default_factory=list)

    def part(self, cells: list[str]) -> Part | None:
        """Return the part that a row names, either in words or by a yes in a column such as "is_test"."""
        if self.split is None:
            return None
        cell, titled = cells[self.split].casefold(), part_of_value(self.header[self.split])
        if titled and cell in (*_YES, *_NO):
            return titled if cell in _YES else "test" if titled == "train" else "train"
        return part_of_value(cell)

    def cells(self, at: int) -> list[str]:
        """Return the cells of a column that are not empty."""
        return [cells[at] for _, cells in self.rows if not is_empty(cells[at])]

    def holds_files(self, at: int) -> bool:
        paths = [cell_path(self.path.parent, cell) for cell in self.cells(at)[:_HEADER_ROWS]]
        return any(
            suffix(each) or (exists(each) and (each.is_dir() or is_image_file(each))) for each in paths
        )


def read_table(path: Path, needs_labels: bool, labels_are_classes: bool) -> ManifestTable:
    """Read a manifest. Titles say what a column is for, and its cells say whether it holds files."""
    table = ManifestTable(path, *_rows(path, needs_labels))
    header = table.header

    def of_kind(kind: str) -> list[int]:
        named = [at for at, title in enumerate(header) if _kind(title) == kind]
        return [at for at in named if table.holds_files(at)] or named[: kind != "roi"]

    labels = {at: _own_name(header[at], _LABEL_TITLES) for at in of_kind("label")}
    if len(labels) > 1 and not (labels_are_classes or all(labels.values())):
        titles = " and ".join(repr(header[at]) for at in labels)
        remedy = "Keep one, or name one for each class, as in 'label liver' and 'label spleen'."
        finding = f"In {path}, the columns {titles} could each be the label."
        raise UnetkitError(Finding("ambiguous_labels", finding, remedy, [path]))
    table.labels = {at: name or header[at] for at, name in labels.items()}
    table.images = {at: _own_name(header[at], _IMAGE_TITLES) or UNNAMED for at in of_kind("image")}
    table.roi = next(iter(of_kind("roi")), None)
    others = [at for at in range(len(header)) if at not in (*table.images, *table.labels, table.roi)]
    table.split = _split_column(table, others)
    subjects = {at: _subject(header[at]) for at in others if at != table.split}
    table.patient = next(
        (at for each in _PATIENT_TITLES for at, own in subjects.items() if own == each), None
    )
    table.name = next(
        (at for each in ("case", "name", "id") for at, own in subjects.items() if own == each), None
    )
    table.notes = [note for at in subjects if (note := _unused_column_note(table, at))]
    return table


def is_empty(cell: str) -> bool:
    """Return whether the cell is blank, or holds a spreadsheet's word for a missing value."""
    return cell.casefold() in _EMPTY_CELLS


def exists(path: Path) -> bool:
    """Return whether the path exists. Unlike `Path.exists`, this accepts a cell too long to be a name."""
    return os.path.exists(path)  # noqa: PTH110


def cell_path(folder: Path, cell: str) -> Path:
    """Return the path that a cell names. Windows writes backslashes, and macOS stores accents separately."""
    name = cell.replace("\\", "/")
    if name.isascii():
        return folder / name
    spellings = [folder / name, *(folder / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    return next(filter(exists, spellings), spellings[0])


def _rows(path: Path, needs_labels: bool) -> tuple[list[str], list[Row]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise _error(path, f"{path} is not UTF-8 text.", _SAVE_AS) from error
    except OSError as error:
        raise _error(path, f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    tables = [table for delimiter in ",;\t|" if (table := _below_header(path, text, delimiter, needs_labels))]
    if not tables:
        start = text.strip().partition("\n")[0][:80]
        finding = f"{path} has no header row with an 'image' and a 'label' column. It starts with {start!r}."
        raise _error(path, finding, "Give the columns these titles.")
    return max(tables, key=lambda table: len(table[0]))


def _below_header(
    path: Path, text: str, delimiter: str, needs_labels: bool
) -> tuple[list[str], list[Row]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise _error(path, f"{path}, line {reader.line_num}: {error}.", _SAVE_AS) from error
    rows = [row for row in rows if any(row[1])]
    for at, (_, header) in enumerate(rows[:_HEADER_ROWS]):
        kinds = {_kind(cell) for cell in header if not suffix(Path(cell))}
        if "image" in kinds and ("label" in kinds or not needs_labels):
            body = [row for row in rows[at + 1 :] if row[1] != header and not row[1][0].startswith("#")]
            return header, [(line, cells + [""] * (len(header) - len(cells))) for line, cells in body]
    return None


def _error(path: Path, finding: str, remedy: str) -> UnetkitError:
    return UnetkitError(Finding("bad_manifest", finding, remedy, [path]))


def _kind(title: str) -> str | None:
    found = words_in([title])
    if found & (FIELD_OF_VIEW_WORDS | {"roi"}):
        return "roi"
    if found & _LABEL_TITLES:
        return "label"
    return "image" if found & _IMAGE_TITLES or is_known_channel(title) else None


def _own_name(title: str, role_words: frozenset[str]) -> str:
    return "_".join(chunk for chunk in chunks(title) if chunk not in role_words | _FILLERS)


def _subject(title: str) -> str:
    """Return what a column identifies: "Patient Name", "patientid" and "patient_uid" all give "patient"."""
    text = "".join(chunk for chunk in chunks(title) if chunk not in _ANONYMOUS_WORDS)
    if text in _PATIENT_TITLES:
        return text
    ending = next((word for word in _IDENTIFIER_WORDS if text.endswith(word)), "")
    if "study" in chunks(title) and text in (ending, "instanceuid"):
        return "study" if text == ending else "studyinstance"
    return text.removesuffix(ending) or ("name" if ending == "name" else "id" if ending else "")


def _split_column(table: ManifestTable, candidates: list[int]) -> int | None:
    """A column states the parts if its title says so, or if its values do."""
    titled, others = [], []
    for at in candidates:
        title, values = words_in([table.header[at]]), {cell.casefold() for cell in table.cells(at)}
        parts = {part_of_value(value) for value in values}
        is_flag = part_of_value(table.header[at]) and values <= {*_YES, *_NO}
        if values and title & _SPLIT_TITLES:
            titled.append(at)
        elif values and (is_flag or (parts != {None} and title & _WEAK_SPLIT_TITLES) or _is_split(parts)):
            others.append(at)
    found = titled or others
    if len({tuple(cells[at].casefold() for _, cells in table.rows) for at in found}) > 1:
        titles = " and ".join(repr(table.header[at]) for at in found)
        finding = f"In {table.path}, the columns {titles} could each say which part a case is in."
        raise _error(table.path, finding, "Keep one column 'split', with train, validation or test.")
    return next(iter(found), None)


def _is_split(parts: set[Part | None]) -> bool:
    return len(parts - {None}) > 1 or parts == {"test"} or parts == {"train"}


def _unused_column_note(table: ManifestTable, at: int) -> Finding | None:
    title, values = table.header[at], table.cells(at)
    is_repeated_id = words_in([title]) & {"id", "uid"} and 1 < len(set(values)) < len(values)
    is_repeated_id = is_repeated_id and at != table.name
    if table.patient is None and (words_in([title]) & set(_PATIENT_TITLES[:3]) or is_repeated_id):
        remedy = "If it names the patient, or other cases that belong together, give it the title 'patient'."
    elif table.split is None and len(set(values)) <= 3 and "test" in map(part_of_value, set(values)):
        remedy = "If it says which cases are held out, give it the title 'split', with train or test."
    elif any(suffix(Path(cell)) for cell in table.cells(at)[:_HEADER_ROWS]) and at != table.name:
        remedy = f"To use its files, give it the title 'image {title}' or 'label {title}'."
    else:
        return None
    return Finding(
        "unused_column", f"The column {title!r} of {table.path} is not used.", remedy, [table.path]
    )
