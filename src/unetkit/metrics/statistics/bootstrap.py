"""Percentile bootstrap over groups (patients), since the cases of one patient are not independent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unetkit.metrics.overlap import ratio

RESAMPLES = 2000
_BLOCK_WEIGHTS = 2**20


class Estimate(NamedTuple):
    """A value and its 95% interval. The interval is None with fewer than two groups."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def columns(self, name: str) -> dict[str, float | None]:
        """Return the value and its limits under the keys `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def case_weights(groups: Sequence[str]) -> np.ndarray:
    """Return how often each resample holds each case, as (1 + RESAMPLES, cases). The first row is all ones.

    The counts are bytes, since no group is drawn hundreds of times. Multiply with `weighted_sums`.
    """
    names, member = np.unique(np.asarray(groups, dtype=str), return_inverse=True)
    count, random = len(names), np.random.default_rng(0)
    weights = np.ones((1 + RESAMPLES, len(member)), np.uint8)
    for block in _blocks(weights[1:]):
        draws = random.integers(count, size=(len(block), count)) + count * np.arange(len(block))[:, None]
        block[...] = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)[:, member]
    return weights


def weighted_sums(weights: np.ndarray, values: ArrayLike) -> np.ndarray:
    """Return the weighted sum over cases, which are the first axis of `values`, for each row of weights."""
    table = np.asarray(values, dtype=float)
    return np.concatenate([np.tensordot(block.astype(float), table, axes=1) for block in _blocks(weights)])


def weighted_means(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the defined values over cases, for each row of weights."""
    return ratio(weighted_sums(weights, np.nan_to_num(values)), weighted_sums(weights, ~np.isnan(values)))


def _blocks(weights: np.ndarray) -> list[np.ndarray]:
    """Split the rows, so that the weights of many cases are never all held as floats."""
    rows = max(_BLOCK_WEIGHTS // max(weights.shape[1], 1), 1)
    return [weights[start : start + rows] for start in range(0, len(weights), rows)]


def defined_mean(values: ArrayLike, axis: int) -> np.ndarray:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis))


def estimate(replicates: np.ndarray, groups: int) -> Estimate:
    """Summarise a statistic that was computed for each row of `case_weights`, from so many groups."""
    value, resampled = replicates[0], replicates[1:]
    if np.isnan(value):
        return Estimate(None)
    if groups < 2:
        return Estimate(float(value))
    low, high = np.percentile(resampled[~np.isnan(resampled)], [2.5, 97.5])
    return Estimate(float(value), float(low), float(high))


def count_groups(defined: np.ndarray, groups: Sequence[str]) -> int:
    """Count the groups that have a case with a defined value."""
    return len({group for group, counts in zip(groups, defined, strict=True) if counts})


def paired_difference(a: ArrayLike, b: ArrayLike, groups: Sequence[str]) -> Estimate:
    """Return the mean of `a` minus that of `b`, with the same patients drawn for both.

    Each is (cases,) or (cases, classes), averaged over cases and then classes. None or NaN is left out.
    """
    (first, first_groups), (second, second_groups) = _resample(a, groups), _resample(b, groups)
    return estimate(first - second, min(first_groups, second_groups))


def _resample(values: ArrayLike, groups: Sequence[str]) -> tuple[np.ndarray, int]:
    table = np.asarray(values, dtype=float).reshape(len(groups), -1)
    means = defined_mean(weighted_means(case_weights(groups), table), axis=1)
    return means, count_groups(~np.isnan(table).all(axis=1), groups)
