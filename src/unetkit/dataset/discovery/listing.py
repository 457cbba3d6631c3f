"""Listing the images under a folder or a glob, each with the names that lead to it."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.io import Series, Source, find_series, is_image_file, stem
from unetkit.io.names import file_format, is_folder
from unetkit.util.name_tokens import (
    HELD_OUT_WORDS,
    LABEL_WORDS,
    ROLE_WORDS,
    TRAINING_WORDS,
    natural_order,
    words_in,
)

_OUTPUT_MARKS = (".unetkit", "model.safetensors")
_JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


@dataclass(frozen=True, eq=False)
class ListedFile:
    """A file or a DICOM series."""

    source: Source
    folders: tuple[str, ...]
    """Those between the listed folder and it."""
    stem: str

    @cached_property
    def words(self) -> frozenset[str]:
        return words_in((*self.folders, self.stem))

    @property
    def folder(self) -> Path:
        return self.source.folder if isinstance(self.source, Series) else self.source.parent

    @property
    def suffix(self) -> str:
        return "/" if isinstance(self.source, Series) else self.source.name[len(self.stem) :]

    @property
    def place(self) -> str:
        """Its path within the listed folder."""
        if isinstance(self.source, Series) and len(self.source.files) == 1:
            return "/".join((*self.folders, self.source.path.name))
        return "/".join((*self.folders, self.stem)) + self.suffix

    def __str__(self) -> str:
        return str(self.source)


def list_path(path: Path) -> list[ListedFile]:
    """Everything under a folder, or the one file."""
    if is_folder(path):
        return in_order(_walk(path, (), frozenset()))
    if not path.exists():
        raise UnetkitError(f"{path} does not exist. Check the path.")
    return [ListedFile(path, (), stem(path))]


def list_pattern(pattern: str, root: Path | None) -> list[ListedFile]:
    """What a glob or a path names, inside `root` if anything is there. Folders stand for their contents."""
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 (pathlib's raises on "~nobody")
    paths = (_expand(pattern, root) if root else []) or _expand(pattern, Path())
    folders = [path for path in paths if is_folder(path)]
    files = defaultdict(list)
    for path in filter(is_image_file, paths):
        files[path.parent].append(path)
    base = Path(os.path.commonpath([*folders, *files] or [Path()]))
    entries = [e for folder in folders for e in _walk(folder, folder.relative_to(base).parts, frozenset())]
    for folder, members in files.items():
        entries += _entries(folder, folder.relative_to(base).parts, members)
    if not entries:
        where = f" in {root} or the current folder" if root else ""
        raise UnetkitError(f"'{pattern}' matches no image files{where}. Check the path, and quote a glob.")
    return in_order({entry.source: entry for entry in entries}.values())


def training_and_held_out(entries: Sequence[ListedFile]) -> tuple[list[ListedFile], list[ListedFile]] | None:
    """The two parts of a data set that comes divided, as train/ and test/ or imagesTr/ and imagesTs/ are."""
    training = [e for e in entries if _part(e) == "training"]
    held_out = [e for e in entries if _part(e) == "held out"]
    undivided = [e for e in entries if _part(e) is None]
    if not held_out or not (training or undivided):
        return None
    if not training:  # beside images/ and masks/, a test/ is still a test/
        in_folders = all(words_in(entry.folders) & HELD_OUT_WORDS for entry in held_out)
        return (undivided, held_out) if in_folders else None
    return _top_folder_or_all(training, undivided), _top_folder_or_all(held_out, undivided)


def as_slices(entries: Sequence[ListedFile]) -> list[ListedFile]:
    """With each series taken apart into its files."""
    slices = []
    for entry in entries:
        if isinstance(entry.source, Series) and len(entry.source.files) > 1:
            is_whole = entry.stem == entry.folder.name
            folders = (*entry.folders, entry.stem) if is_whole else entry.folders
            slices += [ListedFile(path, folders, stem(path)) for path in entry.source.files]
        else:
            slices.append(entry)
    return slices


def case_names(cases: Sequence[Sequence[ListedFile]]) -> list[str]:
    """What each case's files share of their stems, with their folders where that alone is not unique."""
    stems = [_shared_stem([entry.stem for entry in case]) for case in cases]
    if all(stems) and len(set(stems)) == len(stems):
        return stems
    folders = [[f for f in case[0].folders if all(f in entry.folders for entry in case)] for case in cases]
    counts = Counter(folder for case in folders for folder in set(case))
    stems_differ = len(set(stems)) > 1
    names = []
    for case, own_folders, own_stem in zip(cases, folders, stems, strict=True):
        telling = [f for f in own_folders if counts[f] < len(cases) and f != own_stem]
        parts = [*telling, own_stem] if stems_differ or not telling else telling
        names.append("_".join(filter(None, parts)) or case[0].folder.resolve().name)
    return names


def _shared_stem(stems: list[str]) -> str:
    """The parts that they have in common: case_1 of case_1_t1 and case_1_t2."""
    if len(stems) == 1:
        return stems[0]
    columns = zip(*(re.split(r"(?=[-_. ])", name) for name in stems), strict=False)
    return "".join(parts[0] for parts in columns if len(set(parts)) == 1).lstrip("-_. ")


def _part(entry: ListedFile) -> str | None:
    """The outermost name decides, so that train/test_tube.png is for training."""
    for name in (*entry.folders, entry.stem):
        found = words_in([name])
        if not (len(found) > 1 and found <= ROLE_WORDS):
            found -= {"tr", "ts"}  # they count in imagesTs, but not in BraTS
        if bool(found & TRAINING_WORDS) != bool(found & HELD_OUT_WORDS):
            return "training" if found & TRAINING_WORDS else "held out"
    return None


def _top_folder_or_all(part: list[ListedFile], undivided: list[ListedFile]) -> list[ListedFile]:
    """A lone train/ at the top is complete, so what lies beside it is not part of it."""
    tops = {entry.folders[0] for entry in part if entry.folders}
    own = [top for top in tops if words_in([top]) & (TRAINING_WORDS | HELD_OUT_WORDS)]
    if len(own) == 1 and words_in(own) <= TRAINING_WORDS | HELD_OUT_WORDS | {"set", "data"}:
        inside = [entry for entry in part if entry.folders[:1] == (own[0],)]
        kinds = {(entry.folders[1:], entry.suffix, len(entry.words)) for entry in inside}
        if len(kinds) > 1:  # files of one kind are images whose masks lie elsewhere
            return inside
    return in_order(part + undivided)


def _expand(pattern: str, root: Path) -> list[Path]:
    if (root / pattern).exists():  # brackets in a real name are no glob
        return [root / pattern]
    return [root / found for found in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207


def _walk(folder: Path, folders: tuple[str, ...], above: frozenset[Path]) -> Iterator[ListedFile]:
    real = folder.resolve()
    if real in above:  # a link that leads back up
        return
    try:
        with os.scandir(folder) as listing:
            children = [
                (child.name, child.is_dir() and is_folder(Path(child)))
                for child in listing
                if not child.name.startswith(".")
            ]
    except OSError as error:
        raise UnetkitError(f"Cannot list {folder}: {error.strerror}. Make it readable.") from error
    files = [folder / name for name, has_more in children if not has_more]
    yield from _entries(folder, folders, list(filter(is_image_file, files)))
    for name, has_more in children:
        if has_more and name not in _JUNK_FOLDERS and not _is_our_output(folder / name):
            yield from _walk(folder / name, (*folders, name), above | {real})


def _is_our_output(folder: Path) -> bool:
    """A run or predictions inside the data folder. Under a name such as masks/, they have become labels."""
    is_ours = any(os.path.lexists(folder / name) for name in _OUTPUT_MARKS)
    return is_ours and not words_in([folder.name]) & LABEL_WORDS


def _entries(folder: Path, folders: tuple[str, ...], files: list[Path]) -> list[ListedFile]:
    dicom = {path for path in files if file_format(path) == "dicom"}
    entries = [ListedFile(path, folders, stem(path)) for path in files if path not in dicom]
    for series in find_series(folder) if dicom else []:
        if dicom.issuperset(series.files):
            is_whole = len(series.files) > 1 and series.name == folder.name
            entries.append(ListedFile(series, folders[:-1] if is_whole else folders, series.name))
        else:  # a glob chose some of its slices
            entries += [ListedFile(path, folders, stem(path)) for path in series.files if path in dicom]
    return entries


def in_order(entries: Iterable[ListedFile]) -> list[ListedFile]:
    return sorted(entries, key=lambda entry: (natural_order(entry.place), entry.place))
