"""Telling images from labels and fields of view: by name where names say, and otherwise by content."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unetkit.dataset.discovery.listing import ListedFile
from unetkit.dataset.discovery.name_matching import match
from unetkit.errors import UnetkitError
from unetkit.io import Series
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.io.reading import read_sample
from unetkit.util.name_tokens import (
    DERIVED_WORDS,
    FIELD_OF_VIEW_WORDS,
    IMAGE_WORDS,
    LABEL_WORDS,
    chunks,
    words_in,
)

_MAX_FAMILIES = 64
_MIN_FAMILY_SHARE = 1 / 32
_SAMPLES = 3
_SAMPLE_VOXELS = 300_000


@dataclass
class Roles:
    images: list[ListedFile] = field(default_factory=list)
    labels: list[ListedFile] = field(default_factory=list)
    rois: list[ListedFile] = field(default_factory=list)
    left_out: list[ListedFile] = field(default_factory=list)
    """Overlays, earlier predictions and second observers."""


def sort_by_role(entries: Sequence[ListedFile], reading: ReadOptions = AS_STATED) -> Roles:
    shared = frozenset.intersection(*(entry.words for entry in entries)) if entries else frozenset()
    by_folder = [_folder_role(entry, shared) for entry in entries]
    has_label_folder = "label" in by_folder
    by_role = defaultdict(list)
    for entry, role in zip(entries, by_folder, strict=True):
        if role is None or (role == "image" and not has_label_folder):  # images/face_mask.png can be an image
            role = _role(entry.stem, shared) or role
        elif role == "label" and _role(entry.stem, shared) == "roi":
            role = "roi"
        by_role["label" if _is_segmentation(entry) else role].append(entry)
    labels = {
        *by_role["label"],
        *_masks_by_content(by_role[None], by_role["image"], by_role["label"], reading),
    }
    others = {*labels, *by_role["roi"], *by_role["derived"]}
    roles = Roles(
        images=[entry for entry in entries if entry not in others],
        labels=[entry for entry in entries if entry in labels],
        rois=by_role["roi"],
        left_out=by_role["derived"],
    )
    _prefer_manual_folders(roles)
    return roles


def _is_segmentation(entry: ListedFile) -> bool:
    return isinstance(entry.source, Series) and entry.source.is_segmentation


def _folder_role(entry: ListedFile, shared: frozenset[str]) -> str | None:
    """The innermost folder that tells decides. Words that every file has tell nothing."""
    for folder in reversed(entry.folders):
        if role := _role(folder, shared):
            return role
        if (words_in([folder]) - shared) & IMAGE_WORDS:
            return "image"
    return None


def _role(name: str, shared: frozenset[str]) -> str | None:
    """Never "image": masks often keep the name of their image."""
    found = words_in([name]) - shared
    if found & DERIVED_WORDS:
        return "derived"
    if found & FIELD_OF_VIEW_WORDS and not re.search(r"fov[-_ ]?\d", name.casefold()):  # fov3 is a tile
        return "roi"
    return "label" if found & LABEL_WORDS else None


def _prefer_manual_folders(roles: Roles) -> None:
    """Beside a folder of manual tracings, a folder of masks holds fields of view, as in retinal data sets."""
    manual = [entry for entry in roles.labels if "manual" in words_in(entry.folders[-1:])]
    if not manual:
        return
    first = [entry for entry in manual if "1" in words_in(entry.folders[-1:])] or manual
    rois = [e for e in roles.labels if e.folders and e.folders[-1].casefold() in ("mask", "masks")]
    others = set(manual).difference(first)
    roles.left_out += [entry for entry in manual if entry in others]
    roles.rois += rois
    others.update(rois)
    roles.labels = [entry for entry in roles.labels if entry not in others]


def _masks_by_content(
    unnamed: list[ListedFile], images: list[ListedFile], labels: list[ListedFile], reading: ReadOptions
) -> list[ListedFile]:
    """Look at a few files of each family of like-named ones, unless the only family must be the images."""
    counts = Counter(chunk for entry in unnamed for chunk in set(_chunks(entry)))
    often = max(2, _MIN_FAMILY_SHARE * len(unnamed))
    families = defaultdict(list)
    for entry in unnamed:
        marks = tuple(c for c in _chunks(entry) if c.isalpha() and (counts[c] >= often or len(unnamed) < 9))
        families[marks, len(entry.folders), len(_chunks(entry)), entry.suffix.lower()].append(entry)
    if not 2 <= len(families) + bool(images) <= _MAX_FAMILIES:
        return []
    if labels and len(match(images + unnamed, labels).bundles) == len(images) + len(unnamed):
        return []  # each has a mask of its own
    return [entry for family in families.values() if _is_family_of_masks(family, reading) for entry in family]


def _chunks(entry: ListedFile) -> list[str]:
    return [chunk for name in (*entry.folders, entry.stem) for chunk in chunks(name)]


def _is_family_of_masks(family: list[ListedFile], reading: ReadOptions) -> bool:
    """The first sample that is readable and not blank decides. Blank ones alone are empty masks."""
    is_blank = False
    for entry in family[:: max(1, len(family) // _SAMPLES)][: _SAMPLES + 1]:
        try:
            image = read_sample(entry.source, reading)
        except UnetkitError:  # the survey will report it
            continue
        values = image.array[..., image.channels // 2] if "c" in image.axes else image.array
        is_blank = bool(values.min() == values.max())
        if not is_blank:
            return _looks_like_mask(values)
    return is_blank and not values.any()


def _looks_like_mask(values: np.ndarray) -> bool:
    """Masks are flat regions: a handful of values, or few changes of value and most of those at the rim."""
    lines = values.reshape(-1, values.shape[-1], order="A")
    lines = lines[:: max(1, lines.size // _SAMPLE_VOXELS)]
    distinct, counts = np.unique(lines, return_counts=True)
    if len(distinct) <= 8:
        return True
    background = lines == distinct[counts.argmax()]
    changes = (lines[:, 1:] != lines[:, :-1]) & ~background[:, 1:] & ~background[:, :-1]
    return bool(changes.sum() < 0.15 * (~background).sum())
