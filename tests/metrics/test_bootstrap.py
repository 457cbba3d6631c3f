import numpy as np
import pytest
from scipy import stats

from unetkit.metrics.statistics.bootstrap import paired_difference

VALUES = np.random.default_rng(0).normal(0.8, 0.1, 40)
NAMES = [f"p{index}" for index in range(40)]


def interval(values, groups):
    return paired_difference(values, np.zeros(len(groups)), groups)


def test_agrees_with_scipy():
    expected = stats.bootstrap([VALUES], np.mean, method="percentile", random_state=1).confidence_interval
    assert interval(VALUES, NAMES) == pytest.approx((VALUES.mean(), *expected), abs=0.002)


def test_copies_of_a_patient_do_not_narrow_the_interval():
    assert interval(np.repeat(VALUES, 5), np.repeat(NAMES, 5)) == pytest.approx(interval(VALUES, NAMES))


def test_one_patient_has_no_interval_and_undefined_values_are_left_out():
    assert interval([0.25, 0.75, None], ["a", "a", "b"]) == (0.5, None, None)
    assert interval([None, None], ["a", "b"]) == (None, None, None)


def test_the_mean_is_over_cases_then_classes():
    assert interval([[1, np.nan], [1, np.nan], [1, 0]], ["a", "b", "c"]).value == 0.5


def test_pairing_cancels_the_spread_between_patients():
    assert paired_difference(VALUES + 0.01, VALUES, NAMES) == pytest.approx((0.01, 0.01, 0.01))
