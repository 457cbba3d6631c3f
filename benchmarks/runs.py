"""What the benchmarks share: the installed command, the data sets' layout and Markdown tables."""

import argparse
import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import yaml


def arguments(description: str | None, choices: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds a folder for each set, with train/ and test/")
    parser.add_argument("parts", nargs="*", default=choices, help=f"any of {', '.join(choices)}")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="finished runs here are not repeated")
    return parser.parse_args()


def command(*words: object) -> str:
    call = [sys.executable, "-m", "unetkit", *map(str, words)]
    return subprocess.run(call, check=True, stdout=subprocess.PIPE, text=True).stdout


def in_fresh_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def train(data: Path, run: Path, *options: object, plan: dict | None = None) -> float:
    """The command's wall clock."""
    stamp = run.with_name(f"{run.name}.seconds")
    if not stamp.exists():
        run.parent.mkdir(parents=True, exist_ok=True)
        if plan:
            config = run.with_name(f"{run.name}.yaml")
            config.write_text(yaml.safe_dump(plan))
            options = (*options, "--config", config)
        began = time.perf_counter()
        command("train", data, "--out", run, *options)
        stamp.write_text(str(time.perf_counter() - began))
    return float(stamp.read_text())


def predict(model: Path, test: Path, *options: object) -> Path:
    masks = model.with_name(f"{model.name}.masks")
    command("predict", model, test, "--out", masks, *options)
    return masks


def evaluate(masks: Path, truth: Path, *options: object) -> dict:
    return json.loads(command("evaluate", masks, truth, "--json", *options))


def validation(run: Path) -> dict:
    return json.loads((run / "validation.json").read_text())


def table(title: str, rows: list[dict]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.3f}"
        return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([cell(row.get(name)) for name in columns] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def with_interval(scores: dict, metric: str, sign: str = "") -> str:
    value, low, high = (scores.get(metric + end) for end in ("", "_low", "_high"))
    return f"{value:{sign}.3f}" + ("" if low is None else f" [{low:{sign}.3f}, {high:{sign}.3f}]")
