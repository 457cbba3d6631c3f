"""The device that networks run on, and what it is good at."""

import ctypes
import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from math import log2
from pathlib import Path
from typing import Self

import torch

from unetkit import notes
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.util.host import core_quota, host_memory_bytes
from unetkit.util.threads import SharedSetting

# What `_probe_seconds` takes on the machine that the planner's costs are fitted on: two Zen 5 cores, bf16.
_REFERENCE_PROBE_SECONDS = 0.0034
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NO_KERNELS = "gpu_without_kernels"
_OTHER_BUILD = "To use that card, install a build of PyTorch that supports it."


@dataclass(frozen=True)
class Machine:
    """A device, and the number type in which its convolutions are fastest."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def find(cls, device: str | None = None) -> Self:
        """Return the named device, such as "cuda:1", or else the fastest one that works."""
        _reuse_freed_memory()
        _keep_to_core_quota()
        chosen = _device(device)
        return cls(chosen, _fast_dtype(chosen))

    def __str__(self) -> str:
        name = f"{torch.get_num_threads()} CPU threads" if self.device.type == "cpu" else str(self.device)
        return f"{name} with {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context in which networks compute in this machine's number type."""
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type if mixed else "cpu", self.dtype if mixed else None, mixed)

    def tuned(self) -> AbstractContextManager[None]:
        """Return a context in which cuDNN times its kernels. That speeds up many calls of one size."""
        return _cudnn_benchmark

    def memory_format(self, spatial_dims: int) -> torch.memory_format:
        """Return the order of axes in memory in which convolutions are fastest."""
        if spatial_dims == 2:
            return torch.channels_last
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last_3d

    @property
    def memory_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return host_memory_bytes()

    def speed(self) -> float:
        """Return the speed relative to the reference machine. It is rounded to a power of two."""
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
        gpu = _first_working_gpu() if available["cuda"] else None
        return gpu or torch.device("mps" if available["mps"] else "cpu")
    kind, _, index = name.partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if not available.get(kind) or (index and not (index.isdecimal() and int(index) < count)):
        present = ", ".join(kind for kind, present in available.items() if present)
        raise UnetkitError(
            Finding("no_device", f"This machine has no device {name!r}.", f"It has: {present}.")
        )
    device = torch.device(name)
    if kind == "cuda" and (finding := _missing_kernels(device)):
        raise UnetkitError(
            Finding(_NO_KERNELS, finding, f"{_OTHER_BUILD} Or give {option('device', 'cpu')}.")
        )
    return device


def _first_working_gpu() -> torch.device | None:
    """PyTorch calls CUDA available even if it was built without kernels for the card."""
    default = torch.device("cuda")
    if not (finding := _missing_kernels(default)):
        return default
    others = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
    chosen = next((device for device in others if not _missing_kernels(device)), None)
    notes.tell(Finding(_NO_KERNELS, f"{finding} The job runs on {chosen or 'the CPU'}.", _OTHER_BUILD))
    return chosen


def _missing_kernels(device: torch.device) -> str | None:
    """Return a sentence that says why this PyTorch cannot run on the card, or None if it can.

    Binary code (sm_86) runs on later cards of the same major version, and PTX (compute_90) on all later
    cards. Code with the suffix "a" runs on that card alone (CUDA C++ Programming Guide, "Compatibility").
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    card = torch.cuda.get_device_capability(device)
    for form, major, minor, suffix in built:
        code = (int(major), int(minor))
        is_portable = form == "compute" and not suffix
        if card == code or (card > code and suffix != "a" and (is_portable or card[0] == code[0])):
            return None
    if not built:  # builds for AMD name their cards in another way
        return None
    described = f"{torch.cuda.get_device_name(device)} (compute capability {card[0]}.{card[1]})"
    return f"The installed PyTorch {torch.__version__} has no kernels for the {described}."


def _fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 only where the hardware has it, because emulating it is slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    return torch.bfloat16 if device.type == "cpu" and _cpu_has_bfloat16() else torch.float32


@cache
def _cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    flags = Path("/proc/cpuinfo")  # earlier releases of PyTorch have no public call for this
    return flags.exists() and b"avx512_bf16" in flags.read_bytes()


@contextmanager
def _timed_kernels() -> Iterator[None]:
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


_cudnn_benchmark = SharedSetting(_timed_kernels)


@cache
def _keep_to_core_quota() -> None:
    """PyTorch starts a thread for each core of the machine, however few of them a container may use."""
    quota = core_quota()
    if quota and quota < torch.get_num_threads() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(quota)


@cache
def _reuse_freed_memory() -> None:
    """Let the process keep freed memory. By default glibc returns each large tensor to the kernel.

    Getting it back page by page is slow. This setting lasts as long as the process, since glibc has no way
    to undo it. Users who set one of glibc's own variables keep their choice.
    """
    is_tuned = any(name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, min(2**30, host_memory_bytes() // 8))
