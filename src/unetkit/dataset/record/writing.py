"""Writing a record as dataset.yaml, with the evidence for each entry in a comment above it."""

import hashlib
import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from unetkit.atomic import write_text
from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.record.content import FORMAT, FORMAT_KEY, RECORD_FILE, DatasetRecord
from unetkit.dataset.record.unlisted import paths_of, unlisted
from unetkit.dataset.record.yaml_text import inline
from unetkit.findings import Finding
from unetkit.io import Series, Source, is_image_file
from unetkit.io.positions import StagePosition
from unetkit.io.sources import files_of
from unetkit.notes import tell

_HEADER = "What unetkit takes this data set to be. Edit what is wrong, and give this file as DATA."
_FOLDER = "Paths start from this folder, which starts from this file. Correct it if the data moves."
_CASES = (
    "part is train, validation or test. If no case is in the validation part, training holds out some. "
    "A case is labelled, by a person, unless its status or labelled_by says otherwise."
)
_CHECKSUM = "# unetkit replaces this file only while it has the checksum "
_MAX_INLINE = 90


def write_record(path: Path, record: DatasetRecord) -> None:
    """Write a record that unetkit never replaces, such as the one that a run keeps."""
    write_text(path, _record_text(record, path.parent))


def propose_record(folder: Path, record: DatasetRecord) -> Path:
    """Write the record into `folder` as dataset.yaml, and return its path.

    A file that was edited, that the record was read from, or that describes other data is kept. The record
    then gets the first free name of dataset-2.yaml, dataset-3.yaml and so on.
    """
    text = _record_text(record, folder)
    folder_line = next(line for line in text.splitlines(keepends=True) if line.startswith("folder:"))
    for number in count(1):
        path = folder / (RECORD_FILE if number == 1 else RECORD_FILE.replace(".", f"-{number}."))
        if not os.path.lexists(path):
            break
        is_input = record.file is not None and path.resolve() == record.file.resolve()
        if not is_input and is_unedited(path) and folder_line.encode() in path.read_bytes():
            break
    if number > 1:
        finding = f"{folder / RECORD_FILE} is kept, since it was edited, is the input, or is of other data."
        tell(Finding("record_kept", finding, f"The new record is {path}.", [folder / RECORD_FILE]))
    write_text(path, text + _checksum_line(text.encode()))
    return path


def is_unedited(path: Path) -> bool:
    """Return whether the file is exactly as `propose_record` wrote it."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    body = content.rpartition(_CHECKSUM.encode())[0]
    return content == body + _checksum_line(body).encode()


def _checksum_line(content: bytes) -> str:
    return f"{_CHECKSUM}{hashlib.sha256(content).hexdigest()[:16]}.\n"


def _record_text(record: DatasetRecord, record_folder: Path) -> str:
    folder, stored = record.folder.resolve(), _StoredPaths(record.folder)
    try:
        relative = Path(os.path.relpath(folder, record_folder.resolve()))
    except ValueError:  # on another drive
        relative = folder
    lines = [*_comment(_HEADER), f"{FORMAT_KEY}: {FORMAT}", ""]
    lines += _entry("folder", relative.as_posix(), _FOLDER)
    lines += [f"last_seen_in: {inline(folder.as_posix())}", ""]
    meaning: dict[str, object] = {}
    if record.labels:
        meaning = record.labels.model_dump(mode="json", exclude_defaults=True, exclude={"evidence"})
    meaning |= {"channels": record.channel_names, "modality": record.modality}
    meaning |= {"axes": record.axes} if record.axes else {}
    meaning |= {"spacing": record.spacing} if record.spacing else {}
    for key, value in meaning.items():
        lines += _entry(key, value, record.evidence.get(key))
    lines.append("")
    for key in ("pairing", "parts", "patients"):
        if key in record.evidence:
            lines += _comment(f"{key.capitalize()}: {record.evidence[key]}")
    lines += [*_comment(_CASES), "cases:"]
    lines += [f"- {inline(_case_entries(case, record, stored))}" for case in record.cases]
    if left_out := _left_out(record, stored):
        lines += ["", *_comment("These files and folders belong to no case."), "unused:"]
        for reason, paths in left_out.items():
            lines += [f"- reason: {inline(reason)}", "  files:", *(f"  - {inline(path)}" for path in paths)]
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    return textwrap.wrap(printable, 110, initial_indent="# ", subsequent_indent="# ")


def _entry(key: str, value: object, evidence: str | None) -> Iterator[str]:
    yield from _comment(evidence or "")
    if isinstance(value, dict) and len(inline(value)) > _MAX_INLINE:
        yield f"{key}:"
        yield from (f"  {inline(name)}: {inline(item)}" for name, item in value.items())
    else:
        yield f"{key}: {inline(value)}"


class _StoredPaths:
    """The form that sources take in the file: relative to the record's folder where they lie inside it."""

    def __init__(self, folder: Path) -> None:
        self._starts = (f"{folder.as_posix()}/", f"{folder.absolute().as_posix()}/")
        self._is_current_folder = not folder.parts

    def path(self, path: Path) -> str:
        text = path.as_posix()
        for start in self._starts:
            if text.startswith(start):
                return text.removeprefix(start)
        if self._is_current_folder:
            return text
        return path.absolute().as_posix().removeprefix(self._starts[1])

    def source(self, source: Source) -> object:
        if isinstance(source, Series):
            return {"series": self.path(source.files[0])}
        if isinstance(source, StagePosition):
            return {"file": self.path(source.path), "position": source.number}
        return self.path(files_of(source)[0])

    def sources(self, sources: Sequence[Source]) -> object:
        return self.source(sources[0]) if len(sources) == 1 else [self.source(each) for each in sources]


def _case_entries(case: CaseFiles, record: DatasetRecord, stored: _StoredPaths) -> dict[str, object]:
    entries = {"name": case.name, "image": stored.sources(case.images)}
    labels = case.labels
    if labels.classes:
        by_class = defaultdict(list)
        for name, source in zip(labels.classes, labels.sources, strict=True):
            by_class[name].append(source)
        entries["class_masks"] = {name: stored.sources(sources) for name, sources in by_class.items()}
    elif labels.objects:
        entries["object_masks"] = stored.sources(_whole_folder(labels.sources) or labels.sources)
    elif labels.sources:
        entries["mask"] = stored.sources(labels.sources)
    status = record.statuses.get(case.name, "labelled" if case.is_labelled else "unlabelled")
    optional = {
        "roi": case.roi and stored.source(case.roi),
        "patient": case.patient,
        "part": case.part,
        "status": status != "labelled" and status,
        "labelled_by": case.labelled_by,
        "not_drawn": case.not_drawn,
    }
    return entries | {key: value for key, value in optional.items() if value}


def _whole_folder(sources: Sequence[Source]) -> list[Path]:
    """Return the folder of the files as a list of one, if it holds no other image."""
    folder = next(paths_of(sources)).parent
    return [folder] if set(sources) == set(filter(is_image_file, folder.iterdir())) else []


def _left_out(record: DatasetRecord, stored: _StoredPaths) -> dict[str, list[str]]:
    """Return the paths for each reason. A folder stands for all of its files."""
    reasons = {}
    for path, reason in record.left_out.items():
        for each in (path.absolute(), *path.absolute().parents):
            reasons[os.path.normpath(each)] = reason
    by_reason = defaultdict(list)
    # Files that have appeared beside a stored record are not entered, so that they are still reported.
    unknown = None if record.file else "They were not chosen as images or masks."
    for path in unlisted(DatasetRecord(record.folder, record.cases)):
        if reason_here := reasons.get(str(path), unknown):
            by_reason[reason_here].append(stored.path(path))
    return by_reason
