"""What it means that a case has several mask files: classes, objects, parts, or rivals to choose between."""

from collections import Counter
from collections.abc import Sequence

from unetkit.dataset.discovery.name_matching import Member
from unetkit.errors import UnetkitError
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.name_tokens import LABEL_WORDS, OBSERVER_WORDS, ROLE_WORDS, has_digit, words, words_in

_MAX_OBSERVERS = 4
_UNNAMED = "foreground"


def mask_files(
    cases: Sequence[Sequence[Member]], kind: LabelKindName | None, remedy: str | None = None
) -> list[MaskFiles]:
    """Read the meaning from the names of all cases, so that it is the same for each.

    `remedy` says how to choose between rivals, for commands that have no --labels.
    """
    several = [case for case in cases if len(case) > 1]
    if not several:
        return [MaskFiles((case[0].entry.source,)) for case in cases]
    if copies := next((case for case in several if _has_copies(case)), None):
        raise _rivals_error(copies, remedy)
    if kind == "instances":
        return _files(cases, objects=True)
    if kind is None and (rivals := next((case for case in several if _are_rivals(case)), None)):
        raise _rivals_error(rivals, remedy)
    if kind != "overlapping" and _are_numbered(cases):
        return _files(cases, objects=kind is None and 2 * len(several) > len(cases))
    if kind is None and (apart := next((case for case in several if not _look_like_classes(case)), None)):
        raise _rivals_error(apart, remedy)
    return [
        MaskFiles(tuple(member.entry.source for member in case), tuple(map(_class_name, case)))
        for case in cases
    ]


def _files(cases: Sequence[Sequence[Member]], objects: bool) -> list[MaskFiles]:
    return [MaskFiles(tuple(member.entry.source for member in case), objects=objects) for case in cases]


def _has_copies(case: Sequence[Member]) -> bool:
    """Such as 1.png beside 1.tif."""
    return len({(member.entry.folder, member.entry.stem) for member in case}) < len(case)


def _are_rivals(case: Sequence[Member]) -> bool:
    """Names that differ in nothing but words such as mask and label, or that speak of observers."""
    tags = [{word for chunk in member.tag for word in words(chunk)} for member in case]
    shared = set.intersection(*tags)
    if any((tag - shared) & OBSERVER_WORDS for tag in tags):
        return True
    numbered_observers = shared & OBSERVER_WORDS and all("".join(tag - shared).isdecimal() for tag in tags)
    return bool(numbered_observers) or len(set(map(_class_name, case))) < len(case)


def _are_numbered(cases: Sequence[Sequence[Member]]) -> bool:
    """Objects' names mean nothing: they do not recur, or they are numbers that run on as far as needed."""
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


def _look_like_classes(case: Sequence[Member]) -> bool:
    """Each named, and in one folder of masks or in the case's own folder."""
    found = words_in(set.intersection(*(set(member.entry.folders) for member in case)))
    is_own_folder = bool(case[0].key) and found.issuperset(case[0].key[-1:])
    if _UNNAMED in map(_class_name, case):  # mask.nii beside mask_liver.nii
        return False
    return bool(found & LABEL_WORDS) or is_own_folder or all(m.entry.suffix == "/" for m in case)


def _class_name(member: Member) -> str:
    return "_".join(chunk for chunk in member.tag if chunk not in ROLE_WORDS) or _UNNAMED


def _rivals_error(case: Sequence[Member], remedy: str | None) -> UnetkitError:
    first, second = case[:2]
    remedy = remedy or f"add --labels '{first.pattern}' or --labels '{second.pattern}'"
    return UnetkitError(
        f"Both {first.entry} and {second.entry} could be the label of one image. To choose one, {remedy}. "
        "If they are different classes, add --label-kind overlapping; give a field of view to --roi."
    )
