"""Test Dice of unetkit and its peers, given the same train/, cores and wall clock, by one scorer.

By default each peer has 10 minutes, and unetkit 1 minute with three seeds and 10 minutes with one. Each
result is stored when it is finished, and is not repeated on the same kind of machine. Keep the machine quiet.
"""

import argparse
import csv
import json
import platform
import re
import shutil
import sys
import traceback
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import peers_nnunet
import peers_pipeline
import peers_results
import runs
import torch
from peers_results import LONG, PIPELINES, SETS, SHORT, TITLES, Results, duration
from scipy.stats import spearmanr

import unetkit
from unetkit.planning.time_budget import parse_seconds

LIBRARIES = {
    "unetkit": ("unetkit", "timm", "torch"),
    "nnunet": peers_nnunet.LIBRARIES,
} | peers_pipeline.LIBRARIES
MERGES = {"liver": ("--merge", "liver=1,2", "--merge", "tumour=2")}
FEWEST_CASES_TO_RANK = 8


@dataclass(frozen=True)
class Trial:
    set: str
    contender: str
    budget_seconds: float
    seed: int
    machine: str

    def __str__(self) -> str:
        return f"{self.set}-{self.contender}-{duration(self.budget_seconds)}-seed{self.seed}"

    def folder(self, out: Path) -> Path:
        return out / "accuracy" / "-".join(re.findall(r"\w+", self.machine)) / str(self)

    def made(self, result: dict) -> bool:
        return vars(self).items() <= result.items()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, {"nargs": "+", "choices": list(TITLES)}
    add(
        "data",
        type=Path,
        nargs="?",
        help="has a folder for each set; without it, only reports what is stored",
    )
    add("sets", nargs="*", default=SETS, help=f"any of {', '.join(SETS)}")
    add("--contenders", **names, default=list(TITLES), help="monai and smp each run on their own sets")
    add("--time", nargs="+", type=parse_seconds, help="budgets, such as 1m 30m")
    add("--seeds", nargs="+", type=int)
    add("--redo", **names, default=[], help="first forget these contenders' results among the chosen runs")
    add("--plot", type=Path, help="draw Dice against time in this SVG or PNG")
    add("--results", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    add(
        "--out", type=Path, default=Path("runs"), help="models, masks and logs; a finished training is reused"
    )
    options = parser.parse_args()
    for name in options.sets if options.data else ():
        if name not in SETS or not all((options.data / name / part).is_dir() for part in ("train", "test")):
            parser.error(f"{options.data / name} must be one of {', '.join(SETS)}, with train/ and test/")
    return options


def this_machine() -> str:
    """The kind of processor and the cores in use. A virtual machine's model name alone is too vague."""
    processor, listing = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    lines = (line.partition(":") for line in (listing.read_text().splitlines() if listing.exists() else []))
    fields = {key.strip(): value.strip() for key, _, value in lines}
    if {"model name", "cpu family", "model"} <= fields.keys():
        processor = f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return f"{processor}, {torch.get_num_threads()} cores, {'bf16' if peers_pipeline.BF16 else 'no bf16'}"


def chosen_trials(options: argparse.Namespace) -> list[Trial]:
    machine = this_machine()
    trials = (
        Trial(name, contender, budget, seed, machine)
        for contender in options.contenders
        for budget in options.time or ((SHORT, LONG) if contender == "unetkit" else (LONG,))
        for name in options.sets
        for seed in options.seeds or ((0, 1, 2) if (contender, budget) == ("unetkit", SHORT) else (0,))
        if contender in (peers_results.contenders(name) if name in PIPELINES else ["unetkit"])
    )
    return list(dict.fromkeys(trials))


def run_unetkit(trial: Trial, data: Path, run: Path) -> tuple[dict, Path]:
    options = "--time", duration(trial.budget_seconds), "--seed", trial.seed, "--device", "cpu"
    seconds = runs.train(data / "train", run, *options)
    training = {
        "wall_seconds": round(seconds, 1),
        "steps": unetkit.load(run).card.steps,
        "settings": "defaults",
    }
    return training, runs.predict(run, data / "test")


def run_peer(trial: Trial, data: Path, run: Path) -> tuple[dict, Path]:
    peer = peers_nnunet if trial.contender == "nnunet" else peers_pipeline
    stamp, masks = run.with_suffix(".seconds"), run.with_suffix(".masks")
    if not stamp.exists():
        stamp.write_text(str(peer.train(trial.set, data / "train", run, trial.budget_seconds, trial.seed)))
    peer.predict(trial.set, data / "test", run, masks)
    training = json.loads((run / "training.json").read_text())
    return {"wall_seconds": round(float(stamp.read_text()), 1), **training}, masks


def kept_scores(name: str, scores: dict) -> dict:
    sources = {"dice": (scores["classes"]["liver"] if name == "liver" else scores["mean"], "dice")}
    if name == "liver":
        sources["tumour_dice"] = scores["classes"]["tumour"], "dice"
    if name in ("nuclei", "cells"):
        sources["object_f1"] = scores["mean"], "object_f1"
    if name == "cells":
        predicted, true = (
            sum(case[key] for case in scores["cases"]) for key in ("predicted_objects", "truth_objects")
        )
        sources["count_ratio"] = {"ratio": predicted / true}, "ratio"
    if name == "headneck":
        sources["worst_class_dice"] = min(scores["classes"].values(), key=lambda each: each["dice"]), "dice"
    return {
        kept + end: None if (value := source.get(metric + end)) is None else round(value, 5)
        for kept, (source, metric) in sources.items()
        for end in ("", "_low", "_high")
    }


def review_order(masks: Path, cases: list[dict]) -> dict:
    """How well `predict`'s uncertainty finds the worst cases."""
    if len(cases) < FEWEST_CASES_TO_RANK:
        return {"cases": len(cases)}
    with (masks / "review.csv").open() as file:
        doubt = {row["case"]: float(row["uncertainty"]) for row in csv.DictReader(file)}
    dice = {case["name"]: case["dice"] for case in cases}
    quarter = len(dice) // 4
    flagged = set(sorted(dice, key=lambda case: -doubt[case])[:quarter])
    return {
        "cases": len(dice),
        "correlation": round(
            float(spearmanr([doubt[case] for case in dice], list(dice.values())).statistic), 3
        ),
        "worst_quarter_found": len(flagged & set(sorted(dice, key=dice.get)[:quarter])),
    }


def measure(trial: Trial, data: Path, folder: Path) -> dict:
    run = folder / "run"
    if not run.with_suffix(".seconds").exists():  # what a broken training left would give the next a start
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    training, masks = (run_unetkit if trial.contender == "unetkit" else run_peer)(trial, data, run)
    scores = runs.evaluate(masks, data / "test", *MERGES.get(trial.set, ()))
    result = vars(trial) | training | {"scores": kept_scores(trial.set, scores)}
    if trial.contender == "unetkit":
        result["review"] = review_order(masks, scores["cases"])
    return result | {"versions": {library: version(library) for library in LIBRARIES[trial.contender]}}


def run_missing(options: argparse.Namespace) -> list[Trial]:
    """Gives the trials that failed, each of which leaves the others to go on."""
    trials, stored, failed = chosen_trials(options), peers_results.load(options.results), []
    for trial in trials:
        if trial.contender in options.redo:
            shutil.rmtree(trial.folder(options.out), ignore_errors=True)
            stored = [result for result in stored if not trial.made(result)]
            peers_results.save(options.results, stored)
    missing = [trial for trial in trials if not any(map(trial.made, stored))]
    for index, trial in enumerate(missing):
        minutes = sum(later.budget_seconds for later in missing[index:]) / 60
        print(f"{trial} on {trial.machine}; {minutes:.0f} minutes of training to go", file=sys.stderr)
        try:
            result = measure(trial, options.data / trial.set, trial.folder(options.out))
        except Exception:
            traceback.print_exc()
            failed.append(trial)
        else:
            peers_results.save(options.results, [*peers_results.load(options.results), result])
            print(json.dumps(result, ensure_ascii=False), file=sys.stderr)
    return failed


def main() -> None:
    options = arguments()
    failed = run_missing(options) if options.data else []
    stored = peers_results.load(options.results)
    machines = list(dict.fromkeys(result["machine"] for result in reversed(stored))) or [this_machine()]
    for machine in machines:
        Results(stored, machine).print_tables()
    if options.plot:
        Results(stored, machines[0]).plot(options.plot)  # the machine of the latest result
    if failed:
        sys.exit(f"Failed: {', '.join(map(str, failed))}. The same command tries them again.")


if __name__ == "__main__":
    main()
