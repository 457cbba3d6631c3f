"""The record of which files in an output folder unetkit wrote, and of what they were made from.

A rerun skips what is current and replaces what is stale. It never touches a file that it did not write.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from unetkit.atomic import remove, write_text
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option

FOLDER = ".unetkit"
_NAME_LENGTH = 32  # of an entry's file name, which is a hash of the case's name


@dataclass(frozen=True)
class Origin:
    """Hashes of what a case's files are made from."""

    place: str  # the input's path
    content: str  # the input's bytes
    recipe: str  # the models and the options


@dataclass(frozen=True)
class ManifestEntry:
    """The record of one case."""

    origin: Origin
    files: dict[str, str | None]
    """The content hash of each file by its relative path. It is None while the file is being written."""
    row: dict[str, Any] | None = None
    """The case's row of the review table. It is None until the case is done."""
    notes: list[list[str]] = field(default_factory=list)
    """The kind, the finding and the remedy of each note."""

    @property
    def findings(self) -> list[Finding]:
        """The case's notes. Entries of earlier releases hold them only as the text of the row."""
        if not self.notes and self.row and self.row["warnings"]:
            return [Finding("other", f"{self.row['warnings']}.")]
        return [Finding(*note) for note in self.notes]


@dataclass(frozen=True)
class OutputManifest:
    """The entries of one output folder. Each case has a file of its own, so workers need no lock."""

    folder: Path
    overwrite: bool = False

    def current(self, name: str, origin: Origin) -> ManifestEntry | None:
        """Return the case's entry if nothing needs doing. A mask that the user has corrected is current."""
        entry = None if self.overwrite else self._read(self._path(name))
        if not (entry and entry.row and all((self.folder / file).exists() for file in entry.files)):
            return None
        is_same = (entry.origin.content, entry.origin.recipe) == (origin.content, origin.recipe)
        return entry if is_same else None

    def check(self, name: str, origin: Origin, paths: Iterable[Path]) -> dict[str, str | None]:
        """Raise an error if writing the case would destroy anything. Return its old and new files."""
        entry = self._read(self._path(name))
        ours = entry.files if entry else {}
        is_other_image = (
            entry and origin.place != entry.origin.place and origin.content != entry.origin.content
        )
        wanted: dict[str, str | None] = {self._relative(path): None for path in paths}
        for file in wanted | ours:
            path = self.folder / file
            if self.overwrite or not path.exists():
                continue
            if file not in ours:
                raise in_the_way("output_exists", path, "is already there")
            if is_other_image:
                raise in_the_way("output_of_other_image", path, "belongs to another image of the same name")
            if ours[file] not in (None, file_digest([path])):
                raise in_the_way("output_edited", path, "was edited after it was predicted")
        return ours | wanted

    def begin(self, name: str, origin: Origin, paths: Iterable[Path]) -> None:
        """Check and record the files before they are written, so that they are known as ours after a kill."""
        self._write(name, ManifestEntry(origin, self.check(name, origin, paths)))

    def finish(
        self, name: str, origin: Origin, paths: Iterable[Path], row: dict[str, Any], notes: Iterable[Finding]
    ) -> ManifestEntry:
        """Record the files that were written, and remove the case's other, earlier files."""
        files: dict[str, str | None] = {self._relative(path): file_digest([path]) for path in paths}
        begun = self._read(self._path(name))
        for file in begun.files.keys() - files.keys() if begun else ():
            remove(self.folder / file)
        entry = ManifestEntry(origin, files, row, [[note.kind, note.finding, note.remedy] for note in notes])
        self._write(name, entry)
        return entry

    def finished_except(self, names: Iterable[str]) -> Iterator[ManifestEntry]:
        """Yield the entries of the folder's other cases whose masks are still there."""
        known = {self._path(name).name for name in names}
        for path in sorted((self.folder / FOLDER).glob(f"{'?' * _NAME_LENGTH}.json")):
            entry = None if path.name in known else self._read(path)
            if entry and entry.row and (self.folder / entry.row["mask"]).exists():
                yield entry

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _path(self, name: str) -> Path:
        return self.folder / FOLDER / f"{text_digest(name)[:_NAME_LENGTH]}.json"

    def _read(self, path: Path) -> ManifestEntry | None:
        """Return None for an entry that is missing or damaged, or that names files outside the folder."""
        try:
            values = json.loads(path.read_bytes())
            entry = ManifestEntry(**values | {"origin": Origin(**values["origin"])})
            folder = self.folder.resolve()
            is_inside = all((folder / file).resolve().is_relative_to(folder) for file in {**entry.files})
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            return None
        return entry if is_inside else None

    def _write(self, name: str, entry: ManifestEntry) -> None:
        # Unlike pydantic, `json` can write a file name that is not UTF-8.
        write_text(self._path(name), json.dumps(asdict(entry)))


def in_the_way(kind: str, path: Path, reason: str) -> UnetkitError:
    """Return the error for a file that must not be replaced."""
    remedy = f"Give {option('out')} another folder, or add {option('overwrite', True)} to replace it."
    return UnetkitError(Finding(kind, f"{path} {reason}.", remedy, [path]))


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def file_digest(paths: Iterable[Path]) -> str:
    """Return one hash of the contents of files and folders."""
    digest = hashlib.sha256()
    for path in paths:
        for member in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            if member != path:  # an OME-Zarr's chunks get their place from their names
                digest.update(os.fsencode(member.relative_to(path).as_posix()))
            with member.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
