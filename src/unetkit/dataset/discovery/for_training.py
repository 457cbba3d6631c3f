"""Finding the cases of a data set, in a folder or in a manifest."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from unetkit.dataset.cases import NO_LABELS, FoundCases
from unetkit.dataset.discovery.case_channels import CaseChannels
from unetkit.dataset.discovery.files.listing import NOT_AN_IMAGE
from unetkit.dataset.discovery.files.parts import PARTS
from unetkit.dataset.discovery.layout import Layout, ListedCase, read_layout
from unetkit.dataset.discovery.manifest import is_manifest, read_manifest
from unetkit.dataset.discovery.pairing.multi_mask import mask_files
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.labels.dataset_json import dataset_json_near
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.text import counted, some


def find_cases(source: DataSource) -> FoundCases:
    """Find the labelled and unlabelled cases of all parts, and account for every other file.

    `source` says where the data is, with the user's options. Faults of single cases are collected in the
    result. A fault that leaves no case to look at raises `UnetkitError`.

    For example, `find_cases(DataSource(path=Path("data"))).labelled("test")` gives the labelled test cases.
    """
    if source.path is not None and is_manifest(source.path):
        if source.images or source.labels or source.roi:
            remedy = f"Leave out {option('images')}, {option('labels')} and {option('roi')}."
            raise UnetkitError(
                Finding("needless_option", f"{source.path} names its own files.", remedy, [source.path])
            )
        found = read_manifest(source.path, label_kind=source.label_kind, channels=source.channels)
    else:
        found = _from_files(source)
    if found.labelled() and not found.channel_names and len(found.cases[0].images) == 1:
        found.channel_names = dataset_json_near(found.labelled()[0].labels.sources[0]).channel_names
        found.evidence |= {"channels": "dataset.json"} if found.channel_names else {}
    found.faults += _name_faults(found)
    if not found.faults and not found.labelled("train", None):
        where = "outside its validation and test parts" if found.labelled() else "at all"
        finding = (
            f"{source.path or source.images} has no labelled case {where}, so there is nothing to learn."
        )
        found.faults.append(Finding("no_labels", finding, "Add training images with their masks."))
    found.notes += [*_case_notes(found), *(record.note() for record in found.left_out)]
    return found


def _from_files(source: DataSource) -> FoundCases:
    layout = read_layout(source)
    if not layout.pairs:
        raise_faults(
            [*layout.faults, *(fault for matching in layout.parts.values() for fault in matching.faults)]
        )
        raise _no_pairs_error(source, layout)
    channels = CaseChannels(layout, source.reading, source.channels)
    raise_faults(channels.faults)
    found = FoundCases(
        channel_names=channels.names, faults=layout.faults, notes=layout.notes, roi_is_guessed=not source.roi
    )
    labelled, unlabelled = channels.labelled_cases(), channels.unlabelled_cases()
    unused = layout.listing.unused
    found.faults += [case.fault for case in labelled if case.fault]
    incomplete = [entry for case in unlabelled if case.fault for entry in case.images]
    unused.add("missing_channel", "These images have no mask, and their cases lack a channel.", incomplete)
    cases = [case for case in (*labelled, *unlabelled) if not case.fault]
    cases.sort(key=lambda case: (PARTS.index(case.part), min(entry.sort_key for entry in case.images)))
    lists = layout.name(cases)
    found.faults += [
        Finding(
            "mask_without_image",
            f"{entry} has no image.",
            f"Add it, move the mask away, or name the right masks with {option('labels')}.",
            [entry],
        )
        for matching in layout.parts.values()
        for entry in matching.lone_masks
    ]
    found.faults += layout.add_rois(cases, one_for_all=bool(source.roi))
    unused.add("other_labels", "These fields of view belong to no case.", layout.roles.rois)
    labels = _labels([case for case in cases if case.masks], source, layout)
    found.cases = [case.files(labels.get(case, NO_LABELS)) for case in cases]
    used = [s for case in found.cases for s in (*case.images, *case.labels.sources, case.roi) if s]
    found.left_out = unused.reasons([*used, *lists])
    found.evidence = {"parts": layout.evidence["parts"]} if "parts" in layout.evidence else {}
    found.evidence |= {"channels": channels.evidence} if channels.evidence else {}
    if labels:
        found.evidence["pairing"] = _description(channels.patterns, *next(iter(labels.items())), layout)
    return found


def _labels(cases: list[ListedCase], source: DataSource, layout: Layout) -> dict[ListedCase, MaskFiles]:
    """A second observer in the test part does not stop training. Scoring that part asks which one counts."""

    def decide(chosen: list[ListedCase]) -> dict[ListedCase, MaskFiles]:
        masks = mask_files([case.masks for case in chosen], source.label_kind, are_chosen=bool(source.labels))
        return dict(zip(chosen, masks, strict=True))

    try:
        return decide(cases)
    except UnetkitError as error:
        labels = decide([case for case in cases if case.part != "test"])
        masks = [member.entry for case in cases if case.part == "test" for member in case.masks]
        layout.listing.unused.add("ambiguous_labels", error.faults[0].finding, masks, error.faults[0].remedy)
        return labels


def _name_faults(found: FoundCases) -> list[Finding]:
    by_name = defaultdict(list)
    for case in found.cases:
        by_name[case.name].append(case.images[0])
    remedy = "Rename or remove all but one."
    return [
        Finding("same_name", f"Several cases have the name '{name}': {some(images)}.", remedy, images)
        for name, images in by_name.items()
        if len(images) > 1
    ]


def _case_notes(found: FoundCases) -> list[Finding]:
    notes = []
    counts = Counter(case.part or "train" for case in found.cases)
    if set(counts) - {"train"}:
        sizes = ", ".join(f"{counts[part]} {part}" for part in PARTS if part and counts[part])
        finding = f"The cases come divided ({sizes}), and only the training part is learned from."
        notes.append(Finding("parts", finding))
    if images := [case.images[0] for case in found.unlabelled()]:
        finding = f"Found no mask for {counted(len(images), 'case')}: {some(images)}."
        notes.append(
            Finding("unlabelled", finding, "Unlabelled cases are neither learned from nor scored.", images)
        )
    return notes


def _no_pairs_error(source: DataSource, layout: Layout) -> UnetkitError:
    where, roles = source.path or f"'{source.images}' and '{source.labels}'", layout.roles
    if roles.images and roles.labels:
        found = (
            f"no image (such as {roles.images[0]}) shares its name with a mask (such as {roles.labels[0]})"
        )
    elif roles.images:
        found = f"it holds images ({some(entry.place for entry in roles.images)}) but no masks"
    elif roles.labels:
        found = f"it holds masks ({some(entry.place for entry in roles.labels)}) but no images"
    else:
        found = "it holds no files in a format that unetkit reads"
    left_out = [record.note() for record in layout.listing.unused.reasons() if record.kind != NOT_AN_IMAGE]
    return UnetkitError(
        Finding(
            "no_pairs" if roles.labels else "no_labels",
            " ".join([f"Found no pairs of image and mask in {where}: {found}.", *layout.notes, *left_out]),
            f"Put them in images/ and masks/ under the same names, name them with {option('images')} and "
            f"{option('labels')}, or list them in a CSV manifest.",
            [source.path] if source.path else [],
        )
    )


def _description(images: Sequence[str], case: ListedCase, labels: MaskFiles, layout: Layout) -> str:
    text = f"{'channels' if len(images) > 1 else 'images'} {' + '.join(images)}, "
    if labels.objects:
        text += f"one mask per object, such as {case.masks[0].pattern}"
    elif labels.classes:
        text += f"one mask per class {some(member.pattern for member in case.masks)}"
    elif case.masks[0].entry.has_image_name:
        text += f"annotations that name their images, such as {case.masks[0].entry.files[0].name}"
    else:
        text += f"masks {case.masks[0].pattern}"
    roi = layout.evidence.get("field of view")
    return text + (f", field of view {roi}" if roi else "")
