"""Writing files so that a kill or a full disk never leaves half of one under its final name."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unetkit.errors import UnetkitError

_MARK = ".unfinished"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling with the same suffixes, which becomes `path` if the block succeeds."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _flush(partial)
        partial.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        if partial.exists():
            partial.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """As `atomic_path`, for a format that is a folder."""
    partial = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name}")
    try:
        for earlier in list(path.parent.glob(f".partial-{'?' * 8}-{glob.escape(path.name)}")):
            remove(earlier)  # of a job that was killed; one that still runs will miss its mark
        partial.mkdir(parents=True)
        (mark := partial / _MARK).touch()
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            _flush(file)
        if not mark.exists():
            raise UnetkitError(f"Another job began to write {path}, so this one gave way.")
        mark.unlink()
        remove(path)
        partial.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove(path: Path) -> None:
    """A folder loses its name first, so that half of one never stays under it."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    doomed = path.with_name(f".removed-{path.name}")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(path.replace(doomed))


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _unwritable(path: Path, error: OSError) -> UnetkitError:
    return UnetkitError(
        f"Cannot write {path}: {error.strerror or error}. Free some space or choose another folder."
    )


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())
