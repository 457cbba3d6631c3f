"""Finding the images to predict, with their channel files in the order that the model takes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unetkit.dataset.cases import NO_LABELS, CaseFiles, FoundCases, Part
from unetkit.dataset.discovery.case_channels import CaseChannels
from unetkit.dataset.discovery.channel_files import (
    Channels,
    group_by_count,
    group_by_names,
    numbered_channels,
    other_channels,
    stated_channels,
)
from unetkit.dataset.discovery.channels import UNNAMED, channel_order, name_channels
from unetkit.dataset.discovery.files.content import are_masks, are_photographs
from unetkit.dataset.discovery.files.listing import (
    NOT_AN_IMAGE,
    ListedFile,
    Listing,
    Unused,
    in_order,
    list_path,
)
from unetkit.dataset.discovery.layout import Layout, ListedCase, read_layout, roi_fault
from unetkit.dataset.discovery.manifest import is_manifest, read_manifest
from unetkit.dataset.discovery.pairing.roles import Roles
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.io import Source
from unetkit.io.names import is_folder
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.util.name_tokens import LABEL_WORDS, words_in
from unetkit.util.text import some


@dataclass(frozen=True)
class Input:
    """One image to predict."""

    name: str
    sources: tuple[Source, ...]
    """Several files are the channels of one image, in the model's order."""
    roi: Source | None = None
    part: Part | None = None
    """The part of the data set that the case lies in, if the data says."""
    fault: Finding | None = None
    """Why this case cannot be predicted, for example because it lacks a channel. The others still can."""
    channel_names: tuple[str, ...] = ()
    """The channel in each file. If this is not empty, the `channels` option has been applied."""


@dataclass(frozen=True)
class _Wanted:
    """What the model and the user say about the channels."""

    files: int | None
    names: Sequence[str]
    chosen: Sequence[str]


def find_inputs(
    paths: Sequence[Path | FoundCases],
    files_per_case: int | None = None,
    reading: ReadOptions = AS_STATED,
    roi: Path | bool = False,
    *,
    channel_names: Sequence[str] = (),
    channels: Sequence[str] = (),
) -> list[Input]:
    """Return the cases to predict, under the names that `check` gives them.

    `paths` are files, folders, manifests or cases that were already found. A file that is named by itself is
    always an input. In a folder, labels and the like are left out, and a note says so.
    `files_per_case` and `channel_names` are those of the model, and `channels` is the user's option.
    `roi` is the path of field-of-view masks, or True to take those that lie beside the images.

    For example, `find_inputs([Path("new")], 2, channel_names=["t2", "adc"])` joins p1_T2 and p1_ADC as "p1".
    """
    wanted = _Wanted(files_per_case, channel_names, channels)
    cases: list[Input] = []
    files = []
    for at, path in enumerate(paths):
        if isinstance(path, FoundCases) or is_manifest(path):
            found = path if isinstance(path, FoundCases) else read_manifest(path, needs_labels=False)
            raise_faults(found.faults)
            cases += [_as_input(case if roi else replace(case, roi=None), wanted) for case in found.cases]
        elif not is_folder(path):
            files += list_path(path).entries
        elif path not in paths[:at]:
            cases += _from_folder(path, wanted, reading, roi)
    if files:
        layout = Layout(Listing(), Roles())
        entries = in_order({entry.source: entry for entry in files}.values())
        cases += _inputs(layout, _grouped(entries, None, wanted, (), layout.listing.unused), wanted, roi)
    by_name = defaultdict(list)
    for case in cases:
        by_name[case.name.casefold()].append(case.sources[0])  # some file systems ignore letter case
    remedy = f"Rename them, or give each its own {option('out')}."
    raise_faults(
        [
            Finding("same_name", f"{some(sources)} would all get the mask '{name}'.", remedy, sources)
            for name, sources in by_name.items()
            if len(sources) > 1
        ]
    )
    return cases


def _from_folder(folder: Path, wanted: _Wanted, reading: ReadOptions, roi: Path | bool) -> list[Input]:
    layout = read_layout(DataSource(path=folder, axes=reading.axes), expects_labels=False)
    unused = layout.listing.unused
    if not layout.listing.entries:
        left_out = [record.note() for record in unused.reasons() if record.kind != NOT_AN_IMAGE]
        finding = " ".join([f"{folder} holds no images in a format that unetkit reads.", *left_out])
        raise UnetkitError(Finding("no_images", finding, "Check the path.", [folder]))
    found = CaseChannels(layout, reading)
    images: dict[Part | None, list[ListedFile]] = defaultdict(list)
    for case in (*found.labelled_cases(), *found.unlabelled_cases()):
        images[case.part] += case.images
    for part, matching in layout.parts.items():
        images[part] += [entry for entry in matching.lone_masks if not _is_surely_mask(entry, reading)]
    if not any(images.values()):
        images[None] = layout.listing.entries
    unused.add(
        "labels", "Masks and fields of view are not inputs.", (*layout.roles.labels, *layout.roles.rois)
    )
    cases = []
    for part, entries in images.items():
        cases += _grouped(in_order(entries), part, wanted, found.tags, unused)
    return _inputs(layout, cases, wanted, roi)


def _is_surely_mask(entry: ListedFile, reading: ReadOptions) -> bool:
    """A mask without an image needs both a name and a content that say so."""
    if words_in(entry.folders) & LABEL_WORDS:
        return not are_photographs([entry], reading)
    return entry.states_labels or (bool(entry.words & LABEL_WORDS) and are_masks([entry], reading))


def _grouped(
    entries: list[ListedFile], part: Part | None, wanted: _Wanted, tags: Sequence[str], unused: Unused
) -> list[ListedCase]:
    """Join channel files by the user's names, the model's, those of the labelled cases, or else by count."""
    takes_several = wanted.files != 1
    numbered = numbered_channels(entries) or numbered_channels(entries, wanted.files)
    if numbered and (stated := stated_channels(numbered, entries[0])):
        grouped, _ = group_by_names(entries, numbered)
        renamed = [{stated[int(tag)]: entry for tag, entry in case.items()} for case in grouped]
        return _cases(renamed, [], part, stated)
    own = (tags or numbered) if takes_several else ()
    for names in filter(None, (wanted.chosen, wanted.names, own)):
        grouped, rest = group_by_names(entries, names)
        if any(len(case) == len(names) for case in grouped) and tuple(names) != (UNNAMED,):
            others = set(other_channels(rest, grouped))
            if len(names) > 1 or others:  # one name only matters if it chooses among several files
                unused.add("other_channel", "The model does not take this channel.", in_order(others))
                return _cases(grouped, [entry for entry in rest if entry not in others], part, names)
    count = len(wanted.chosen) if takes_several and wanted.chosen else wanted.files or 1
    groups = group_by_count(entries, count) if count > 1 else []
    joined = [ListedCase(files, part, name_channels([entry.chunks for entry in files])) for files in groups]
    taken = {entry for files in groups for entry in files}
    rest = [entry for entry in entries if entry not in taken]
    incomplete, rest = group_by_names(rest, wanted.names) if count > 1 else ([], rest)
    return _in_order(joined + _cases(incomplete, rest, part, wanted.names))


def _cases(
    grouped: list[Channels], lone: list[ListedFile], part: Part | None, names: Sequence[str]
) -> list[ListedCase]:
    cases = [ListedCase(list(files.values()), part, tuple(files)) for files in grouped]
    for case in cases:
        case.fault = _missing_channel(case, names)
    return _in_order(cases + [ListedCase([entry], part) for entry in lone])


def _in_order(cases: list[ListedCase]) -> list[ListedCase]:
    return sorted(cases, key=lambda case: min(entry.sort_key for entry in case.images))


def _missing_channel(case: ListedCase, names: Sequence[str]) -> Finding | None:
    if not (missing := [name for name in names if name not in case.channel_names]):
        return None
    finding = f"The case of {case.images[0]} lacks a channel that the model takes: {', '.join(missing)}."
    remedy = f"Add the file, or give the files' own channel names with {option('channels')}."
    return Finding("missing_channel", finding, remedy, case.images)


def _inputs(layout: Layout, cases: list[ListedCase], wanted: _Wanted, roi: Path | bool) -> list[Input]:
    layout.name(cases)
    if isinstance(roi, Path):
        layout.roles.rois = list_path(roi).entries
        if not layout.roles.rois:
            finding = f"{roi} holds no field-of-view masks."
            raise UnetkitError(Finding("missing_roi", finding, f"Check the path in {option('roi')}.", [roi]))
    if roi and layout.roles.rois:
        layout.add_rois(cases, one_for_all=True)
        parts = {case.part for case in cases if case.roi or isinstance(roi, Path) or case.part is None}
        raise_faults(
            [roi_fault(c.images[0], layout.roles.rois) for c in cases if c.part in parts and not c.roi]
        )
    used = [source for case in cases for source in (*(entry.source for entry in case.images), case.roi)]
    layout.listing.unused.tell(filter(None, used))
    return [_as_input(case.files(NO_LABELS), wanted, case.fault) for case in cases]


def _as_input(case: CaseFiles, wanted: _Wanted, fault: Finding | None = None) -> Input:
    found = Input(case.name, case.images, case.roi, case.part, fault, case.channel_names)
    if fault or len(case.images) == 1:
        return found
    names = case.channel_names or tuple(f"{at:04}" for at in range(len(case.images)))
    try:
        order = channel_order(names, len(names), wanted.names, wanted.chosen, case.images[0])
    except UnetkitError as error:
        return replace(found, fault=error.faults[0])
    sources = tuple(case.images[at] for at in order)
    return replace(found, sources=sources, channel_names=tuple(names[at] for at in order))
