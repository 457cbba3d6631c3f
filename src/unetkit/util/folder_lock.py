"""A lock that gives a folder one writer at a time."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from unetkit.atomic import unwritable
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option

LOCK_FILE = ".unetkit.lock"
LEASE_SECONDS = 30.0
# These are the answers of Lustre, NFS and SMB mounts that have no file locks.
_NO_FILE_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Create `folder` if it is missing, and be its only writer inside the block.

    If another process or thread writes there, this raises an `UnetkitError` of the kind "folder_in_use".
    The lock of a process that died does not count. A folder that was created here and is still empty at
    the end is removed again.

    >>> with only_writer(Path("masks")):
    ...     write_masks()
    """
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        lock = _acquire(folder)
        try:
            yield
        finally:
            if isinstance(lock, filelock.FileLock):
                # This comes before the release, so that it never deletes the next writer's file.
                with suppress(OSError):  # Windows refuses, and there filelock deletes the file itself
                    Path(lock.lock_file).unlink()
            lock.release()
    finally:
        with suppress(OSError):
            for path in created:
                path.rmdir()


def _acquire(folder: Path) -> filelock.BaseFileLock:
    path = folder.absolute() / LOCK_FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(path, thread_local=False, fallback_to_soft=False)
            lock.acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_FILE_LOCKS:
                raise
            path.unlink(missing_ok=True)
            return _lease(path.with_suffix(".lease"))
    except filelock.Timeout as error:
        raise UnetkitError(
            Finding(
                "folder_in_use",
                f"Another unetkit job is writing to {folder}.",
                f"Wait until it has finished, or give {option('out')} another folder.",
                [folder],
            )
        ) from error
    except OSError as error:
        raise unwritable(folder, error) from error
    return lock


def _lease(path: Path) -> filelock.BaseFileLock:
    """Hold a file that is renewed all the time. If its owner stops renewing it, the next writer takes it."""
    lease = filelock.SoftFileLease(path, lease_duration=LEASE_SECONDS, thread_local=False)
    lease.acquire(timeout=1.5 * LEASE_SECONDS)
    return lease
