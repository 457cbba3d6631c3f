"""Arrays kept in memory while they fit, and in a cache on disk beyond that."""

import threading
from pathlib import Path

import numpy as np

from unetkit.atomic import atomic_path


class SpillCache:
    """Keeps arrays in memory up to `memory_bytes`, and the rest as files in the folder `cache`."""

    def __init__(self, cache: Path, memory_bytes: int) -> None:
        self._cache = cache
        self._free_bytes = memory_bytes
        self._files = 0
        self._lock = threading.Lock()

    def put(self, array: np.ndarray) -> np.ndarray | Path:
        """Store the array, and return what `get` needs to find it."""
        with self._lock:
            if array.nbytes <= self._free_bytes:
                self._free_bytes -= array.nbytes
                return array
            self._files += 1
            path = self._cache / f"{self._files}.npy"
        with atomic_path(path) as partial:
            np.save(partial, array)
        return path

    @staticmethod
    def get(stored: np.ndarray | Path) -> np.ndarray:
        """Return a stored array. A file is mapped on each use, since `ulimit -n` allows few open files."""
        return np.load(stored, mmap_mode="r") if isinstance(stored, Path) else stored
