"""Finding the cases that come from one patient, and so must stay on one side of a split."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unetkit.dataset.cases import CaseFiles
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.io import stem
from unetkit.util.name_tokens import BATCH, has_digit
from unetkit.util.text import counted, some

Keys = Sequence[str | None]
"""One key for each case. Cases with the same key belong together, and None says nothing."""

SIDE = re.compile(r"(?<=\d)[-_. ]?(?:left|right|lt|rt|od|os|l|r)(?![^\W_])", re.IGNORECASE)
PATIENT_NUMBER = re.compile(
    r"(?<![a-z])(?:sub-[a-z0-9]+|(?:patient|subject|participant|case|subj|sub|pat|pt)[-_ ]?\d+)",
    re.IGNORECASE,
)
PLACEHOLDER_ID = re.compile(r"anon[a-z]*|unknown|none|removed|n/?a|0*", re.IGNORECASE)
_REPEAT_WORDS = r"(?:slice|frame|visit|session|timepoint|follow[-_ ]?up)[-_ ]?\d+|baseline|follow[-_ ]?up"
_REPEAT = re.compile(
    rf"(?<=\d)[-_. ]?(?:{_REPEAT_WORDS}|z[-_ ]?\d+)"
    r"|(?<=\d)[-_. ](?:(?:v|ses|tp|t|fu|day|week|wk|month|mo|m|year|yr|time|run|acq|scan|rescan|exam|study"
    r"|series|phase|section|tile|patch|crop|x|y)[-_ ]?\d+|\d+(?:d|w|wk|m|mo|y|yr|weeks?|months?|years?)\b"
    r"|(?:bl|fu|pre|post|before|after|retest|rescan|preop|postop|ed|es|[234]ch|cc|mlo)(?![^\W_]))",
    re.IGNORECASE,
)
_NUMBERED_WITHIN = re.compile(
    r"(?<=\d)[-_. ](?:\d{4}-\d\d-\d\d|\d+)$|(?<=\d\d)[-_. ]?[a-d]$"
    rf"|(?<=[^\W_])[-_. ](?:{_REPEAT_WORDS}|(?:v|tp|day|week|month)[-_ ]?\d+$|\d{{4}}-?[01]\d-?[0-3]\d$)",
    re.IGNORECASE,
)
_MIN_WEAKLY_GUESSED = 3


@dataclass(frozen=True)
class PatientGroups:
    names: list[str]
    """For each case, the name of the first case in its group."""
    patients: list[str]
    """For each case, the name of its patient."""
    evidence: str
    """A sentence that says what joined the cases."""
    notes: list[Finding]


def group_cases(
    cases: Sequence[CaseFiles],
    patient_ids: Keys,
    digests: Keys,
    pattern: str | None,
    series_uids: Keys | None = None,
    from_record: bool = False,
) -> PatientGroups:
    """Join the cases that any clue links, and find a name for each group's patient.

    `patient_ids` and `series_uids` come from DICOM files, `digests` are hashes of the pixels, and `pattern`
    is the user's regular expression. Names are guessed from only where the user gives no patient. A patient
    that a record states (`from_record`) also replaces what the DICOM files say.
    """
    stated = [None if from_record and pattern is not None else case.patient for case in cases]

    def unless_stated(keys: Keys) -> Keys:
        return [None if patient else key for patient, key in zip(stated, keys, strict=True)]

    clues: dict[str, Keys] = {"the record" if from_record else "the manifest": stated}
    if pattern is not None:
        clues[option("group")] = by_pattern(cases, pattern)
    if pattern is not None:  # an ID that every file has, as after anonymising, does not count then
        patient_ids, series_uids = (
            _unless_all_equal(patient_ids),
            series_uids and _unless_all_equal(series_uids),
        )
    ids = [None if PLACEHOLDER_ID.fullmatch(each or "") else each for each in patient_ids]
    clues["DICOM patient ID"] = unless_stated(ids) if from_record else ids
    if pattern is None and not all(stated):
        clues |= {reason: unless_stated(keys) for reason, keys in _guesses(cases).items()}
    if series_uids is not None:
        slices = Counter(series_uids)
        clues["DICOM series"] = unless_stated([uid if slices[uid] > 1 else None for uid in series_uids])
    # A case's own name for its patient depends on no other case, so adding cases does not move it in a split.
    own_names = [
        next(filter(None, keys), case.name) for case, *keys in zip(cases, *clues.values(), strict=True)
    ]
    clues["their names"] = [name.casefold() for name in own_names]
    clues["identical images"] = digests
    leaders, used = joined(len(cases), clues)
    names: dict[int, str] = {}
    for leader, name in zip(leaders, own_names, strict=True):
        names[leader] = min(names.get(leader, name), name)
    first_cases = [cases[leader].name for leader in leaders]
    if not used:
        return PatientGroups(
            first_cases, own_names, "Nothing shows that two cases come from one patient.", []
        )
    evidence = (
        f"The {len(cases):,} cases form {counted(len(names), 'group')} that no split divides, "
        f"by {' and '.join(used)}."
    )
    return PatientGroups(
        first_cases, [names[leader] for leader in leaders], evidence, [Finding("patients", evidence)]
    )


def _unless_all_equal(keys: Keys) -> Keys:
    return keys if len(set(keys)) > 1 else [None] * len(keys)


def joined(count: int, clues: dict[str, Keys]) -> tuple[list[int], list[str]]:
    """Return the index of the first case in each case's group, and the clues that joined any two groups."""
    leaders = list(range(count))

    def leader(at: int) -> int:
        while leaders[at] != at:
            leaders[at] = leaders[leaders[at]]
            at = leaders[at]
        return at

    used = {}
    for reason, keys in clues.items():
        first: dict[str, int] = {}
        for at, key in enumerate(keys):
            if key is not None and first.setdefault(key, at) != at:
                low, high = sorted((leader(first[key]), leader(at)))
                if low != high:
                    leaders[high], used[reason] = low, True
    return [leader(at) for at in range(count)], list(used)


def case_path(case: CaseFiles) -> str:
    """Return the case's name after the folders that lead to it."""
    return "/".join((*case.folders, case.name))


def by_pattern(cases: Sequence[CaseFiles], pattern: str) -> Keys:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        finding = f"{option('group', pattern)} is no regular expression: {error}."
        raise UnetkitError(Finding("bad_group_pattern", finding, r"Try a pattern such as 'P\d+'.")) from error
    found = [expression.search(case.name) or expression.search(case_path(case)) for case in cases]
    pairs = zip(cases, found, strict=True)
    if missed := [case for case, match in pairs if not match and case.is_labelled and case.part != "test"]:
        raise UnetkitError(
            Finding(
                "bad_group_pattern",
                f"{option('group', pattern)} does not match the cases {some(case.name for case in missed)}.",
                "It must find the patient in the name or the path of every case.",
                (case.labels for case in missed),
            )
        )
    return [match and ("_".join(filter(None, match.groups())) or match[0]) for match in found]


def _guesses(cases: Sequence[CaseFiles]) -> dict[str, Keys]:
    """Return the keys that names and folders suggest, with the clearest clue first."""
    folders = {each: [f for f in each if not BATCH.search(f)] for each in {case.folders for case in cases}}
    paths = (BATCH.sub("", "/".join((*folders[case.folders], case.name))) for case in cases)
    numbers = [match and match[0] for match in map(PATIENT_NUMBER.search, paths)]
    if _numbers_restart_in_each_part(cases):
        numbers = [key and f"{case.part}/{key}" for case, key in zip(cases, numbers, strict=True)]
    numbered_folders = {each: numbered_folder(own) for each, own in folders.items()}
    clear = {
        "the patient number in their names": [key and key.casefold() for key in numbers],
        "names that differ only in left and right": _start_before(SIDE, cases),
        "names that differ only in a slice or a visit": _start_before(_REPEAT, cases),
    }
    weak = {
        "the folder that they share": [numbered_folders[case.folders] for case in cases],
        "names that differ only in their last part": _start_before(_NUMBERED_WITHIN, cases),
    }
    learned = [at for at, case in enumerate(cases) if case.is_labelled and case.part in (None, "train")]
    learned = learned or list(range(len(cases)))
    # A guess that finds only one patient would leave nothing to validate on.
    return {reason: keys for reason, keys in clear.items() if len({keys[at] for at in learned}) > 1} | {
        reason: keys for reason, keys in weak.items() if _look_like_patients(keys, cases, learned)
    }


def _look_like_patients(keys: Keys, cases: Sequence[CaseFiles], learned: Sequence[int]) -> bool:
    """Return whether there are enough keys, and the user's own parts mostly keep them apart."""
    own = {keys[at] for at in learned} - {None}
    held_out = {key for key, case in zip(keys, cases, strict=True) if case.part in ("validation", "test")}
    return len(own) >= _MIN_WEAKLY_GUESSED and (
        len(learned) == len(cases) or 2 * len(own & held_out) <= len(own)
    )


def _start_before(marker: re.Pattern[str], cases: Sequence[CaseFiles]) -> Keys:
    """Return the part of each name that comes before the marker."""
    matches = (marker.search(BATCH.sub("", case.name)) for case in cases)
    return [match.string[: match.start()] if match else None for match in matches]


def _numbers_restart_in_each_part(cases: Sequence[CaseFiles]) -> bool:
    """Return whether two parts use one file name, as train/case1.png and test/case1.png do."""
    if len({case.part for case in cases}) < 2:
        return False
    parts = defaultdict(set)
    for case in cases:
        first = case.images[0]
        own = "/".join(
            (*filter(has_digit, case.folders), stem(first) if isinstance(first, Path) else first.name)
        )
        parts[own].add(case.part)
    return any(len(each) > 1 for each in parts.values())


def numbered_folder(folders: Sequence[str]) -> str | None:
    """Return the path to the innermost folder with a number. Others, such as benign/, are not patients."""
    depths = [depth for depth, folder in enumerate(folders, start=1) if has_digit(folder)]
    return "/".join(folders[: depths[-1]]) if depths else None
