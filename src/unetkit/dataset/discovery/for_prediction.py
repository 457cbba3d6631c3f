"""Finding the images to predict."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unetkit.dataset.cases import Part
from unetkit.dataset.discovery.for_training import match_cases, match_rois
from unetkit.dataset.discovery.listing import ListedFile, case_names, in_order, list_path
from unetkit.dataset.discovery.manifest import is_manifest, read_manifest
from unetkit.dataset.discovery.roles import sort_by_role
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding
from unetkit.io import Series, Source
from unetkit.io.names import is_folder
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.util.name_tokens import LABEL_WORDS, chunks, words_in
from unetkit.util.text import some

log = logging.getLogger(__name__)
_CHANNEL = re.compile(r"(.+)_(\d{4})")
_MAX_GUESSED_CHANNELS = 8


@dataclass(frozen=True)
class Input:
    name: str
    sources: tuple[Source, ...]
    """Several files are the channels of one image."""
    roi: Source | None = None
    part: Part | None = None
    """The part of the data set that the case lies in, if the data says."""
    fault: Finding | None = None
    """Why this case cannot be predicted, for example because it lacks a channel. The others still can."""


def find_inputs(
    paths: Sequence[Path],
    files_per_case: int | None = None,
    reading: ReadOptions = AS_STATED,
    roi: Path | bool = False,
    *,
    channel_names: Sequence[str] = (),
    channels: Sequence[str] = (),
) -> list[Input]:
    """Files named one by one are taken as they are; in a folder, labels and the like are left out.

    `files_per_case` is how many files held one training image. Without it, only `_0000` and `_0001` are
    joined, and files that share a mask.
    `roi` holds field-of-view masks; True takes those beside the images.
    """
    inputs = []
    files = []
    for path in dict.fromkeys(paths):
        if is_manifest(path):
            layout = read_manifest(path, for_training=False)
            raise_faults(layout.faults)
            inputs += [Input(case.name, case.images, case.roi if roi else None) for case in layout.cases]
        elif is_folder(path):
            inputs += _from_folder(path, files_per_case, reading, roi)
        else:
            files += list_path(path)
    inputs += _named(_join_channels(in_order(files), files_per_case), _rois(roi, []))
    by_name = defaultdict(list)
    for each in inputs:
        by_name[each.name.casefold()].append(each.sources[0])  # some file systems ignore case
    raise_faults(
        [
            f"{some(sources)} would all get the mask '{name}'. Rename them, or give each its own --out."
            for name, sources in by_name.items()
            if len(sources) > 1
        ]
    )
    return inputs


def _from_folder(
    folder: Path, files_per_case: int | None, reading: ReadOptions, roi: Path | bool
) -> list[Input]:
    entries = list_path(folder)
    if not entries:
        raise UnetkitError(f"{folder} holds no images in a format that unetkit reads. Check the path.")
    roles = sort_by_role(entries, reading)
    found = match_cases(roles.images, roles.labels)
    # An odd name or a flat picture alone does not make a mask: it must have an image or a folder of masks.
    spare = [entry for entry in found.lone_masks if not _is_surely_mask(entry)]
    images = in_order([*roles.images, *spare]) or entries
    if len(images) < len(entries):
        kept = set(images)
        left_out = [entry.place for entry in entries if entry not in kept]
        log.info(
            "Leaving out %d masks and other files that are no inputs: %s.", len(left_out), some(left_out, 2)
        )
    if files_per_case is None and len(found.bundles) > 1 and len(found.bundles[0].images) > 1:
        files_per_case = len(found.bundles[0].images)
    return _named(_join_channels(images, files_per_case), _rois(roi, roles.rois))


def _rois(roi: Path | bool, found: list[ListedFile]) -> list[ListedFile]:
    if not isinstance(roi, Path):
        return found if roi else []
    if not (entries := list_path(roi)):
        raise UnetkitError(f"{roi} holds no field-of-view masks. Check the path given to --roi.")
    return entries


def _is_surely_mask(entry: ListedFile) -> bool:
    is_segmentation = isinstance(entry.source, Series) and entry.source.is_segmentation
    return is_segmentation or bool(words_in(entry.folders) & LABEL_WORDS)


def _join_channels(entries: list[ListedFile], files_per_case: int | None) -> list[list[ListedFile]]:
    if files_per_case is None:
        cases = _grouped(entries, _without_channel_number)
        return cases if _are_numbered_channels(cases) else [[entry] for entry in entries]
    if files_per_case == 1:
        return [[entry] for entry in entries]
    keys: list[Callable[[ListedFile], Hashable]] = [
        lambda entry: (entry.folder, chunks(entry.stem)[:-1]),  # case1_t1, case1_t2
        lambda entry: (
            entry.folder,
            re.split(r"[-_. ](?=[^-_. ]*$)", entry.stem)[0],
        ),  # case1_T1w, case1_pdFs
        lambda entry: (entry.folder, chunks(entry.stem)[1:]),  # t1_case1, t2_case1
        lambda entry: (entry.folder.parent, entry.stem),  # t1/case1, t2/case1
        lambda entry: entry.folders or entry.folder,  # case1/t1, case1/t2
        lambda entry: tuple(re.findall(r"\d{2,}", entry.place)),
    ]

    def fit(cases: list[list[ListedFile]]) -> tuple[int, bool]:
        """With two cases of two channels, sizes alone cannot tell rows from columns."""
        whole = [case for case in cases if len(case) == files_per_case]
        return len(whole), all(map(_differ_as_channels, whole))

    return max((_grouped(entries, key) for key in keys), key=fit)


def _differ_as_channels(case: list[ListedFile]) -> bool:
    """Cases are told apart by numbers; channels by words, by t1 and t2, or by _0000 and _0001."""
    parts = [{c for name in (*entry.folders, entry.stem) for c in chunks(name)} for entry in case]
    differences = set.union(*parts) - set.intersection(*parts)
    return not any(re.fullmatch(r"\d{1,3}|[a-z]{3,}\d+", chunk) for chunk in differences)


def _grouped(entries: list[ListedFile], key: Callable[[ListedFile], Hashable]) -> list[list[ListedFile]]:
    cases = defaultdict(list)
    for entry in entries:
        cases[key(entry)].append(entry)
    return list(cases.values())


def _without_channel_number(entry: ListedFile) -> Hashable:
    found = _CHANNEL.fullmatch(entry.stem)
    return (entry.folder, found[1]) if found else entry


def _are_numbered_channels(cases: list[list[ListedFile]]) -> bool:
    """Unlike the frames slice_0000.png and so on, channels are few and the same in each case."""
    endings = {tuple(entry.stem[-5:] for entry in case) for case in cases}
    if len(endings) != 1 or len(cases[0]) > _MAX_GUESSED_CHANNELS:
        return False
    is_telling = len(cases) > 1 or any(map(str.isdecimal, cases[0][0].stem[:-5]))
    return is_telling and endings.pop() == tuple(f"_{index:04}" for index in range(len(cases[0])))


def _named(cases: list[list[ListedFile]], rois: list[ListedFile]) -> list[Input]:
    faults: list[str] = []
    views = match_rois([case[0] for case in cases], rois, faults, one_for_all=True)[0]
    raise_faults(faults)
    names = case_names(cases)
    if cases and len(cases[0]) == 1 and _are_numbered_channels(cases):
        names = [name.removesuffix("_0000") for name in names]
    return [
        Input(name, tuple(entry.source for entry in case), view)
        for name, case, view in zip(names, cases, views, strict=True)
    ]
