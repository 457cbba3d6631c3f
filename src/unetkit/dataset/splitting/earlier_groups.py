"""The cases and patient groups of runs of formats 1 and 2. Their checkpoints hold a hash of both."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from unetkit.dataset.cases import CaseFiles, CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.discovery.case_names import case_names
from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.splitting.patient_groups import (
    PATIENT_NUMBER,
    PLACEHOLDER_ID,
    SIDE,
    Keys,
    by_pattern,
    case_path,
    joined,
    numbered_folder,
)
from unetkit.io import stem

_SLICE = re.compile(r"(?<=\d)[-_. ]?(?:slice|frame|z)[-_ ]?\d+", re.IGNORECASE)


def earlier_cases(cases: list[CaseFiles], learned: Collection[str], are_listed: bool) -> list[CaseFiles]:
    """Return the cases with those in the training part that such a run `learned` from or validated on.

    Those releases knew fewer ways to state a part. So they named the cases of several parts together, and
    sorted them together unless they `are_listed` in a manifest.
    """
    if {case.name for case in cases if case.part in ("train", None)} >= set(learned):
        return cases
    labelled = [case for case in cases if case.is_labelled]
    files = [
        [ListedFile(s, case.folders, stem(s) if isinstance(s, Path) else s.name) for s in case.images]
        for case in labelled
    ]
    names = [case.name for case in labelled]
    names = names if set(names) >= set(learned) else case_names(files)
    if not set(names) >= set(learned):
        return cases
    order = sorted(range(len(labelled)), key=lambda at: "" if are_listed else files[at][0].sort_key)
    return [replace(labelled[at], name=names[at], part="train") for at in order if names[at] in learned]


def earlier_groups(dataset: Dataset, cases: Sequence[CaseInfo], use_manifest: bool) -> list[str]:
    """Return the name of the first case in each case's group.

    Those releases knew fewer titles of a manifest's patient column, so `use_manifest` can turn it off.
    """
    files = [dataset.files(case) for case in cases]
    ids = [dataset.read_cases[case.name].grid.patient_id for case in cases]
    clues: dict[str, Keys] = {
        "manifest": [case.patient.casefold() if use_manifest and case.patient else None for case in files],
        "DICOM": [None if PLACEHOLDER_ID.fullmatch(each or "") else each for each in ids],
        "pixels": [case.digest for case in cases],
    }
    if dataset.source.group is not None:
        clues["pattern"] = by_pattern(files, dataset.source.group)
    elif not any(clues["manifest"]):
        paths = list(map(case_path, files))
        folders = [numbered_folder(case.folders) for case in files]
        guesses: dict[str, Keys] = {
            "side": [SIDE.sub("", path) for path in paths],
            "slice": [_SLICE.sub("", path) for path in paths],
            "number": [match[0].casefold() if match else None for match in map(PATIENT_NUMBER.search, paths)],
            "folder": folders if len(set(folders) - {None}) >= 3 else [],
        }
        clues |= {name: keys for name, keys in guesses.items() if len(set(keys)) > 1}
    return [cases[leader].name for leader in joined(len(cases), clues)[0]]
