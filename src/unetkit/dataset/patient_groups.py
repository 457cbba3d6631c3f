"""Which cases come from one patient, and so must stay on one side of a split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from unetkit.dataset.cases import CaseFiles
from unetkit.errors import UnetkitError
from unetkit.util.name_tokens import has_digit
from unetkit.util.text import some

_SIDE = re.compile(r"(?<=\d)[-_. ]?(?:left|right|lt|rt|od|os|l|r)(?![^\W_])", re.IGNORECASE)
_PATIENT = re.compile(
    r"(?<![a-z])(?:sub-[a-z0-9]+|(?:patient|subject|participant|case|subj|sub|pat|pt)[-_ ]?\d+)",
    re.IGNORECASE,
)
_SLICE = re.compile(r"(?<=\d)[-_. ]?(?:slice|frame|z)[-_ ]?\d+", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"anon[a-z]*|unknown|none|removed|n/?a|0*", re.IGNORECASE)
_MIN_PATIENT_FOLDERS = 3


@dataclass
class Groups:
    names: list[str]
    """For each case, the name of the first case in its group."""
    duplicates: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def group_cases(
    cases: Sequence[CaseFiles], patient_ids: Sequence[str | None], digests: Sequence[str], pattern: str | None
) -> Groups:
    """Join the cases that any clue links. Names are only guessed from if the user gives no groups."""
    clues: dict[str, Sequence[str | None]] = {
        "the manifest": [case.patient for case in cases],
        "DICOM patient ID": [None if _PLACEHOLDER.fullmatch(id or "") else id for id in patient_ids],
        "identical images": digests,
    }
    if pattern is not None:
        clues["--group"] = _by_pattern(cases, pattern)
    elif not any(case.patient for case in cases):
        clues |= _guesses(cases)
    leaders = list(range(len(cases)))
    used = [reason for reason, keys in clues.items() if _join(leaders, keys)]
    groups = Groups([cases[_leader(leaders, at)].name for at in range(len(cases))])
    by_digest: dict[str, list[str]] = {}
    for case, digest in zip(cases, digests, strict=True):
        by_digest.setdefault(digest, []).append(case.name)
    groups.duplicates = [names for names in by_digest.values() if len(names) > 1]
    if used:
        count = len(set(groups.names))
        groups.notes.append(
            f"The {len(cases)} cases form {count} group{'s' * (count > 1)} that no split divides, "
            f"by {' and '.join(used)}."
        )
    return groups


def _by_pattern(cases: Sequence[CaseFiles], pattern: str) -> list[str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UnetkitError(f"--group '{pattern}' is no regular expression: {error}. Try 'P\\d+'.") from error
    found = [expression.search(case.name) or expression.search(_path(case)) for case in cases]
    if missed := [case.name for case, match in zip(cases, found, strict=True) if not match]:
        raise UnetkitError(
            f"--group '{pattern}' does not match the cases {some(missed)}. It must find the patient in "
            "every case's name or path."
        )
    return [str(match.groups() or match[0]) for match in found if match]


def _guesses(cases: Sequence[CaseFiles]) -> dict[str, Sequence[str | None]]:
    patients = [_PATIENT.search(_path(case)) for case in cases]
    folders = [_numbered_folder(case) for case in cases]
    guesses: dict[str, Sequence[str | None]] = {
        "names that differ only in left and right": [_SIDE.sub("", _path(case)) for case in cases],
        "names that differ only in a slice number": [_SLICE.sub("", _path(case)) for case in cases],
        "the patient number in their names": [match[0].casefold() if match else None for match in patients],
    }
    if len(set(filter(None, folders))) >= _MIN_PATIENT_FOLDERS:
        guesses["the folder that they share"] = folders
    return {
        reason: keys for reason, keys in guesses.items() if len(set(keys)) > 1
    }  # a guess never ends validation


def _path(case: CaseFiles) -> str:
    return "/".join((*case.folders, case.name))


def _numbered_folder(case: CaseFiles) -> str | None:
    """The innermost one. benign/ and malignant/ sort cases by something else than the patient."""
    depths = [depth for depth, folder in enumerate(case.folders, start=1) if has_digit(folder)]
    return "/".join(case.folders[: depths[-1]]) if depths else None


def _join(leaders: list[int], keys: Sequence[str | None]) -> bool:
    """Union-find. Says whether any two groups became one."""
    first: dict[str, int] = {}
    joined = False
    for at, key in enumerate(keys):
        if key is not None:
            low, high = sorted((_leader(leaders, first.setdefault(key, at)), _leader(leaders, at)))
            joined |= low != high
            leaders[high] = low
    return joined


def _leader(leaders: list[int], at: int) -> int:
    while leaders[at] != at:
        leaders[at] = at = leaders[leaders[at]]
    return at
