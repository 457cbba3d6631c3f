"""The limit on one process's memory, and the turns that cases take within it."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unetkit.errors import UnetkitError
from unetkit.inference.memory.estimate import MemoryEstimate, MemoryPlan, bytes_text, parse_bytes
from unetkit.inference.predictor import RUNTIME_BYTES
from unetkit.util.threads import one_blas_thread

DEFAULT_BYTES = 2 * 2**30
_BASE_MIB = 230  # Python, OpenVINO, SciPy and the lighter readers and writers
_LIBRARY_MIB = {"torch": 520, "timm": 230, "SimpleITK": 90, "distributed": 50}  # where they are imported
_WEIGHT_COPIES = 4


class MemoryLimit:
    """With no `limit`, a case that cannot do with the default gets what it needs, if the machine has it."""

    def __init__(self, limit: str | int | None, weight_bytes: int, shrink: Callable[[], None]) -> None:
        self._is_strict = limit is not None
        self._limit = DEFAULT_BYTES if limit is None else parse_bytes(limit)
        self._weight_bytes = weight_bytes
        self._shrink = shrink  # makes the runtimes give up their buffers
        self._turn = threading.Condition()
        self._in_use = self._kept_by_runtimes = 0

    @property
    def _resident(self) -> int:
        libraries = sum(size for name, size in _LIBRARY_MIB.items() if name in sys.modules)
        return (_BASE_MIB + libraries) * 2**20 + _WEIGHT_COPIES * self._weight_bytes

    def layout(self, demand: MemoryEstimate, hint: str = "") -> MemoryPlan:
        if layout := demand.within(self._limit - self._resident):
            return layout
        least = demand.least()
        needed = bytes_text(self._resident + least)
        if self._is_strict:
            raise UnetkitError(
                f"it needs {needed} of memory with this model, and the limit is {bytes_text(self._limit)}. "
                f"Give --memory {needed} or more{hint}."
            )
        from unetkit.util.host import host_memory_bytes

        spare = host_memory_bytes() - self._resident - least
        if spare < 0:
            raise UnetkitError(
                f"it needs {needed} of memory with this model, and this machine has "
                f"{bytes_text(host_memory_bytes())}. Use a larger machine{hint}."
            )
        layout = demand.within(least + min(spare // 2, RUNTIME_BYTES))
        assert layout is not None
        return layout

    def excess(self, layout: MemoryPlan) -> str | None:
        """What the process will take, if that is more than the default."""
        return bytes_text(total) if (total := self._resident + layout.total) > self._limit else None

    @contextmanager
    def reserved(self, own_bytes: int, call_bytes: int) -> Iterator[None]:
        """Wait until there is room beside the others."""

        def fits() -> bool:
            taken = self._resident + self._in_use + max(call_bytes, self._kept_by_runtimes)
            return taken + own_bytes <= self._limit

        with self._turn:
            self._turn.wait_for(lambda: fits() or not self._in_use)
            if not fits() and self._kept_by_runtimes > call_bytes:
                self._shrink()
                self._kept_by_runtimes = 0
            self._in_use += own_bytes
            self._kept_by_runtimes = max(call_bytes, self._kept_by_runtimes)
        try:
            with one_blas_thread:
                yield
        finally:
            with self._turn:
                self._in_use -= own_bytes
                self._turn.notify_all()
