"""`model.predict` against MONAI's sliding window: same weights, resolution and flips, side by side.

python benchmarks/predict_speed.py MODEL PICTURE     a picture model that works at native resolution
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import runs
import torch
from monai.inferers import sliding_window_inference

import unetkit
from unetkit.data.preprocess import View, preprocess
from unetkit.planning import machine

SIZES = [(1000, 1000), (1200, 1600), (2000, 2000)]
REPEATS = 3


def monai_mask(model: unetkit.Model, picture: np.ndarray, tuned: bool) -> np.ndarray:
    settings = model.card.preprocessing
    view = View.of(unetkit.Image(picture, "yxc"[: picture.ndim]), settings)
    inputs = torch.from_numpy(preprocess(view, settings))[None]
    network = model.network.to(memory_format=torch.channels_last) if tuned else model.network
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=tuned):
        return (sliding_window_inference(inputs, (512, 512), 1, network)[0, 0] > 0).numpy()


def timed(who: str, model_path: str, picture: np.ndarray) -> tuple[float, np.ndarray]:
    model = unetkit.load(model_path)
    if who == "float32":  # as on a processor without bf16
        machine._fast_dtype = lambda device: torch.float32
    times = []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        if who in ("unetkit", "float32"):
            mask = np.asarray(model.predict(picture, device="cpu")) > 0
        else:
            mask = monai_mask(model, picture, tuned=who == "tuned")
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:])), mask


def main(model: str, path: str) -> None:
    original, rows = unetkit.read(path).array, []
    for size in SIZES:
        extra = [(0, max(new - old, 0)) for new, old in zip(size, original.shape, strict=False)]
        picture = np.pad(original, [*extra, (0, 0)][: original.ndim], "symmetric")[: size[0], : size[1]]
        results = {}
        for who in ("unetkit", "float32", "defaults", "tuned"):
            # A process each, since unetkit changes how its process allocates memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                results[who] = pool.submit(timed, who, model, picture).result()
        (ours, mask), (single, _), (plain, reference), (tuned, _) = results.values()
        rows.append(
            {
                "Picture": f"{size[0]}×{size[1]}",
                "unetkit": f"{ours:.2f} s",
                "MONAI, its defaults": f"{plain:.2f} s ({plain / ours:.1f}×)",
                "MONAI, bf16 and channels-last": f"{tuned:.2f} s ({tuned / ours:.1f}×)",
                "unetkit in float32": f"{single:.2f} s ({plain / single:.1f}× against the defaults)",
                "Pixels that differ": f"{np.mean(mask != reference):.3%}",
            }
        )
    runs.table(f"Prediction on {machine.Machine.find('cpu')}", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
