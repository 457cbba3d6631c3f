"""Giving each case its name, which every command then uses for it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from unetkit.dataset.cases import Part
from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.files.parts import PARTS

_FIRST_CHANNEL = "_0000"


def case_names(cases: Sequence[Sequence[ListedFile]], parts: Sequence[Part | None] = ()) -> list[str]:
    """Name each case by what the stems of its files share, and by its folders where that is not unique.

    Each part is named by itself. If its names occur in an earlier part, they all get the part as a prefix.
    For example, p7_t1.nii and p7_t2.nii give "p7", and case7/imaging.nii gives "case7".
    """
    members: dict[Part | None, list[int]] = defaultdict(list)
    for at in range(len(cases)):
        members[parts[at] if parts else None].append(at)
    names, taken = [""] * len(cases), set[str]()
    for part in filter(members.__contains__, PARTS):
        own = _names([cases[at] for at in members[part]])
        if part and not taken.isdisjoint(map(str.casefold, own)):
            own = [f"{part}_{name}" for name in own]
        taken.update(map(str.casefold, own))
        for at, name in zip(members[part], own, strict=True):
            names[at] = name
    return names


def _names(cases: Sequence[Sequence[ListedFile]]) -> list[str]:
    stems = [_shared_stem([entry.stem for entry in case]) for case in cases]
    if all(len(case) == 1 and case[0].stem.endswith(_FIRST_CHANNEL) for case in cases):
        short = [stem.removesuffix(_FIRST_CHANNEL) for stem in stems]  # nnU-Net numbers even a lone channel
        stems = short if len(cases) > 1 or any(map(str.isdecimal, short[0])) else stems
    if all(stems) and len(set(stems)) == len(stems):
        return stems
    folders = [[f for f in case[0].folders if all(f in entry.folders for entry in case)] for case in cases]
    counts = Counter(folder for case in folders for folder in set(case))
    stems_differ = len(set(stems)) > 1
    names = []
    for case, own_folders, own_stem in zip(cases, folders, stems, strict=True):
        distinct = [f for f in own_folders if counts[f] < len(cases) and f != own_stem]
        pieces = [*distinct, own_stem] if stems_differ or not distinct else distinct
        names.append("_".join(filter(None, pieces)) or case[0].folder.resolve().name)
    return names


def _shared_stem(stems: list[str]) -> str:
    """Return the pieces that the stems have in common: case_1_t1 and case_1_t2 give case_1."""
    if len(stems) == 1:
        return stems[0]
    columns = zip(*(re.split(r"(?=[-_. ])", name) for name in stems), strict=False)
    return "".join(pieces[0] for pieces in columns if len(set(pieces)) == 1).lstrip("-_. ")
