"""`model.predict` beside MONAI, ONNX Runtime and OpenVINO: the same weights and resolution, and no flips.

    python benchmarks/predict_speed.py --model RUN DATA [--model RUN DATA ...]

Each RUN is a picture model or a 3D one, and DATA is what it was trained on. Every contender goes from an
array on the working grid to a mask, with its defaults but for what its column says. The peers run
`model.network`, or what torch.onnx.export makes of it.
"""

import argparse
import logging
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import runs
import torch
from monai.inferers import sliding_window_inference

import unetkit
from unetkit.config.plan import PostProcessing
from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import as_source
from unetkit.inference.predictor import RUNTIME_BYTES, Predictor
from unetkit.labels.scheme import LabelScheme
from unetkit.networks.cost import cost
from unetkit.preprocessing.normalisation import Window
from unetkit.preprocessing.preprocess import WorkingView, preprocess
from unetkit.runtime import compiling
from unetkit.runtime.graph import nodes, onnx_file
from unetkit.runtime.telemetry import import_openvino
from unetkit.runtime.torch_runtime import TorchRuntime
from unetkit.util.hardware import Machine

SIZES = {2: [(256, 256), (1000, 960)], 3: [(64, 64, 64), (128, 160, 160)]}
WINDOWS = {2: 512, 3: 96}  # MONAI has no default for this one
DEFAULTS, TUNED, ORT, OPENVINO = PEERS = "MONAI defaults", "MONAI tuned", "ONNX Runtime", "OpenVINO"
OURS, OPTIMIZED = "unetkit", "after optimize"
Network = Callable[[torch.Tensor], torch.Tensor]


def seconds(work: Callable[[], object]) -> float:
    """The median after a warm-up: of two runs at least, and of more for as long as half a second lasts."""
    work()
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.5:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def peak_flops() -> float:
    """Of one wide convolution that stays in the cache, in the runtime's own precision."""
    image, width, side = nodes.op("Input", channels=256), 256, 66
    layer = image
    for index in range(8):
        layer = nodes.op("Conv", layer, np.full((width, width, 3, 3), 1e-4 * (index + 1), np.float32))
    compiled = compiling.compile_onnx(
        onnx_file.to_onnx(image, [1, width, side, side], {"out": (layer, [None] * 4)}), compiling.precision()
    )
    flops = sum(2 * 9 * width**2 * (side - 2 * depth) ** 2 for depth in range(1, 9))
    return flops / seconds(partial(compiled, np.ones((1, width, side, side), np.float32), share_inputs=True))


def bare(model: unetkit.Model) -> unetkit.Model:
    """Without the steps that the peers do not take: resampling, clean-up and parting objects."""
    card = model.card
    changes = {
        "preprocessing": card.preprocessing.model_copy(update=dict.fromkeys(("size", "spacing_mm", "scale"))),
        "prediction": card.prediction.model_copy(update={"clean_up": PostProcessing()}),
    }
    if card.labels.kind == "instances":
        names = ("foreground", "core")[: card.targets.planes]
        changes |= {"labels": LabelScheme(kind="overlapping", names=names), "separation": None}
    return unetkit.Model(card.model_copy(update=changes), model.members)


def example(model: unetkit.Model, data: Path) -> np.ndarray:
    """A real case on the working grid, channels last, in the units of its file."""
    found, settings = load_dataset(as_source(data)), model.card.preprocessing
    channels = preprocess(WorkingView.of(found.load(found.cases[-1])[0], settings), settings)
    for channel, each in zip(channels, settings.normalisation, strict=True):
        if isinstance(each, Window):
            channel[:] = channel * each.std + each.mean
    return np.moveaxis(channels, 0, -1)


def at_size(array: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Its middle, or it mirrored outwards."""
    array = array[
        tuple(slice(max(old - new, 0) // 2, None) for old, new in zip(array.shape, size, strict=False))
    ]
    extra = [(0, max(new - old, 0)) for old, new in zip(array.shape, size, strict=False)]
    return np.ascontiguousarray(np.pad(array, [*extra, (0, 0)], "symmetric")[tuple(map(slice, size))])


def peer_mask(model: unetkit.Model, array: np.ndarray, network: Network) -> np.ndarray:
    inputs = torch.from_numpy(array).movedim(-1, 0).contiguous().clone()
    for channel, each in zip(inputs, model.card.preprocessing.normalisation, strict=True):
        if isinstance(each, Window):
            channel.clamp_(each.low, each.high).sub_(each.mean).div_(each.std)
        else:
            channel.sub_(channel.mean()).div_(channel.std())
    with torch.inference_mode():
        logits = network(inputs[None])[0]
    return (logits.max(0).indices if model.card.softmax else logits > 0).numpy()


def windowed(network: Network, window: tuple[int, ...], batch: int) -> Network:
    return lambda inputs: sliding_window_inference(inputs, window, batch, network)


def settings(who: str, model: unetkit.Model, size: tuple[int, ...], exported: Path) -> list[Network]:
    """Those of a peer, of which the fastest counts."""
    network, window = model.network, peer_window(model, size)
    # A network that pools over its input gives its result only on windows of its training size.
    pools = network.halo is None
    if who == DEFAULTS:
        return [windowed(network, window, 1)]
    if who == TUNED:
        choices = [(window, 4), (window, 16)] if pools else [(each, 1) for each in {size, window}]
        return [windowed(tuned(network), *choice) for choice in choices]
    run = in_onnx_runtime(exported) if who == ORT else in_openvino(exported)
    return [windowed(run, window, 16) if pools else run]


def peer_window(model: unetkit.Model, size: tuple[int, ...]) -> tuple[int, ...]:
    if model.network.halo is None:
        return model.card.patch
    return tuple(min(side, WINDOWS[len(size)]) for side in size)


def tuned(network: torch.nn.Module) -> Network:
    layout = torch.channels_last if network.spec.spatial_dims == 2 else torch.channels_last_3d
    network.to(memory_format=layout)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())
    return autocast(lambda inputs: network(inputs.contiguous(memory_format=layout)))


def export_plainly(model: unetkit.Model, size: tuple[int, ...], path: Path) -> None:
    """At the one size that it will meet, which suits the runtimes best."""
    network, free_batch = model.network, {}
    if network.halo is None:
        size, free_batch = model.card.patch, {"dynamic_axes": {"x": [0]}}
    with warnings.catch_warnings(action="ignore"):
        inputs = torch.zeros(1, network.spec.in_channels, *size)
        torch.onnx.export(network, (inputs,), path, input_names=["x"], dynamo=False, **free_batch)


def in_onnx_runtime(path: Path) -> Network:
    session = onnxruntime.InferenceSession(path)
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def in_openvino(path: Path) -> Network:
    compiled = import_openvino().Core().compile_model(path, "CPU")
    return lambda x: torch.from_numpy(compiled(x.numpy(), share_inputs=True)[0])


def contender_seconds(who: str, model: unetkit.Model, image: unetkit.Image, exported: Path) -> float:
    logging.disable(logging.WARNING)  # that the mirrored inputs are unlike the training cases
    if who not in PEERS:
        return seconds(partial(model.predict, image, device="cpu"))
    networks = settings(who, model, image.array.shape[:-1], exported)
    return min(seconds(partial(peer_mask, model, image.array, each)) for each in networks)


def alone(work: Callable[..., float], *arguments: object) -> float:
    """In a process of its own. What one contender leaves in the heap spares the next its page faults."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result()


def share_that_differs(model: unetkit.Model, image: unetkit.Image) -> float:
    """From the same pipeline in PyTorch, in float32."""
    exact = TorchRuntime(
        model.card, model.network, Machine(torch.device("cpu"), torch.float32), RUNTIME_BYTES
    )
    reference = model.run(image, Predictor(model.card, [exact])).mask.array
    differs = model.predict(image, device="cpu").array != reference
    return float(differs.reshape(*image.array.shape[:-1], -1).any(-1).mean())


def measure(run: Path, data: Path, peak: float, out: Path) -> list[dict]:
    model = unetkit.load(run)
    optimized = unetkit.optimize(model, data, out / f"{run.name}.safetensors", overwrite=True)
    name, spec = f"{model.card.network.architecture} {model.card.network.spatial_dims}D", model.card.network
    print(f"{name}: {optimized.chosen.name}, Dice change {-optimized.chosen.loss(optimized.original):+.4f}")
    case, rows = example(model, data), []
    ours, exported = {OURS: bare(model), OPTIMIZED: bare(optimized.model)}, out / "plain.onnx"
    for size in SIZES[spec.spatial_dims]:
        image = unetkit.Image(at_size(case, size), "zyx"[-len(size) :] + "c")
        export_plainly(model, size, exported)
        contenders = ours | dict.fromkeys(PEERS, model)
        times = {
            who: alone(contender_seconds, who, each, image, exported) for who, each in contenders.items()
        }
        share = cost(spec, size).flops / times[OURS] / peak
        facts = {"Network": name, "Input": "×".join(map(str, size))}
        checks = {
            "Share of peak": f"{share:.0%}",
            "Voxels that differ": f"{share_that_differs(ours[OURS], image):.3%}",
        }
        rows.append({"facts": facts, "times": times, "checks": checks})
    return rows


def report(rows: list[dict], peak: float) -> None:
    def milliseconds(row: dict) -> dict[str, str]:
        return {who: f"{1000 * time:,.{int(time < 0.02)}f}" for who, time in row["times"].items()}

    def ratio(who: str, peer: str, chosen: list[dict]) -> str:
        return f"{statistics.geometric_mean(row['times'][peer] / row['times'][who] for row in chosen):.1f}×"

    title = f"Milliseconds. The peak is {peak / 1e9:.0f} GFLOP/s in {compiling.precision()}."
    runs.table(title, [row["facts"] | milliseconds(row) | row["checks"] for row in rows])
    parts = {"small": rows[::2], "large": rows[1::2], "both": rows}
    means = [
        {"": who, "Inputs": part} | {peer: ratio(who, peer, chosen) for peer in PEERS}
        for who in (OURS, OPTIMIZED)
        for part, chosen in parts.items()
    ]
    runs.table("How many times as fast, as a geometric mean", means)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", nargs=2, type=Path, action="append", required=True, metavar=("RUN", "DATA")
    )
    parser.add_argument("--out", type=Path, default=Path("runs"), help="for the optimized models")
    logging.disable(logging.WARNING)
    multiprocessing.set_forkserver_preload(["monai.inferers", "onnxruntime"])
    options, peak = parser.parse_args(), peak_flops()
    report([row for run, data in options.model for row in measure(run, data, peak, options.out)], peak)


if __name__ == "__main__":
    main()
