"""Which runtime runs a network: OpenVINO on a CPU, and PyTorch on a GPU or where OpenVINO cannot."""

import ctypes
import platform
import sys

from unetkit import notes
from unetkit.config.model_metadata import ModelMetadata
from unetkit.findings import Finding
from unetkit.runtime.graph import ConversionError
from unetkit.runtime.interface import Runtime
from unetkit.util.tensor_file import Weights

_GPU_DRIVERS = ("nvcuda.dll",) if sys.platform == "win32" else ("libcuda.so.1", "libhsa-runtime64.so.1")


def open_runtimes(
    card: ModelMetadata,
    members: list[Weights],
    device: str | None,
    memory_bytes: int,
    compiled: bool = True,
    cached: bool = True,
) -> list[Runtime]:
    """Return a runtime for each member. For weights that run only once, turn `compiled` or `cached` off."""
    if compiled and _is_cpu(device):
        from unetkit.runtime.compiling import cached_program, fresh_program
        from unetkit.runtime.openvino_runtime import OpenVinoRuntime

        try:
            program = cached_program if cached else fresh_program
            return [OpenVinoRuntime(card, program(card, each), memory_bytes) for each in members]
        except ConversionError as reason:
            notes.tell(
                Finding(
                    "runs_in_pytorch", f"This network runs in PyTorch, which is slower, because {reason}."
                )
            )

    from unetkit.runtime.torch_runtime import TorchRuntime, build_network
    from unetkit.util.hardware import Machine

    machine = Machine.find(device)
    return [TorchRuntime(card, build_network(card, each), machine, memory_bytes) for each in members]


def _is_cpu(device: str | None) -> bool:
    """Importing torch takes longer than most predictions, so it is asked only where there may be a GPU."""
    if device == "cpu" or (device is None and not _may_have_gpu()):
        return True
    from unetkit.util.hardware import Machine

    return Machine.find(device).device.type == "cpu"


def _may_have_gpu() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    return any(map(_loads, _GPU_DRIVERS))


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
