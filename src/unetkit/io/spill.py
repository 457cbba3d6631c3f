"""Arrays that lie in a temporary file, for outputs with a plane for each of many classes."""

import mmap
import shutil
import tempfile
from math import prod
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError


class _Spill(mmap.mmap):
    """Tells our maps from a caller's, whose changes might be lost if they were let go."""


def on_disk(shape: tuple[int, ...], dtype: type[np.generic], folder: Path) -> np.ndarray:
    """Zeros. What is touched takes memory until `let_go`, and the file goes when the array does."""
    size_bytes = prod(shape) * np.dtype(dtype).itemsize
    folder.mkdir(parents=True, exist_ok=True)
    if size_bytes > shutil.disk_usage(folder).free:  # a mapped file that cannot grow ends the process
        raise UnetkitError(
            f"its outputs need {size_bytes / 2**30:.1f} GiB of temporary space in {folder}. Free some space."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size_bytes)
        return np.ndarray(shape, dtype, _Spill(file.fileno(), size_bytes))


def let_go(array: object) -> None:
    """Leave the values of an `on_disk` array, or of a view of one, to its file."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, _Spill) and hasattr(mmap, "MADV_DONTNEED"):
        array.madvise(mmap.MADV_DONTNEED)
