"""Telling images from labels, fields of view and by-products, by their format, names and content."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from unetkit.dataset.discovery.files.content import are_masks, are_photographs, families
from unetkit.dataset.discovery.files.listing import OWN_OUTPUT, ListedFile, Unused
from unetkit.dataset.discovery.pairing.name_matching import match
from unetkit.findings import option
from unetkit.io.options import ReadOptions
from unetkit.util.name_tokens import (
    AUXILIARY_LABEL_WORDS,
    COMPUTED_WORDS,
    DERIVED_WORDS,
    FIELD_OF_VIEW_WORDS,
    IMAGE_WORDS,
    LABEL_WORDS,
    PREDICTION_WORDS,
    ROLE_WORDS,
    name_words,
    words_in,
)

_MAX_FAMILIES = 64
_TILE = re.compile(r"fov[-_ ]?\d", re.IGNORECASE)
_NEUTRAL_WORDS = ROLE_WORDS | {"man", "gold"}
_OUTPUT_WORDS = frozenset({"output", "outputs"})
_OUTLINE_WORDS = frozenset({"outline", "outlines", "contour", "contours"})
_LESSER_WORDS = COMPUTED_WORDS | AUXILIARY_LABEL_WORDS
_BY_PRODUCT_WORDS = ROLE_WORDS | _LESSER_WORDS
COMPUTED = ("computed_file", "Overlays, flows and other files that are computed from a case are not inputs.")


@dataclass
class Roles:
    """The files of a folder, sorted into images, labels and fields of view."""

    images: list[ListedFile] = field(default_factory=list)
    labels: list[ListedFile] = field(default_factory=list)
    rois: list[ListedFile] = field(default_factory=list)


def sort_by_role(
    entries: Sequence[ListedFile], reading: ReadOptions, unused: Unused, expects_labels: bool = True
) -> Roles:
    """Sort files into images, labels and fields of view. The others go to `unused`.

    A word in a name never removes an image by itself: the content or a second file must agree with it.
    With `expects_labels`, the only files that are named as labels are labels, whatever they look like.
    """
    shared = frozenset.intersection(*(entry.words for entry in entries)) if entries else frozenset()
    role_of = _roles_by_name(entries, shared)

    def with_role(*roles: str | None) -> list[ListedFile]:
        return [entry for entry, role in role_of.items() if role in roles]

    for entry in _by_products(role_of, shared, reading, unused, expects_labels):
        del role_of[entry]
    for role in ("label", "roi"):
        role_of |= dict.fromkeys(_misnamed(with_role(role), reading, expects_labels and role == "label"))
    masks = _masks_by_content(with_role(None), with_role("image"), with_role("label"), reading)
    role_of |= dict.fromkeys(masks, "label")
    roles = Roles(with_role(None, "image"), with_role("label"), with_role("roi"))
    _prefer_manual_folders(roles, unused)
    _prefer_complete_labels(roles, unused)
    return roles


def _roles_by_name(entries: Sequence[ListedFile], shared: frozenset[str]) -> dict[ListedFile, str | None]:
    """Words that every file has say nothing. No stem says "image", because masks keep their image's name."""
    roi_words, label_words = FIELD_OF_VIEW_WORDS - shared, LABEL_WORDS - shared

    def role_of_name(name: str) -> str | None:
        if not roi_words.isdisjoint(name_words(name)) and not _TILE.search(name):
            return "roi"
        return None if label_words.isdisjoint(name_words(name)) else "label"

    @cache
    def role_of_folders(folders: tuple[str, ...]) -> str | None:
        for folder in reversed(folders):
            if role := role_of_name(folder):
                return role
            if (words_in([folder]) - shared) & IMAGE_WORDS:
                return "image"
        return None

    has_label_folder = any(role_of_folders(entry.folders) == "label" for entry in entries)
    roles = {}
    for entry in entries:
        role, own = role_of_folders(entry.folders), role_of_name(entry.stem)
        # Beside masks/, images/face_mask.png is an image.
        if role is None or (role == "image" and not has_label_folder) or (role, own) == ("label", "roi"):
            role = own or role
        roles[entry] = "label" if entry.states_labels else role
    return roles


def _by_products(
    role_of: dict[ListedFile, str | None],
    shared: frozenset[str],
    reading: ReadOptions,
    unused: Unused,
    expects_labels: bool,
) -> list[ListedFile]:
    """Find overlays and the like, which bear the name of another file, and predictions, which are masks."""
    computed_words, prediction_words = (COMPUTED_WORDS | _OUTLINE_WORDS) - shared, PREDICTION_WORDS - shared
    either = computed_words | prediction_words
    named = {e: None for e in role_of if not either.isdisjoint(e.words)}
    if not named:
        return []
    others = [entry for entry in role_of if entry not in named]
    cases = {_case_words(entry) for entry in others}
    homes = {entry.folders for entry in others if entry.folders and not _case_words(entry)}
    # In pred_1.png and masks/pred_1.png, the word belongs to the name of the case.
    labelled = {_own_words(entry) for entry in named if role_of[entry] == "label"}
    labelled &= {_own_words(e) for e in named if role_of[e] != "label" and not _is_in_named_folder(e)}
    computed, candidates = [], []
    for entry in (
        entry for entry in named if _own_words(entry) not in labelled or _is_in_named_folder(entry)
    ):
        own = _case_words(entry)
        if entry.words & computed_words and ((own and own in cases) or (not own and entry.folders in homes)):
            computed.append(entry)
        elif entry.words & prediction_words:
            candidates.append(entry)
    predictions = [e for family in families(candidates) if are_masks(family, reading) for e in family]
    # masks/flow/ may hold a class, and output/ may hold the only masks.
    has_labels = any(role_of[entry] == "label" for entry in others)
    mask_words = _OUTLINE_WORDS if has_labels else _OUTLINE_WORDS | _OUTPUT_WORDS
    doubtful = [entry for entry in computed if role_of[entry] == "label" or entry.words & mask_words]
    masks = {entry for family in families(doubtful) if are_masks(family, reading) for entry in family}
    # Where there are no labels to compute anything from, dist/1.png beside prox/1.png is just an image.
    plain = [e for e in computed if not (has_labels or expects_labels or e.words & DERIVED_WORDS)]
    images = {entry for family in families(plain) if are_photographs(family, reading) for entry in family}
    computed = [entry for entry in computed if entry not in masks and entry not in images]
    unused.add(*COMPUTED, computed)
    remedy = f"To use them as labels, name them with {option('labels')}."
    unused.add("predictions", "These masks are named as predictions.", predictions, remedy)
    return computed + predictions


def _is_in_named_folder(entry: ListedFile) -> bool:
    return bool(words_in(entry.folders[-1:]) & (COMPUTED_WORDS | PREDICTION_WORDS))


def _case_words(entry: ListedFile) -> tuple[str, ...]:
    return tuple(word for word in name_words(entry.stem) if word not in _BY_PRODUCT_WORDS)


def _own_words(entry: ListedFile) -> tuple[str, ...]:
    return tuple(word for word in name_words(entry.stem) if word not in LABEL_WORDS | IMAGE_WORDS)


def _misnamed(masks: list[ListedFile], reading: ReadOptions, needs_some: bool) -> list[ListedFile]:
    """Find the files that are named as masks but are images, such as the photographs in a folder target/."""
    if needs_some and len({(entry.folders, entry.suffix, len(entry.chunks)) for entry in masks}) == 1:
        return []
    found = families([entry for entry in masks if not entry.states_labels])
    if not needs_some < len(found) <= _MAX_FAMILIES:
        return []
    images = [entry for family in found if are_photographs(family, reading) for entry in family]
    return [] if needs_some and len(images) == len(masks) else images


def _masks_by_content(
    unnamed: list[ListedFile], images: list[ListedFile], labels: list[ListedFile], reading: ReadOptions
) -> list[ListedFile]:
    """Read a few files of each family, unless the only family must be the images."""
    if not unnamed:
        return []
    found = families(unnamed)
    if not 2 <= len(found) + bool(images) <= _MAX_FAMILIES:
        return []
    masks = [entry for family in found if are_masks(family, reading) for entry in family]
    if masks and labels and len(match(images + unnamed, labels).pairs) == len(images) + len(unnamed):
        return []  # flat images that each have a mask
    return masks


def _prefer_manual_folders(roles: Roles, unused: Unused) -> None:
    """Beside a folder of manual tracings, a folder mask/ holds fields of view, as in retinal data sets."""
    manual = [
        entry
        for entry in roles.labels
        if "manual" in entry.words and "manual" in words_in(entry.folders[-1:])
    ]
    if not manual:
        return
    first = {entry for entry in manual if "1" in words_in(entry.folders[-1:])} or set(manual)
    rois = [e for e in roles.labels if e.folders and e.folders[-1].casefold() in ("mask", "masks")]
    later = [entry for entry in manual if entry not in first]
    remedy = f"To use them, name them with {option('labels')}."
    unused.add("other_labels", "The labels of the first observer are used.", later, remedy)
    roles.rois += rois
    others = {*later, *rois}
    roles.labels = [entry for entry in roles.labels if entry not in others]


def _prefer_complete_labels(roles: Roles, unused: Unused) -> None:
    """Leave out markers, outlines and machine-made masks if the same images also have plain labels."""
    suspects = [e for e in roles.labels if e.is_own_output or not _LESSER_WORDS.isdisjoint(e.words)]
    if not suspects:
        return
    case_words = frozenset().union(*(entry.words for entry in roles.images))
    kinds = defaultdict(list)
    for entry in roles.labels:
        own = {word for word in entry.words - case_words if word.isalpha()}
        own -= {"st"} if "st" not in entry.chunks else set()  # 1st
        if entry.is_own_output or own & _LESSER_WORDS:
            kinds["output" if entry.is_own_output else "auxiliary"].append(entry)
        else:  # beside a class such as cell/, border/ is a class too
            kinds["plain" if own <= _NEUTRAL_WORDS else "named"].append(entry)
    for kind, better in (("auxiliary", kinds["plain"]), ("output", kinds["plain"] + kinds["named"])):
        if better and kinds[kind] and _label_the_same_images(roles.images, better, kinds[kind]):
            reason = "These are markers, outlines or a program's masks, and the images have other labels."
            remedy = f"To use them as labels, name them with {option('labels')}."
            unused.add(OWN_OUTPUT if kind == "output" else "other_labels", reason, kinds[kind], remedy)
            dropped = set(kinds[kind])
            roles.labels = [entry for entry in roles.labels if entry not in dropped]


def _label_the_same_images(
    images: list[ListedFile], first: list[ListedFile], second: list[ListedFile]
) -> bool:
    ours, theirs = (
        {member.entry for pair in match(images, masks).pairs for member in pair.images}
        for masks in (first, second)
    )
    return bool(ours) and (not theirs or not ours.isdisjoint(theirs))
