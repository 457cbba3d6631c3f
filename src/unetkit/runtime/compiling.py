"""Compiling a network to a program that OpenVINO runs on this CPU. Only the first time needs torch."""

import hashlib
import io
import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unetkit import networks, runtime
from unetkit.config.model_metadata import ModelMetadata
from unetkit.runtime import compile_cache as disk
from unetkit.runtime.footprint import Footprint
from unetkit.runtime.graph import ConversionError
from unetkit.runtime.int8_weights import input_ranges
from unetkit.runtime.telemetry import import_openvino
from unetkit.util.host import core_quota
from unetkit.util.tensor_file import Weights

if TYPE_CHECKING:
    import onnx

# OpenVINO makes a kernel for each layer and input size. Its own limit lets them take hundreds of megabytes.
_KEPT_KERNELS = 100


@dataclass(frozen=True)
class Program:
    compiled: Any  # for any batch, and any size that the network takes without padding
    footprint: Footprint
    precision: str  # of the layers that do not run in int8


def cached_program(card: ModelMetadata, weights: Weights) -> Program:
    """Return the program from the cache, or compile it and add it to the cache."""
    key = _key(card, weights)
    if entry := disk.read(key):
        line, _, blob = entry.partition(b"\n")
        footprint, own = json.loads(line)
        with suppress(RuntimeError):  # OpenVINO has checks of its own, and a refused entry is made again
            return Program(_core().import_model(blob, "CPU", _settings(own)), Footprint(**footprint), own)
    program = fresh_program(card, weights)
    with suppress(RuntimeError):
        facts = json.dumps([asdict(program.footprint), program.precision])
        disk.write(key, f"{facts}\n".encode() + program.compiled.export_model().getvalue())
    return program


def fresh_program(card: ModelMetadata, weights: Weights) -> Program:
    """Compile one network of a model. Raises `ConversionError` if that is not possible."""
    from unetkit.runtime.graph import convert, int8, nodes, onnx_file, rewrites
    from unetkit.runtime.torch_runtime import build_network, pruned

    network = pruned(card, build_network(card, weights))
    ranges = input_ranges(weights) if has_fast_int8() else {}
    image, free = nodes.op("Input", channels=card.network.in_channels), [None] * card.network.spatial_dims
    scores = rewrites.faster(convert.network_graph(network, image, card.softmax))
    outputs = {"scores": (int8.quantised(scores, ranges), [None, card.targets.planes, *free])}
    model = onnx_file.to_onnx(image, [None, image.channels, *free], outputs)
    own = "f32" if network.encoder.needs_float32 else precision()
    return Program(compile_onnx(model, own), Footprint.of(network, card.patch), own)


def compile_onnx(model: "onnx.ModelProto", precision: str = "f32") -> Any:
    try:
        graph = _core().read_model(io.BytesIO(model.SerializeToString()))
        return _core().compile_model(graph, "CPU", _settings(precision))
    except RuntimeError as error:
        raise ConversionError(f"OpenVINO refused it ({str(error).strip().splitlines()[-1]})") from error


def precision() -> str:
    """Return "bf16" or "f32". OpenVINO's own choice on ARM is float16, whose range is too narrow."""
    return "bf16" if _core().get_property("CPU", "INFERENCE_PRECISION_HINT").to_string() == "bf16" else "f32"


def has_fast_int8() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@cache
def _core() -> Any:
    return import_openvino().Core()


def _settings(precision: str) -> dict[str, Any]:
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": int(threads) if threads.isdecimal() else core_quota() or 0,  # 0: all
        "ENABLE_CPU_PINNING": False,  # two processes would pin themselves to the same cores
        "CPU_RUNTIME_CACHE_CAPACITY": str(_KEPT_KERNELS),
    }


def _key(card: ModelMetadata, weights: Weights) -> str:
    wanted = card.model_dump_json(include={"network": True, "prediction": {"level", "mean_of_levels"}})
    digest = hashlib.sha256(
        f"{wanted} {card.targets.planes} {card.patch} {precision()} {_platform()}".encode()
    )
    if card.network.encoder:
        from importlib.metadata import version

        digest.update(version("timm").encode())
    for name, array in sorted(weights.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:40]


def source_files() -> list[Path]:
    """Return the files whose code makes a program. A test checks that compiling runs no other such code."""
    folders = (Path(folder) for package in (networks, runtime) for folder in package.__path__)
    return sorted(path for folder in folders for path in folder.rglob("*.py"))


@cache
def _platform() -> str:
    """Describe the code and the processor. A cluster's nodes can share a cache and differ in processor."""
    code = hashlib.sha256(b"".join(path.read_bytes() for path in source_files()))
    processor = (
        _core().get_property("CPU", "FULL_DEVICE_NAME"),
        np.show_config("dicts").get("SIMD Extensions"),
    )
    return f"{code.hexdigest()} {import_openvino().__version__} {processor}"
