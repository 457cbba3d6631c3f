"""Make a model faster and smaller, as far as its Dice on unseen cases allows."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.api.out_folder import check_free
from unetkit.config.model_metadata import MODEL_FILE
from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import DataSource, as_source
from unetkit.deploy import calibration, candidates
from unetkit.errors import UnetkitError, raise_faults
from unetkit.evaluation.scores import Scores, score_case
from unetkit.inference.model import Model, load
from unetkit.inference.predictor import RUNTIME_BYTES, Predictor
from unetkit.labels.scheme import LabelScheme
from unetkit.progress import track
from unetkit.runtime.interface import Runtime
from unetkit.runtime.select import open_runtimes
from unetkit.training.fine_tuning import evidence_of

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
_CALIBRATION_CASES = 16
_TIMINGS = 5
_SAME_SPEED = 1.05  # within this, the smaller file wins
_BEST_INT8_GAIN = 2.0


@dataclass(frozen=True)
class Trial:
    name: str
    model: Model
    scores: Scores
    seconds: float  # of the network alone, on one batch

    @property
    def dice(self) -> dict[str, float]:
        return {name: found["dice"] or 0.0 for name, found in self.scores.classes.items()}

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for weights in self.model.members for array in weights.values())

    def loss(self, original: "Trial") -> float:
        """Of the class that loses most."""
        return max(original.dice[name] - value for name, value in self.dice.items())


@dataclass(frozen=True)
class Optimized:
    model: Model
    """As it was written."""
    original: Trial
    chosen: Trial
    trials: list[Trial]

    @property
    def speed_up(self) -> float:
        """Of the network, on this machine."""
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


def optimize(
    model: PathLike | Model,
    data: str | Path | DataSource,
    out: PathLike,
    *,
    tolerance: float = 0.002,
    overwrite: bool = False,
) -> Optimized:
    """Write the fastest pruned or int8 form of a model in which no class loses more Dice than `tolerance`.

    Dice is measured on the cases of `data` that the model never learned from, nor from their patients.
    """
    if not 0 <= tolerance < 1:
        raise UnetkitError(
            f"--tolerance is a loss of Dice, from 0 to below 1, such as 0.002. Found {tolerance}."
        )
    check_free(Path(out), overwrite)
    if not isinstance(model, Model):
        if Path(out).resolve() in (Path(model).resolve(), Path(model, MODEL_FILE).resolve()):
            raise UnetkitError(
                f"{out} is the original, which could not be got back. Give --out another name."
            )
        model = load(model)
    if candidates.is_int8(model):
        raise UnetkitError(
            "This model is int8 already, and a second loss would add to the first. Give the original."
        )
    source = as_source(data)
    source = source.model_copy(update={"axes": source.axes or model.card.preprocessing.axes})
    found = load_dataset(source, model=evidence_of(model.card))
    raise_faults(found.faults)
    _check_classes(model.card.labels, found.scheme)
    bench = _Bench(model, found)
    trials = list(_trials(bench, model, tolerance))
    allowed = [trial for trial in trials if trial.loss(trials[0]) <= tolerance]
    least = min(trial.seconds for trial in allowed)
    chosen = min(
        (t for t in allowed if t.seconds <= _SAME_SPEED * least), key=lambda trial: trial.weight_bytes
    )
    result = Model(
        chosen.model.card.model_copy(update={"validation_dice": chosen.dice}), chosen.model.members
    )
    result.save(out)
    return Optimized(result, trials[0], chosen, trials)


def _trials(bench: "_Bench", model: Model, tolerance: float) -> Iterator[Trial]:
    """The original first. Each form that holds its Dice is then tried in int8, until one rung holds too."""
    yield (original := bench.trial("original", model))
    forms = [bench.trial(name, form) for name, form in candidates.pruned_forms(model)]
    yield from forms
    best = math.inf
    for form in sorted([original, *forms], key=lambda trial: trial.seconds):
        if form.loss(original) > tolerance or form.seconds > _BEST_INT8_GAIN * best:
            continue
        best = min(best, form.seconds)
        for name, rung in candidates.int8_forms(form.model, bench.patches):
            yield (trial := bench.trial(name if form is original else f"{form.name}, {name}", rung))
            if trial.loss(original) <= tolerance:
                best = min(best, trial.seconds)
                break


class _Bench:
    def __init__(self, model: Model, found: Dataset) -> None:
        self._survey, learned = found, set(model.card.learned_from)
        seen = {case.group for case in found.cases if case.digest in learned}
        self._unseen = [case for case in found.cases if case.group not in seen]
        _check_unseen(model, self._unseen)
        log.info(
            "Scoring on the %d of %d cases that the model never learned from.",
            len(self._unseen),
            len(found.cases),
        )
        # Ranges that were fitted to the scored cases would flatter them a little.
        others = [case for case in found.cases if case.group in seen] or self._unseen
        cases = others[:: math.ceil(len(others) / _CALIBRATION_CASES)]
        images = track((found.load(case)[0] for case in cases), "Calibrating", len(cases))
        self.patches = calibration.patches(model.card, _runtimes(model)[0], images, len(cases))

    def trial(self, name: str, model: Model) -> Trial:
        runtimes = _runtimes(model)
        predictor, scores = Predictor(model.card, runtimes), []
        for case in track(self._unseen, f"Trying {name}", len(self._unseen)):
            image, truth = self._survey.load(case)
            predicted = model.run(image, predictor).annotation
            scores.append(
                score_case(
                    case.name, predicted, truth, model.card.labels, None, group=case.group, detail=False
                )
            )
        return Trial(name, model, Scores(scores), self._seconds(runtimes[0]))

    def _seconds(self, runtime: Runtime) -> float:
        count = math.ceil(runtime.batch_voxels / self.patches[0][0].size)
        batch, times = np.resize(self.patches[:count], (count, *self.patches[0].shape)), []
        for _ in range(1 + _TIMINGS):
            began = time.perf_counter()
            runtime(batch)
            times.append(time.perf_counter() - began)
        return min(times)


def _runtimes(model: Model) -> list[Runtime]:
    return open_runtimes(model.card, model.members, "cpu", RUNTIME_BYTES, cached=False)


def _check_classes(own: LabelScheme, found: LabelScheme) -> None:
    if found.kind != own.kind:
        raise UnetkitError(
            f"The model finds {own.kind}, and these masks hold {found.kind}. Add --label-kind {own.kind}."
        )
    wanted, given = (each.names if each.label_kind.has_planes else each.file_values for each in (own, found))
    if wanted != given and not len(wanted) == len(given) == 1:
        raise UnetkitError(
            f"The model has the classes {list(wanted)}, and these masks have {list(given)}. "
            "Give data that is labelled as the model's was, with every class."
        )


def _check_unseen(model: Model, cases: Sequence[CaseInfo]) -> None:
    if not cases:
        folds = " Between them, an ensemble's folds learn from every case." * (len(model.members) > 1)
        raise UnetkitError(
            f"The model learned from all of these cases or their patients, so none can show a loss.{folds} "
            "Add labelled cases that it has not seen."
        )
    present = np.any([case.class_voxels[1:] for case in cases], axis=0)
    if absent := [name for name, found in zip(model.card.labels.names, present, strict=True) if not found]:
        raise UnetkitError(
            f"The {len(cases)} case(s) that the model never learned from hold no {', '.join(absent)}, so a "
            "loss there would go unseen. Add labelled cases that do."
        )
