"""The paired test of two methods on the same cases, in which each patient counts once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-12


class PairedTest(NamedTuple):
    """The interval and the p-value are None with fewer than two patients."""

    first: float
    second: float
    difference: float
    low: float | None
    high: float | None
    p_value: float | None
    patients: int
    cases: int


def paired_test(first: np.ndarray, second: np.ndarray, groups: Sequence[str]) -> PairedTest | None:
    """Average each patient's cases, and run a two-sided paired t-test on the patients.

    A case counts if neither of its values is NaN, and without such a case the result is None. The 95%
    interval is that of the same test, so it holds 0 exactly where the p-value is above 0.05.

    Example: `paired_test(dice_a, dice_b, ["p1", "p1", "p2", "p3"]).p_value`.
    """
    from scipy.special import stdtr, stdtrit

    known = ~np.isnan(first - second)
    if not known.any():
        return None
    _, patient, sizes = np.unique(np.asarray(groups)[known], return_inverse=True, return_counts=True)
    ours, theirs = (np.bincount(patient, values[known]) / sizes for values in (first, second))
    count, mean = len(sizes), float(np.mean(ours - theirs))
    result = PairedTest(float(ours.mean()), float(theirs.mean()), mean, None, None, None, count, len(patient))
    if count < 2:
        return result
    error = float(np.std(ours - theirs, ddof=1) / np.sqrt(count))
    if error <= _ROUNDING * max(abs(mean), 1):
        # Equal differences leave the t-test undefined, so the exact sign test takes its place.
        return result._replace(low=mean, high=mean, p_value=2.0 ** (1 - count) if abs(mean) > error else 1.0)
    reach = float(stdtrit(count - 1, 0.975)) * error
    p_value = 2 * float(stdtr(count - 1, -abs(mean) / error))
    return result._replace(low=mean - reach, high=mean + reach, p_value=p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for their number by Holm's method. For example, [0.01, 0.04] gives [0.02, 0.04]."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()
