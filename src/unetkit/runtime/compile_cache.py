"""Compiled networks, kept between runs in a folder that only the user can open."""

import hashlib
import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

MAX_BYTES = 2**30
_SUFFIX = ".compiled"
_CHECKSUM_BYTES = 32


def read(key: str) -> bytes | None:
    """Return the entry, or None if it is missing or damaged."""
    try:
        path = _folder() / f"{key}{_SUFFIX}"
        with path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except (OSError, RuntimeError):
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    return content if checksum == _checksum(key, content) else None


def write(key: str, content: bytes) -> None:
    if len(content) > MAX_BYTES:
        return
    try:
        folder = _folder()
        _make_room(folder, MAX_BYTES - len(content))
        # A name for each writer. What a killed one leaves has the suffix, and so is cleared out in its turn.
        handle, partial = tempfile.mkstemp(_SUFFIX, "partial-", folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.writelines([_checksum(key, content), content])
            Path(partial).replace(folder / f"{key}{_SUFFIX}")
        finally:
            Path(partial).unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:  # the latter where the user has no home
        log.info("Compiled code is not kept (%s). Set UNETKIT_CACHE to a folder of your own.", error)


def _folder() -> Path:
    base = os.environ.get("UNETKIT_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "unetkit")
    folder = Path(base).expanduser() / "compiled"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # An entry holds the weights, and the runtime trusts what it is given.
    if hasattr(os, "getuid") and ((facts := folder.stat()).st_uid != os.getuid() or facts.st_mode & 0o077):
        raise PermissionError(f"others have access to {folder}")
    return folder


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def _make_room(folder: Path, kept_bytes: int) -> None:
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # another process is at the same job
            facts = path.stat()
            entries.append((facts.st_mtime, facts.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        kept_bytes -= size
        if kept_bytes < 0:
            path.unlink(missing_ok=True)
