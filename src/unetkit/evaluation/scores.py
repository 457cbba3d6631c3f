"""The scores of a set of cases: means, pooled values and their intervals."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.evaluation.case_score import CaseScore, ClassScore, score_case
from unetkit.findings import Finding
from unetkit.metrics.metric import Metric
from unetkit.metrics.statistics import bootstrap
from unetkit.metrics.statistics.bootstrap import Estimate
from unetkit.metrics.table import METRICS, POOLED, with_metrics

__all__ = ["CaseScore", "Scores", "score_case"]

Resampled = dict[str, tuple[np.ndarray, np.ndarray]]
"""For each score, its value in every resample and the cases that count towards it."""


class Scores:
    """The scores of several cases.

    A mean is taken over cases, then over foreground classes. Undefined scores are None and are left out.
    """

    def __init__(self, cases: Iterable[CaseScore]) -> None:
        self.notes: list[Finding] = []
        """What `evaluate` assumed or left out. Other jobs keep their notes in their own results."""
        self.cases = _without_partial_metrics(list(cases))
        if not self.cases:
            raise UnetkitError(Finding("no_cases", "There are no cases to score.", "Give labelled cases."))
        self.class_names = tuple(self.cases[0].classes)
        self.groups = [case.group for case in self.cases]

    @property
    def mean(self) -> dict[str, float | None]:
        return {metric: estimate.value for metric, estimate in self.estimates.items()}

    @property
    def classes(self) -> dict[str, dict[str, float | None]]:
        return {
            name: {metric: estimate.value for metric, estimate in estimates.items()}
            for name, estimates in self.class_estimates.items()
        }

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The values of `mean`, each with its 95% interval."""
        overall: Resampled = {}
        classes = self._resampled.values()
        for metric in dict.fromkeys(metric for scores in classes for metric in scores):
            values, counted = zip(*(scores[metric] for scores in classes if metric in scores), strict=True)
            overall[metric] = bootstrap.defined_mean(values, axis=0), np.any(counted, axis=0)
        return {"dice": Estimate(None)} | self._estimates(overall)

    @cached_property
    def class_estimates(self) -> dict[str, dict[str, Estimate]]:
        """The values of `classes`, each with its 95% interval."""
        return {
            name: {"dice": Estimate(None)} | self._estimates(scores)
            for name, scores in self._resampled.items()
        }

    @property
    def metrics(self) -> dict[str, Metric]:
        """The key of each score that the cases have, with its entry in the table of metrics."""
        return with_metrics(self.estimates)

    def values(self, metric: str, name: str) -> np.ndarray:
        """Return one score of the class `name` in every case, with NaN where it is undefined."""
        return np.array([case.classes[name].values.get(metric, np.nan) for case in self.cases], dtype=float)

    def histogram(self, name: str) -> dict[str, int]:
        """Count the cases that have a Dice for this class, and those with an empty or missing mask."""
        counts = [case.classes[name].counts for case in self.cases]
        filled = [(bool(c["tp"] + c["fn"]), bool(c["tp"] + c["fp"])) for c in counts if c]
        return {
            "cases": len(filled) - filled.count((False, False)),
            "both_empty": filled.count((False, False)),
            "empty_prediction": filled.count((True, False)),
            "empty_truth": filled.count((False, True)),
            "not_annotated": len(counts) - len(filled),
        }

    def total(self, key: str, name: str) -> np.ndarray | None:
        """Return the sum over cases of one of the arrays that a class has in `sums`, if any case has it."""
        arrays = [sums[key] for case in self.cases if key in (sums := case.classes[name].sums)]
        return np.sum(arrays, axis=0) if arrays else None

    def worst_first(self) -> list[CaseScore]:
        return sorted(self.cases, key=lambda case: np.inf if case.dice is None else case.dice)

    def case_rows(self) -> list[dict[str, Any]]:
        """Return a row for each case and class."""
        return [
            {
                "case": case.name,
                **case.frame_columns,
                "group": case.group,
                "class": name,
                **case.class_row(name),
            }
            for case in self.cases
            for name in self.class_names
        ]

    def summary_rows(self) -> list[dict[str, Any]]:
        """Return a row for each class and score, as a table in a paper would have it."""
        return [
            {"class": name, "metric": metric, **estimate._asdict(), **_spread(self.values(metric, name))}
            for name, estimates in self.class_estimates.items()
            for metric, estimate in estimates.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean": _flat(self.estimates),
            "classes": {
                name: _flat(self.class_estimates[name]) | self.histogram(name) for name in self.class_names
            },
            "cases": [case.to_dict() for case in self.cases],
        }

    def __repr__(self) -> str:
        dice = self.mean["dice"]
        return f"Scores({len(self.cases)} cases, mean Dice {'undefined' if dice is None else f'{dice:.4f}'})"

    @cached_property
    def _resampled(self) -> dict[str, Resampled]:
        weights = bootstrap.case_weights(self.groups)
        return {name: self._resample(name, weights) for name in self.class_names}

    def _resample(self, name: str, weights: np.ndarray) -> Resampled:
        annotated = np.array([bool(case.classes[name].counts) for case in self.cases])
        scores = [case.classes[name] for case in self.cases if case.classes[name].counts]
        if not scores:
            return {}
        metrics = list(dict.fromkeys(metric for score in scores for metric in score.values))
        table = np.column_stack([self.values(metric, name) for metric in metrics])
        means = bootstrap.weighted_means(weights, table)
        result = {metric: (means[:, i], ~np.isnan(table[:, i])) for i, metric in enumerate(metrics)}

        pooled = _pooled(scores, weights[:, annotated])
        return result | {POOLED + metric: (values, result[metric][1]) for metric, values in pooled.items()}

    def _estimates(self, scores: Resampled) -> dict[str, Estimate]:
        return {
            metric: bootstrap.estimate(values, bootstrap.count_groups(counted, self.groups))
            for metric, (values, counted) in scores.items()
        }


def _pooled(scores: list[ClassScore], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return every resample's pooled value of the metrics that apply to all of these cases."""
    keys = list(scores[0].counts)
    counts = bootstrap.weighted_sums(weights, [[score.counts[key] for key in keys] for score in scores])
    sums = dict(zip(keys, counts.T, strict=True)) | {
        key: bootstrap.weighted_sums(weights, [score.sums[key] for score in scores])
        for key in scores[0].sums
        if all(key in score.sums for score in scores)
    }
    pools = {
        metric.name: metric.pool
        for metric in METRICS
        if metric.pool and all(metric.name in score.values for score in scores)
    }
    results = {pool: pool(sums) for pool in set(pools.values())}
    return {name: results[pool][name] for name, pool in pools.items()}


def _without_partial_metrics(cases: list[CaseScore]) -> list[CaseScore]:
    """Drop the metrics that need all cases from each class in which some case lacks them.

    For example, a class that is thin in some cases only is no vessel, and its centreline Dice would mislead.
    """
    fragile = [metric.name for metric in METRICS if metric.needs_all_cases]
    lacking = {
        (name, key)
        for case in cases
        for name, score in case.classes.items()
        for key in fragile
        if score.values and key not in score.values
    }

    def trimmed(name: str, score: ClassScore) -> ClassScore:
        if not any(key in score.values and (name, key) in lacking for key in fragile):
            return score
        return replace(score, values={k: v for k, v in score.values.items() if (name, k) not in lacking})

    return [
        replace(case, classes={name: trimmed(name, score) for name, score in case.classes.items()})
        for case in cases
    ]


def _flat(estimates: dict[str, Estimate]) -> dict[str, float | None]:
    return {k: v for metric, estimate in estimates.items() for k, v in estimate.columns(metric).items()}


def _spread(values: np.ndarray) -> dict[str, float | None]:
    defined = values[~np.isnan(values)]
    if not defined.size:
        return {}
    q1, median, q3 = np.percentile(defined, [25, 50, 75]).tolist()
    sd = float(defined.std(ddof=1)) if defined.size > 1 else None
    return {"sd": sd, "median": median, "q1": q1, "q3": q3, "cases": defined.size}
