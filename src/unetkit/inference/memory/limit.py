"""The limit on one process's memory, and the turns that cases take within it."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.memory.estimate import MemoryEstimate, MemoryPlan
from unetkit.inference.memory.sizes import bytes_text, parse_bytes
from unetkit.inference.predictor import RUNTIME_BYTES
from unetkit.util.threads import one_blas_thread

log = logging.getLogger(__name__)

DEFAULT_BYTES = 2 * 2**30
_BASE_MIB = 230  # Python, OpenVINO, SciPy and the lighter readers and writers
_LIBRARY_MIB = {"torch": 520, "timm": 230, "SimpleITK": 90, "distributed": 50}  # where they are imported
_WEIGHT_COPIES = 4  # the model's arrays, the compiled program as read, and the runtime's two layouts


class MemoryLimit:
    """Shares memory out among cases. With no `limit`, a case may exceed the default if it has to."""

    def __init__(self, limit: str | int | None, weight_bytes: int, shrink: Callable[[], None]) -> None:
        self._is_strict = limit is not None
        self._limit = DEFAULT_BYTES if limit is None else parse_bytes(limit)
        self._weight_bytes = weight_bytes
        self._shrink = shrink  # makes the runtimes give up their buffers
        self._turn = threading.Condition()
        self._in_use = self._kept_by_runtimes = 0

    @property
    def _resident(self) -> int:
        """The memory that the process takes before any image is read."""
        libraries = sum(size for name, size in _LIBRARY_MIB.items() if name in sys.modules)
        return (_BASE_MIB + libraries) * 2**20 + _WEIGHT_COPIES * self._weight_bytes

    def plan(self, estimate: MemoryEstimate, is_tiled: bool = False) -> MemoryPlan:
        """Return the fastest plan within the limit. `is_tiled` says that the file could be read in parts."""
        if plan := estimate.fastest_within(self._limit - self._resident):
            return plan
        least = estimate.least_bytes()
        needed = bytes_text(self._resident + least)
        needs = f"it needs {needed} of memory with this model"
        in_parts = f", or {option('format', 'ome-zarr')}, which reads it in parts" if is_tiled else ""
        if self._is_strict:
            raise UnetkitError(
                Finding(
                    "memory_limit",
                    f"{needs}, and the limit is {bytes_text(self._limit)}.",
                    f"Give {option('memory', needed)} or more{in_parts}.",
                )
            )
        from unetkit.util.host import host_memory_bytes

        available = host_memory_bytes()
        if (spare := available - self._resident - least) < 0:
            raise UnetkitError(
                Finding(
                    "not_enough_memory",
                    f"{needs}, and this machine has {bytes_text(available)}.",
                    f"Use a larger machine{in_parts}.",
                )
            )
        plan = estimate.fastest_within(least + min(spare // 2, RUNTIME_BYTES))
        assert plan is not None
        return plan

    def reserved_for(self, name: str, plan: MemoryPlan) -> AbstractContextManager[None]:
        """Reserve the memory of one case, and say so if that is more than the default."""
        if (total := self._resident + plan.total) > self._limit:
            log.info(
                "%s needs more memory than the default, and will take up to %s.", name, bytes_text(total)
            )
        return self.reserved(plan.case_bytes, plan.call_bytes)

    @contextmanager
    def reserved(self, own_bytes: int, call_bytes: int) -> Iterator[None]:
        """Wait until there is room beside the other cases, and hold that room inside the block."""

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
