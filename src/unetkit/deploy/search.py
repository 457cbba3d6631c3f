"""The search of `optimize`: the fastest candidate whose Dice stays within the tolerance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from unetkit.dataset.dataset import Dataset
from unetkit.deploy import candidates
from unetkit.deploy.trials import Bench, Trial
from unetkit.inference.model import Model

_SAME_SPEED = 1.05  # within this factor, the smaller file wins
_BEST_INT8_GAIN = 2.0


@dataclass(frozen=True)
class Optimized:
    """The result of `optimize`: the model that was written, and every candidate that was tried."""

    model: Model
    original: Trial
    chosen: Trial
    trials: list[Trial]

    @property
    def speed_up(self) -> float:
        """How many times as fast the chosen network is on this machine."""
        return self.original.seconds / self.chosen.seconds

    def trial_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "candidate": trial.name,
                "speed": f"{self.original.seconds / trial.seconds:.2f}×",
                "weights": f"{trial.weight_bytes / 1e6:.2f} MB",
                "worst Dice change": f"{-trial.loss(self.original) + 0:+.4f}",
                "chosen": trial is self.chosen,
            }
            for trial in self.trials
        ]

    def class_rows(self) -> list[dict[str, Any]]:
        before, after = self.original.scores.classes, self.chosen.scores.classes
        return [
            {
                "class": name,
                "score": label,
                "before": f"{old:.4f}",
                "after": f"{new:.4f}",
                "change": f"{new - old:+.4f}",
            }
            for name in before
            for metric, label in (("dice", "Dice"), ("object_f1", "Object F1"))
            if (old := before[name].get(metric)) is not None and (new := after[name].get(metric)) is not None
        ]


def fastest_form(model: Model, dataset: Dataset, tolerance: float) -> Optimized:
    """Return the fastest form of `model` in which no class loses more than `tolerance` of its Dice."""
    trials = list(_trials(Bench(model, dataset), model, tolerance))
    allowed = [trial for trial in trials if trial.loss(trials[0]) <= tolerance]
    least = min(trial.seconds for trial in allowed)
    fastest = (trial for trial in allowed if trial.seconds <= _SAME_SPEED * least)
    chosen = min(fastest, key=lambda trial: trial.weight_bytes)
    card = chosen.model.card.model_copy(update={"validation_dice": chosen.dice})
    return Optimized(Model(card, chosen.model.members), trials[0], chosen, trials)


def _trials(bench: Bench, model: Model, tolerance: float) -> Iterator[Trial]:
    """Try the original and its pruned forms. Quantise each accepted one, until a result is accepted too."""
    yield (original := bench.trial("original", model))
    forms = [bench.trial(name, form) for name, form in candidates.pruned_forms(model)]
    yield from forms
    best = math.inf
    for form in sorted([original, *forms], key=lambda trial: trial.seconds):
        if form.loss(original) > tolerance or form.seconds > _BEST_INT8_GAIN * best:
            continue
        best = min(best, form.seconds)
        for name, candidate in candidates.int8_forms(form.model, bench.patches):
            yield (trial := bench.trial(name if form is original else f"{form.name}, {name}", candidate))
            if trial.loss(original) <= tolerance:
                best = min(best, trial.seconds)
                break
