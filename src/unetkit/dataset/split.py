"""Training and validation parts that never share a patient."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from unetkit.dataset.cases import CaseInfo
from unetkit.errors import UnetkitError

Split = tuple[list[CaseInfo], list[CaseInfo]]


def split(cases: Sequence[CaseInfo], fraction: float, seed: int) -> Split:
    """Hold out whole groups, about `fraction` of the cases, but never the last group with some class."""
    groups = _shuffled_groups(cases, seed)
    if len(groups) < 2 or fraction <= 0:
        return list(cases), []
    wanted = max(1, round(fraction * len(cases)))
    holders = np.sum([_classes_in(group) for group in groups], axis=0)
    spare = [group for group in groups if not (_classes_in(group) & (holders == 1)).any()]
    # A validation part without foreground has no Dice, so it starts with a labelled group that fits.
    first = min(spare, key=lambda g: (not _classes_in(g).any(), max(len(g), wanted)), default=None)
    held_out: set[str] = set()
    size = 0
    for group in sorted(spare, key=lambda group: group is not first):
        classes = _classes_in(group)
        fits = not held_out or size + len(group) / 2 <= wanted
        if fits and len(held_out) + 1 < len(groups) and (holders[classes] > 1).all():
            held_out.add(group[0].group)
            holders -= classes
            size += len(group)
    return _parts(cases, held_out)


def folds(cases: Sequence[CaseInfo], k: int, seed: int) -> list[Split]:
    """Deal whole groups into `k` validation parts of like size, spreading the rare classes."""
    groups = _shuffled_groups(cases, seed)
    if not 2 <= k <= len(groups):
        raise UnetkitError(
            f"Cannot make {k} folds from {len(groups)} independent groups of cases. "
            "--folds needs at least 2, and at most one a group."
        )
    holders = np.sum([_classes_in(group) for group in groups], axis=0)
    members: list[set[str]] = [set() for _ in range(k)]
    sizes = np.zeros(k, int)
    holders_in_fold = np.zeros((k, len(holders)), int)
    for group in sorted(groups, key=lambda g: (holders[_classes_in(g)].min(initial=k + 1), -len(g))):
        classes = _classes_in(group)
        takes_last = (holders_in_fold[:, classes] + 1 == holders[classes]).sum(axis=1)
        fold = np.lexsort((sizes, takes_last))[0]
        members[fold].add(group[0].group)
        sizes[fold] += len(group)
        holders_in_fold[fold] += classes
    return [_parts(cases, held_out) for held_out in members]


def _shuffled_groups(cases: Sequence[CaseInfo], seed: int) -> list[list[CaseInfo]]:
    by_group = defaultdict(list)
    for case in cases:
        by_group[case.group].append(case)
    groups = [by_group[name] for name in sorted(by_group)]
    return [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]


def _classes_in(group: list[CaseInfo]) -> np.ndarray:
    return np.any([case.class_voxels[1:] for case in group], axis=0)


def _parts(cases: Sequence[CaseInfo], held_out: set[str]) -> Split:
    return [c for c in cases if c.group not in held_out], [c for c in cases if c.group in held_out]
