"""The device that networks run on, and what it is good at."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from math import log2
from typing import Self

import torch

from unetkit.errors import UnetkitError
from unetkit.util.host import host_memory_bytes

# What `_probe_seconds` takes on the machine that the planner's costs are fitted on: two Zen 5 cores, bf16.
_REFERENCE_PROBE_SECONDS = 0.0034
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Machine:
    device: torch.device
    dtype: torch.dtype  # of convolutions

    @classmethod
    def find(cls, device: str | None = None) -> Self:
        _reuse_freed_memory()
        chosen = _device(device)
        return cls(chosen, _fast_dtype(chosen))

    def __str__(self) -> str:
        name = f"{torch.get_num_threads()} CPU threads" if self.device.type == "cpu" else str(self.device)
        return f"{name} with {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type if mixed else "cpu", self.dtype if mixed else None, mixed)

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """For many calls of one size, it pays to let cuDNN time its kernels."""
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = before

    def memory_format(self, spatial_dims: int) -> torch.memory_format:
        if spatial_dims == 2:
            return torch.channels_last
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last_3d

    @property
    def memory_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return host_memory_bytes()

    def speed(self) -> float:
        """Relative to the reference machine, as a power of two so that noise seldom changes a plan."""
        # A GPU needs more work than a CPU to show its speed.
        batch = 4 if self.device.type == "cpu" else 256
        return 2.0 ** round(log2(_REFERENCE_PROBE_SECONDS * batch / 4 / self._probe_seconds(batch)))

    def _probe_seconds(self, batch: int) -> float:
        images = torch.ones(batch, 32, 96, 96, device=self.device, dtype=self.dtype)
        images = images.contiguous(memory_format=torch.channels_last).requires_grad_()
        kernel = torch.ones(32, 32, 3, 3, device=self.device, dtype=self.dtype, requires_grad=True)
        times = []
        for _ in range(8):
            start = time.perf_counter()
            torch.conv2d(images, kernel, padding=1).relu().sum().backward()
            kernel.grad.sum().item()  # type: ignore[union-attr]  # waits for the device
            times.append(time.perf_counter() - start)
        return min(times)


def _device(name: str | None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name is None:
        return torch.device(next(kind for kind, present in available.items() if present))
    kind, _, index = name.partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if not available.get(kind) or (index and not (index.isdigit() and int(index) < count)):
        present = ", ".join(kind for kind, present in available.items() if present)
        raise UnetkitError(f"This machine has no device {name!r}. It has: {present}.")
    return torch.device(name)


def _fast_dtype(device: torch.device) -> torch.dtype:
    """Emulated bf16 is slower than float32, so the hardware is asked."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@cache
def _reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faults it in again page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
