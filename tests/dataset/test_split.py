import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.split import folds, split
from unetkit.errors import UnetkitError


def cases_of(rows):
    return [
        CaseInfo(str(number), str(group), "", (4, 4), None, False, (9, *map(int, classes)))
        for number, (group, *classes) in enumerate(rows)
    ]


def classes_in(cases):
    return {k for case in cases for k, voxels in enumerate(case.class_voxels) if voxels}


data_sets = st.lists(st.tuples(st.integers(0, 9), st.booleans(), st.booleans()), min_size=1, max_size=40).map(
    cases_of
)


@given(data_sets, st.floats(0, 0.9), st.integers(0, 99))
def test_a_split_divides_no_group_and_loses_no_class(cases, fraction, seed):
    train, validation = split(cases, fraction, seed)
    assert sorted(train + validation, key=lambda case: int(case.name)) == cases
    assert not {case.group for case in train} & {case.group for case in validation}
    assert classes_in(train) == classes_in(cases)
    assert set(split(cases[::-1], fraction, seed)[1]) == set(validation)


@given(data_sets, st.integers(2, 5), st.integers(0, 99))
def test_folds_validate_each_case_once(cases, k, seed):
    assume(len({case.group for case in cases}) >= k)
    parts = folds(cases, k, seed)
    assert sorted(int(case.name) for _, validation in parts for case in validation) == list(range(len(cases)))
    for train, validation in parts:
        assert train and validation and len(train) + len(validation) == len(cases)
        assert not {case.group for case in train} & {case.group for case in validation}


def test_sizes_and_seeds():
    cases = cases_of((number // 2, True) for number in range(100))
    assert len(split(cases, 0.2, 0)[1]) == 20
    assert split(cases, 0.2, 0) != split(cases, 0.2, 1)
    assert [len(validation) for _, validation in folds(cases, 5, 0)] == [20] * 5


@pytest.mark.parametrize("seed", range(8))
def test_rare_classes(seed):
    cases = cases_of((number, number < 2) for number in range(20))
    assert all(classes_in(part) == {0, 1} for part in split(cases, 0.1, seed))
    assert all(classes_in(train) == {0, 1} for train, _ in folds(cases, 4, seed))


def test_one_group():
    cases = cases_of([(0, True)] * 3)
    assert split(cases, 0.2, 0) == (cases, [])
    with pytest.raises(UnetkitError, match="--folds"):
        folds(cases, 2, 0)
