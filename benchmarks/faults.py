"""Kill training and prediction at random moments, and fill the disk. Nothing may be corrupt or differ.

python benchmarks/faults.py [KILLS]

The full disk is a small tmpfs, which needs Linux and root.
"""

import csv
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import yaml

import unetkit
from unetkit.api.phantoms import write_phantoms
from unetkit.training import loop
from unetkit.training.storage.checkpoint import Checkpoint

TINY = {"network": {"widths": [8, 16], "dropout": 0.1}, "training": {"patch": [32, 32], "batch": 4}}
RECIPES = [
    {"model": "unet", "steps": 60},
    {"model": "u3+gan", "steps": 20},
    {"model": "unet", "steps": 60, "folds": 2},
]
READERS: dict[str, Callable[[Path], object]] = {
    "model.safetensors": unetkit.load,
    "checkpoint.safetensors": Checkpoint.read,
    ".png": unetkit.read,
    ".tif": unetkit.read,
    ".json": lambda path: json.loads(path.read_text()),
    ".yaml": lambda path: yaml.safe_load(path.read_text())["prediction"]["mean_of_levels"],
    ".csv": lambda path: np.array(list(csv.reader(path.read_text().splitlines()))),  # ragged rows raise
    ".html": lambda path: path.read_text().rindex("</html>"),
}
# Each job forks from a server that has done the imports, so that kills land in the work.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["unetkit.api.train", "unetkit.api.predict", "torch._dynamo", "scipy.ndimage", "tensorboardX"]
)
FAILED_CLEANLY = 3


def work(name: str, arguments: tuple, options: dict) -> None:
    torch.set_num_threads(1)
    loop.CHECKPOINT_SECONDS = 0.05  # so that many kills land in a write
    try:
        getattr(unetkit, name)(*arguments, **options)
    except unetkit.UnetkitError as error:
        sys.exit(FAILED_CLEANLY if "No space left" in str(error) else str(error))


def launch(job: tuple, kill_after: float | None = None) -> int | None:
    process = CONTEXT.Process(target=work, args=job)
    process.start()
    process.join(kill_after)
    process.kill()
    process.join()
    return process.exitcode


def check_files(folder: Path) -> int:
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".partial-")]
    readable = [(path, read) for path in files if (read := READERS.get(path.name, READERS.get(path.suffix)))]
    for path, read in readable:
        read(path)
    return len(readable)


def results(folder: Path) -> dict[str, bytes]:
    patterns = ("model.safetensors", "[!.]*.png", "probabilities/[!.]*", "review.csv")
    return {
        str(path.relative_to(folder)): path.read_bytes() for each in patterns for path in folder.glob(each)
    }


class Trial:
    """One job, with what it gives when nothing goes wrong."""

    def __init__(self, job: Callable[[Path], tuple], reference: Path) -> None:
        self.job, began = job, time.perf_counter()
        assert launch(job(reference)) == 0
        self.seconds, self.expected = time.perf_counter() - began, results(reference)
        assert self.expected

    def finish(self, folder: Path) -> None:
        assert launch(self.job(folder)) == 0
        assert results(folder) == self.expected, f"{folder} differs from an undisturbed run"
        shutil.rmtree(folder)


def kill(trials: list[Trial], root: Path, wanted: int) -> None:
    rng, kills, files, finished = np.random.default_rng(0), 0, 0, 0
    while kills < wanted:
        trial, folder = trials[finished % len(trials)], root / "killed"
        for _ in range(min(3, wanted - kills)):
            status = launch(trial.job(folder), rng.uniform(0.05, 0.9) * trial.seconds)
            assert status in (0, -signal.SIGKILL)
            kills, files = kills + (status != 0), files + check_files(folder)
        trial.finish(folder)
        finished += 1
    print(f"{kills} kills: all {files} files read whole, and all {finished} jobs ended bit for bit the same.")


def fill_disk(trials: list[Trial], disk: Path) -> None:
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    try:
        failures = 0
        for trial in trials:
            for free_kb in (0, 20, 150, 260):
                (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 1024 * free_kb))
                status = launch(trial.job(disk / "out"))
                assert status in (0, FAILED_CLEANLY)
                failures += status != 0
                check_files(disk / "out")
                (disk / "filler").unlink()
                trial.finish(disk / "out")
        assert failures
        print(f"{failures} full disks: each a clear error, no corrupt file, and the same result once freed.")
    finally:
        subprocess.run(["umount", disk], check=True)


def main(kills: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_phantoms(root / "data", 24, np.random.default_rng(0), size=96)
        launch(("check", (root / "data", root / "check"), {}))  # starts the server, outside any timing
        trials = [
            Trial(
                lambda out, r=recipe: ("train", (root / "data", out), r | {"config": TINY, "resume": True}),
                root / str(n),
            )
            for n, recipe in enumerate(RECIPES)
        ]
        inputs = (root / "0", root / "data" / "images")
        trials.append(Trial(lambda out: ("predict", (*inputs, out), {"probabilities": True}), root / "masks"))
        kill(trials, root, kills)
        if sys.platform == "linux" and os.geteuid() == 0:
            fill_disk(trials, root / "disk")
        else:
            print("The full disk was not tried: mounting one needs Linux and root.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
