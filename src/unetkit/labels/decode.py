"""Turning a raw mask into the annotation that is learned and scored, through the label record alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.labels.annotation import IGNORE, Annotation, connected_objects
from unetkit.labels.options import Label, is_value, name_key
from unetkit.labels.reading.mask_array import WHITES, MaskArray
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.reading.typed_objects import object_numbers, viewed_as
from unetkit.labels.record import LabelRecord, label_key, label_of
from unetkit.labels.run_length import RunLengths
from unetkit.labels.sparse import ignore_other_slices
from unetkit.util.text import some

_Classes = tuple[int, ...]
"""The class indices that a label stands for."""
_BACKGROUND, _IGNORED, _LEFT_OUT = (0,), (IGNORE,), ()


class MaskDecoder:
    """Reads masks as a record says. What one mask means never depends on another mask.

    Example: `MaskDecoder(record).annotate(mask).classes` holds the class index of each voxel.
    """

    def __init__(self, record: LabelRecord, notes: Iterable[Finding] = ()) -> None:
        self.record, self.scheme, self.notes = record, record.scheme(), tuple(notes)
        self._scale, self._kind = record.scale, record.kind
        table: dict[Label, _Classes] = defaultdict(tuple)
        for index, labels in enumerate(record.classes.values(), start=1):
            for key in {label_key(label, self._scale) for label in labels}:
                table[key] += (index,)
        roles = {_BACKGROUND: record.background_labels, _IGNORED: record.ignore, _LEFT_OUT: record.left_out}
        self._table = {name_key(name): (index,) for index, name in enumerate(record.classes, start=1)} | table
        self._table |= {
            label_key(each, self._scale): role for role, labels in roles.items() for each in labels
        }
        self._codes = {key for key in self._table if isinstance(key, int)}
        self._ignored_codes = record.codes(record.ignore)
        self._background_codes = record.codes(record.background_labels)
        self._is_binary = len(record.classes) == 1 and not record.left_out

    def check(self, masks: Sequence[RawMask]) -> list[Finding]:
        """Return notes on how single files are read. Labels that the record lacks raise `UnetkitError`."""
        faults, smooth, fractional, other_white = [], [], [], []
        for mask in (viewed_as(each, self._kind) for each in masks):
            try:
                self._of_planes(mask) if mask.planes else self._of_values(mask)
            except UnetkitError as error:
                faults += error.faults
            smooth += [mask.name] * any(map(self._is_smooth, mask.arrays))
            fractional += [mask.name] * any(array.was_thresholded for array in mask.arrays)
            other_white += [mask.name] * (not mask.planes and self._other_white(mask) is not None)
        raise_faults(faults)
        action = (
            "thresholded halfway" if self._is_binary else "thresholded, or read without their blurred edges"
        )
        notes = (
            ("smooth_edges", smooth, f"are JPEG-compressed or smoothly resized, so they are {action}"),
            ("fractional_mask", fractional, "hold fractions between 0 and 1, so they are thresholded at 0.5"),
            (
                "mixed_whites",
                other_white,
                "mark the foreground with another value. It is read as the same class",
            ),
        )
        return [
            Finding(kind, f"{len(names)} of {len(masks)} masks, such as {names[0]}, {text}.", files=names)
            for kind, names, text in notes
            if names
        ]

    def annotate(self, mask: RawMask, roi: RunLengths | None = None) -> Annotation:
        """Return a mask as truth. It is IGNORE wherever it is not annotated or lies outside `roi`."""
        annotation = self.decode(mask)
        if self.record.sparse and len(mask.arrays[0].runs.shape) == 3:
            ignore_other_slices(annotation.classes, self.labelled(mask))
        if roi is not None:
            outside = roi.expand(roi.values != 1)
            annotation.classes[outside] = IGNORE
            if annotation.instances is not None:
                annotation.instances[outside] = 0
        return annotation

    def decode(self, mask: RawMask, unlabelled: int = IGNORE, own_numbers: bool = False) -> Annotation:
        """Return a mask's classes, with `unlabelled` where the mask says nothing.

        Objects are numbered 1 to N, unless `own_numbers` asks for the numbers that they have in the file.
        """
        mask = viewed_as(mask, self._kind)
        if mask.planes:
            classes = self._from_planes(mask, unlabelled)
            if mask.drawn and not self._kind.has_planes and (self._kind.has_objects or len(mask.planes) > 1):
                used = [0 if each == _IGNORED else sum(each) for each in self._of_planes(mask)]
                objects = mask.drawn.stack(classes, used, own_numbers)
                if self._kind.has_objects and mask.drawn.has_all_classes:  # Structures are no single objects.
                    return Annotation(classes, objects)
            if self._kind.has_types:
                return Annotation(classes, object_numbers(mask, classes, unlabelled, own_numbers))
            return Annotation(classes, connected_objects(classes == 1) if self._kind.has_objects else None)
        runs, (codes, meanings) = mask.arrays[0].runs, self._of_values(mask)
        if self._kind.has_planes:
            indices = range(1, len(self.scheme.names) + 1)
            table = [[unlabelled if each == _IGNORED else k in each for each in meanings] for k in indices]
            return Annotation(np.stack([runs.expand(row) for row in np.array(table, np.uint8)], axis=-1))
        row = np.array([unlabelled if each == _IGNORED else sum(each) for each in meanings], np.uint8)
        classes = runs.expand(row)
        if not self._kind.has_objects:
            return Annotation(classes)
        if self._kind.has_types:
            return Annotation(classes, object_numbers(mask, classes, unlabelled, own_numbers))
        return Annotation(classes, self._objects(mask, classes, np.where(row == 1, codes, -1), own_numbers))

    def _objects(
        self, mask: RawMask, classes: np.ndarray, codes: np.ndarray, own_numbers: bool
    ) -> np.ndarray:
        """Return each voxel's object. `codes` holds each distinct value's code, or -1 if it is no object."""
        distinct, numbers = np.unique(np.append(codes, -1), return_inverse=True)
        states_objects = mask.stated_kind and mask.stated_kind.has_objects
        if len(distinct) == 2 and not states_objects:  # a mask of two values does not number its objects
            parts = connected_objects(classes == 1)
            if parts.max() > 1 or distinct[1] in WHITES:
                return parts
        numbers = (
            codes.clip(0) if own_numbers and self._scale != "colours" and 0 not in distinct else numbers[:-1]
        )
        return mask.arrays[0].runs.expand(numbers.astype(np.uint16 if numbers.max() < 2**16 else np.uint32))

    def numbers_in_planes(self, mask: RawMask) -> dict[str, np.ndarray]:
        """Return the object numbers of each class whose one file or channel numbers its objects."""
        mask, arrays = viewed_as(mask, self._kind), defaultdict(list)
        for array, meaning in zip(mask.arrays, self._of_planes(mask), strict=False):
            for index in set(meaning) - {0, IGNORE}:
                arrays[self.scheme.names[index - 1]].append(array)
        return {
            name: array.runs.expand(array.runs.values.clip(0).astype(np.uint32))
            for name, (array, *others) in arrays.items()
            if not others and array.numbers_objects
        }

    def labelled(self, mask: RawMask) -> np.ndarray:
        """Return a boolean array of the voxels that were drawn, also for classes that are left out."""
        mask = viewed_as(mask, self._kind)
        if not mask.planes:
            meanings = self._of_values(mask)[1]
            return mask.arrays[0].runs.expand(
                np.array([each not in (_BACKGROUND, _IGNORED) for each in meanings])
            )
        labelled = np.zeros(mask.arrays[0].runs.shape, bool)
        for array, meaning in zip(mask.arrays, self._of_planes(mask), strict=True):
            if meaning not in (_BACKGROUND, _IGNORED):
                labelled |= array.runs.expand(self._plane(array) == 1)
        return labelled

    def classes_of(self, label: Label) -> set[str]:
        """Return the names of the classes that a label belongs to."""
        indices = self._table.get(label_key(label, self._scale), ())
        return {self.scheme.names[index - 1] for index in indices if 0 < index < IGNORE}

    def classes_in(self, mask: RawMask) -> set[str]:
        """Return the names of the classes for which a mask has a value or a plane."""
        mask = viewed_as(mask, self._kind)
        meanings = self._of_planes(mask) if mask.planes else self._of_values(mask)[1]
        return {self.scheme.names[index - 1] for each in meanings for index in each if 0 < index < IGNORE}

    def _is_smooth(self, array: MaskArray) -> bool:
        if not (array.edges and self.record.smooth_edges):
            return False
        if array.is_lossy:
            return True
        if self._kind.stores_object_numbers:
            return array.edges.is_certain and int(array.runs.values[-1]) in WHITES
        return not self._codes.issuperset(array.codes(self._scale).tolist())

    def _codes_of(self, array: MaskArray) -> np.ndarray:
        if self._is_smooth(array):
            return array.sharp_codes(self._scale, self._codes - set(self._ignored_codes))
        return array.codes(self._scale)

    def _other_white(self, mask: RawMask) -> int | None:
        """Return the foreground of a 0/1 file among 0/255 masks, or the reverse."""
        array = mask.arrays[0]
        if (
            not self._is_binary
            or self._kind.stores_object_numbers
            or (len(array.runs.values) > 2 and not array.edges)
        ):
            return None
        labels = set(self._codes_of(array).tolist()) - {0}
        is_other = len(labels) == 1 and labels <= WHITES - self._codes and self._background_codes == [0]
        expects_white = any(self._table[code] == (1,) for code in self._codes & WHITES)
        return labels.pop() if is_other and expects_white and not mask.value_names else None

    def _of_values(self, mask: RawMask) -> tuple[np.ndarray, list[_Classes]]:
        """Return the code and the meaning of each distinct value of a label map."""
        codes, names = self._codes_of(mask.arrays[0]), mask.value_names
        meanings: dict[int, _Classes | None] = {}
        for code in set(codes.tolist()):
            meaning = self._table.get(code)
            if code < 0 or meaning == _IGNORED:
                meaning = _IGNORED
            elif code == mask.stated.background and self._background_codes:
                meaning = _BACKGROUND
            elif self._kind.stores_object_numbers:
                meaning = (1,) if meaning is None else meaning
            elif code in names and (meaning != _BACKGROUND or name_key(names[code]) in self._table):
                meaning = self._table.get(name_key(names[code]))
            elif meaning is None and code == self._other_white(mask):
                meaning = (1,)
            meanings[code] = meaning
        unknown = [
            names.get(code, label_of(code, self._scale))
            for code in sorted(meanings)
            if meanings[code] is None
        ]
        self._refuse(mask, unknown)
        return codes, [meanings[code] or () for code in codes.tolist()]

    def _of_planes(self, mask: RawMask) -> list[_Classes]:
        keys = [label_key(label, self._scale) for label in mask.planes]
        if self._kind.stores_object_numbers:
            return [self._table.get(key, (1,)) for key in keys]
        self._refuse(
            mask, [label for label, key in zip(mask.planes, keys, strict=True) if key not in self._table]
        )
        return [self._table[key] for key in keys]

    def _plane(self, array: MaskArray) -> np.ndarray:
        return array.as_plane(self._ignored_codes, is_inverted=sum(self._background_codes) >= 255)

    def _from_planes(self, mask: RawMask, unlabelled: int) -> np.ndarray:
        shape, pairs = mask.arrays[0].runs.shape, list(zip(mask.arrays, self._of_planes(mask), strict=True))
        drawn = {label_key(label, self._scale) for label in mask.planes}
        has_planes, count = self._kind.has_planes, len(self.scheme.names)
        classes = np.zeros((*shape, count) if has_planes else shape, np.uint8)
        unknown = np.zeros(shape, bool)
        for index, name in enumerate(self.scheme.names, start=1):
            target, labels = (
                classes[..., index - 1] if has_planes else classes,
                self.record.classes.get(name, ()),
            )
            rows = [(array.runs, self._plane(array)) for array, meaning in pairs if index in meaning]
            parts = {name_key(str(label)) for label in labels if not is_value(label)}
            is_missing = not rows or (name in self.record.needs_all_parts and not parts <= drawn)
            if has_planes and labels and is_missing and not mask.has_all_classes:
                target[...] = unlabelled
            for runs, row in rows:
                if (row == IGNORE).any() and has_planes:
                    target[runs.expand(row == IGNORE)] = unlabelled
                elif (row == IGNORE).any():
                    unknown |= runs.expand(row == IGNORE)
            for runs, row in rows:
                np.copyto(target, 1 if has_planes else index, where=runs.expand(row == 1))
        if not has_planes and (not self.scheme.has_background or unknown.any()):
            classes[(classes == 0) & (unknown | (not self.scheme.has_background))] = unlabelled
        for array, meaning in pairs:
            if meaning == _IGNORED:
                classes[array.runs.expand(self._plane(array) == 1)] = unlabelled
        return classes

    def _refuse(self, mask: RawMask, unknown: Sequence[Label]) -> None:
        if unknown:
            found = (
                f"{mask.name} holds labels that the record does not know: {some(unknown, 5)}. "
                f"Its classes are {some(self.scheme.names, 8)}."
            )
            remedy = (
                "Correct the mask, or add the labels under classes, left_out or ignore in the record. "
                f"To treat them as not annotated, add {option('ignore', unknown[0])}."
            )
            raise UnetkitError(Finding("unknown_label", found, remedy, [mask.name]))
