"""The stored results of the accuracy benchmark, and the tables and the plot that are made from them."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import mean

import runs

from unetkit import atomic

# Each set's hand-written pipeline, and its scores besides Dice.
PIPELINES = {
    "chase": "monai",
    "nuclei": "monai",
    "isic": "smp",
    "kvasir": "smp",
    "hippocampus": "monai",
    "liver": "monai",
}
SETS = [*PIPELINES, "headneck", "heart", "cells"]  # the last three have no peer's pipeline
FURTHER_SCORES = {
    "nuclei": {"object_f1": "object F1"},
    "liver": {"tumour_dice": "tumour Dice"},
    "headneck": {"worst_class_dice": "its worst class"},
    "cells": {"object_f1": "object F1", "count_ratio": "predicted over true count"},
}
TITLES = {"unetkit": "unetkit", "monai": "MONAI", "smp": "SMP", "nnunet": "nnU-Net"}
SHORT, LONG = 60, 600  # seconds
MISSING = "missing"


def load(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()] if file.exists() else []


def save(file: Path, results: list[dict]) -> None:
    atomic.write_text(file, "".join(json.dumps(result, ensure_ascii=False) + "\n" for result in results))


def contenders(name: str) -> tuple[str, ...]:
    return "unetkit", PIPELINES.get(name, "monai"), "nnunet"


def duration(seconds: float) -> str:
    return f"{seconds:g}s" if seconds % 60 else f"{seconds / 60:g}m"


class Results:
    """Those of one machine: no table or plot compares across machines."""

    def __init__(self, results: list[dict], machine: str) -> None:
        self.machine = machine
        self._groups = defaultdict(list)
        for result in sorted(results, key=lambda result: result["seed"]):
            if result["machine"] == machine:
                self._groups[result["set"], result["contender"], result["budget_seconds"]].append(result)

    def seeds(self, name: str, contender: str, budget: float) -> list[dict]:
        return self._groups.get((name, contender, budget), [])

    def values(self, name: str, contender: str, budget: float, score: str = "dice") -> list[float]:
        found = (result["scores"][score] for result in self.seeds(name, contender, budget))
        return [value for value in found if value is not None]

    def budgets(self, name: str, contender: str) -> list[float]:
        return sorted(key[2] for key in self._groups if key[:2] == (name, contender))

    def print_tables(self) -> None:
        print(f"\n## {self.machine}")
        legend = "[95% interval over the test cases] of one run, or the mean (least to most) of several seeds"
        runs.table(f"Test Dice: {legend}", self._score_rows())
        runs.table("Against the best peer", [self._verdict(name) for name in PIPELINES])
        runs.table("Runs", self._run_rows())
        runs.table("Review order", [self._review(name) for name in SETS])

    def _score_rows(self) -> list[dict]:
        roles = ("unetkit", "MONAI or SMP", "nnU-Net")
        columns = {(0, SHORT), (0, LONG), (1, LONG), (2, LONG)}
        columns |= {(contenders(name).index(contender), budget) for name, contender, budget in self._groups}
        return [
            {"Set": name if score == "dice" else f"{name}, {title}"}
            | {
                f"{roles[role]}, {duration(budget)}": self._cell(name, contenders(name)[role], budget, score)
                for role, budget in sorted(columns)
            }
            for name in SETS
            for score, title in ({"dice": "Dice"} | FURTHER_SCORES.get(name, {})).items()
        ]

    def _cell(self, name: str, contender: str, budget: float, score: str = "dice") -> str:
        values, seeds = self.values(name, contender, budget, score), self.seeds(name, contender, budget)
        if not values:
            return MISSING
        if len(seeds) == 1:
            return runs.with_interval(seeds[0]["scores"], score)
        return f"{mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"

    def _verdict(self, name: str) -> dict:
        peers = contenders(name)[1:]
        scores = {peer: mean(values) for peer in peers if (values := self.values(name, peer, LONG))}
        ours = self.values(name, "unetkit", SHORT)
        best = difference = reached = MISSING
        if scores:
            peer = max(scores, key=scores.get)
            absent = "".join(f" ({TITLES[other]} is {MISSING})" for other in peers if other not in scores)
            best = f"{TITLES[peer]}, {scores[peer]:.3f}{absent}"
        if scores and ours:
            difference = f"{mean(ours) - scores[peer]:+.3f}"
            seeds = f"{sum(value >= scores[peer] for value in ours)} of {len(ours)} seeds"
            reached = f"{'yes' if mean(ours) >= scores[peer] else 'no'} ({seeds})"
        return {
            "Set": name,
            f"Best peer at {duration(LONG)}": best,
            f"unetkit at {duration(SHORT)}": self._cell(name, "unetkit", SHORT),
            "Difference": difference,
            "Reached": reached,
        }

    def _run_rows(self) -> list[dict]:
        return [
            {
                "Set": name,
                "Contender": TITLES[contender],
                "Budget": duration(budget),
                "Seeds": len(seeds := self.seeds(name, contender, budget)),
                "Wall clock": f"{mean(result['wall_seconds'] for result in seeds):.0f} s",
                "Steps": round(mean(result["steps"] for result in seeds)),
                "Settings": seeds[0]["settings"],
            }
            for name in SETS
            for contender in contenders(name)
            for budget in self.budgets(name, contender)
        ]

    def _review(self, name: str) -> dict:
        """Of the first seed at the shortest budget."""
        budgets = self.budgets(name, "unetkit")
        if not budgets:
            return {"Set": name, "Budget": MISSING}
        review = self.seeds(name, "unetkit", budgets[0])[0]["review"]
        row = {"Set": name, "Budget": duration(budgets[0]), "Cases": review["cases"]}
        if "correlation" not in review:
            return row | {"Rank correlation": "too few cases"}
        found = f"{review['worst_quarter_found']} of {review['cases'] // 4}"
        return row | {"Rank correlation": review["correlation"], "Worst quarter found": found}

    def plot(self, file: Path) -> None:
        import matplotlib
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 5.2), layout="constrained")
        for name, axes in zip(PIPELINES, figure.subplots(2, 3).flat, strict=True):
            self._draw(name, axes)
        figure.supxlabel(f"Wall clock of training on {self.machine}. Bars span the seeds.", size="medium")
        figure.supylabel("Test Dice", size="medium")
        style = {"svg.fonttype": "none", "svg.hashsalt": "accuracy"}  # small, and the same each time
        with matplotlib.rc_context(style), atomic.atomic_path(file) as partial:
            figure.savefig(partial, metadata={"Date": None})

    def _draw(self, name: str, axes) -> None:
        ticks = sorted({SHORT, LONG, *(budget for _, _, budget in self._groups)})
        drawn = {}
        for contender, style in zip(contenders(name), ("C0o-", "C1s-", "C2^-"), strict=True):
            budgets = self.budgets(name, contender)
            values = [self.values(name, contender, budget) for budget in budgets]
            times = [
                mean(run["wall_seconds"] for run in self.seeds(name, contender, each)) for each in budgets
            ]
            drawn[contender] = dice = [mean(each) for each in values]
            label = f"{TITLES[contender]} {', '.join(f'{each:.3f}' for each in dice) or MISSING}"
            axes.plot(times, dice, style, label=label)
            axes.vlines(
                times, [min(each) for each in values], [max(each) for each in values], color=style[:2]
            )
        # A peer that is far behind would flatten the rest; the legend still gives its score.
        floor = min(drawn["unetkit"], default=0) - 0.02
        near = [value for dice in drawn.values() for value in dice if value > floor]
        axes.set_ylim((min(near) - 0.03, min(max(near) + 0.015, 1)) if near else (0, 1))
        axes.set(title=name, xscale="log", xlim=(ticks[0] / 1.5, ticks[-1] * 1.5))
        axes.set_xticks(ticks, [duration(tick) for tick in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small", loc="lower right")
