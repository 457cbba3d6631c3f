"""Finding the cases of a data set as it lies."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from unetkit.dataset.cases import CaseFiles, FoundCases
from unetkit.dataset.discovery.listing import (
    ListedFile,
    as_slices,
    case_names,
    in_order,
    list_path,
    list_pattern,
    training_and_held_out,
)
from unetkit.dataset.discovery.manifest import is_manifest, read_manifest
from unetkit.dataset.discovery.multi_mask import mask_files
from unetkit.dataset.discovery.name_matching import Bundle, Matching, Member, match
from unetkit.dataset.discovery.roles import Roles, sort_by_role
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import as_finding
from unetkit.io import Source
from unetkit.io.names import FORMATS
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.name_tokens import ROLE_WORDS
from unetkit.util.text import some


def find_cases(source: DataSource) -> FoundCases:
    """Faults of single cases are collected; one that leaves no case to look at is raised."""
    if source.path is not None and is_manifest(source.path):
        if source.images or source.labels or source.roi:
            raise UnetkitError(f"{source.path} names its own files. Leave out --images, --labels and --roi.")
        layout = read_manifest(source.path, labels_are_classes=source.label_kind == "overlapping")
    else:
        layout = _from_files(source)
    by_name = defaultdict(list)
    for case in layout.cases:
        by_name[case.name].append(case.images[0])
    layout.faults += [
        as_finding(f"Several cases go by the name '{name}': {some(images)}. Rename or remove all but one.")
        for name, images in by_name.items()
        if len(images) > 1
    ]
    return layout


def match_cases(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching:
    """As `match`, but DICOM slices that have a mask each are cases of their own."""
    found = match(images, masks)
    slices = as_slices(images)
    if len(slices) > len(images) and len(masks) > len(images):
        by_slice = match(slices, masks, by_folder=False)
        if 2 * len(by_slice.bundles) > len(masks) and len(by_slice.bundles) > len(found.bundles):
            return by_slice
    return found


def _from_files(source: DataSource) -> FoundCases:
    layout = FoundCases()
    faults: list[str] = []
    notes: list[str] = []
    roles = _roles(source, notes)
    if source.images and source.labels and len(roles.images) == len(roles.labels) == 1:
        found = Matching([Bundle([Member(roles.images[0], ())], [Member(roles.labels[0], ())])])
    else:
        found = match_cases(roles.images, roles.labels)
    if not found.bundles:
        raise_faults(found.faults)
        raise _no_pairs_error(source, roles)
    _check_channels(found.bundles[0].images)
    if not source.images and all(bundle.images[0].entry.folders for bundle in found.bundles):
        _leave_out_loose_pictures(found, notes)
    faults += found.faults
    faults += [f"{entry} has no mask. Add one, or move the image away." for entry in found.lone_images]
    faults += [f"{entry} has no image. Add it, or move the mask away." for entry in found.lone_masks]
    images = [[member.entry for member in bundle.images] for bundle in found.bundles]
    masks = mask_files([bundle.masks for bundle in found.bundles], source.label_kind)
    rois, roi_pattern = match_rois(
        [case[0] for case in images], roles.rois, faults, one_for_all=bool(source.roi)
    )
    layout.cases = [
        CaseFiles(name, tuple(entry.source for entry in case), labels, roi, folders=case[0].folders)
        for name, case, labels, roi in zip(case_names(images), images, masks, rois, strict=True)
    ]
    layout.evidence["pairing"] = _description(found.bundles[0], masks[0], roi_pattern)
    layout.faults, layout.notes = list(map(as_finding, faults)), list(map(as_finding, notes))
    layout.roi_is_guessed = not source.roi
    return layout


def _leave_out_loose_pictures(found: Matching, notes: list[str]) -> None:
    """A figure beside the folders of images and masks is no case. A volume or a series there may be one."""
    loose = [e for e in found.lone_images if not e.folders and FORMATS.get(e.suffix.lower()) == "picture"]
    if loose:
        notes.append(
            f"Left out, since they lie outside the folders of images: {some(e.place for e in loose)}."
        )
        found.lone_images = in_order(set(found.lone_images).difference(loose))


def match_rois(
    cases: Sequence[ListedFile], rois: Sequence[ListedFile], faults: list[str], one_for_all: bool = False
) -> tuple[list[Source | None], str]:
    """Each case's field of view, and their pattern."""
    if not rois or (len(rois) == 1 and (one_for_all or len(cases) == 1)):
        return [rois[0].source if rois else None] * len(cases), rois[0].place if rois else ""
    found = match(cases, rois)
    by_case = {member.entry: bundle.masks for bundle in found.bundles for member in bundle.images}
    for case in cases:
        if len(by_case.get(case, [])) != 1:
            faults.append(f"{case} needs exactly one field-of-view mask among those such as {rois[0]}.")
    sources = [by_case[case][0].entry.source if case in by_case else None for case in cases]
    return sources, found.bundles[0].masks[0].pattern if found.bundles else ""


def _roles(source: DataSource, notes: list[str]) -> Roles:
    images, labels, rois = (
        list_pattern(pattern, source.path) if pattern else []
        for pattern in (source.images, source.labels, source.roi)
    )
    masks = {_identity(entry) for entry in (*labels, *rois)}
    images = [entry for entry in images if _identity(entry) not in masks]  # '*.png' beside '*_mask.png'
    if source.images and source.labels:
        return Roles(images, labels, rois)
    if source.path is None:
        raise UnetkitError("Say where the data is: a folder, a CSV manifest, or --images with --labels.")
    if source.path.is_file():
        raise UnetkitError(
            f"{source.path} is a file, but no CSV manifest. Give the folder that holds the data."
        )
    entries = list_path(source.path)
    if parts := training_and_held_out(entries):
        used = set(parts[0])
        unused = [entry for entry in entries if entry not in used]
        notes.append(f"Using only the training part of {source.path}; left out: {_places(unused, used)}.")
        outside = {_identity(entry) for entry in unused}
        images, labels = (
            [e for e in side if _identity(e) not in outside] or side for side in (images, labels)
        )
        entries = parts[0]
    roles = sort_by_role(entries, source.reading)
    chosen = masks | {_identity(entry) for entry in images}

    def rest(found: list[ListedFile]) -> list[ListedFile]:
        return [entry for entry in found if _identity(entry) not in chosen]

    if left_out := rest(roles.left_out):
        notes.append(
            f"Left out as neither images nor labels: {_places(left_out, {*roles.images, *roles.labels})}."
        )
    return Roles(images or rest(roles.images), labels or rest(roles.labels), rois or rest(roles.rois))


def _identity(entry: ListedFile) -> Path:
    return (entry.source if isinstance(entry.source, Path) else entry.source.files[0]).absolute()


def _places(entries: Sequence[ListedFile], used: set[ListedFile]) -> str:
    """The outermost folders that hold nothing used, or else the files."""
    busy = {entry.folders[:depth] for entry in used for depth in range(len(entry.folders) + 1)}

    def place(entry: ListedFile) -> str:
        outer = (entry.folders[: depth + 1] for depth in range(len(entry.folders)))
        return next(("/".join(folders) + "/" for folders in outer if folders not in busy), entry.place)

    return some(dict.fromkeys(map(place, entries)))


def _check_channels(images: list[Member]) -> None:
    """t1/ and t2/ are channels; raw/ and images/ are more likely two copies."""
    tags = {member.tag for member in images}
    if len(tags) > 1 and len({tuple(chunk for chunk in tag if chunk not in ROLE_WORDS) for tag in tags}) == 1:
        raise UnetkitError(
            f"Both {images[0].entry} and {images[1].entry} could be the image of one case. "
            f"Choose with --images '{images[0].pattern}' or --images '{images[1].pattern}'."
        )


def _no_pairs_error(source: DataSource, roles: Roles) -> UnetkitError:
    where = source.path or f"'{source.images}' and '{source.labels}'"
    if roles.images and roles.labels:
        found = (
            f"no image (such as {roles.images[0]}) shares its name with a mask (such as {roles.labels[0]})"
        )
    elif roles.images or roles.labels:
        entries, kind, lacking = (
            (roles.images, "images", "masks") if roles.images else (roles.labels, "masks", "images")
        )
        found = f"it holds {kind} ({some(entry.place for entry in entries)}) but no {lacking}"
    else:
        found = "it holds no files in a format that unetkit reads"
    return UnetkitError(
        f"Found no pairs of image and mask in {where}: {found}. Put them in images/ and masks/ under the "
        "same names, name them with --images and --labels, or list them in a CSV manifest."
    )


def _description(bundle: Bundle, masks: MaskFiles, roi_pattern: str) -> str:
    images = " + ".join(member.pattern for member in bundle.images)
    text = f"{'channels' if len(bundle.images) > 1 else 'images'} {images}, "
    if masks.objects:
        text += f"one mask per object, such as {bundle.masks[0].pattern}"
    elif masks.classes:
        text += f"one mask per class {some(member.pattern for member in bundle.masks)}"
    else:
        text += f"masks {bundle.masks[0].pattern}"
    return text + (f", field of view {roi_pattern}" if roi_pattern else "")
