"""Masks of objects that each have a class, as in PanNuke and CoNIC.

Such a mask is read as an ordinary mask of classes, which also carries the number of each object. It has one
of two forms: two planes that hold the number and then the class, or a numbered plane for each class.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unetkit import notes
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.annotation import IGNORE, connected_objects
from unetkit.labels.kinds import INSTANCES, TYPE_BITS, TYPED_INSTANCES, LabelKind
from unetkit.labels.options import name_key
from unetkit.labels.reading.mask_array import MaskArray
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.run_length import RunLengths

_TYPE_WORDS = re.compile(r"type|class|categor|semantic")
_NEARLY_ALL = 0.99
_MOST_OVERLAP = 0.05
"""Outlines of neighbouring objects overlap a little. Nuclei overlap their cells much more."""


def as_kind(masks: Sequence[RawMask], kind: LabelKind | None) -> Sequence[RawMask]:
    """Return the masks in the form that `kind` reads. Without a kind, typed objects are recognised."""
    if kind is None and _look_typed(masks):
        kind = TYPED_INSTANCES
        finding = f"The masks, such as {masks[0].name}, are read as {kind.description}."
        remedy = f"If only the classes matter, add {option('label_kind', 'classes')}."
        notes.tell(Finding("types_guessed", finding, remedy, [masks[0].name]))
    return [viewed_as(mask, kind) for mask in masks]


def viewed_as(mask: RawMask, kind: LabelKind | None) -> RawMask:
    """Return one mask in the form that `kind` reads. A mask that is in that form already is not changed."""
    states_types = bool(mask.stated_kind and mask.stated_kind.has_types)
    wants_types = bool(kind and kind.has_types)
    wants_numbers = bool(kind and kind.stores_object_numbers)
    # Where only the classes are wanted, a plane of numbers must not become a class of its own.
    if kind and kind.stores_class_values and not wants_types:
        wants_types = _has_numbers_and_types(mask)
    if not mask.is_typed and (states_types or wants_types or (wants_numbers and _may_hold_types(mask))):
        mask = _typed(mask, states_types)
    if wants_numbers and mask.numbers:
        return RawMask(mask.name, (mask.numbers,), stated=replace(mask.stated, kind=INSTANCES.name, names=()))
    return mask


def object_numbers(mask: RawMask, classes: np.ndarray, unlabelled: int, own_numbers: bool) -> np.ndarray:
    """Return each voxel's object. Voxels of `classes` with only a number or only a type become `unlabelled`.

    Objects are numbered from 1 without gaps, unless `own_numbers` asks for the numbers of the file.
    """
    if mask.numbers is None:
        numbers, inside = _numbers_of_planes(mask, classes), (classes > 0) & (classes != IGNORE)
        return numbers * inside
    runs, types = mask.numbers.runs, mask.arrays[0].runs
    values = runs.values.clip(0) if own_numbers else np.cumsum(runs.values > 0)
    numbers = runs.expand(values.astype(np.uint32))
    classes[((numbers > 0) != types.expand(types.values > 0)) & (classes != IGNORE)] = unlabelled
    return numbers * ((classes > 0) & (classes != IGNORE))


def _numbers_of_planes(mask: RawMask, classes: np.ndarray) -> np.ndarray:
    """Give the objects of all planes different numbers. Where a plane has none, each part is an object."""
    numbers, count = np.zeros(classes.shape, np.uint32), 0
    for array in mask.arrays:
        runs, is_object = array.runs, array.as_plane() == 1
        if not mask.planes:  # a plain mask of classes
            parts = [connected_objects(classes == index) for index in np.unique(classes[classes > 0])]
        elif np.count_nonzero(is_object) > 1 and not array.edges:
            parts = [runs.expand((np.cumsum(is_object) * is_object).astype(np.uint32))]
        else:
            parts = [connected_objects(runs.expand(is_object))]
        for own in parts:
            np.copyto(numbers, own + np.uint32(count), casting="unsafe", where=own > 0)
            count += int(own.max())
    return numbers


def _look_typed(masks: Sequence[RawMask]) -> bool:
    filled = [mask for mask in masks if any(array.runs.values.any() for array in mask.arrays)]
    if not filled or not all(
        len(mask.planes) > 1 and not (mask.stated_kind or mask.drawn) for mask in filled
    ):
        return False
    if all(mask.has_type_plane for mask in filled):
        planes = [_numbers_and_types(mask) for mask in filled]
        counts = [(len(numbers.runs.values), len(types.runs.values)) for numbers, types in planes]
        # Two copies of one mask also cover the same voxels, but they have equally many values.
        return any(numbers > types for numbers, types in counts) and all(_one_type_each(*p) for p in planes)
    numbered = Counter(
        name_key(str(label))
        for mask in filled
        for label, array in zip(mask.planes, mask.arrays, strict=True)
        if array.numbers_objects
    )
    if float(np.mean([mask.overlap for mask in filled])) > _MOST_OVERLAP:
        return False
    return len(numbered) > 1 or any(_has_numbers_and_background(mask) for mask in filled)


def _has_numbers_and_background(mask: RawMask) -> bool:
    """Beside a last channel for the background, two numbers in one class are enough to show objects."""
    has_numbers = any(np.count_nonzero(each.runs.values > 0) > 1 and not each.edges for each in mask.arrays)
    return has_numbers and _ends_with_background(mask)


def _has_numbers_and_types(mask: RawMask) -> bool:
    return mask.has_type_plane and mask.overlap >= _NEARLY_ALL and _one_type_each(*_numbers_and_types(mask))


def _may_hold_types(mask: RawMask) -> bool:
    is_empty = not any(array.runs.values.any() for array in mask.arrays)
    return mask.has_type_plane or (len(mask.planes) == 2 and is_empty)


def _numbers_and_types(mask: RawMask) -> tuple[MaskArray, MaskArray]:
    """The numbers come first, unless the planes' names say otherwise."""
    first, second = (bool(_TYPE_WORDS.search(str(label).casefold())) for label in mask.planes)
    numbers, types = mask.arrays[::-1] if first and not second else mask.arrays
    return replace(numbers, edges=None), replace(types, edges=None)


def _one_type_each(numbers: MaskArray, types: MaskArray) -> bool:
    """Return whether nearly all voxels of the objects have their object's commonest type."""
    ours, theirs = (each.runs.expand(np.arange(len(each.runs.values))) for each in (numbers, types))
    inside = numbers.runs.expand(numbers.runs.values > 0)
    pairs, counts = np.unique(ours[inside] * len(types.runs.values) + theirs[inside], return_counts=True)
    commonest = np.zeros(len(numbers.runs.values), np.int64)
    np.maximum.at(commonest, pairs // len(types.runs.values), counts)
    return bool(commonest.sum() >= _NEARLY_ALL * counts.sum())


def _typed(mask: RawMask, is_stated: bool) -> RawMask:
    mask = replace(mask, stated=replace(mask.stated, kind=TYPED_INSTANCES.name), is_typed=True)
    first = mask.arrays[0]
    if mask.drawn:
        return mask
    if not any(array.runs.values.any() for array in mask.arrays) and _are_unnamed(mask, is_stated):
        return replace(mask, arrays=(first,), planes=(), numbers=first)
    if is_stated and not mask.planes and mask.stated.names:
        return _unpacked(mask)
    if mask.has_type_plane:
        numbers, types = _numbers_and_types(mask)
        if not is_stated and not _one_type_each(numbers, types) and _one_type_each(types, numbers):
            finding = f"In {mask.name}, the first plane holds the classes and the second one the objects."
            remedy = f"For {option('label_kind', TYPED_INSTANCES.name)}, save the object numbers first."
            raise UnetkitError(Finding("swapped_planes", finding, remedy, [mask.name]))
        return replace(mask, arrays=(types,), planes=(), numbers=numbers, overlap=0.0, is_partition=False)
    if _ends_with_background(mask):
        mask = replace(mask, arrays=mask.arrays[:-1], planes=mask.planes[:-1])
    return replace(mask, overlap=0.0, is_partition=False)


def _are_unnamed(mask: RawMask, is_stated: bool) -> bool:
    """Return whether the planes of an empty mask name no class."""
    names = [str(label) for label in mask.planes]
    has_types = len(names) == 2 and any(_TYPE_WORDS.search(name.casefold()) for name in names)
    return is_stated or has_types or all(name.startswith("channel ") for name in names)


def _ends_with_background(mask: RawMask) -> bool:
    """PanNuke's last channel is 1 wherever there is no nucleus."""
    if len(mask.planes) < 3 or mask.planes[-1] != f"channel {len(mask.planes)}":
        return False
    *others, last = (array.runs for array in mask.arrays)
    rest = np.logical_or.reduce([runs.expand(runs.values > 0) for runs in others])
    return bool(last.values.max() == 1 and np.mean(last.expand(last.values > 0) != rest) >= _NEARLY_ALL)


def _unpacked(mask: RawMask) -> RawMask:
    """Split a mask that was written in parts. Its one plane holds 256 × object + the index of the class."""
    packed = mask.arrays[0]
    values = np.array([0, *(value for value, _ in mask.stated.names)])

    def part(table: np.ndarray) -> MaskArray:
        runs = RunLengths.of(packed.runs.expand(table.astype(np.uint32)))
        border = np.bincount(np.searchsorted(runs.values, table), packed.border, len(runs.values))
        return MaskArray(replace(runs, values=runs.values.astype(np.int64)), border.astype(np.int64))

    numbers, indices = np.divmod(packed.runs.values, 1 << TYPE_BITS)
    if indices.max() >= len(values):
        finding = f"{mask.name} states that it holds typed objects, but its values were changed."
        raise UnetkitError(Finding("damaged_file", finding, "Predict it again.", [mask.name]))
    return replace(mask, arrays=(part(values[indices]),), numbers=part(numbers))
