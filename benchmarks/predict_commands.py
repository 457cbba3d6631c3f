"""Whole commands, start-up and files included: one picture, and test folders beside nnUNetv2_predict.

    python benchmarks/predict_commands.py DATA [picture chase liver] [--cases N] [--patience SECONDS]

Each tool predicts with the network and the resolution that it plans for itself. Their weights hardly affect
the time, so the models are barely trained. nnU-Net plans for a GPU and is slow on a few cores: `--cases`
gives both tools only the first cases of a folder, and `--patience` stops nnU-Net, which leaves a lower bound.
"""

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import peers_nnunet
import runs

STEPS, REPEATS = 200, 5
# With these, nnU-Net starts no worker processes, each of which would import torch on the same few cores.
IN_ONE_PROCESS = ("-npp", 0, "-nps", 0)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def own_model(name: str, data: Path, out: Path) -> Path:
    runs.train(data / name / "train", out / f"auto-{name}", "--steps", STEPS)
    return out / f"auto-{name}"


def own_seconds(model: Path, inputs: Path, scratch: Path) -> tuple[float, float]:
    """With an empty cache, and with a warm one."""
    os.environ["UNETKIT_CACHE"] = tempfile.mkdtemp(dir=scratch)

    def predict() -> None:
        runs.command("predict", model, inputs, "--out", tempfile.mkdtemp(dir=scratch), "--device", "cpu")

    return seconds(predict), seconds(predict, REPEATS)


def picture(options: argparse.Namespace, scratch: Path) -> None:
    first = min((options.data / "chase" / "test").glob("*.jpg"))
    cold, warm = own_seconds(own_model("chase", options.data, options.out), first, scratch)
    importing = seconds(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True), REPEATS)
    row = {"Warm cache": warm, "Empty cache": cold, "`import torch`": importing}
    runs.table("One picture of a megapixel", [{name: f"{value:.2f} s" for name, value in row.items()}])


def folder(name: str, options: argparse.Namespace, scratch: Path) -> dict[str, str]:
    run, test = options.out / f"nnunet-{name}", options.data / name / "test"
    if not (run / "training.json").exists():
        peers_nnunet.train(name, options.data / name / "train", run, seconds=1)
    inputs = peers_nnunet.write_inputs(name, test, scratch / f"{name}-nnunet")
    originals = list(peers_nnunet.SETS[name].image_files(test).values())
    for left_out in sorted(inputs.iterdir())[options.cases or len(originals) :]:
        left_out.unlink()
    (scratch / name).mkdir()
    chosen = [shutil.copy(file, scratch / name) for file in originals[: options.cases]]
    ours = own_seconds(own_model(name, options.data, options.out), scratch / name, scratch)[1]
    row = {"Folder": name, "Cases": f"{len(chosen)} of {len(originals)}", "unetkit": f"{ours:.2f} s"}
    for column, flags in {"nnU-Net": (), "nnU-Net, no mirroring": ("--disable_tta",)}.items():
        predicted = Path(tempfile.mkdtemp(dir=scratch))
        signal.alarm(options.patience)
        try:
            began, over = time.perf_counter(), ""
            peers_nnunet.nnunetv2_predict(name, run, inputs, predicted, *IN_ONE_PROCESS, *flags)
        except TimeoutError:
            over = "over "
        signal.alarm(0)
        theirs = time.perf_counter() - began
        row[column] = f"{over}{theirs:.0f} s ({over}{theirs / ours:.0f}×)"
    return row


def out_of_patience(*_: object) -> None:
    raise TimeoutError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds a folder for each set, with train/ and test/")
    parser.add_argument("parts", nargs="*", default=["picture", "chase", "liver"])
    parser.add_argument("--out", type=Path, default=Path("runs"), help="models here are not trained again")
    parser.add_argument("--cases", type=int, help="of each folder; all by default")
    parser.add_argument(
        "--patience", type=int, default=60, help="seconds for each run of nnU-Net; 0 is no limit"
    )
    options = parser.parse_args()
    signal.signal(signal.SIGALRM, out_of_patience)
    with tempfile.TemporaryDirectory() as scratch:
        if "picture" in options.parts:
            picture(options, Path(scratch))
        if rows := [folder(name, options, Path(scratch)) for name in options.parts if name != "picture"]:
            runs.table("Test folders", rows)


if __name__ == "__main__":
    main()
