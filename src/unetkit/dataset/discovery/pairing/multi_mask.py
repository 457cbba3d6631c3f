"""Deciding whether the several mask files of a case are classes, objects, pieces, or competing labels."""

from collections import Counter
from collections.abc import Sequence

from unetkit.dataset.discovery.files.parts import part_of_names
from unetkit.dataset.discovery.pairing.name_keys import Member
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.kinds import LABEL_KINDS, LabelKindName
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.name_tokens import (
    LABEL_WORDS,
    OBSERVER_WORDS,
    ROLE_WORDS,
    chunks,
    has_digit,
    words,
    words_in,
)

_MAX_OBSERVERS = 4
_UNNAMED = "foreground"


def mask_files(
    cases: Sequence[Sequence[Member]],
    label_kind: LabelKindName | None,
    remedy: str | None = None,
    are_chosen: bool = False,
) -> list[MaskFiles]:
    """Return the labels of each case. The names of all cases decide together, so each means the same.

    Masks that compete to be the label raise `UnetkitError`. `remedy` says how to choose between them, for
    commands without a `labels` option. With `are_chosen`, the user has said that all the files are labels.
    """
    several = [case for case in cases if len(case) > 1]
    if not several:
        return [MaskFiles((case[0].entry.source,)) for case in cases]
    kind = LABEL_KINDS[label_kind] if label_kind else None
    if copies := next((case for case in several if _has_copies(case)), None):
        raise _ambiguity(copies, remedy)
    if kind and kind.stores_object_numbers:
        return _files(cases, objects=True)
    if kind is None and (competing := next((case for case in several if _compete(case)), None)):
        raise _ambiguity(competing, remedy)
    if not (kind and (kind.has_planes or kind.has_types)) and _are_numbered(cases):
        return _files(cases, objects=kind is None and 2 * len(several) > len(cases))
    if kind is None and (apart := next((c for c in several if not _are_classes(c, are_chosen)), None)):
        raise _ambiguity(apart, remedy)
    return [
        MaskFiles(tuple(member.entry.source for member in case), tuple(map(_class_name, case)))
        for case in cases
    ]


def _files(cases: Sequence[Sequence[Member]], objects: bool) -> list[MaskFiles]:
    return [MaskFiles(tuple(member.entry.source for member in case), objects=objects) for case in cases]


def _has_copies(case: Sequence[Member]) -> bool:
    """Return whether a mask is there in two formats, such as 1.png and 1.tif."""
    return len({(member.entry.folder, member.entry.stem) for member in case}) < len(case)


def _compete(case: Sequence[Member]) -> bool:
    """Masks compete if their names speak of observers, or differ only in words such as mask and label."""
    tags = [{word for chunk in member.tag for word in words(chunk)} for member in case]
    shared = set.intersection(*tags)
    if any((tag - shared) & OBSERVER_WORDS for tag in tags):
        return True
    numbered_observers = shared & OBSERVER_WORDS and all("".join(tag - shared).isdecimal() for tag in tags)
    return bool(numbered_observers) or len(set(map(_class_name, case))) < len(case)


def _are_numbered(cases: Sequence[Sequence[Member]]) -> bool:
    """The names of objects never recur, or they are numbers that go as far as each case needs."""
    if any(len({member.entry.folder for member in case}) > 1 for case in cases):
        return False
    counts = Counter(member.tag for case in cases for member in case)
    if len(cases) > 1 and max(counts.values()) == 1:
        return True
    stems = {tuple(w for chunk in tag for w in words(chunk) if w.isalpha()) for tag in counts}
    sizes = {len(case) for case in cases}
    is_series = len(stems) == 1 and sum(not has_digit("".join(tag)) for tag in counts) <= 1
    return (
        is_series
        and not any("class" in stem for stem in stems)
        and (len(sizes) > 1 or max(sizes) > _MAX_OBSERVERS)
    )


def _are_classes(case: Sequence[Member], are_chosen: bool) -> bool:
    """Classes each have a name, and lie in one folder of masks or in the case's own folder."""
    found = words_in(set.intersection(*(set(member.entry.folders) for member in case)))
    is_own_folder = bool(case[0].key) and found.issuperset(case[0].key[-1:])
    if _UNNAMED in map(_class_name, case):  # mask.nii beside mask_liver.nii
        return False
    return (
        are_chosen or bool(found & LABEL_WORDS) or is_own_folder or all(m.entry.suffix == "/" for m in case)
    )


def _class_name(member: Member) -> str:
    """A class has the same name in every part, whatever the folders of the parts are called."""
    of_parts = {
        chunk for name in member.entry.folders[:-1] if part_of_names([name]) for chunk in chunks(name)
    }
    return "_".join(c for c in member.tag if c not in ROLE_WORDS and c not in of_parts) or _UNNAMED


def _ambiguity(case: Sequence[Member], remedy: str | None) -> UnetkitError:
    first, second = case[:2]
    patterns = [str(each.entry) if each.entry.has_image_name else each.pattern for each in (first, second)]
    remedy = remedy or f"add {option('labels', patterns[0])} or {option('labels', patterns[1])}"
    return UnetkitError(
        Finding(
            "ambiguous_labels",
            f"Both {first.entry} and {second.entry} could be the label of one image.",
            f"To choose one, {remedy}. If they are different classes, add "
            f"{option('label_kind', 'overlapping')}. If one is a field of view, give it to {option('roi')}.",
            [member.entry for member in case],
        )
    )
