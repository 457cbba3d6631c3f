"""The one reading of a data folder that every command starts from: which files form which case."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unetkit.dataset.cases import CaseFiles, Part
from unetkit.dataset.discovery.case_names import case_names
from unetkit.dataset.discovery.files.content import dimensions
from unetkit.dataset.discovery.files.copies import without_copies
from unetkit.dataset.discovery.files.listing import (
    ListedFile,
    Listing,
    as_slices,
    in_order,
    list_path,
    list_pattern,
)
from unetkit.dataset.discovery.files.parts import (
    PARTS,
    listed_parts,
    outside_parts,
    says_unlabelled,
    stated_parts,
)
from unetkit.dataset.discovery.pairing.annotation_files import pair_annotations, with_its_images
from unetkit.dataset.discovery.pairing.name_keys import Member
from unetkit.dataset.discovery.pairing.name_matching import Matching, Pair, match, match_cases
from unetkit.dataset.discovery.pairing.roles import Roles, sort_by_role
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.io import Source
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.name_tokens import name_form
from unetkit.util.text import some

_MAX_NAME_FORMS = 64


@dataclass(eq=False, slots=True)
class ListedCase:
    """The listed files of one case. What its masks mean is not yet decided."""

    images: list[ListedFile]
    part: Part | None = None
    channel_names: tuple[str, ...] = ()
    masks: list[Member] = field(default_factory=list)
    roi: Source | None = None
    name: str = ""
    fault: Finding | None = None

    def files(self, labels: MaskFiles) -> CaseFiles:
        sources = tuple(entry.source for entry in self.images)
        folders = self.images[0].folders if self.images else ()
        return CaseFiles(self.name, sources, labels, self.roi, None, folders, self.part, self.channel_names)


@dataclass
class Layout:
    """The files of a data folder, sorted by role and paired within each part."""

    listing: Listing
    roles: Roles
    parts: dict[Part | None, Matching] = field(default_factory=dict)
    stated: dict[ListedFile, Part] = field(default_factory=dict)
    """The part of each file whose path states one."""
    evidence: dict[str, str] = field(default_factory=dict)
    faults: list[Finding] = field(default_factory=list)
    """Why some annotation files cannot be paired at all."""
    notes: list[Finding] = field(default_factory=list)

    @property
    def pairs(self) -> list[Pair]:
        """The pairs of all parts, without the faulty ones."""
        return [pair for matching in self.parts.values() for pair in matching.pairs]

    def name(self, cases: Sequence[ListedCase]) -> list[Path]:
        """Name the cases, and give them the parts that text files list. Return the lists that were used."""
        for case, name in zip(
            cases, case_names([c.images for c in cases], [c.part for c in cases]), strict=True
        ):
            case.name = name
        if self.stated or not self.listing.text_files:
            return []
        named = [ListedFile(case.images[0].source, case.images[0].folders, case.name) for case in cases]
        parts, lists = listed_parts(self.listing.text_files, named)
        for case, part in zip(cases, parts, strict=True):
            case.part = part
        if lists:
            self.evidence["parts"] = f"the lists {some(path.name for path in lists)}"
        return lists

    def add_rois(self, cases: Sequence[ListedCase], one_for_all: bool = False) -> list[Finding]:
        """Give the cases their fields of view. Return a fault for each labelled case that lacks its own."""
        faults = []
        for part in PARTS if self.roles.rois else ():
            own = [case for case in cases if case.part == part and case.images]
            rois = [entry for entry in self.roles.rois if self.stated.get(entry) in (part, None)]
            found, pattern = match_rois([case.images[0] for case in own], rois, one_for_all)
            for case, roi in zip(own, found, strict=True):
                case.roi = roi
            if pattern:
                self.evidence.setdefault("field of view", pattern)
            if any(found) or (rois and part in ("train", None)):
                faults += [roi_fault(case.images[0], rois) for case in own if case.masks and not case.roi]
        return faults


def read_layout(source: DataSource, expects_labels: bool = True) -> Layout:
    """List a data folder, sort its files by role, and pair images with masks in each part.

    Without `expects_labels`, as for prediction, the folder may well hold nothing but images.
    """
    source = with_its_images(source)
    layout = _sorted_files(source, expects_labels)
    images, labels = layout.roles.images, layout.roles.labels
    if source.images and source.labels and len(images) == len(labels) == 1:
        layout.parts[None] = Matching([Pair([Member(images[0], ())], [Member(labels[0], ())])])
        return layout
    _pair_in_parts(layout)
    if layout.pairs and layout.pairs[0].images[0].entry not in images:  # the cases are the slices of series
        for matching in layout.parts.values():
            matching.lone_images = as_slices(matching.lone_images)
    extras = [entry for matching in layout.parts.values() for entry in matching.extra_masks]
    reason = "Each case has a main mask, and these are further masks in a folder of their own."
    layout.listing.unused.add(
        "other_labels", reason, extras, f"To use them, name them with {option('labels')}."
    )
    if layout.pairs and not source.images:
        _leave_out_loose_pictures(layout)
        _leave_out_other_dimensions(layout, source)
    return layout


def match_rois(
    cases: Sequence[ListedFile], rois: Sequence[ListedFile], one_for_all: bool = False
) -> tuple[list[Source | None], str]:
    """Return the field of view of each case that has exactly one, and a glob that describes them."""
    if not (rois and cases):
        return [None] * len(cases), ""
    if len(rois) == 1 and (one_for_all or len(cases) == 1):
        return [rois[0].source] * len(cases), rois[0].place
    pairs = [pair for pair in match(cases, rois).pairs if len(pair.masks) == 1]
    by_case = {member.entry: pair.masks[0].entry.source for pair in pairs for member in pair.images}
    return [by_case.get(case) for case in cases], pairs[0].masks[0].pattern if pairs else ""


def roi_fault(case: object, rois: Sequence[ListedFile]) -> Finding:
    """Return the fault of a case that has no field of view of its own."""
    finding = f"{case} needs exactly one field-of-view mask among those such as {rois[0]}."
    return Finding("missing_roi", finding, f"Add it, or name the right files with {option('roi')}.", [case])


def _sorted_files(source: DataSource, expects_labels: bool) -> Layout:
    """Files that an option names have that role. The data folder supplies the other roles."""
    chosen = [
        list_pattern(each, source.path) if each else Listing()
        for each in (source.images, source.labels, source.roi)
    ]
    images, labels, rois = (each.entries for each in chosen)
    masks = set(map(_identity, (*labels, *rois)))
    images = [entry for entry in images if _identity(entry) not in masks]  # '*.png' beside '*_mask.png'
    listing = Listing() if source.images and source.labels else list_path(_folder(source))
    unused = listing.unused
    for each in chosen:
        unused.include(each.unused)
    entries = without_copies(listing.entries, unused)
    outside = set(outside_parts(entries, stated_parts(entries, source.path)))
    unused.add(
        "outside_parts", "These files lie beside the training part, which is complete.", in_order(outside)
    )
    found = sort_by_role(
        [entry for entry in entries if entry not in outside], source.reading, unused, expects_labels
    )
    named = masks.union(map(_identity, images))
    skipped = {_identity(e) for e in set(listing.entries).difference(entries) | outside} if named else set()

    def side(name: str, given: list[ListedFile], others: list[ListedFile]) -> list[ListedFile]:
        others = [entry for entry in others if _identity(entry) not in named] if named else others
        if not given:
            return others
        unused.add("not_chosen", f"{option(name)} names other files.", others)
        return [entry for entry in given if _identity(entry) not in skipped] or given

    roles = Roles(
        side("images", images, found.images),
        side("labels", labels, found.labels),
        side("roi", rois, found.rois),
    )
    layout = Layout(listing, roles)
    if expects_labels:
        collections = chosen[1].collections if source.labels else listing.collections
        layout.faults, layout.notes = pair_annotations(roles, collections, unused, bool(source.labels))
    layout.stated = stated_parts([*roles.images, *roles.labels, *roles.rois], source.path)
    if layout.stated and bool(source.images) != bool(source.labels):
        _keep_chosen_parts(layout, roles.images if source.images else roles.labels)
        layout.stated = stated_parts([*roles.images, *roles.labels, *roles.rois], source.path)
    return layout


def _keep_chosen_parts(layout: Layout, chosen: list[ListedFile]) -> None:
    """An option that names files of some parts only also chooses those parts."""
    parts = set(map(layout.stated.get, chosen))
    for side in (layout.roles.images, layout.roles.labels, layout.roles.rois) if None not in parts else ():
        others = {entry for entry in side if layout.stated.get(entry) not in {None, *parts}}
        layout.listing.unused.add("not_chosen", "The options name another part.", in_order(others))
        side[:] = [entry for entry in side if entry not in others]


def _folder(source: DataSource) -> Path:
    if source.path is None:
        remedy = f"Give a folder, a CSV manifest, or {option('images')} together with {option('labels')}."
        raise UnetkitError(Finding("no_data", "No data is named.", remedy))
    if source.path.is_file():
        finding = f"{source.path} is a file, but not a CSV manifest."
        raise UnetkitError(Finding("no_data", finding, "Give the folder that holds the data.", [source.path]))
    return source.path


def _identity(entry: ListedFile) -> Path:
    return entry.files[0].absolute()


def _pair_in_parts(layout: Layout) -> None:
    """Masks that state no part serve every part. If only the masks state parts, they pass them on."""
    roles, stated = layout.roles, layout.stated
    image_parts = set(map(stated.get, roles.images))
    if len(image_parts) == 1 and not any(map(stated.get, roles.labels)):
        stated.clear()
    if stated:
        examples = {part: entry.place for entry, part in reversed(stated.items())}
        layout.evidence["parts"] = "the paths, such as " + ", ".join(
            examples[p] for p in PARTS if p in examples
        )
    if stated and image_parts == {None}:
        found = _pair(roles.images, roles.labels)
        layout.parts = {part: Matching() for part in PARTS if part}
        for pair in found.pairs:
            layout.parts[stated.get(pair.masks[0].entry, "train")].pairs.append(pair)
        found.pairs = layout.parts["train"].pairs
        layout.parts["train"] = found
        return
    default: Part | None = "train" if "train" in stated.values() else None
    spare = [entry for entry in roles.labels if entry not in stated]
    for part in (default, *PARTS[2:]):
        images = [entry for entry in roles.images if stated.get(entry, default) == part]
        own = [entry for entry in roles.labels if part and stated.get(entry) == part]
        offered = spare if part == default or not own else []
        if images or own:
            layout.parts[part] = found = _pair(images, in_order(own + offered) if own else offered)
            spare = [entry for entry in found.lone_masks if entry not in stated] if offered else spare
            found.lone_masks = [entry for entry in found.lone_masks if entry in stated]
    layout.parts.setdefault(default, Matching()).lone_masks += spare


def _pair(images: list[ListedFile], masks: list[ListedFile]) -> Matching:
    """An image in a folder unlabelled/ takes no mask, even one of its name."""
    apart = [entry for entry in images if says_unlabelled(entry)]
    if len(apart) == len(images):
        apart = []
    found = match_cases([entry for entry in images if not says_unlabelled(entry)] if apart else images, masks)
    found.lone_images += apart
    return found


def _leave_out_loose_pictures(layout: Layout) -> None:
    """A figure beside the folders of images and masks is not a case. A volume there may be one."""
    if all(pair.images[0].entry.folders and pair.masks[0].entry.folders for pair in layout.pairs):
        for matching in layout.parts.values():
            for side in (matching.lone_images, matching.lone_masks):
                loose = [entry for entry in side if not entry.folders and entry.is_picture]
                layout.listing.unused.add("loose_picture", "It lies outside the folders of the cases.", loose)
                side[:] = [entry for entry in side if entry.folders or not entry.is_picture]


def _leave_out_other_dimensions(layout: Layout, source: DataSource) -> None:
    """Leave out images that are named and shaped unlike the cases, as a whole cine beside its frames is."""
    by_form = defaultdict(list)
    for pair in layout.pairs:
        for member in pair.images:
            by_form[name_form(member.entry.stem)].append(member.entry)
    labelled = {form: len(entries) for form, entries in by_form.items()}
    for entry in (entry for matching in layout.parts.values() for entry in matching.lone_images):
        by_form[name_form(entry.stem)].append(entry)
    has_channels = len(layout.pairs[0].images) > 1
    if not 1 < len(by_form) <= _MAX_NAME_FORMS or (has_channels and len(by_form) == len(labelled)):
        return
    shapes = {form: dimensions(entries[0], source.reading) for form, entries in by_form.items()}
    counts = Counter[tuple[int, int] | None]()
    for form, count in labelled.items():
        counts[shapes[form]] += count
    usual = {shape for shape, count in counts.items() if has_channels or count == max(counts.values())}
    odd = {
        entry
        for form, entries in by_form.items()
        if shapes[form] not in {None, *usual} and None not in usual and labelled.get(form) != 1
        for entry in entries
    }
    for matching in layout.parts.values() if odd else ():
        dropped = [pair for pair in matching.pairs if pair.images[0].entry in odd]
        files = [member.entry for pair in dropped for member in (*pair.images, *pair.masks)]
        files += [entry for entry in matching.lone_images if entry in odd]
        reason = "These images have more or fewer axes or channels than the labelled cases, and other names."
        layout.listing.unused.add("other_dimensions", reason, files, "To use them, give them separately.")
        matching.pairs = [pair for pair in matching.pairs if pair.images[0].entry not in odd]
        matching.lone_images = [entry for entry in matching.lone_images if entry not in odd]
