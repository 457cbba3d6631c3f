"""Writing files so that a kill or a full disk never leaves half of one under its final name."""

import errno
import glob
import hashlib
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.findings import Finding

_MARKER = ".unfinished"
# On Windows a virus scanner or an indexer holds a new file open for a moment.
_RETRY_SECONDS = (0.05, 0.2, 0.75) if sys.platform == "win32" else ()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden file name with the same suffixes. The file becomes `path` if the block succeeds.

    >>> with atomic_path(Path("mask.npy")) as partial:
    ...     np.save(partial, mask)
    """
    partial = path.with_name(f".partial-{_shortened(path.name)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _flush(partial)
        _rename(partial, path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder, which becomes `path` if the block succeeds. It serves formats such as Zarr."""
    partial = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name}")
    try:
        # A killed job left these. A job that still runs will find its marker file gone, and stop.
        for earlier in list(path.parent.glob(f".partial-{'?' * 8}-{glob.escape(path.name)}")):
            remove(earlier)
        partial.mkdir(parents=True)
        (marker := partial / _MARKER).touch()
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            _flush(file)
        if not marker.exists():
            raise UnetkitError(
                Finding(
                    "folder_in_use",
                    f"Another job began to write {path}, so this one stopped.",
                    "Give each job its own output folder.",
                    [path],
                )
            )
        marker.unlink()
        remove(path)
        _rename(partial, path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove(path: Path) -> None:
    """Delete a file or a folder. A folder is renamed first, so that half of it never stays under its name."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    renamed = path.with_name(f".removed-{path.name}")
    shutil.rmtree(renamed, ignore_errors=True)
    shutil.rmtree(path.replace(renamed))


def unwritable(path: Path, error: OSError) -> UnetkitError:
    """Return the error for a failed write to `path`, with the remedy that suits its cause."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None):
        remedy = "Free some space or choose another folder."
    elif isinstance(error, PermissionError) and path.is_file():
        remedy = "If another program has this file open, close it there. Otherwise choose another folder."
    elif error.errno in (errno.EMFILE, errno.ENFILE):
        remedy = "Raise the limit on open files with `ulimit -n`."
    elif error.errno in (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL):
        remedy = "Use a shorter or simpler name, or choose another folder."
    else:
        remedy = "Choose a folder that you may write to."
    return UnetkitError(
        Finding("unwritable", f"Cannot write {path}: {error.strerror or error}.", remedy, [path])
    )


def write_bytes(path: Path, content: bytes) -> None:
    """Write a whole file, or leave the earlier one as it was."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write a whole file as UTF-8. A byte of a file name that is not UTF-8 is written as an escape."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def _shortened(name: str) -> str:
    """Leave room for a prefix within the 255 bytes that file systems allow for a name."""
    encoded = os.fsencode(name)
    return name if len(encoded) < 240 else hashlib.sha256(encoded).hexdigest()[:16] + name[-32:]


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _rename(source: Path, target: Path) -> None:
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)
