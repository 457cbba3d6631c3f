"""Scoring and timing a candidate of `optimize`, on cases that the model has never seen."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unetkit import notes
from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.splitting.split import seen_groups
from unetkit.deploy import calibration
from unetkit.errors import UnetkitError
from unetkit.evaluation.scores import Scores, score_case
from unetkit.findings import Finding, option
from unetkit.inference.model import Model
from unetkit.inference.predictor import RUNTIME_BYTES, Predictor
from unetkit.labels.annotation import Annotation
from unetkit.labels.class_matching import match_classes
from unetkit.labels.options import is_placeholder
from unetkit.labels.scheme import IGNORE, LabelScheme
from unetkit.progress import track
from unetkit.runtime.interface import Runtime
from unetkit.runtime.select import open_runtimes

log = logging.getLogger(__name__)

_CALIBRATION_CASES = 16
_TIMINGS = 5


@dataclass(frozen=True)
class Trial:
    """A candidate, with its scores and its speed."""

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
        """Return the largest loss of Dice among the classes."""
        return max(original.dice[name] - value for name, value in self.dice.items())


class Bench:
    """The cases that score the candidates of a model, and the patches that calibrate and time them."""

    def __init__(self, model: Model, dataset: Dataset) -> None:
        self._dataset, self._classes = dataset, _matching_classes(model.card.labels, dataset.scheme)
        seen = seen_groups(dataset.cases, model.card.learned_from)
        self._unseen = [case for case in dataset.cases if case.group not in seen and case.can_validate]
        _check_unseen(model, self._unseen, self._classes)
        counts = len(self._unseen), len(dataset.cases)
        log.info("Scoring on the %d of %d cases that the model never learned from.", *counts)
        # Ranges that were fitted to the scored cases would raise their scores a little.
        others = [case for case in dataset.cases if case.group in seen] or self._unseen
        cases = others[:: math.ceil(len(others) / _CALIBRATION_CASES)]
        images = track((dataset.load(case)[0] for case in cases), "Calibrating", len(cases))
        self.patches = calibration.patches(model.card, _runtimes(model)[0], images, len(cases))

    def trial(self, name: str, model: Model) -> Trial:
        runtimes = _runtimes(model)
        predictor, scores = Predictor(model.card, runtimes), []
        for case in track(self._unseen, f"Trying {name}", len(self._unseen)):
            image, truth = self._dataset.load(case)
            truth = _with_classes(truth, self._classes, self._dataset.scheme)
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


def _matching_classes(own: LabelScheme, found: LabelScheme) -> list[int]:
    """Return the position of each of the model's classes among the data's."""
    if found.kind != own.kind:
        finding = f"The model finds {own.kind}, and these masks hold {found.kind}."
        raise UnetkitError(Finding("other_label_kind", finding, f"Add {option('label_kind', own.kind)}."))
    match = match_classes(own, found)
    match.refuse_conflicts("the model", "the masks")
    if not set(range(len(own.names))) <= set(match.indices):
        wanted, given = (
            list(each.file_values if all(map(is_placeholder, each.names)) else each.names)
            for each in (own, found)
        )
        finding = f"The model has the classes {wanted}, and these masks have {given}."
        raise UnetkitError(Finding("class_missing", finding, "Give data that has every class of the model."))
    for note in match.notes:
        notes.tell(note)
    if others := [name for name, index in zip(found.names, match.indices, strict=True) if index is None]:
        finding = f"The model does not know the classes {', '.join(others)}, so they count as background."
        notes.tell(Finding("class_left_out", finding))
    return [match.indices.index(index) for index in range(len(own.names))]


def _with_classes(truth: Annotation, classes: list[int], scheme: LabelScheme) -> Annotation:
    """Return an annotation that has only the classes at these positions, in this order."""
    if classes == list(range(len(scheme.names))):
        return truth
    if scheme.label_kind.has_planes:
        return replace(truth, classes=truth.classes[..., classes])
    table = np.zeros(256, np.uint8)
    table[IGNORE], table[np.add(classes, 1)] = IGNORE, np.arange(1, len(classes) + 1)
    return replace(truth, classes=table[truth.classes])


def _check_unseen(model: Model, cases: Sequence[CaseInfo], classes: list[int]) -> None:
    if not cases:
        folds = " Between them, an ensemble's folds learn from every case." * (len(model.members) > 1)
        finding = (
            "The model learned from all of these cases or their patients, or a model made their labels, "
            f"so none can show a loss.{folds}"
        )
        raise UnetkitError(Finding("no_unseen_cases", finding, "Add labelled cases that it has not seen."))
    present = np.any([case.class_voxels[1:] for case in cases], axis=0)[classes]
    if absent := [name for name, found in zip(model.card.labels.names, present, strict=True) if not found]:
        finding = (
            f"The {len(cases)} case(s) that the model never learned from hold no {', '.join(absent)}, so a "
            "loss there would go unseen."
        )
        raise UnetkitError(Finding("class_not_scored", finding, "Add labelled cases that have every class."))
