"""Pairing annotation files that say themselves which images they belong to.

Such a file is listed once for each of its images, under that image's name, and is then paired as any mask is.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unetkit.dataset.discovery.files.listing import ListedFile, Unused, as_slices, in_order, list_path
from unetkit.dataset.discovery.pairing.name_matching import match
from unetkit.dataset.discovery.pairing.roles import Roles
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.io import Series, stem
from unetkit.io.annotations.collection import ImageIndex, image_index
from unetkit.io.names import annotation_format, lists_images
from unetkit.util.name_tokens import words_in
from unetkit.util.text import counted, some


class _Link(NamedTuple):
    """The scan that a structure set is paired with, and why."""

    scan: ListedFile
    is_own: bool = False
    """The structure set refers to this series."""
    is_related: bool = False
    """It refers to another series in the same frame of reference."""


def with_its_images(source: DataSource) -> DataSource:
    """Turn a COCO file or a table of run lengths that is given as the data into the labels of its folder."""
    if source.path is None or not lists_images(source.path):
        return source
    folder = source.path.absolute().parent
    if not source.images and "annotations" in words_in([folder.name]) and not list_path(folder).entries:
        folder = folder.parent
    return source.model_copy(update={"path": folder, "labels": str(source.path.absolute())})


def pair_annotations(
    roles: Roles, collections: Sequence[Path], unused: Unused, are_chosen: bool
) -> tuple[list[Finding], list[Finding]]:
    """Put the annotation files among the labels of their images. Return the faults and the notes.

    Unless the labels `are_chosen`, the outlines of an image that has a mask of pixels are left out.
    """
    masks = [entry for entry in roles.labels if not entry.holds_outlines]
    outlines = [entry for entry in roles.labels if entry.holds_outlines]
    if not (outlines or collections):
        return [], []
    found = match(roles.images, [] if are_chosen else masks)
    has_mask = {member.entry for pair in found.pairs for member in pair.images}
    reason = "The images have masks of pixels, so their outlines and run lengths are not used."
    remedy = f"To use them, name them with {option('labels')}."
    if has_mask and not found.lone_images:
        unused.add("other_labels", reason, [*outlines, *collections], remedy)
        roles.labels = masks
        return [], []
    outlines, faults, notes = (
        _named_for_series(outlines, roles.images, unused),
        list[Finding](),
        list[Finding](),
    )
    for path in collections:
        try:
            outlines += _named_for_images(path, roles.images, notes)
        except UnetkitError as error:
            faults += error.faults
    pairs = match(roles.images, outlines).pairs if has_mask else []
    second = {member.entry for pair in pairs if pair.images[0].entry in has_mask for member in pair.masks}
    unused.add("other_labels", reason, in_order(second), remedy)
    roles.labels = in_order([*masks, *(entry for entry in outlines if entry not in second)])
    return faults, notes


def listed_masks(path: Path) -> list[ListedFile]:
    """Return a mask for each image that a COCO file or a table of run lengths lists."""
    index = image_index(path)
    return [_renamed(path, (), stem(name.replace("\\", "/"))) for name in index.names] if index else []


def _renamed(path: Path, folders: tuple[str, ...], name: str) -> ListedFile:
    return ListedFile(path, folders, name, states_labels=True, holds_outlines=True, has_image_name=True)


def _named_for_images(path: Path, images: Sequence[ListedFile], notes: list[Finding]) -> list[ListedFile]:
    if (index := image_index(path)) is None or not images:
        return []
    masks, by_name = [], _images_by_name(index, as_slices(images))
    for own in by_name.values():
        own = _nearest(path, own)
        common = os.path.commonprefix([entry.stem for entry in own])  # noqa: RUF071 (they are no paths)
        if any(entry.stem != common for entry in own):  # the channels of one image
            own, common = own[:1], common.rpartition("_")[0] or common
        masks += [_renamed(path, entry.folders, common) for entry in own]
    if missing := [name for name in index.names if name not in by_name]:
        finding = f"{path} lists {counted(len(missing), 'image')} that cannot be found: {some(missing)}."
        notes.append(Finding("listed_images_missing", finding, "Their annotations are not used.", [path]))
    return masks


def _images_by_name(index: ImageIndex, images: Sequence[ListedFile]) -> dict[str, list[ListedFile]]:
    """An image that has exactly a listed name takes it from those that only begin with it."""
    exact, loose = defaultdict(list), defaultdict(list)
    for image in images:
        if name := index.exactly(image.files[0]):
            exact[name].append(image)
        elif name := index.name_of(image.files[0]):
            loose[name].append(image)
    return loose | exact


def _nearest(path: Path, images: list[ListedFile]) -> list[ListedFile]:
    """Return the images whose folders are nearest to the file, and then those that its name mentions."""
    if len(images) == 1:
        return images
    own, words = path.absolute().parent, words_in([path.stem])
    closeness = [
        (len(os.path.commonpath([own, entry.folder.absolute()])), len(words & words_in(entry.folders)))
        for entry in images
    ]
    best = max(closeness)
    return [entry for entry, each in zip(images, closeness, strict=True) if each == best]


def _named_for_series(
    outlines: list[ListedFile], images: Sequence[ListedFile], unused: Unused
) -> list[ListedFile]:
    """Pair structure sets by what they refer to, unless the names of the files give the same pairs."""
    scans = [entry for entry in images if isinstance(entry.source, Series) and entry.source.headers]
    links: dict[ListedFile, _Link | None] = {}
    for entry in outlines if scans else ():
        if (found := annotation_format(entry.files[0])) and found.name == "rtstruct":
            with suppress(UnetkitError):  # A damaged file is paired by its name, and its case reports it.
                links[entry] = _link(entry.files[0], scans)
    drawn_on = {link.scan for link in links.values() if link and link.is_own}
    others = {e: None for e, link in links.items() if link and link.is_related and link.scan in drawn_on}
    reason = "These structure sets were drawn on other scans of the patients, and each scan has its own."
    unused.add("other_labels", reason, others)
    outlines = [entry for entry in outlines if entry not in others]
    if not (scan_of := {entry: link.scan for entry, link in links.items() if link and entry not in others}):
        return outlines
    by_names = {
        (mask.entry, image.entry)
        for pair in match(images, outlines).pairs
        for mask in pair.masks[: len(pair.masks) == 1]
        for image in pair.images
    }
    if by_names.issuperset(scan_of.items()):
        return outlines
    return [
        _renamed(entry.files[0], scan.folders, scan.stem) if (scan := scan_of.get(entry)) else entry
        for entry in outlines
    ]


def _link(path: Path, scans: list[ListedFile]) -> _Link | None:
    """A structure set in another patient's folder stays with that patient, so that it is reported."""
    from unetkit.io.annotations.formats.rtstruct import read_references

    references, nearest = read_references(path), _nearest(path, scans)
    headers = {entry: entry.source.headers[0] for entry in scans if isinstance(entry.source, Series)}
    patients = {headers[entry].patient_id for entry in nearest}
    if len(patients) == 1 and references.patient_id not in patients and len(nearest) < len(scans):
        return _Link(nearest[0])
    own = [entry for entry in scans if headers[entry].series_uid in references.series]
    related = [
        entry
        for entry in scans
        if headers[entry].frame_of_reference_uid in references.frames_of_reference
        and headers[entry].patient_id == references.patient_id
    ]
    fitting = _nearest(path, own or related or nearest)
    return _Link(fitting[0], bool(own), bool(related and not own)) if len(fitting) == 1 else None
