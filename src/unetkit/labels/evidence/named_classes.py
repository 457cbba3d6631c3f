"""Classes that masks name themselves: by a file for each class, by segments, or by names for their values."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.annotation import IGNORE
from unetkit.labels.dataset_json import is_background
from unetkit.labels.kinds import OVERLAPPING
from unetkit.labels.options import NO_BACKGROUND, Label, LabelOptions, is_placeholder, is_value, name_key
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.record import label_of
from unetkit.labels.selection import RecordDraft
from unetkit.util.name_tokens import natural_order
from unetkit.util.text import some

_MAX_OVERLAP = 0.6
"""If two masks of a case share more than this fraction, they more likely show one thing twice."""


def check_overlap(masks: Sequence[RawMask]) -> None:
    several = [
        mask for mask in masks if (len(mask.planes) > 1) != bool(mask.stated_kind) and len(mask.planes) != 1
    ]
    several = [mask for mask in several if mask.planes or mask.overlap or not mask.by_model]
    several = [mask for mask in several if not mask.drawn]  # One file of outlines has one author.
    if several and np.median([mask.overlap for mask in several]) > _MAX_OVERLAP:
        mask = max(several, key=lambda mask: mask.overlap)
        finding = (
            f"The masks of one case ({mask.name}{': ' * bool(mask.planes)}{some(mask.planes)}) share "
            f"{mask.overlap:.0%} of their voxels, like two annotations of one thing."
        )
        remedy = (
            f"Choose one with {option('labels')}, or add {option('label_kind', 'overlapping')} if they are "
            "different classes."
        )
        raise UnetkitError(Finding("two_annotations", finding, remedy, [mask.name]))


def add_named_classes(draft: RecordDraft, masks: Sequence[RawMask], options: LabelOptions) -> None:
    """Add the classes that files name themselves, and join them with those that are known by value."""
    named = _named_labels(masks)
    unnamed = [name for name in draft.classes if is_placeholder(name)]
    planes = {name_key(str(label)) for mask in masks for label in mask.planes}
    one_hot = _one_hot_background(draft, [mask for mask in masks if mask.planes], options)
    for label, value in named.items():
        key, values = name_key(str(label)), () if value is None else (label_of(value, draft.scale),)
        is_on_background = bool(draft.keys(values) & draft.keys([draft.background])) and key not in planes
        if label == one_hot or is_on_background or (is_background(key) and options.background is None):
            draft.left_out += (label,)
            continue
        if draft.keys(values) & draft.keys([draft.background, *draft.ignore]):
            values = ()
        keys = draft.keys([*values, label])
        holder = next((name for name, held in draft.classes.items() if keys & draft.keys(held)), None)
        old = draft.named(label) or (holder if holder in unnamed else None)
        if old is None and len(named) == len(draft.classes) == 1 and (unnamed or is_placeholder(key)):
            old = next(iter(draft.classes))
        if old is None:
            draft.classes[_class_name(label, len(draft.classes) + 1)] = (*(() if holder else values), label)
            continue
        draft.classes[old] = tuple(dict.fromkeys((*draft.classes[old], label)))
        if old in unnamed and not is_placeholder(key):
            draft.classes = {str(label) if name == old else name: own for name, own in draft.classes.items()}
            finding = "Some masks name their classes. The others are matched with them by value."
            draft.note("classes", "matched_by_value", finding)
    if named:
        draft.evidence.setdefault("classes", "The mask files, or their segments, name them.")


def _named_labels(masks: Sequence[RawMask]) -> dict[Label, int | None]:
    """Return each name in its commonest spelling, with its value if all files agree on the values."""
    spellings, values, orders = defaultdict[str, Counter[Label]](Counter), defaultdict(set), set()
    for mask in masks:
        written = [value for value, _ in mask.stated.names]
        has_values = (
            mask.stated_kind and mask.stated_kind.stores_class_values and len(written) == len(mask.planes)
        )
        pairs: list[tuple[Label, int | None]] = [
            *((label, written[at] if has_values else None) for at, label in enumerate(mask.planes)),
            *((name, value) for value, name in mask.value_names.items() if not mask.planes),
        ]
        orders.add(tuple(name_key(str(label)) for label, _ in pairs))
        for label, value in pairs:
            spellings[name_key(str(label))][label] += 1
            values[name_key(str(label))].add(value)
    keys = list(spellings) if len(orders - {()}) == 1 else sorted(spellings, key=natural_order)
    taken = [value for own in values.values() for value in own if value is not None]
    agree = all(len(own) == 1 for own in values.values()) and len(set(taken)) == len(taken)
    return {
        min(spellings[key], key=lambda each: (-spellings[key][each], str(each))): values[key].pop()
        if agree
        else None
        for key in keys
    }


def _class_name(label: Label, place: int) -> str:
    """A channel without a name is called by its place among the classes."""
    if re.fullmatch(r"channel \d+", str(label)):
        return str(place)
    return "0" if label == "class 0" else str(label)


def check_forms_agree(draft: RecordDraft, masks: Sequence[RawMask]) -> None:
    """Refuse values without names beside names without values, since they may be the same classes."""
    numbers = [name for name, labels in draft.classes.items() if labels and all(map(is_value, labels))]
    names = [name for name, labels in draft.classes.items() if labels and not any(map(is_value, labels))]
    plain = [
        mask for mask in masks if not (mask.planes or mask.value_names) and mask.arrays[0].runs.values.any()
    ]
    if numbers and names and plain:
        example = next(mask for mask in masks if mask.planes or mask.value_names)
        finding = (
            f"{example.name} holds the classes {some(names)}, but {plain[0].name} holds the labels "
            f"{some(numbers)}."
        )
        pairing = option("merge", f"{names[0]}={names[0]},{draft.classes[numbers[0]][0]}")
        remedy = (
            f"Save all masks in one form, name the labels in a dataset.json, or pair each as in {pairing}."
        )
        raise UnetkitError(Finding("names_and_values", finding, remedy, [example.name, plain[0].name]))


def _one_hot_background(draft: RecordDraft, stacks: Sequence[RawMask], options: LabelOptions) -> str | None:
    """Return the channel that is the background, if nearly all masks are one-hot. One full tile is not."""
    plain = [mask for mask in stacks if mask.planes[0] == "channel 1" and not mask.stated_kind]
    full = sum(mask.is_partition for mask in plain)
    if options.background is not None or not full or 3 * full <= len(plain):
        return None
    if 4 * full < 3 * len(plain):
        finding = f"In {full} of {len(plain)} masks, such as {plain[0].name}, the channels cover every pixel."
        remedy = (
            f"If the first channel is the background, add {option('background', 'channel 1')}. If every "
            f"channel is a class, add {option('background', 0)}."
        )
        raise UnetkitError(Finding("unclear_background", finding, remedy, [plain[0].name]))
    lining: Counter[Label] = Counter()
    for mask in plain:
        for label, array in zip(mask.planes, mask.arrays, strict=True):
            lining[label] += 10 * int(array.border[array.runs.values > 0].sum()) > 9 * array.border.sum()
    channel = next((str(label) for label, count in lining.items() if 2 * count > len(plain)), "channel 1")
    finding = f"The masks are one-hot, so {channel} is the background."
    draft.note(
        "background", "one_hot", finding, f"If it is a class, add {option('background', NO_BACKGROUND)}."
    )
    return channel


def give_names_their_roles(draft: RecordDraft, options: LabelOptions) -> None:
    """Apply `ignore` and `background` where they give a class's name and not a value."""
    background = () if options.background in (None, NO_BACKGROUND) else (options.background or 0,)
    for name, given in (("ignore", options.ignore), ("background", background)):
        for label in (label for label in given if not is_value(label)):
            if labels := draft.labels_of(label):
                draft.withdraw(labels)
                draft.ignore += labels * (name == "ignore")
                draft.left_out += labels * (name == "background")
            elif not (
                is_background(str(label)) or draft.keys([label]) <= draft.keys(draft.left_out + draft.ignore)
            ):
                raise draft.no_such_class(name, str(label), [label])


def choose_kind_of_stacks(draft: RecordDraft, stacks: Sequence[RawMask]) -> None:
    """Give each class a plane of its own if the masks cannot be put into one label map."""
    ignore = [code for code in draft.keys(draft.ignore) if isinstance(code, int)]
    reasons = {
        "Some classes overlap.": any(mask.overlap for mask in stacks),
        "Some cases lack a class.": len({frozenset(draft.keys(mask.planes)) for mask in stacks}) > 1
        and not all(mask.has_all_classes for mask in stacks),
        "Some classes are not annotated everywhere.": any(
            (array.as_plane(ignore) == IGNORE).any()
            for mask in stacks for array in mask.arrays if ignore or array.runs.values[0] < 0
        ),
    }  # fmt: skip
    if len(draft.classes) > 1 and any(reasons.values()):
        draft.label_kind = OVERLAPPING.name
        draft.evidence["label_kind"] = " ".join(reason for reason, holds in reasons.items() if holds)
    draft.evidence.setdefault("label_kind", "Each class has a file, channel or segment, and none overlap.")


def note_numbered_planes(draft: RecordDraft, stacks: Sequence[RawMask]) -> None:
    """Point out class files that number their objects, since training does not use the numbers."""
    numbered = {
        str(k): None
        for mask in stacks
        for k, array in zip(mask.planes, mask.arrays, strict=True)
        if array.numbers_objects
    }
    if numbered:
        finding = (
            f"The masks of {some(numbered)} number their objects. Each is one class, so only `measure` uses "
            "the "
            "numbers, and training and scoring do not keep touching objects apart."
        )
        remedy = (
            f"To learn the objects of one class, choose its masks with {option('labels')}. If the classes do "
            f"not overlap, add {option('label_kind', 'typed_instances')}."
        )
        draft.notes.append(Finding("numbers_not_learned", finding, remedy))
