"""Listing the files under a folder or a glob: the readable ones, and the others with a reason."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from unetkit import notes
from unetkit.dataset.cases import LeftOut
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.io import Series, Source, find_series, is_image_file, stem
from unetkit.io.names import (
    FORMATS,
    annotation_format,
    annotation_stem,
    file_format,
    is_annotation_file,
    is_folder,
    label_images,
    lists_images,
    suffix,
)
from unetkit.io.positions import positions_in
from unetkit.io.registry import BY_SUFFIX
from unetkit.io.sources import files_of
from unetkit.util.name_tokens import (
    LABEL_WORDS,
    PREDICTION_WORDS,
    chunks,
    name_form,
    natural_order,
    words_in,
)

NOT_AN_IMAGE, OWN_OUTPUT, OWN_REPORT = "not_an_image", "own_output", "own_report"
_REASONS = {
    NOT_AN_IMAGE: ("Documents, tables and programs are not images.", ""),
    OWN_OUTPUT: ("This is earlier output of unetkit.", ""),
    OWN_REPORT: ("Reports and previews that unetkit wrote are not data.", ""),
    "unreadable_format": (
        "unetkit does not read this format.",
        "If these are images or labels, save them as TIFF, PNG, NIfTI, NRRD or DICOM.",
    ),
    "cellpose_pickle": (
        "Cellpose's _seg.npy files can run code when they are opened, so unetkit never opens them.",
        "To use their labels, export them in Cellpose with 'Save masks as PNG/tif'.",
    ),
    "dicom_not_a_scan": (
        "DICOM doses, plans, reports, scout views and repeated slices are not scans.",
        "",
    ),
}
_DOCUMENTS = (
    ".txt .md .rst .pdf .doc .docx .rtf .html .csv .tsv .xls .xlsx .ods .json .yaml .yml .toml .cfg .ini "
    ".log .py .ipynb .m .r .sh .bib .bval .bvec"
)
_JUNK = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini", "DICOMDIR", "DIRFILE")
_DESCRIPTIONS = ("dataset.json", "dataset.yaml")
_HEADERS, _PIXEL_FILES = (".mhd", ".nhdr"), (".raw", ".zraw", ".raw.gz")
_OUTPUT_SIGNS = frozenset({".unetkit", "model.safetensors"})
_OUTPUT_EXTRAS = ("previews", "probabilities")


@dataclass(eq=False, slots=True)
class ListedFile:
    """A readable file or a DICOM series, with the names that lead to it."""

    source: Source
    folders: tuple[str, ...]
    """The folders between the listed folder and the file."""
    stem: str
    is_own_output: bool = False
    """It lies in a folder that unetkit wrote."""
    states_labels: bool = False
    """Its format says that it holds labels, as that of a DICOM SEG does."""
    holds_outlines: bool = False
    has_image_name: bool = False
    """It is an annotation file that is listed with the folders and the stem of an image that it labels."""
    words: frozenset[str] = field(init=False)
    chunks: tuple[str, ...] = field(init=False)
    suffix: str = field(init=False)
    """The file's suffix, or "/" for a series."""
    place: str = field(init=False)
    """The path within the listed folder."""
    sort_key: str = field(init=False)

    def __post_init__(self) -> None:
        names = (*self.folders, self.stem)
        self.words, self.chunks = words_in(names), sum(map(chunks, names), ())
        self.suffix = "/" if isinstance(self.source, Series) else self.source.name[len(self.stem) :]
        if self.has_image_name:
            self.suffix = self.files[0].suffix
        self.place = "/".join(names) + self.suffix
        if isinstance(self.source, Series) and len(self.source.files) == 1:
            self.place = "/".join((*self.folders, self.source.path.name))
        self.sort_key = f"{natural_order(self.place)}\0\0{self.place}"

    @property
    def folder(self) -> Path:
        return self.source.folder if isinstance(self.source, Series) else self.source.parent

    @property
    def files(self) -> tuple[Path, ...]:
        return files_of(self.source)

    @property
    def is_picture(self) -> bool:
        return FORMATS.get(self.suffix.lower()) == "picture"

    def __str__(self) -> str:
        return str(self.source)


class Unused:
    """Collects the files that are left out, by their reason."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, str, str], dict[Source, None]] = defaultdict(dict)

    def add(self, kind: str, reason: str, files: Iterable[ListedFile | Source], remedy: str = "") -> None:
        for file in files:
            self._files[kind, reason, remedy][file.source if isinstance(file, ListedFile) else file] = None

    def reasons(self, used: Iterable[Source] = ()) -> list[LeftOut]:
        """Return one record for each reason, without the files that were used after all."""
        skipped = set(used)
        records = (
            LeftOut(kind, reason, tuple(file for file in files if file not in skipped), remedy)
            for (kind, reason, remedy), files in self._files.items()
        )
        return [record for record in records if record.files]

    def include(self, other: "Unused") -> None:
        for (kind, reason, remedy), files in other._files.items():
            self.add(kind, reason, files, remedy)

    def tell(self, used: Iterable[Source] = ()) -> None:
        """Show a note for each reason, except for documents and reports, which nobody takes for inputs."""
        for record in self.reasons(used):
            if record.kind not in (NOT_AN_IMAGE, OWN_REPORT):
                notes.tell(record.note())


@dataclass
class Listing:
    """What lies under a path."""

    entries: list[ListedFile] = field(default_factory=list)
    unused: Unused = field(default_factory=Unused)
    text_files: list[Path] = field(default_factory=list)
    """These may list the cases of a part."""
    collections: list[Path] = field(default_factory=list)
    """The annotation files that name their images themselves: COCO files and tables of run lengths."""

    def add_annotations(self, path: Path, folders: tuple[str, ...], is_ours: bool = False) -> bool:
        """Add the file if it holds outlines or run lengths, and return whether it does."""
        if not annotation_format(path):
            return False
        if lists_images(path):
            self.collections.append(path)
        else:
            self.entries.append(ListedFile(path, folders, annotation_stem(path), is_ours, True, True))
        return True

    def _leave_out(self, kind: str, path: Path) -> None:
        self.unused.add(kind, _REASONS[kind][0], [path], _REASONS[kind][1])

    def walk(self, folder: Path, folders: tuple[str, ...], above: frozenset[object], is_ours: bool) -> None:
        try:
            status = folder.stat()
            real = (status.st_dev, status.st_ino) if status.st_ino else folder.resolve()
            if real in above:  # a link that leads back up
                return
            with os.scandir(folder) as listing:
                children = {
                    child.name: child.is_dir() and is_folder(folder / child.name) for child in listing
                }
        except OSError as error:
            finding = f"Cannot list {folder}: {error.strerror}."
            raise UnetkitError(
                Finding("unreadable_folder", finding, "Make it readable.", [folder])
            ) from error
        is_output = not _OUTPUT_SIGNS.isdisjoint(children)
        # Under a name such as masks/, our predictions have become labels.
        own_words = words_in(folders[-1:])
        if is_output and above and (not own_words & LABEL_WORDS or own_words & PREDICTION_WORDS):
            self._leave_out(OWN_OUTPUT, folder)
            return
        is_ours |= is_output
        files = []
        for name in sorted(name for name in children if name[0] != "." and name not in _JUNK):
            if (is_output and name in _OUTPUT_EXTRAS) or _is_our_picture(name, children):
                self._leave_out(OWN_REPORT, folder / name)
            elif children[name]:
                self.walk(folder / name, (*folders, name), above | {real}, is_ours)
            else:
                files.append(folder / name)
        self.add_files(folder, folders, files, is_ours)

    def add_files(self, folder: Path, folders: tuple[str, ...], files: list[Path], is_ours: bool) -> None:
        dicom, others, has_headers = set(), [], False
        for path in files:
            ending, kind, is_annotation = _named_format(path.name.partition(".")[2])
            kind = kind or (file_format(path) if is_image_file(path) else None)
            has_headers |= ending in _HEADERS
            if kind == "dicom":
                dicom.add(path)
            elif not kind:
                others.append(path)
            elif kind == "microscope" and (positions := positions_in(path)):
                self.entries += [ListedFile(each, folders, each.stem) for each in positions]
            else:
                name = path.name[: len(path.name) - len(ending)]
                self.entries.append(ListedFile(path, folders, name, is_ours, is_annotation))
            if kind == "zarr":
                inside = (*folders, stem(path), "labels")
                self.entries += [
                    ListedFile(each, inside, each.name, False, True) for each in label_images(path)
                ]
        for path in others:
            if self.add_annotations(path, folders, is_ours):
                continue
            if not (path.name in _DESCRIPTIONS or (has_headers and path.name.endswith(_PIXEL_FILES))):
                self._leave_out(OWN_REPORT if is_ours else _why_unreadable(path), path)
            self.text_files += [path] if path.suffix in (".txt", ".csv", ".tsv") else []
        if dicom:
            self._add_series(folder, folders, dicom, is_ours)

    def _add_series(self, folder: Path, folders: tuple[str, ...], dicom: set[Path], is_ours: bool) -> None:
        found = find_series(folder, join_frames=True)
        scans = {file for series in found if series.headers for file in series.files}
        dicom = {
            path
            for path in sorted(dicom)
            if path in scans or not self.add_annotations(path, folders, is_ours)
        }
        for series in found:
            if dicom.issuperset(series.files):
                is_whole = len(series.files) > 1 and series.name == folder.name
                self.entries.append(
                    ListedFile(
                        series,
                        folders[:-1] if is_whole else folders,
                        series.name,
                        is_ours,
                        series.is_segmentation,
                    )
                )
            else:  # a glob chose some of its slices
                self.entries += [
                    ListedFile(file, folders, stem(file)) for file in series.files if file in dicom
                ]
        for path in sorted(dicom.difference(*(series.files for series in found))):
            self._leave_out("dicom_not_a_scan", path)


def list_path(path: Path) -> Listing:
    """List everything under a folder, or the one file. A path that does not exist raises `UnetkitError`."""
    listing = Listing()
    if is_folder(path):
        listing.walk(path, (), frozenset(), False)
    elif path.exists():
        if positions := positions_in(path):
            listing.entries += [ListedFile(each, (), each.stem) for each in positions]
        elif not listing.add_annotations(path, ()):
            listing.entries.append(ListedFile(path, (), stem(path)))
    else:
        raise UnetkitError(Finding("missing_file", f"{path} does not exist.", "Check the path.", [path]))
    listing.entries = in_order(listing.entries)
    return listing


def list_pattern(pattern: str, root: Path | None) -> Listing:
    """List what a glob or a path names. It is looked for in `root` first, and folders give their contents."""
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 (pathlib's raises on "~nobody")
    paths = (_expand(pattern, root) if root else []) or _expand(pattern, Path())
    folders = [path for path in paths if is_folder(path)]
    files = defaultdict(list)
    for path in paths:
        if not (path.name.startswith(".") or is_folder(path)):
            files[path.parent].append(path)
    base = Path(os.path.commonpath([*folders, *files] or [Path()]))
    if root and base.is_relative_to(root) and ".." not in base.relative_to(root).parts:
        base = root  # the files then have the same names as they have without the option
    listing = Listing()
    for folder in folders:
        listing.walk(folder, folder.relative_to(base).parts, frozenset(), False)
    for folder, members in files.items():
        listing.add_files(folder, folder.relative_to(base).parts, members, False)
    if not (listing.entries or listing.collections):
        where = f" in {root} or the current folder" if root else ""
        finding = f"'{pattern}' matches no image files{where}."
        raise UnetkitError(Finding("no_match", finding, "Check the path, and put a glob in quotes."))
    listing.entries = in_order({entry.source: entry for entry in listing.entries}.values())
    return listing


def as_slices(entries: Sequence[ListedFile]) -> list[ListedFile]:
    """Return the entries with each DICOM series replaced by its files."""
    slices = []
    for entry in entries:
        if len(entry.files) > 1:
            is_whole = entry.stem == entry.folder.name
            folders = (*entry.folders, entry.stem) if is_whole else entry.folders
            slices += [ListedFile(path, folders, stem(path)) for path in entry.files]
        else:
            slices.append(entry)
    return slices


def in_order(entries: Iterable[ListedFile]) -> list[ListedFile]:
    """Sort entries by their paths, with 2 before 10."""
    return sorted(entries, key=lambda entry: entry.sort_key)


@lru_cache(maxsize=256)
def _named_format(after_dot: str) -> tuple[str, str | None, bool]:
    """Return the suffix that a name ends in, its format if we read it, and whether that holds only labels."""
    example = Path(f"file.{after_dot}")
    if not (ending := suffix(example)):
        return "", None, False
    return ending, FORMATS[ending] if BY_SUFFIX[ending].reader else None, is_annotation_file(example)


def _expand(pattern: str, root: Path) -> list[Path]:
    if (root / pattern).exists():  # brackets in a real name are no glob
        return [root / pattern]
    return [root / found for found in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207


def _is_our_picture(name: str, siblings: dict[str, bool]) -> bool:
    """Recognise the figure that `evaluate` writes and the contact sheet that `check` writes."""
    if name == "figure.png":
        return "report.html" in siblings
    return name.startswith("contact-sheet") and name_form(name) in (
        "contact-sheet.png",
        "contact-sheet-#.png",
    )


def _why_unreadable(path: Path) -> str:
    if path.name.endswith("_seg.npy"):
        return "cellpose_pickle"
    is_document = path.suffix.lower() in _DOCUMENTS.split() or (path.name.isupper() and not path.suffix)
    return NOT_AN_IMAGE if is_document else "unreadable_format"
