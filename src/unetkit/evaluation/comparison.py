"""Several models that were trained and scored on the same cases."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.evaluation.scores import Scores
from unetkit.findings import Finding
from unetkit.metrics.statistics.bootstrap import Estimate, paired_difference


@dataclass(frozen=True)
class ComparedModel:
    name: str
    scores: Scores
    parameters: int
    flops: float
    predict_seconds: float


class Comparison:
    def __init__(self, entries: Iterable[ComparedModel]) -> None:
        self.entries = list(entries)
        self.best = max(self.entries, key=lambda entry: entry.scores.mean["dice"] or 0)
        for entry in self.entries:
            if sorted(_names(entry)) != sorted(_names(self.best)):
                found = (
                    f"{entry.name} and {self.best.name} were scored on different cases, so they cannot be "
                    "compared."
                )
                raise UnetkitError(Finding("different_cases", found, "Give them the same split."))

    def rows(self) -> list[dict[str, Any]]:
        """Return a row for each model, in the order given. `difference` is its Dice minus the best Dice."""
        return [self._row(entry) for entry in self.entries]

    def to_dict(self) -> dict[str, Any]:
        scores = {entry.name: entry.scores.to_dict() for entry in self.entries}
        return {"best": self.best.name, "models": self.rows(), "scores": scores}

    def _row(self, entry: ComparedModel) -> dict[str, Any]:
        estimates = {"dice": entry.scores.estimates["dice"], "difference": self._difference(entry)}
        if "object_f1" in entry.scores.estimates:
            estimates["object_f1"] = entry.scores.estimates["object_f1"]
        row: dict[str, Any] = {"model": entry.name}
        for key, estimate in estimates.items():
            row |= estimate.columns(key)
        costs = {"gflops": entry.flops / 1e9, "predict_seconds": entry.predict_seconds}
        return row | {"parameters": entry.parameters} | costs

    def _difference(self, entry: ComparedModel) -> Estimate:
        if entry is self.best:
            return Estimate(0.0)
        groups = [self.best.scores.groups[index] for index in np.argsort(_names(self.best))]
        return paired_difference(_dice_by_name(entry), _dice_by_name(self.best), groups)


def _names(entry: ComparedModel) -> list[str]:
    return [case.name for case in entry.scores.cases]


def _dice_by_name(entry: ComparedModel) -> np.ndarray:
    table = np.column_stack([entry.scores.values("dice", name) for name in entry.scores.class_names])
    return table[np.argsort(_names(entry))]
