"""Scoring a trained model on whole held-out cases, and the choices that are made there."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.config.plan import Plan, PredictionSettings, levels
from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.evaluation.scores import CaseScore, Scores, score_case
from unetkit.geometry.image import Image
from unetkit.inference.decode import Decoder
from unetkit.inference.model import Model
from unetkit.inference.predictor import fuse
from unetkit.inference.tiling import windows
from unetkit.inference.whole_image import annotate
from unetkit.labels.scheme import Annotation
from unetkit.networks.cost import cost
from unetkit.preprocessing.preprocess import Plane
from unetkit.progress import track
from unetkit.training.postprocess_search import clean_ups_to_try
from unetkit.training.store import PreprocessedCases
from unetkit.util.spill_cache import SpillCache
from unetkit.util.threads import for_each

_PLANE_WEIGHT_STEPS = 4
# Seconds on the reference machine, beside the network's.
_FIXED_SECONDS, _CASE_SECONDS, _VOXEL_SECONDS = 0.9, 0.02, 2e-8


@dataclass
class Validation:
    """Scores each member of `model` on the cases that it never saw. It predicts them when it is made."""

    model: Model
    held_out: Sequence[Sequence[CaseInfo]]
    dataset: Dataset
    spill_cache: SpillCache
    device: str
    predict_seconds: float = 0.0  # of the network, for one case
    _planes: dict[str, dict[Plane, np.ndarray | Path]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.prediction = self.model.card.prediction
        self.cases = [case for cases in self.held_out for case in cases]
        for case, planes, seconds in track(self._predict(), "Validating", len(self.cases)):
            self._planes[case.name] = planes
            self.predict_seconds += seconds / len(self.cases)

    def fit(self, store: PreprocessedCases, learned: Sequence[CaseInfo]) -> dict[str, list[dict[str, Any]]]:
        """Choose the plane weights and the clean-up of `prediction`, and return tables of what was tried."""
        tables = {}
        if self.prediction.fit_planes:
            options = [{"planes": weights} for weights in _plane_weights(self.prediction.planes)]
            tables["Plane weights"] = self._keep_best(options)
        if self.prediction.is_clean_up_open and len(clean_ups := clean_ups_to_try(store, learned)) > 1:
            tables["Clean-up"] = self._keep_best([{"clean_up": each} for each in clean_ups])
        return tables

    def scores(self, detail: bool = True, prediction: PredictionSettings | None = None) -> Scores:
        """Return the scores of all held-out cases, with the chosen prediction settings or with others."""

        def score(case: CaseInfo) -> CaseScore:
            image, predicted, truth = self.labelled(case, prediction)
            scheme = self.dataset.scheme
            return score_case(case.name, predicted, truth, scheme, image, group=case.group, detail=detail)

        return Scores(for_each(score, self.cases, "Scoring"))

    def labelled(
        self, case: CaseInfo, prediction: PredictionSettings | None = None
    ) -> tuple[Image, Annotation, Annotation]:
        """Return the image, its predicted labels and its true labels."""
        prediction, targets = prediction or self.prediction, self.model.card.targets
        image, truth = self.dataset.load(case)
        planes = {plane: SpillCache.get(stored) for plane, stored in self._planes[case.name].items()}
        scores = fuse(planes, prediction.planes)
        return image, annotate(scores, image, Decoder(targets, prediction.clean_up)), truth

    def level_rows(self) -> list[dict[str, Any]]:
        """Return a row with the Dice and the cost of each sub-network of a UNet++."""
        card, rows = self.model.card, []
        for level in levels(card.network):
            pruned = self.model.with_prediction(self.prediction.model_copy(update={"level": level}))
            run = Validation(pruned, self.held_out, self.dataset, self.spill_cache, self.device)
            parameters = cost(self.model.network.at_level(level).spec, card.patch).parameters
            dice = run.scores(detail=False).mean["dice"]
            rows.append(
                {
                    "level": level,
                    "dice": dice,
                    "parameters": parameters,
                    "predict_seconds": run.predict_seconds,
                }
            )
        return rows

    def _predict(self) -> Iterator[tuple[CaseInfo, dict[Plane, np.ndarray | Path], float]]:
        for weights, cases in zip(self.model.members, self.held_out, strict=True):
            predictor = Model(self.model.card, [weights]).predictor(device=self.device, compiled=False)
            for case in cases:
                image, began = self.dataset.load(case)[0], time.perf_counter()
                planes = {plane: predictor.plane_scores(image, plane) for plane in self.prediction.planes}
                seconds = time.perf_counter() - began
                yield case, {plane: self.spill_cache.put(scores) for plane, scores in planes.items()}, seconds

    def _keep_best(self, options: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Keep the option that scores best, or the first of equals, and return a row for each."""
        candidates = [self.prediction.model_copy(update=option) for option in options]
        metric = self.dataset.scheme.label_kind.main_metric
        values = [self.scores(False, candidate).mean.get(metric) or 0.0 for candidate in candidates]
        best = int(np.argmax(values))
        self.prediction = candidates[best]
        return [
            {**dict(next(iter(option.values()))), metric: value, "chosen": index == best}
            for index, (option, value) in enumerate(zip(options, values, strict=True))
        ]


def _plane_weights(planned: dict[Plane, float]) -> list[dict[Plane, float]]:
    """Return the planned weights, and then a grid of weights that includes each plane alone."""
    steps = product(range(_PLANE_WEIGHT_STEPS, -1, -1), repeat=len(planned))
    grid = [
        dict(zip(planned, [part / _PLANE_WEIGHT_STEPS for part in parts], strict=True))
        for parts in steps
        if sum(parts) == _PLANE_WEIGHT_STEPS
    ]
    return [planned, *(weights for weights in grid if weights != planned)]


def expected_seconds(plan: Plan, cases: Sequence[CaseInfo], blended: bool, voxel_seconds: float) -> float:
    """Return the seconds that validation and the report will take, given the network's for one voxel."""
    prediction, dims = plan.prediction, plan.network.spatial_dims
    grids = [
        plan.preprocessing.working_shape(c.shape, c.spacing, plane)
        for c in cases
        for plane in prediction.planes
    ]
    voxels = sum(map(prod, grids))
    if blended or prediction.window_step:
        patch = plan.training.patch
        counts = [len(list(windows(grid[-dims:], patch, prediction.window_step))) for grid in grids]
        voxels = sum(
            prod(grid[:-dims]) * count * prod(patch) for grid, count in zip(grids, counts, strict=True)
        )
    passes = 3 + prediction.fit_clean_up * (4 if plan.training.separation else 1) + len(levels(plan.network))
    passes += len(_plane_weights(prediction.planes)) * prediction.fit_planes
    scoring = passes * _VOXEL_SECONDS * sum(prod(case.shape) for case in cases) + _CASE_SECONDS * len(cases)
    return _FIXED_SECONDS + scoring + voxels * voxel_seconds * (1 + 0.5 * len(levels(plan.network)))
