"""Proposing what a data set's masks mean.

Evidence counts in this order: the options, a stored record, what the files state, a model, and the pixels.
"""

from collections.abc import Sequence

from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding, option
from unetkit.labels.dataset_json import NO_DESCRIPTION, DatasetJson
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.evidence.label_maps import LabelMapReading
from unetkit.labels.evidence.named_classes import (
    add_named_classes,
    check_forms_agree,
    check_overlap,
    choose_kind_of_stacks,
    give_names_their_roles,
    note_numbered_planes,
)
from unetkit.labels.evidence.outlines import choose_objects, kind_of_outlines, with_ignored_names
from unetkit.labels.kinds import CLASSES, LABEL_KINDS, LabelKind
from unetkit.labels.options import (
    NO_BACKGROUND,
    NO_OPTIONS,
    LabelOptions,
    colour_of,
    is_value,
)
from unetkit.labels.reading.mask_array import scale_of
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.reading.typed_objects import as_kind
from unetkit.labels.record import LabelRecord, Scale
from unetkit.labels.scheme import LabelScheme
from unetkit.labels.selection import RecordDraft
from unetkit.labels.sparse import guess_sparse
from unetkit.util.text import some


def interpret_masks(
    masks: Sequence[RawMask],
    options: LabelOptions = NO_OPTIONS,
    description: DatasetJson = NO_DESCRIPTION,
    *,
    stored: LabelRecord | None = None,
    model: LabelScheme | None = None,
    for_training: bool = True,
) -> MaskDecoder:
    """Return the decoder for a data set's masks. It has the `record`, the `scheme` and `notes` to tell.

    `description` is the data set's dataset.json. With a `stored` record nothing is guessed, and only the
    `options` change it. `model` holds the classes of a model that is trained further. If the masks have two
    readings, or a label that the stored record lacks, this raises `UnetkitError`. Unless the masks are
    `for_training`, classes that no mask holds are kept, and no slice is guessed to be not annotated.

    Example: `interpret_masks(masks, LabelOptions.parse(ignore=255)).record.classes` is `{"1": (1,), ...}`.
    """
    masks = as_kind(masks, given_kind(options, stored))
    draft = draft_record(masks, options, description, stored=stored, model=model)
    select_classes(draft, masks, options)
    if stored is None:
        check_forms_agree(draft, masks)
    if stored is None and for_training:
        note_numbered_planes(draft, [mask for mask in masks if mask.planes and not mask.is_typed])
        if description.class_names or any(mask.stated.names for mask in masks):
            _drop_absent_classes(draft, masks)
        guess_annotated_slices(draft, masks, options)
    return checked_decoder(draft, masks)


def given_kind(options: LabelOptions, stored: LabelRecord | None) -> LabelKind | None:
    """Return the label kind that an option or else a stored record gives, if either does."""
    return LABEL_KINDS.get(options.label_kind or (stored.label_kind if stored else ""))


def draft_record(
    masks: Sequence[RawMask],
    options: LabelOptions,
    description: DatasetJson = NO_DESCRIPTION,
    *,
    stored: LabelRecord | None = None,
    model: LabelScheme | None = None,
    scale: Scale | None = None,
    at_face_value: bool = False,
) -> RecordDraft:
    """Return every class of the masks, before any is merged or left out. See `interpret_masks`.

    With `at_face_value`, as for predictions, no value is guessed to be a stray or not annotated.
    """
    kind = LABEL_KINDS.get(options.label_kind or "")
    if stored and not (kind and kind.stores_object_numbers != stored.kind.stores_object_numbers):
        return _stored_with_options(stored, options)
    if stored:
        ignore, background = (*stored.ignore, *options.ignore), options.background
        background = stored.background if background is None else background
        options = options.model_copy(update={"ignore": ignore, "background": background})
    options = with_ignored_names(options, masks)
    stacks = [mask for mask in masks if mask.planes]
    maps = [mask for mask in masks if not mask.planes]
    draft = RecordDraft(
        scale or scale_of([mask.arrays[0] for mask in maps]),
        sparse=options.sparse or bool(stored and stored.sparse),
    )
    if kind:
        draft.evidence["label_kind"] = "It was given as an option."
    elif kind := _stated_kind(masks, stacks):
        draft.evidence["label_kind"] = (
            "The mask files state it."
            if not kind.has_types
            else "The masks hold numbered objects with classes."
        )
    elif model is None or model.label_kind.has_objects:
        kind = (
            model.label_kind
            if model and any(mask.drawn for mask in masks)
            else kind_of_outlines(draft, masks, options)
        )
    if not (options.label_kind or options.classes or options.merge or at_face_value):
        check_overlap(masks)
    if stacks and not any(mask.arrays[0].runs.values.any() for mask in maps):
        draft.label_kind = (kind or CLASSES).name
        draft.ignore = tuple(
            label for label in options.ignore if is_value(label) and not str(label).startswith("-")
        )
        given = options.background or 0
        draft.background = given if given == NO_BACKGROUND or is_value(given) else 0
        if draft.background in draft.ignore:
            draft.background = NO_BACKGROUND
        if colour_of(draft.background) is not None or any(
            colour_of(label) is not None for label in draft.ignore
        ):
            draft.scale = "colours"
    else:
        LabelMapReading(draft, maps, options, description, model, at_face_value).decide(kind)
    if not draft.kind.stores_object_numbers:
        add_named_classes(draft, masks, options)
    elif any(mask.drawn for mask in stacks):
        choose_objects(draft, masks, options)
    give_names_their_roles(draft, options)
    if stacks and not (options.label_kind or draft.kind.has_objects):
        choose_kind_of_stacks(draft, stacks)
    return draft


def select_classes(draft: RecordDraft, masks: Sequence[RawMask], options: LabelOptions) -> None:
    """Apply the options `merge` and `classes` to a draft."""
    if draft.kind.stores_object_numbers and options.merge:
        finding = f"The masks hold numbered objects, so {option('merge')} has no classes to merge."
        remedy = f"If the numbers are classes, add {option('label_kind', 'classes')}."
        raise UnetkitError(Finding("bad_merge", finding, remedy))
    planes = [draft.keys(mask.planes) for mask in masks if mask.planes]
    draft.merge(options.merge, lambda parts: any(len(parts & own) > 1 for own in planes))
    draft.keep(options.classes)
    planes = [draft.keys(mask.planes) for mask in masks if mask.planes and not mask.has_all_classes]
    if not (planes and draft.kind.has_planes):
        return
    missing = {
        name: sum(not (keys <= own if name in draft.needs_all_parts else keys & own) for own in planes)
        for name, labels in draft.classes.items()
        if (keys := draft.keys([label for label in labels if not is_value(label)] or labels))
    }
    if partial := [f"{name} ({count})" for name, count in missing.items() if count]:
        finding = f"Some cases have no mask of {some(partial, 5)}. There, that class counts as not annotated."
        remedy = f"If it is absent, add an empty mask or {option('label_kind', 'classes')}."
        draft.notes.append(Finding("class_not_annotated", finding, remedy))


def guess_annotated_slices(draft: RecordDraft, masks: Sequence[RawMask], options: LabelOptions) -> None:
    """Decide whether volumes are annotated in single slices, unless the user or the files have said so."""
    are_volumes = all(len(mask.arrays[0].runs.shape) == 3 for mask in masks)
    is_told = options.sparse or options.label_kind or options.ignore or any(mask.by_model for mask in masks)
    if are_volumes and not is_told:
        draft.sparse, note = guess_sparse(masks, MaskDecoder(_finished(draft, masks)).labelled)
        if note:
            draft.notes.append(note)
            draft.evidence["sparse"] = note.finding


def checked_decoder(draft: RecordDraft, masks: Sequence[RawMask]) -> MaskDecoder:
    """Return the decoder of a finished draft, once it is known to read every mask."""
    if draft.sparse and all(len(mask.arrays[0].runs.shape) == 2 for mask in masks):
        finding = (
            f"{option('sparse', True)} leaves out the unlabelled slices of volumes, but these are pictures."
        )
        remedy = f"For scribbles, give the value of the unlabelled pixels to {option('ignore')}."
        raise UnetkitError(Finding("sparse_pictures", finding, remedy))
    record = _finished(draft, masks)
    notes = MaskDecoder(record).check(masks)
    evidence = {note.kind: note.finding for note in notes if note.kind in LabelRecord.model_fields}
    return MaskDecoder(record.changed(evidence=evidence | record.evidence), [*draft.notes, *notes])


def _finished(draft: RecordDraft, masks: Sequence[RawMask]) -> LabelRecord:
    with naming(max(masks, key=lambda mask: len(mask.planes) + len(mask.arrays[0].runs.values)).name):
        return draft.finished()


def _stored_with_options(stored: LabelRecord, options: LabelOptions) -> RecordDraft:
    draft = RecordDraft.of(stored)
    draft.label_kind, draft.sparse = options.label_kind or stored.label_kind, options.sparse or stored.sparse
    before = stored.background
    for label in options.ignore:
        labels = draft.labels_of(label) or (label,)
        draft.withdraw(labels)
        draft.ignore += tuple(each for each in labels if not (isinstance(each, int) and each < 0))
    if options.background is not None and draft.keys([options.background]) != draft.keys([before]):
        labels = () if options.background == NO_BACKGROUND else draft.labels_of(options.background)
        is_free = draft.background != NO_BACKGROUND and not stored.kind.stores_object_numbers
        draft.withdraw(labels)
        draft.background, *others = labels or (options.background,)
        draft.left_out += tuple(others)
        draft.classes = ({str(before): (before,)} if is_free else {}) | draft.classes
    elif draft.background != before and not options.label_kind and len(draft.classes) > 1:
        lowest = min(draft.classes.values(), key=lambda labels: stored.codes(labels))
        draft.withdraw(lowest)
        draft.background = lowest[0]
        draft.note(
            "background", "background_guessed", f"With {before} not annotated, {lowest[0]} is the background."
        )
    return draft


def _stated_kind(masks: Sequence[RawMask], stacks: Sequence[RawMask]) -> LabelKind | None:
    """Return the kind that the files state. A few label maps that state one do not speak for the others."""
    examples = {mask.stated_kind: mask.name for mask in masks if mask.stated_kind}
    if len({kind.stores_object_numbers for kind in examples}) > 1:
        finding = (
            "The masks disagree: "
            f"{some(f'{name} holds {kind.description}' for kind, name in examples.items())}."
        )
        remedy = f"Keep them apart, or choose one reading with {option('label_kind')}."
        raise UnetkitError(Finding("mixed_label_kinds", finding, remedy, examples.values()))
    if not stacks and not all(mask.stated_kind for mask in masks):
        return None
    return max(examples, key=lambda kind: (kind.has_types, kind.has_planes), default=None)


def _drop_absent_classes(draft: RecordDraft, masks: Sequence[RawMask]) -> None:
    """Leave out the classes that have a name but occur in no mask, since nothing can be learned of them."""
    if len(draft.classes) < 2:
        return
    decoder = MaskDecoder(_finished(draft, masks))
    present = set().union(*map(decoder.classes_in, masks))
    if present and (absent := [name for name in draft.classes if name not in present]):
        draft.classes = {name: labels for name, labels in draft.classes.items() if name in present}
        draft.notes.append(
            Finding("absent_classes", f"No mask holds these classes, so they are left out: {some(absent)}.")
        )
