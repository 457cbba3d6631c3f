"""The GPU checks, and prediction against MONAI's sliding window. It makes its own data.

It fails if a check does. With `--device cpu` it runs without a GPU, to try the script itself.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import nibabel
import numpy as np
import peers_sets  # noqa: F401  # turns the peers' telemetry off
import runs
import torch
from monai.inferers import sliding_window_inference
from scipy import ndimage

import unetkit
from unetkit.training.loop import Loop
from unetkit.util.hardware import Machine

MODELS = {"auto": 2, "unet": 2, "unet++": 2, "unet3+": 2, "dra-unet": 2, "u3+gan": 2, "unet 3D": 3}
CASE_SIDE, WINDOW_SIDE, TIMED_SIDE = {2: 256, 3: 64}, {2: 512, 3: 128}, {2: 4096, 3: 320}
LEAST_DICE, MOST_DIFFERENT, REPEATS = 0.85, 0.001, 3


def blobs(side: int, dims: int, seed: int) -> tuple[unetkit.Image, np.ndarray]:
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.standard_normal((side,) * dims, np.float32), 4)
    truth = field > field.std()
    values = truth + rng.standard_normal(field.shape, np.float32) / 3
    affine = np.eye(4)[:, [2, 1, 0, 3]] if dims == 3 else None  # slice after slice, as in a file
    return unetkit.Image(values, "zyx"[-dims:], affine, (1.0,) * dims), truth


def write_cases(folder: Path, dims: int) -> Path:
    for seed in range(6):
        image, truth = blobs(CASE_SIDE[dims], dims, seed)
        for kind, array in {"images": image.array, "labels": truth.astype(np.uint8)}.items():
            (folder / kind).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), folder / kind / f"case{seed}.nii")
    return folder


@contextmanager
def steps_must_not_wait(device: torch.device) -> Iterator[None]:
    """torch then raises at any synchronisation within a step, after the first has set things up."""
    plain = Loop._step

    def strict(loop: Loop) -> None:
        torch.cuda.set_sync_debug_mode("error" if loop.schedule.position.step else "default")
        try:
            plain(loop)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    with patch.object(Loop, "_step", strict if device.type == "cuda" else plain):
        yield


def normalised(image: unetkit.Image, device: torch.device) -> torch.Tensor:
    values = torch.from_numpy(image.array).to(device)
    return ((values - values.mean()) / values.std())[None, None]


@torch.inference_mode()
def monai_mask(network: torch.nn.Module, image: unetkit.Image, machine: Machine, tuned: bool) -> np.ndarray:
    window = (WINDOW_SIDE[image.spatial_dims],) * image.spatial_dims
    options = {"sw_batch_size": 8, "overlap": 0.125} if tuned else {"sw_batch_size": 1}
    with torch.autocast(machine.device.type, machine.dtype, tuned and machine.dtype != torch.float32):
        logits = sliding_window_inference(
            normalised(image, machine.device), window, predictor=network, **options
        )
    return (logits[0, 0] > 0).cpu().numpy()


def seconds(job: Callable[[], object]) -> float:
    """Each job ends with a mask on the host, so the device has finished."""
    times = []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def check(name: str, data: Path, run: Path, machine: Machine, steps: int) -> dict:
    dims, device = MODELS[name], str(machine.device)
    grid = {"size": None, "spacing_mm": None, "scale": [1] * dims}  # so that MONAI sees the same voxels
    began = time.perf_counter()
    with steps_must_not_wait(machine.device):
        options = {"steps": steps, "device": device, "config": {"preprocessing": grid}}
        model = unetkit.train(data, run, model=name.split()[0], **options)
    training_seconds = time.perf_counter() - began
    image, truth = blobs(CASE_SIDE[dims], dims, seed=99)
    mask = np.asarray(model.predict(image, device=device)) > 0
    dice = 2 * float(np.sum(mask & truth) / (mask.sum() + truth.sum()))
    different = float(np.mean(mask != (np.asarray(model.predict(image, device="cpu")) > 0)))
    return {
        "Model": name,
        "Training": f"{training_seconds:.0f} s",
        "Dice": dice,
        "Voxels that differ from the CPU's": f"{different:.3%}",
        "Passed": str(dice > LEAST_DICE and different < MOST_DIFFERENT),
    }


def race(name: str, run: Path, machine: Machine, shrink: int) -> dict:
    dims, model = MODELS[name], unetkit.load(run)
    image = blobs(TIMED_SIDE[dims] // shrink, dims, seed=100)[0]
    ours = seconds(lambda: model.predict(image, device=str(machine.device)))
    row = {"Model": name, "Input": "×".join(map(str, image.array.shape)), "unetkit": f"{ours:.3f} s"}
    network = model.network.to(machine.device)
    for label, tuned in {"MONAI, its defaults": False, "MONAI, tuned": True}.items():
        if tuned:
            network = network.to(memory_format=machine.memory_format(dims))
        theirs = seconds(lambda network=network, tuned=tuned: monai_mask(network, image, machine, tuned))
        row[label] = f"{theirs:.3f} s ({theirs / ours:.1f}×)"
    return row


def check_ranks(data: Path, run: Path, steps: int) -> dict:
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=gpu", "--master-addr=127.0.0.1"]
    train = ["-m", "unetkit", "train", data, "--out", run, "--steps", str(steps)]
    subprocess.run([sys.executable, *launch, *train], check=True, stdout=subprocess.DEVNULL)
    dice = runs.validation(run)["mean"]["dice"]
    return {
        "Model": f"auto on {torch.cuda.device_count()} GPUs",
        "Dice": dice,
        "Passed": str(dice > LEAST_DICE),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--shrink", type=int, default=1, help="divides the sides of the timed inputs")
    options = parser.parse_args()
    machine = Machine.find(options.device)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = {dims: write_cases(folder / f"{dims}d", dims) for dims in (2, 3)}
        checks = [
            check(name, data[MODELS[name]], folder / name, machine, options.steps) for name in options.models
        ]
        if machine.device.type == "cuda" and torch.cuda.device_count() > 1:
            checks.append(check_ranks(data[2], folder / "ranks", options.steps))
        runs.table(f"Checks on {machine}", checks)
        runs.table(
            "Prediction", [race(name, folder / name, machine, options.shrink) for name in options.models]
        )
    if failed := [row["Model"] for row in checks if row["Passed"] != "True"]:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
