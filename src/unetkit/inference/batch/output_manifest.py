"""Which files in an output folder are ours, and what they were made from.

A rerun skips what is current, replaces what is stale, and never touches a file that it did not write.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from unetkit.atomic import remove, write_text
from unetkit.errors import UnetkitError
from unetkit.settings import Settings

FOLDER = ".unetkit"


class Origin(Settings):
    """Hashes of what a case's files are made from."""

    place: str  # the input's path
    content: str
    recipe: str  # the model and the options


class ManifestEntry(Settings):
    origin: Origin
    files: dict[str, str | None]  # content hashes by relative path; None while a file is being written
    row: dict[str, Any] | None = None  # None until the case is done


@dataclass(frozen=True)
class OutputManifest:
    folder: Path
    overwrite: bool = False

    def current(self, name: str, origin: Origin) -> dict[str, Any] | None:
        """The case's row, if nothing needs doing. A mask that the user has corrected counts as current."""
        record = self._read(name)
        if self.overwrite or not record or not all((self.folder / file).exists() for file in record.files):
            return None
        return (
            record.row
            if (record.origin.content, record.origin.recipe) == (origin.content, origin.recipe)
            else None
        )

    def claim(self, name: str, origin: Origin, paths: Iterable[Path]) -> None:
        """Call before writing, so that a kill in between leaves the files known as ours."""
        self._write(name, ManifestEntry(origin=origin, files=self.check(name, origin, paths)))

    def check(self, name: str, origin: Origin, paths: Iterable[Path]) -> dict[str, str | None]:
        """Refuse if anything is in the way. Returns the case's files, old and new."""
        record = self._read(name)
        ours = record.files if record else {}
        namesake = record and origin.place != record.origin.place and origin.content != record.origin.content
        wanted: dict[str, str | None] = {self._relative(path): None for path in paths}
        for file in wanted | ours:
            path = self.folder / file
            if self.overwrite or not path.exists():
                continue
            if file not in ours:
                raise _in_the_way(path, "is already there")
            if namesake:
                raise _in_the_way(path, "belongs to another image of the same name")
            if ours[file] not in (None, file_digest([path])):
                raise _in_the_way(path, "was edited after it was predicted")
        return ours | wanted

    def settle(self, name: str, origin: Origin, paths: Iterable[Path], row: dict[str, Any]) -> None:
        files: dict[str, str | None] = {self._relative(path): file_digest([path]) for path in paths}
        claimed = self._read(name)
        for file in claimed.files.keys() - files.keys() if claimed else ():
            remove(self.folder / file)  # it would outlive the mask that it went with
        self._write(name, ManifestEntry(origin=origin, files=files, row=row))

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _path(self, name: str) -> Path:
        return self.folder / FOLDER / f"{text_digest(name)[:32]}.json"

    def _read(self, name: str) -> ManifestEntry | None:
        try:
            record = ManifestEntry.model_validate_json(self._path(name).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        inside = all(
            (self.folder / file).resolve().is_relative_to(self.folder.resolve()) for file in record.files
        )
        return record if inside else None

    def _write(self, name: str, record: ManifestEntry) -> None:
        write_text(self._path(name), record.model_dump_json())


def _in_the_way(path: Path, why: str) -> UnetkitError:
    return UnetkitError(f"{path} {why}. Give --out another folder, or add --overwrite to replace it.")


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def file_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        for member in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            if member != path:  # an OME-Zarr's chunks get their place from their names
                digest.update(os.fsencode(member.relative_to(path).as_posix()))
            with member.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
