"""Training and validation parts that never share a patient, and that stay the same when cases are added.

Each patient has a fixed position between 0 and 1, which depends only on the patient's name and the seed. The
positions below the validation fraction are held out, and the k-th fold takes the k-th interval. Patients are
moved only where that would leave a part far too small or too large, or training without a class.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from unetkit.dataset.cases import CaseInfo
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option

Split = tuple[list[CaseInfo], list[CaseInfo]]
"""The cases to learn from, and the cases to validate on."""

_GOLDEN_RATIO_64 = 0x9E3779B97F4A7C15
_LAST_NUMBER = re.compile(r"[0-9]{1,18}(?=[^0-9]*$)")


@dataclass(frozen=True, eq=False)
class _Patient:
    name: str
    position: float
    size: int
    """The number of cases that can be validated on."""
    classes: np.ndarray
    """For each class, whether one of the patient's cases holds it."""


def split(cases: Sequence[CaseInfo], fraction: float, seed: int) -> Split:
    """Divide the cases into a training and a validation part.

    If some cases are in the validation part already, they are used. Otherwise whole patients are held out,
    about `fraction` of the cases, but never the last patient with some class. For example,
    `split(dataset.cases, 0.2, seed=0)` returns about 80 and 20 of 100 cases.
    """
    if own := [case for case in cases if case.part == "validation" and case.can_validate]:
        return [case for case in cases if case.part != "validation"], own
    patients = _patients(cases, seed)
    if len(patients) < 2 or fraction <= 0:
        return list(cases), []
    return _holding_out(cases, {patient.name for patient in _held_out(patients, fraction, len(cases))})


def folds(cases: Sequence[CaseInfo], k: int, seed: int) -> list[Split]:
    """Return `k` splits whose validation parts are of similar size and hold each patient once.

    For example, `folds(dataset.cases, 5, seed=0)` gives the splits of a five-fold cross-validation.
    """
    patients = [patient for patient in _patients(cases, seed) if patient.size]
    if not 2 <= k <= len(patients):
        raise UnetkitError(
            Finding(
                "too_many_folds",
                f"Cannot make {k} folds from {len(patients)} independent groups of cases.",
                f"{option('folds')} must be at least 2, and at most the number of groups.",
            )
        )
    members: list[list[_Patient]] = [[] for _ in range(k)]
    for patient in patients:
        members[int(patient.position * k)].append(patient)
    _fill_small_folds(members)
    _spread_rare_classes(members)
    return [_holding_out(cases, {patient.name for patient in fold}) for fold in members]


def position(patient: str, seed: int) -> float:
    """Return a patient's fixed position in [0, 1).

    The name is hashed, except for its last number, which adds multiples of the golden ratio. Numbered
    patients are then spread evenly, so that even a small set holds out close to the wanted fraction.
    """
    name = patient.casefold()
    number = _LAST_NUMBER.search(name)
    text = f"{seed}/{_LAST_NUMBER.sub('#', name)}".encode(errors="surrogatepass")
    start = int.from_bytes(hashlib.sha256(text).digest()[:8])
    return (((start + _GOLDEN_RATIO_64 * int(number[0] if number else 0)) % 2**64) >> 11) / 2**53


def _patients(cases: Sequence[CaseInfo], seed: int) -> list[_Patient]:
    """Return the patients in the order of their positions."""
    by_name = defaultdict(list)
    for case in cases:
        by_name[case.group].append(case)
    patients = [
        _Patient(
            name,
            position(own[0].patient or name, seed),
            sum(case.can_validate for case in own),
            np.any([case.class_voxels[1:] for case in own], axis=0),
        )
        for name, own in by_name.items()
    ]
    return sorted(patients, key=lambda patient: (patient.position, patient.name))


def _held_out(patients: list[_Patient], fraction: float, case_count: int) -> list[_Patient]:
    wanted = fraction * case_count
    fewest, most = max(1, round(wanted / 2)), min(ceil(2 * wanted), max(fraction, 0.5) * case_count)
    in_training = np.sum([patient.classes for patient in patients], axis=0)
    candidates = [patient for patient in patients if patient.size]
    # One patient with most of the cases is held out only if there is no other choice.
    modest = [patient for patient in candidates if patient.size <= case_count / 2]
    held: list[_Patient] = []
    size = 0

    def hold(patient: _Patient) -> bool:
        nonlocal size, in_training
        if len(held) + 1 == len(patients) or (in_training[patient.classes] < 2).any():
            return False
        held.append(patient)
        size, in_training = size + patient.size, in_training - patient.classes
        return True

    for patient in modest:
        if size < fewest or (patient.position < fraction and size + patient.size <= most):
            hold(patient)
    # A validation part without any foreground has no Dice.
    if not any(patient.classes.any() for patient in held):
        any(hold(patient) for patient in (*modest, *candidates) if patient.classes.any())
    return held


def _fill_small_folds(members: list[list[_Patient]]) -> None:
    """Move patients from the largest fold to any fold with less than half of an equal part."""

    def size(fold: list[_Patient]) -> int:
        return sum(patient.size for patient in fold)

    fewest = sum(map(size, members)) / len(members) / 2
    while size(smallest := min(members, key=size)) < fewest:
        largest = max((fold for fold in members if len(fold) > 1), key=size, default=smallest)
        moved = min(largest, key=lambda patient: patient.size)
        if size(smallest) + moved.size >= size(largest):
            return
        largest.remove(moved)
        smallest.append(moved)


def _spread_rare_classes(members: list[list[_Patient]]) -> None:
    """If one fold has every patient with some class, move one, so that each network can learn the class."""
    for index in range(len(members[0][0].classes)):
        holders = [[patient for patient in fold if patient.classes[index]] for fold in members]
        folds_with_class = [at for at, own in enumerate(holders) if own]
        if len(folds_with_class) == 1 and len(holders[at := folds_with_class[0]]) > 1:
            members[at].remove(holders[at][-1])
            min((fold for fold in members if fold is not members[at]), key=len).append(holders[at][-1])


def _holding_out(cases: Sequence[CaseInfo], patients: Collection[str]) -> Split:
    """Return the split. A held-out patient's cases that cannot be validated on are in neither part."""
    training = [case for case in cases if case.group not in patients]
    return training, [case for case in cases if case.group in patients and case.can_validate]


def seen_groups(cases: Sequence[CaseInfo], learned_from: Sequence[str]) -> set[str]:
    """Return the patients that a model has seen, given the content hashes of its training cases."""
    digests = set(learned_from)
    return {case.group for case in cases if case.digest in digests}
