"""Reading predicted masks in the classes of the true masks that they are scored against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.annotation import MAX_CLASSES, Annotation
from unetkit.labels.class_matching import join_classes
from unetkit.labels.dataset_json import DatasetJson
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.kinds import INSTANCES, OVERLAPPING, TYPED_INSTANCES
from unetkit.labels.options import NO_BACKGROUND, LabelOptions, as_label, is_value
from unetkit.labels.proposal import (
    checked_decoder,
    draft_record,
    given_kind,
    guess_annotated_slices,
    select_classes,
)
from unetkit.labels.reading.mask_array import scale_of
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.reading.typed_objects import as_kind, viewed_as
from unetkit.labels.record import LabelRecord, Scale, label_of
from unetkit.labels.scheme import LabelScheme
from unetkit.labels.selection import RecordDraft
from unetkit.util.text import some

_SMALL_LABELS = 64


@dataclass(frozen=True, eq=False)
class PredictionDecoder:
    """Reads predicted masks and their probability maps in the classes that are scored."""

    _decoder: MaskDecoder
    _channels: list[set[str]]
    """The scored classes that each probability channel belongs to, for masks that list no classes."""

    def decode(self, mask: RawMask) -> Annotation:
        """Return a prediction's classes. Where it says nothing, it predicts the background."""
        return self._decoder.decode(mask, unlabelled=0)

    def probabilities(
        self, mask: RawMask, channels: np.ndarray, channel_names: Sequence[str] = ()
    ) -> np.ndarray | None:
        """Return one probability channel for each scored class, or None if the channels cannot be told.

        The probabilities of merged classes add up. Of classes that overlap, the highest stands for them all.
        """
        mask = viewed_as(mask, self._decoder.record.kind)
        record, names = self._decoder.record, mask.value_names
        if len(record.classes) < 2 and channels.shape[-1] == 1 and not record.left_out:
            return channels
        stated = mask.planes or [names.get(v, label_of(v, record.scale)) for v, _ in mask.stated.names]
        stated = stated or [as_label(name) for name in channel_names if name.strip()]
        owners = [self._decoder.classes_of(label) for label in stated] or self._channels
        if len(owners) != channels.shape[-1]:
            return None
        are_exclusive = mask.stated_kind.stores_class_values if mask.stated_kind else not mask.planes
        combine = np.sum if are_exclusive else np.max
        members = [[at for at, own in enumerate(owners) if name in own] for name in record.classes]
        return np.stack([combine(channels[..., each], axis=-1, initial=0) for each in members], axis=-1)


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
    truths = as_kind(truths, kind := given_kind(options, stored))
    kind = kind or (TYPED_INSTANCES if truths[0].is_typed else None)
    # Predictions that state their kind keep it, unless the option gives another.
    keeps_kind = [bool(mask.stated_kind and not options.label_kind) for mask in predictions]
    predictions = [
        viewed_as(m, None if keeps else kind) for m, keeps in zip(predictions, keeps_kind, strict=True)
    ]
    maps = [mask.arrays[0] for mask in (*truths, *predictions) if not mask.planes]
    scale = stored.scale if stored else scale_of(maps)
    model = _stated_model(predictions, scale) or _classes_with_white(predictions, scale)
    truth = draft_record(truths, options, description, stored=stored, model=model, scale=scale)
    if stored:
        MaskDecoder(truth.finished()).check(truths)  # before the predictions add any value to it
    if model and model.label_kind.has_objects and len(truth.classes) > 1 and not options.label_kind:
        finding = (
            f"{predictions[0].name} holds numbered objects, but the true masks hold the classes "
            f"{some(truth.classes)}."
        )
        remedy = f"If the true masks also number objects, add {option('label_kind', INSTANCES.name)}."
        raise UnetkitError(Finding("mixed_label_kinds", finding, remedy, [predictions[0].name]))
    if truth.kind.stores_object_numbers:  # the types of any predicted objects are not scored
        predictions = as_kind(predictions, truth.kind)
    predicted = _draft_predictions(predictions, truth, options)
    if predicted.kind.stores_object_numbers and not truth.kind.has_objects:
        as_objects = options.model_copy(update={"label_kind": INSTANCES.name})
        truth = draft_record(truths, as_objects, description, stored=stored, scale=scale)
    channels: list[set[str]] = []
    if truth.kind.stores_object_numbers:
        select_classes(truth, truths, options)
    else:
        channels = _share_classes(truth, predicted, truths, options)
        _drop_unseen(truth, predicted, truths, predictions, keep_all=bool(stored or options.classes))
    if stored is None:
        guess_annotated_slices(truth, truths, options)
    decoder, true_decoder = checked_decoder(predicted, predictions), checked_decoder(truth, truths)
    notes = [*true_decoder.notes, *decoder.notes]
    return PredictionDecoder(decoder, channels), MaskDecoder(true_decoder.record, notes)


def _stated_model(predictions: Sequence[RawMask], scale: Scale) -> LabelScheme | None:
    """Return the model's classes if all predictions state the same. They are evidence about the truth."""
    kind, stated = predictions[0].stated_kind, predictions[0].stated
    if not kind or any(replace(mask.stated, by_model=stated.by_model) != stated for mask in predictions):
        return None
    if kind.stores_object_numbers:
        return LabelScheme(kind=kind.name)
    names = {value: name for value, name in stated.names if value != stated.background}
    if not (kind.stores_class_values and 0 < len(names) <= MAX_CLASSES):
        return None
    return LabelScheme(
        names=tuple(names.values()),
        values=tuple(names),
        background=max(names) + 1 if stated.background is None else stated.background,
        colours=scale == "colours",
        has_background=stated.background is not None,
    )


def _classes_with_white(predictions: Sequence[RawMask], scale: Scale) -> LabelScheme | None:
    """If 255 is predicted beside other labels, it is a class. Ignoring it would raise the scores."""
    for array in (mask.arrays[0] for mask in predictions if not mask.planes and scale != "colours"):
        lowest, *labels = array.codes(scale).tolist()
        if not array.edges and lowest == 0 and labels[1:][-1:] == [255] and labels[-2] < _SMALL_LABELS:
            return LabelScheme(names=tuple(map(str, labels)), values=tuple(labels))
    return None


def _draft_predictions(
    predictions: Sequence[RawMask], truth: RecordDraft, options: LabelOptions
) -> RecordDraft:
    """Read the predictions as the truth is coded, unless they state their own coding."""
    maps = [mask for mask in predictions if not mask.planes]
    codes = {code for mask in maps for code in mask.arrays[0].codes(truth.scale).tolist()}
    stated = [mask.stated.background for mask in maps if mask.stated.background is not None]
    true_codes = sorted(key for key in truth.class_keys if isinstance(key, int))
    background = truth.background if is_value(truth.background) else NO_BACKGROUND
    if stated:
        background = label_of(min(stated), truth.scale)
    elif any(mask.states_no_background for mask in maps):
        background = NO_BACKGROUND
    elif 0 in codes and 0 not in true_codes and not truth.keys([background]) & codes:
        background = 0
    # A prediction of 0 and 255 is a plain mask, also where 255 is not annotated in the truth.
    is_plain = len(codes) == 2 and 0 in codes and len(truth.classes) == 1 and not codes & set(true_codes)
    ignore = [
        each for each in truth.ignore if is_value(each) and truth.keys([each]) != truth.keys([background])
    ]
    may_number_objects = (
        len(truth.classes) < 2 and truth.kind.stores_class_values and not truth.kind.has_objects
    )
    own = LabelOptions(
        label_kind=options.label_kind or (None if may_number_objects else truth.label_kind),
        ignore=() if is_plain or stated else tuple(ignore),
        background=background,
        # Among several true classes, 1 and 255 are two classes and not two spellings of one.
        classes=tuple(label_of(code, truth.scale) for code in true_codes if len(true_codes) > 1),
    )
    return draft_record(predictions, own, scale=truth.scale, at_face_value=True)


def _share_classes(
    truth: RecordDraft, predicted: RecordDraft, truths: Sequence[RawMask], options: LabelOptions
) -> list[set[str]]:
    """Give both sides the same classes, merged and chosen as the options say.

    The result lists, for each class before the merges, the scored classes that it belongs to.
    """
    true_keys = truth.class_keys
    match = join_classes(truth, predicted)
    only_predicted = {name for name, labels in truth.classes.items() if not truth.keys(labels) & true_keys}
    before = {name: truth.keys(labels) for name, labels in truth.classes.items()}
    # A model that was trained on a merged class predicts it under the new name.
    merge = {
        name: (*members, name) if truth.named(name) in only_predicted else members
        for name, members in options.merge.items()
    }
    select_classes(truth, truths, options.model_copy(update={"merge": merge}))
    after = {name: truth.keys(labels) for name, labels in truth.classes.items()}
    unmerged = {name for name in after if after[name] == before.get(name)}
    match.conflicts = [pair for pair in match.conflicts if set(pair) <= unmerged]
    match.refuse_conflicts("the true masks", "the predictions")
    truth.notes += match.notes

    owners = {old: {name for name in after if own <= after[name]} for old, own in before.items()}
    regions = {old for old, own in before.items() if sum(isinstance(key, int) for key in own) > 1}
    pairs = [(label, old) for old, labels in predicted.classes.items() for label in labels]
    predicted.classes = {
        name: tuple(
            label
            for label, old in pairs
            if name in owners[old] or (old in regions and predicted.keys([label]) <= keys)
        )
        for name, keys in after.items()
    }
    kept = predicted.class_keys
    predicted.left_out += tuple(label for label, _ in pairs if not predicted.keys([label]) <= kept)
    # The true masks hold no voxel of a class that is only predicted. That is not the same as not annotated.
    truth.classes = {
        name: tuple(label for label in labels if is_value(label) or truth.keys([label]) <= true_keys)
        for name, labels in truth.classes.items()
    }
    if any(draft.finished().kind.has_planes for draft in (truth, predicted)):
        truth.label_kind = predicted.label_kind = OVERLAPPING.name
    return list(owners.values())


def _drop_unseen(
    truth: RecordDraft,
    predicted: RecordDraft,
    truths: Sequence[RawMask],
    predictions: Sequence[RawMask],
    keep_all: bool,
) -> None:
    """Drop the classes that neither side holds, and point out those that are only predicted."""
    if len(truth.classes) < 2:
        return
    in_truth = set().union(*map(MaskDecoder(truth.finished()).classes_in, truths))
    in_predictions = set().union(*map(MaskDecoder(predicted.finished()).classes_in, predictions))
    if in_truth and (extra := [name for name in truth.classes if name in in_predictions - in_truth]):
        finding = f"The predictions hold classes that no true mask has, so these score 0: {some(extra, 8)}."
        shared = ",".join(name for name in truth.classes if name in in_truth)
        truth.notes.append(
            Finding("only_predicted", finding, f"To leave them out, add {option('classes', shared)}.")
        )
    if not keep_all and (held := in_truth | in_predictions):
        for draft in (truth, predicted):
            draft.classes = {name: labels for name, labels in draft.classes.items() if name in held}
