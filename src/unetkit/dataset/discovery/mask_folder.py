"""Reading a path that is given for its masks. It may be a whole data folder, or hold nothing but masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unetkit import notes
from unetkit.dataset.cases import NO_LABELS, FoundCases, Part
from unetkit.dataset.discovery.case_channels import CaseChannels
from unetkit.dataset.discovery.files.content import are_masks, are_photographs, families
from unetkit.dataset.discovery.files.listing import OWN_REPORT, ListedFile, Listing, Unused, list_path
from unetkit.dataset.discovery.files.parts import stated_parts
from unetkit.dataset.discovery.layout import Layout, ListedCase, read_layout
from unetkit.dataset.discovery.pairing.annotation_files import listed_masks
from unetkit.dataset.discovery.pairing.multi_mask import mask_files
from unetkit.dataset.discovery.pairing.name_matching import match_cases
from unetkit.dataset.discovery.pairing.roles import COMPUTED, Roles, sort_by_role
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.io.names import is_folder, lists_images
from unetkit.io.options import ReadOptions
from unetkit.labels.kinds import LabelKindName
from unetkit.util.name_tokens import DERIVED_WORDS, IMAGE_WORDS, PREDICTION_WORDS, words_in
from unetkit.util.text import some

_MAX_FAMILIES = 16


@dataclass
class MaskFolder:
    """The masks under a path, with their cases if the path is a data folder."""

    cases: list[ListedCase] = field(default_factory=list)
    """The labelled and unlabelled cases, if this is a data folder."""
    masks: list[ListedFile] = field(default_factory=list)
    """The masks that have no image here."""
    parts: dict[ListedFile, Part] = field(default_factory=dict)
    layout: Layout | None = None

    def mask_entries(self) -> list[ListedFile]:
        """Return every mask file, with or without an image."""
        return [*(member.entry for case in self.cases for member in case.masks), *self.masks]

    def add_rois(self, cases: Sequence[ListedCase]) -> None:
        """Give the cases the fields of view that lie in the folder, and say that they are used."""
        if self.layout:
            raise_faults(self.layout.add_rois(cases))
            if pattern := self.layout.evidence.get("field of view"):
                notes.tell(Finding("field_of_view", f"Scoring inside the fields of view {pattern}."))

    def found_cases(
        self,
        label_kind: LabelKindName | None,
        cases: Sequence[ListedCase] | None = None,
        remedy: str | None = None,
    ) -> FoundCases:
        """Decide what the masks of the given cases, or of all cases, mean."""
        cases = self.cases if cases is None else cases
        labelled = [case for case in cases if case.masks]
        masks = mask_files([case.masks for case in labelled], label_kind, remedy or "give only its folder")
        labels = dict(zip(labelled, masks, strict=True))
        return FoundCases([case.files(labels.get(case, NO_LABELS)) for case in cases])


def read_mask_folder(path: Path, reading: ReadOptions) -> MaskFolder:
    """Read a data folder as training does. In any other folder, every file is a mask."""
    if not (is_folder(path) or lists_images(path)):
        return MaskFolder(masks=list_path(path).entries)
    layout = read_layout(DataSource(path=path, axes=reading.axes))
    raise_faults(layout.faults)
    if not (layout.pairs and _has_real_images(layout, reading)):
        return _only_masks(path, reading)
    channels = CaseChannels(layout, reading)
    cases = [case for case in channels.labelled_cases() if case.images]
    cases += [case for case in channels.unlabelled_cases() if not case.fault]
    layout.name(cases)
    layout.listing.unused.tell()
    for note in layout.notes:
        notes.tell(note)
    masks = [entry for matching in layout.parts.values() for entry in matching.lone_masks]
    default = cases[0].part if layout.stated else None
    return MaskFolder(
        cases, masks, {e: part for e in masks if (part := layout.stated.get(e, default))}, layout
    )


def images_of(masks: Sequence[ListedFile], path: Path, reading: ReadOptions) -> list[ListedCase]:
    """Return the image of each mask, with all its channel files, from a file or a folder of images."""
    entries = list_path(path).entries
    if len(masks) == len(entries) == 1:
        return [ListedCase(entries)]
    images = sort_by_role(entries, reading, Unused(), expects_labels=False).images or entries
    layout = Layout(Listing(), Roles(), {None: match_cases(images, masks)})
    cases = CaseChannels(layout, reading).labelled_cases()
    raise_faults([case.fault for case in cases if case.fault])
    case_of = {member.entry: case for case in cases for member in case.masks}
    remedy = f"Add it, or leave out {option('images')}."
    raise_faults(
        [
            Finding("mask_without_image", f"{m} has no image in {path}.", remedy, [m])
            for m in masks
            if m not in case_of
        ]
    )
    return [case_of[mask] for mask in masks]


def _has_real_images(layout: Layout, reading: ReadOptions) -> bool:
    """Beside its corrected copy well3_manual.png, the mask well3.png is not an image."""
    images = [pair.images[0].entry for pair in layout.pairs]
    if not are_masks(images, reading) or words_in(images[0].folders) & IMAGE_WORDS:
        return True
    if any(matching.lone_images for matching in layout.parts.values()):
        return False
    finding = f"{some(images)} look like masks, but each has a mask of its own, so they are taken as images."
    notes.tell(Finding("flat_images", finding, "If they are masks, give them as files.", images))
    return True


def _only_masks(path: Path, reading: ReadOptions) -> MaskFolder:
    listing = list_path(path)
    is_ours = (path / "review.html").exists()
    derived = [e for e in listing.entries if words_in(e.folders) & (DERIVED_WORDS - PREDICTION_WORDS)]
    listing.unused.add(OWN_REPORT if is_ours else COMPUTED[0], COMPUTED[1], derived)
    skipped = set(derived)
    entries = [entry for entry in listing.entries if entry not in skipped]
    if 1 < len(found := families(entries)) <= _MAX_FAMILIES:
        images = {entry for family in found if are_photographs(family, reading) for entry in family}
        if len(images) < len(entries):
            listing.unused.add(
                "not_a_mask", "These are images and not masks.", filter(images.__contains__, entries)
            )
            entries = [entry for entry in entries if entry not in images]
    listing.unused.tell()
    entries = entries or [entry for each in listing.collections for entry in listed_masks(each)]
    if not entries:
        finding = f"{path} holds no masks in a format that unetkit reads."
        raise UnetkitError(Finding("no_masks", finding, "Check the path.", [path]))
    return MaskFolder(masks=entries, parts=stated_parts(entries, path))
