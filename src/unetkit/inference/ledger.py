"""Which files in an output folder are ours, and what they were made from.

A rerun skips what is current, replaces what is stale, and never touches a file that it did not write.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from unetkit.atomic import write_text
from unetkit.errors import UnetkitError

FOLDER = ".unetkit"


class Record(BaseModel):
    made_from: str  # a hash of the model, the options and the input
    files: dict[str, str | None]  # content hashes by relative path; None while a file is being written
    row: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Ledger:
    folder: Path
    overwrite: bool = False

    def current(self, name: str, made_from: str) -> Record | None:
        """The case's record, if nothing needs doing. A mask that the user has corrected counts as current."""
        record = self._read(name)
        if self.overwrite or not record or record.made_from != made_from:
            return None
        return (
            record
            if all(digest and (self.folder / f).exists() for f, digest in record.files.items())
            else None
        )

    def claim(self, name: str, paths: Iterable[Path]) -> None:
        """Call before writing, so that a kill in between leaves the files known as ours."""
        record = self._read(name)
        ours = record.files if record else {}
        wanted: dict[str, str | None] = {self._relative(path): None for path in paths}
        for file in [*wanted, *ours]:
            path = self.folder / file
            if (
                not path.exists()
                or self.overwrite
                or (file in ours and ours[file] in (None, file_digest([path])))
            ):
                continue
            why = "was edited after it was predicted" if file in ours else "is already there"
            raise UnetkitError(f"{path} {why}. Give --out another folder, or add --overwrite to replace it.")
        for file in ours.keys() - wanted.keys():  # it would outlive the model or format that it belongs to
            (self.folder / file).unlink(missing_ok=True)
        self._write(name, Record(made_from="", files=wanted))

    def settle(self, name: str, made_from: str, paths: Iterable[Path], row: dict[str, Any]) -> None:
        files: dict[str, str | None] = {self._relative(path): file_digest([path]) for path in paths}
        self._write(name, Record(made_from=made_from, files=files, row=row))

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _path(self, name: str) -> Path:
        return self.folder / FOLDER / f"{hashlib.sha1(name.encode(errors='replace')).hexdigest()}.json"

    def _read(self, name: str) -> Record | None:
        try:
            record = Record.model_validate_json(self._path(name).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        inside = all(
            (self.folder / file).resolve().is_relative_to(self.folder.resolve()) for file in record.files
        )
        return record if inside else None

    def _write(self, name: str, record: Record) -> None:
        write_text(self._path(name), record.model_dump_json())


def file_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
