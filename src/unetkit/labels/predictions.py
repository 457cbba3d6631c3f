"""Reading predicted masks in the classes of the true masks that they are scored against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unetkit.findings import Finding, option
from unetkit.labels.annotation import Annotation
from unetkit.labels.class_matching import ClassMatch, join_classes
from unetkit.labels.dataset_json import DatasetJson
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.kinds import INSTANCES, LABEL_KINDS, OVERLAPPING
from unetkit.labels.mask_array import scale_of
from unetkit.labels.options import NO_BACKGROUND, Label, LabelOptions, is_value, name_key
from unetkit.labels.proposal import checked_decoder, draft_record, guess_annotated_slices, select_classes
from unetkit.labels.raw_mask import RawMask
from unetkit.labels.record import LabelRecord, Scale, label_of
from unetkit.labels.scheme import LabelScheme
from unetkit.labels.selection import RecordDraft
from unetkit.util.text import some


@dataclass(frozen=True, eq=False)
class PredictionDecoder:
    """Reads predicted masks and their probability maps in the classes that are scored."""

    _decoder: MaskDecoder
    _channels: list[tuple[Label, ...]]
    """The labels of each probability channel, for masks that do not list their classes."""

    def decode(self, mask: RawMask) -> Annotation:
        """Return a prediction's classes. Where it says nothing, it predicts the background."""
        return self._decoder.decode(mask, unlabelled=0)

    def probabilities(self, mask: RawMask, channels: np.ndarray) -> np.ndarray | None:
        """Return one probability channel for each scored class, or None if the channels cannot be told.

        The probabilities of merged classes add up. Of classes that overlap, the highest stands for them all.
        """
        record, names = self._decoder.record, mask.value_names
        draft = RecordDraft.of(record)
        stated = mask.planes or [
            names.get(value, label_of(value, record.scale)) for value, _ in mask.stated.names
        ]
        labels = [(label,) for label in stated] if stated else self._channels
        if record.kind.has_objects:
            return channels if channels.shape[-1] == 1 else None
        if len(labels) != channels.shape[-1]:
            return None
        combine = (
            np.max
            if mask.planes and not (mask.stated_kind and mask.stated_kind.stores_class_values)
            else np.sum
        )
        members = [
            [at for at, own in enumerate(labels) if draft.keys(own) & draft.keys(each)]
            for each in record.classes.values()
        ]
        return np.stack(
            [combine(channels[..., each], axis=-1, initial=0) for each in members or [[0]]], axis=-1
        )


def interpret_predictions(
    predictions: Sequence[RawMask],
    truths: Sequence[RawMask],
    options: LabelOptions,
    description: DatasetJson,
    stored: LabelRecord | None = None,
) -> tuple[PredictionDecoder, MaskDecoder]:
    """Return the decoders of the predictions and of the truth, which have the same classes.

    The truth's decoder has the notes on both. The other arguments are those of `interpret_masks`. A class
    that only one side has scores 0, and names that conflict raise `UnetkitError`.
    """
    scale = (
        stored.scale if stored else scale_of([m.arrays[0] for m in (*truths, *predictions) if not m.planes])
    )
    truth = draft_record(
        truths, options, description, stored=stored, model=_model_of(predictions, scale), scale=scale
    )
    predicted = _draft_predictions(predictions, truth, options)
    if LABEL_KINDS[predicted.label_kind].has_objects and not LABEL_KINDS[truth.label_kind].has_objects:
        as_objects = options.model_copy(update={"label_kind": INSTANCES.name})
        truth = draft_record(truths, as_objects, description, stored=stored, scale=scale)
    channels: list[tuple[Label, ...]] = []
    if LABEL_KINDS[truth.label_kind].has_objects:
        select_classes(truth, truths, options)
    else:
        own = {label for labels in truth.classes.values() for label in truth.keys(labels)}
        match = join_classes(truth, predicted)
        channels = _label_missing_classes(truth, predicted)
        only_predicted = {name for name, labels in truth.classes.items() if not truth.keys(labels) & own}
        _select_on_both(truth, predicted, truths, options, match, only_predicted)
        _settle_classes(truth, predicted, truths, predictions, own, keep_all=bool(stored or options.classes))
    if stored is None:
        guess_annotated_slices(truth, truths, options)
    decoder, true_decoder = checked_decoder(predicted, predictions), checked_decoder(truth, truths)
    return PredictionDecoder(decoder, channels), MaskDecoder(
        true_decoder.record, [*true_decoder.notes, *decoder.notes]
    )


def _model_of(predictions: Sequence[RawMask], scale: Scale) -> LabelScheme | None:
    """Return what the predictions show of the model that made them, as evidence for what the truth means."""
    first = predictions[0].stated
    if first.kind in LABEL_KINDS and all(
        replace(mask.stated, by_model=first.by_model) == first for mask in predictions
    ):
        kind, values = LABEL_KINDS[first.kind], [value for value, _ in first.names]
        if kind.has_objects:
            return LabelScheme(kind=kind.name)
        if kind.stores_class_values and 0 < len({*values} - {first.background or 0}) == len(values) < 255:
            names = tuple(name for _, name in first.names)
            return LabelScheme(
                names=names,
                values=tuple(values),
                background=first.background or 0,
                colours=scale == "colours",
            )
    # If 255 is predicted beside other labels, it is a class. Leaving it out of the truth would raise scores.
    for array in (mask.arrays[0] for mask in predictions if not mask.planes and scale != "colours"):
        codes = array.codes(scale)
        if not array.edges and 2 < len(codes) < 64 and codes[0] == 0 and codes[-1] == 255 and codes[1] < 64:
            return LabelScheme(names=tuple(map(str, codes[1:])), values=tuple(codes[1:].tolist()))
    return None


def _draft_predictions(
    predictions: Sequence[RawMask], truth: RecordDraft, options: LabelOptions
) -> RecordDraft:
    """Read the predictions as the truth is coded, unless they state their own coding."""
    maps = [mask for mask in predictions if not mask.planes]
    codes = {code for mask in maps for code in mask.arrays[0].codes(truth.scale).tolist()}
    stated = {mask.stated.background for mask in maps} - {None}
    background = truth.background if is_value(truth.background) else NO_BACKGROUND
    if stated:
        background = label_of(min(code for code in stated if code is not None), truth.scale)
    elif (
        0 in codes
        and not truth.keys([background]) & codes
        and not any(0 in truth.keys(own) for own in truth.classes.values())
    ):
        background = 0
    # A prediction of 0 and 255 is a plain mask, also where 255 is not annotated in the truth.
    is_plain = len(codes - truth.keys([background])) == 1 and len(truth.classes) == 1 and 0 in codes
    ignore = [
        each for each in truth.ignore if is_value(each) and truth.keys([each]) != truth.keys([background])
    ]
    is_binary = len(truth.classes) < 2 and not LABEL_KINDS[truth.label_kind].has_objects
    own = LabelOptions(
        label_kind=options.label_kind or (None if is_binary else truth.label_kind),
        ignore=() if is_plain or stated else tuple(ignore),
        background=background,
    )
    values = [key for labels in truth.classes.values() for key in truth.keys(labels) if isinstance(key, int)]
    if len(values) > 1:  # so that 1 and 255 stay two classes
        own = own.model_copy(update={"classes": tuple(label_of(value, truth.scale) for value in values)})
    draft = draft_record(predictions, own, scale=truth.scale, at_face_value=True)
    draft.notes = [note for note in draft.notes if note.kind != "numbers_not_learned"]
    return draft


def _label_missing_classes(truth: RecordDraft, predicted: RecordDraft) -> list[tuple[Label, ...]]:
    """Give a class that one side lacks a label there, so that it can be merged."""
    for name, labels in predicted.classes.items():
        predicted.classes[name] = labels or (f"{name} (never predicted)",)
    for name, labels in truth.classes.items():
        truth.classes[name] = labels or (f"{name} (only predicted)",)
    return list(predicted.classes.values())


def _select_on_both(
    truth: RecordDraft,
    predicted: RecordDraft,
    truths: Sequence[RawMask],
    options: LabelOptions,
    match: ClassMatch,
    only_predicted: set[str],
) -> None:
    """Merge and choose classes in the truth, and let each predicted class follow its true class."""
    before = {name: truth.keys(labels) for name, labels in truth.classes.items()}
    # A model that was trained on a merged class predicts it under the new name.
    merge = {
        name: (*members, name) if truth.named(name) in only_predicted else members
        for name, members in options.merge.items()
    }
    select_classes(truth, truths, options.model_copy(update={"merge": merge}))
    after = {name: truth.keys(labels) for name, labels in truth.classes.items()}
    classes = {}
    for name, keys in after.items():
        parts = [label for old, own in before.items() if own <= keys for label in predicted.classes[old]]
        values = [
            label
            for own in predicted.classes.values()
            for label in own
            if is_value(label) and predicted.keys([label]) <= keys
        ]
        classes[name] = tuple(dict.fromkeys(parts or values))
    kept = predicted.keys([label for labels in classes.values() for label in labels])
    dropped = [
        label
        for labels in predicted.classes.values()
        for label in labels
        if not predicted.keys([label]) <= kept
    ]
    predicted.classes, predicted.left_out = classes, (*predicted.left_out, *dict.fromkeys(dropped))
    apart = {name_key(name) for name in after if after[name] == before.get(name)}
    match.conflicts = [pair for pair in match.conflicts if set(map(name_key, pair)) <= apart]
    match.refuse_conflicts("the true masks", "the predictions")
    truth.notes += match.notes


def _settle_classes(
    truth: RecordDraft,
    predicted: RecordDraft,
    truths: Sequence[RawMask],
    predictions: Sequence[RawMask],
    true_labels: set[Label],
    keep_all: bool,
) -> None:
    """Give both sides one label kind, and drop the classes that neither side holds."""
    drafts = (truth, predicted)
    for draft in drafts:
        draft.classes = {
            name: tuple(each for each in own if not str(each).endswith(" (only predicted)"))
            for name, own in draft.classes.items()
        }
    decoders = [MaskDecoder(draft.finished()) for draft in drafts]
    if any(decoder.record.kind.has_planes for decoder in decoders):
        truth.label_kind = predicted.label_kind = OVERLAPPING.name
    in_truth, in_predictions = (
        set().union(*map(decoder.classes_in, masks))
        for decoder, masks in zip(decoders, (truths, predictions), strict=True)
    )
    extra = [
        name
        for name, own in truth.classes.items()
        if name in in_predictions and not truth.keys(own) & true_labels
    ]
    if extra and in_truth:
        finding = (
            "The predictions hold classes that the true masks do not have, so these score 0: "
            f"{some(extra, 8)}."
        )
        remedy = (
            "To score only some classes, add "
            f"{option('classes', ','.join(name for name in truth.classes if name in in_truth))}."
        )
        truth.notes.append(Finding("only_predicted", finding, remedy))
    if not keep_all and (held := in_truth | in_predictions):
        for draft in drafts:
            draft.classes = {name: labels for name, labels in draft.classes.items() if name in held}
