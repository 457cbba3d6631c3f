from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.splitting.split import folds, split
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
    # An exact count would move old cases whenever new ones come, so a part may be off by one patient.
    assert len(split(cases, 0.2, 0)[1]) in (18, 20, 22)
    assert split(cases, 0.2, 0) != split(cases, 0.2, 1)
    assert {len(validation) for _, validation in folds(cases, 5, 0)} <= {18, 20, 22}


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


def names(cases):
    return {case.name for case in cases}


@pytest.mark.parametrize("seed", range(5))
def test_a_growing_set_keeps_its_parts_and_a_sensible_fraction(seed):
    cases = cases_of((number, True) for number in range(120))
    final = names(split(cases, 0.12, seed)[1])
    final_folds = [names(held_out) for _, held_out in folds(cases, 5, seed)]
    for count in range(2, 120):
        held_out = names(split(cases[:count], 0.12, seed)[1])
        assert held_out and abs(len(held_out) - 0.12 * count) < 2
        if count >= 13:
            assert held_out == final & names(cases[:count])
            assert [names(part) for _, part in folds(cases[:count], 5, seed)] == [
                fold & names(cases[:count]) for fold in final_folds
            ]


@given(st.integers(0, 39), st.text(min_size=1), st.integers(0, 99))
def test_renaming_or_removing_one_patient_moves_no_other(at, name, seed):
    cases = cases_of((number, True) for number in range(40))
    assume(name not in names(cases))
    others, before = cases[:at] + cases[at + 1 :], names(split(cases, 0.2, seed)[1]) - {str(at)}
    for changed in (others, [*others, replace(cases[at], name=name, group=name)]):
        assert names(split(changed, 0.2, seed)[1]) - {name} == before


@pytest.mark.parametrize("seed", range(20))
def test_names_without_numbers_hold_out_a_sensible_fraction(seed):
    cases = cases_of((letter, True) for letter in "abcdefghijklmnopqrst")
    assert 2 <= len(split(cases, 0.2, seed)[1]) <= 8
    assert all(len(held_out) >= 2 for _, held_out in folds(cases, 5, seed))


def test_the_users_own_validation_part_is_used_as_it_is():
    cases = cases_of((number, True) for number in range(10))
    cases[3:5] = [replace(case, part="validation") for case in cases[3:5]]
    assert split(cases, 0.5, 0) == (cases[:3] + cases[5:], cases[3:5])


@pytest.mark.parametrize("seed", range(5))
def test_a_models_labels_are_never_validated_on_and_leak_no_patient(seed):
    cases = cases_of((number // 2, True) for number in range(20))
    cases = [replace(case, can_validate=int(case.name) in (0, 2, 4, 6)) for case in cases]
    for training, held_out in (split(cases, 0.2, seed), *folds(cases, 2, seed)):
        assert held_out and all(case.can_validate for case in held_out)
        assert not {case.group for case in training} & {case.group for case in held_out}
        assert names(cases[8:]) <= names(training)
