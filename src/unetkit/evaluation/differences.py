"""Two sets of predictions for the same cases, compared patient by patient."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.evaluation.case_score import CaseScore
from unetkit.evaluation.scores import Scores
from unetkit.findings import Finding
from unetkit.metrics.metric import Metric
from unetkit.metrics.statistics.bootstrap import defined_mean
from unetkit.metrics.statistics.paired import holm, paired_test
from unetkit.util.text import counted, some

Row = dict[str, Any]
ALL_CLASSES = "mean over classes"
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Differences:
    """The scores of the first set minus those of the second. Both list the same cases in the same order."""

    names: tuple[str, str]
    first: Scores
    second: Scores
    main_metric: str = "dice"
    """The score that the sentence and the plot are about."""

    @property
    def class_names(self) -> list[str]:
        """The classes that both sets were scored for."""
        return [name for name in self.first.class_names if name in self.second.class_names]

    def values(self, key: str, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return one score of both sets in every case, for one class or for ALL_CLASSES.

        A set that rightly predicts nothing has no Dice. If the other set predicts something there, the first
        gets the best value, because leaving the case out would hide the other's error.
        """
        if name == ALL_CLASSES and name not in self.class_names:
            table = np.array([self.values(key, each) for each in self.class_names])
            table[np.isnan(table).any(axis=1, keepdims=True).repeat(2, axis=1)] = np.nan
            first, second = defined_mean(table, axis=0)
            return first, second
        first, second = self.first.values(key, name), self.second.values(key, name)
        best = float(self.first.metrics[key].better == "higher")
        for values, other, scores in ((first, second, self.first), (second, first, self.second)):
            values[np.isnan(values) & ~np.isnan(other) & _is_rightly_empty(scores.cases, name)] = best
        return first, second

    @cached_property
    def rows(self) -> list[Row]:
        """A row for each score and class, and for the mean over several classes."""
        rows = []
        for key, metric in self.first.metrics.items():
            if not (metric.is_compared and key in self.second.metrics):
                continue
            tested = [row for name in self.class_names if (row := self._row(key, name))]
            with_p = [row for row in tested if row["p_value"] is not None]
            for row, corrected in zip(with_p, holm([row["p_value"] for row in with_p]), strict=True):
                row["p_corrected"] = corrected
            if len(self.class_names) > 1 and (overall := self._row(key, ALL_CLASSES)):
                tested.append(overall)
            rows += [row | {"better": self._better(row, metric)} for row in tested]
        return rows

    def sentence(self) -> str:
        """Return the result for the main score in words, as the results section of a paper would give it."""
        rows = [row for row in self.rows if row["metric"] == self.main_metric]
        if not rows:
            return f"{self.names[0]} and {self.names[1]} have no score in common, so they cannot be compared."
        title, overall = self.first.metrics[self.main_metric].label(self.main_metric), rows[-1]
        size = counted(overall["cases"], "case")
        if overall["patients"] < overall["cases"]:
            size += f" of {counted(overall['patients'], 'patient')}"
        text = (
            f"In {size}, {title}{' averaged over classes' * (len(self.class_names) > 1)} was "
            f"{overall['first']:.3f} for {self.names[0]} and {overall['second']:.3f} for {self.names[1]} "
            f"(paired difference {_result(overall)}"
        )
        if overall["p_value"] is None:
            return f"{text}; a test needs two or more patients)."
        text += "; two-sided paired t-test on each patient's mean)."
        if len(self.class_names) == 1:
            return text
        differing = [f"{row['class']} ({_result(row)})" for row in rows[:-1] if row["better"]]
        tested = sum(row["p_value"] is not None for row in rows[:-1])
        return (
            f"{text} After Holm's correction for {tested} class{'es' * (tested != 1)}, the difference was "
            f"significant for {', '.join(differing) or 'none of them'}."
        )

    def to_dict(self) -> dict[str, Any]:
        other = self.second.to_dict()
        return {"names": list(self.names), "differences": self.rows, "sentence": self.sentence(), **other}

    def _row(self, key: str, name: str) -> Row | None:
        if not (test := paired_test(*self.values(key, name), self.first.groups)):
            return None
        return {
            "class": name,
            "metric": key,
            "first": test.first,
            "second": test.second,
            "difference": test.difference,
            "difference_low": test.low,
            "difference_high": test.high,
            "p_value": test.p_value,
            "p_corrected": test.p_value,
            "patients": test.patients,
            "cases": test.cases,
        }

    def _better(self, row: Row, metric: Metric) -> str | None:
        """Return the name of the set that is significantly better, if either is."""
        if row["p_corrected"] is None or row["p_corrected"] >= SIGNIFICANCE:
            return None
        return self.names[(row["difference"] > 0) != (metric.better == "higher")]


def in_order_of(
    first: Sequence[CaseScore],
    second: Sequence[CaseScore],
    truths: Sequence[Sequence[Hashable]],
    names: tuple[str, str],
) -> list[CaseScore]:
    """Return the second set's scores under the case names and in the order of the first.

    `truths` holds the true mask of each case of both sets. It identifies the case, whose name may differ.
    """
    ours, theirs = (
        dict(zip(own, cases, strict=True)) for own, cases in zip(truths, (first, second), strict=True)
    )
    if lone := [case.name for key, case in (theirs | ours).items() if (key in ours) != (key in theirs)]:
        finding = f"{names[0]} and {names[1]} are not for the same cases. Only one has {some(lone)}."
        raise UnetkitError(Finding("different_cases", finding, "Predict the same cases with both."))
    return [replace(theirs[key], name=case.name, group=case.group) for key, case in ours.items()]


def _is_rightly_empty(cases: Sequence[CaseScore], name: str) -> np.ndarray:
    counts = [case.classes[name].counts for case in cases]
    return np.array([bool(each) and not (each["tp"] or each["fp"] or each["fn"]) for each in counts])


def _result(row: Row) -> str:
    digits = 4 if 0 < abs(row["difference"]) < 0.005 else 3
    text = f"{row['difference']:+.{digits}f}"
    if row["p_corrected"] is None:
        return text
    p_value = "p < 0.001" if row["p_corrected"] < 0.001 else f"p = {row['p_corrected']:.3f}"
    return (
        f"{text}, 95% CI {row['difference_low']:.{digits}f} to {row['difference_high']:.{digits}f}, {p_value}"
    )
