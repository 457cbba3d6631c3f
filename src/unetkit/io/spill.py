"""Arrays that lie in a temporary file, for outputs with a plane for each of many classes."""

import mmap
import shutil
import tempfile
from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding

_SLAB_VALUES = 2**20


class _Spill(mmap.mmap):
    """A memory map of our own. A caller's map is never released, because it might lose changes."""


def on_disk(shape: tuple[int, ...], dtype: type[np.generic], folder: Path) -> np.ndarray:
    """Return zeros in a temporary file. The parts that are used take memory until `let_go` is called."""
    size_bytes = prod(shape) * np.dtype(dtype).itemsize
    folder.mkdir(parents=True, exist_ok=True)
    if size_bytes > shutil.disk_usage(folder).free:  # a mapped file that cannot grow ends the process
        finding = f"The outputs need {size_bytes / 2**30:.1f} GiB of temporary space in {folder}."
        raise UnetkitError(Finding("disk_full", finding, "Free some space.", [folder]))
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size_bytes)
        return np.ndarray(shape, dtype, _Spill(file.fileno(), size_bytes))


def let_go(array: object) -> None:
    """Release the memory of an `on_disk` array, or of a view of one. Its file keeps the values."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, _Spill) and hasattr(mmap, "MADV_DONTNEED"):
        array.madvise(mmap.MADV_DONTNEED)


def slabs(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the array in small parts along its first axis, and release the memory of each afterwards."""
    array = np.atleast_1d(array)
    rows = max(_SLAB_VALUES * len(array) // array.size, 1)
    for start in range(0, len(array), rows):
        yield array[start : start + rows]
        let_go(array)
