"""The intraclass correlation of absolute agreement between single measurements, ICC(2,1) or ICC(A,1)."""

from collections.abc import Sequence

import numpy as np

from unetkit.metrics.overlap import ratio
from unetkit.metrics.statistics import bootstrap
from unetkit.metrics.statistics.bootstrap import Estimate

FEWEST_CASES = 3


def icc(ratings: np.ndarray, groups: Sequence[str]) -> Estimate:
    """Return the ICC of a (cases, raters) table with its 95% interval, given the patient of each case.

    The interval is McGraw and Wong's if each patient has one case. That formula needs independent cases, so
    otherwise the patients are resampled.

    Example: `icc(np.column_stack([true_volumes, predicted_volumes]), patients).value`.
    """
    (cases, raters), patients = ratings.shape, len(set(groups))
    if cases < FEWEST_CASES or not np.ptp(ratings, axis=0).any():
        return Estimate(None)
    weights = np.ones((1, cases)) if patients == cases else bootstrap.case_weights(groups)
    counts, between_cases, between_raters, error = _mean_squares(ratings - ratings.mean(), weights)
    spread = between_cases + (raters - 1) * error + raters * (between_raters - error) / counts
    values = ratio(between_cases - error, spread)
    if patients < cases:
        return bootstrap.estimate(values, patients)
    value = float(values[0])
    if np.isnan(value):
        return Estimate(None)
    if value > 1 - 1e-12:
        return Estimate(1.0, 1.0, 1.0)
    limits = _limits(value, cases, raters, between_cases[0], between_raters[0], error[0])
    return Estimate(value, *limits) if np.isfinite(limits).all() else Estimate(value)


def _mean_squares(ratings: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the number of cases and the three mean squares of a two-way ANOVA, for each row of weights."""
    raters = ratings.shape[1]
    columns = [np.ones(len(ratings)), (ratings**2).sum(axis=1), ratings.mean(axis=1) ** 2, *ratings.T]
    cases, squares, case_squares, *rater_sums = bootstrap.weighted_sums(weights, np.column_stack(columns)).T
    correction = np.sum(rater_sums, axis=0) ** 2 / (cases * raters)
    of_cases = raters * case_squares - correction
    of_raters = np.square(rater_sums).sum(axis=0) / cases - correction
    residual = np.maximum(squares - correction - of_cases - of_raters, 0)
    freedom = cases - 1
    return cases, ratio(of_cases, freedom), of_raters / (raters - 1), ratio(residual, freedom * (raters - 1))


def _limits(value: float, n: int, k: int, cases: float, raters: float, error: float) -> tuple[float, float]:
    """Return the limits for n cases and k raters, by table 7 of McGraw and Wong (1996)."""
    from scipy.special import fdtri

    a = k * value / (n * (1 - value))
    of_raters, of_error = a * raters, (1 + a * (n - 1)) * error
    freedom = ratio((of_raters + of_error) ** 2, of_raters**2 / (k - 1) + of_error**2 / ((n - 1) * (k - 1)))
    lower, upper = fdtri(n - 1, freedom, 0.975), fdtri(freedom, n - 1, 0.975)
    if not np.isfinite([lower, upper]).all():  # the degrees of freedom are near zero
        return np.nan, np.nan
    noise = k * raters + (k * n - k - n) * error
    return (
        float(ratio(n * (cases - lower * error), lower * noise + n * cases)),
        float(ratio(n * (upper * cases - error), noise + n * upper * cases)),
    )
