"""Arrays kept in memory while they fit, and in a cache on disk beyond that."""

import threading
from pathlib import Path

import numpy as np

from unetkit.atomic import atomic_path


class SpillCache:
    def __init__(self, cache: Path, memory_bytes: int) -> None:
        self._cache = cache
        self._free_bytes = memory_bytes
        self._files = 0
        self._lock = threading.Lock()

    def put(self, array: np.ndarray) -> np.ndarray | Path:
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
        # Mapped on each use: thousands of open maps would run out of file handles.
        return np.load(stored, mmap_mode="r") if isinstance(stored, Path) else stored
