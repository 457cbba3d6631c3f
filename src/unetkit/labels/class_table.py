"""One class table for a whole data set, and decoding each mask through it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.labels.dataset_json import DatasetJson
from unetkit.labels.histogram import Scale, ValueHistogram, codes, scale_of
from unetkit.labels.interpret import UNLABELLED, ValueMapping, interpret, void_value
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.raw_mask import MaskArray, RawMask
from unetkit.labels.scheme import IGNORE, MAX_CLASSES, Annotation, LabelScheme, connected_objects
from unetkit.util.name_tokens import natural_order
from unetkit.util.text import some

_MAX_OVERLAP = 0.6
"""Beyond this share, two masks more likely show one thing twice."""


@dataclass(frozen=True, eq=False)
class ClassTable:
    scheme: LabelScheme
    scale: Scale = "values"
    codes: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    """Ascending. Any other code is not annotated."""
    indices: np.ndarray = field(default_factory=lambda: np.zeros(1, np.uint8))
    """The class of each code."""
    planes: dict[str, int] = field(default_factory=dict)
    """The class of each plane, for masks that hold one for each class."""
    has_numbered_objects: bool = False
    ignore: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def has_labels(self) -> bool:
        """If not, the scheme's one class is a stand-in."""
        return bool(self.planes or ((self.indices != 0) & (self.indices != IGNORE)).any())

    def decode(self, mask: RawMask, unlabelled: int = IGNORE) -> Annotation:
        """`unlabelled` is what goes where the mask says nothing."""
        annotation = self._from_planes(mask, unlabelled) if mask.classes else self._from_map(mask, unlabelled)
        if self.scheme.kind == "instances" and annotation.instances is None:
            return Annotation(annotation.classes, connected_objects(annotation.classes == 1))
        return annotation

    def _from_map(self, mask: RawMask, unlabelled: int) -> Annotation:
        layer = mask.layers[0]
        own = codes(layer, self.scale)
        at = np.searchsorted(self.codes, own).clip(max=len(self.codes) - 1)
        indices = np.where(self.codes[at] == own, self.indices[at], IGNORE)
        indices = np.where(indices == IGNORE, unlabelled, indices).astype(np.uint8)
        if self.scheme.kind == "overlapping":
            classes = range(1, len(self.scheme.names) + 1)
            planes = [np.where(indices == IGNORE, IGNORE, indices == k).astype(np.uint8) for k in classes]
            return Annotation(np.stack([layer.runs.expand(plane) for plane in planes], axis=-1))
        if not self.has_numbered_objects:
            return Annotation(layer.runs.expand(indices))
        numbers = np.cumsum(indices == 1) * (indices == 1)
        objects = layer.runs.expand(numbers.astype(np.uint16 if len(numbers) < 2**16 else np.uint32))
        return Annotation(layer.runs.expand(indices), objects)

    def _from_planes(self, mask: RawMask, unlabelled: int) -> Annotation:
        shape = mask.layers[0].runs.shape
        overlapping = self.scheme.kind == "overlapping"
        if overlapping:
            classes = np.full((*shape, len(self.scheme.names)), unlabelled, np.uint8)
        else:
            classes = np.zeros(shape, np.uint8)
        for name, layer in zip(mask.classes, mask.layers, strict=True):
            index, values = self.planes[name], layer.runs.values
            labels = np.where(values == IGNORE, unlabelled, values * (1 if overlapping else index))
            plane = layer.runs.expand(labels.astype(np.uint8))
            if overlapping:
                classes[..., index - 1] = plane
            else:
                np.maximum(classes, plane, out=classes)
        return Annotation(classes)


def class_table(
    masks: Sequence[RawMask],
    kind: LabelKindName | None = None,
    ignore: int | None = None,
    description: DatasetJson | None = None,
    scale: Scale | None = None,
    background: int | None = None,
    keep_strays: bool = False,
) -> ClassTable:
    with_planes = [mask for mask in masks if mask.classes]
    if kind is None:
        _check_overlap(masks)
    maps = [mask for mask in masks if not mask.classes]
    if with_planes and not any(layer.runs.values.any() for layer in map_layers(maps)):
        return _of_planes(with_planes, kind)
    if any(mask.objects for mask in maps):
        kind = "instances"
    table = _of_maps(maps, kind, ignore, description or DatasetJson(), scale, background, keep_strays)
    return _with_planes(table, with_planes, maps[0]) if with_planes else table


def map_layers(masks: Sequence[RawMask]) -> list[MaskArray]:
    return [mask.layers[0] for mask in masks if not mask.classes]


def _check_overlap(masks: Sequence[RawMask]) -> None:
    several = [mask for mask in masks if mask.objects or len(mask.classes) > 1]
    if several and np.median([mask.overlap for mask in several]) > _MAX_OVERLAP:
        mask = max(several, key=lambda mask: mask.overlap)
        raise UnetkitError(
            f"The masks of one case ({mask.name}{': ' * bool(mask.classes)}{some(mask.classes)}) share "
            f"{mask.overlap:.0%} of their voxels, like two annotations of one thing. Choose one with "
            "--labels, or add --label-kind overlapping if they are different classes."
        )


def _of_planes(masks: Sequence[RawMask], kind: LabelKindName | None) -> ClassTable:
    counts = Counter(name for mask in masks for name in mask.classes)
    same_order = len({mask.classes for mask in masks}) == 1
    names = list(counts) if same_order else sorted(counts, key=natural_order)
    if len(names) > MAX_CLASSES:
        raise UnetkitError(
            f"The masks name {len(names)} classes ({some(names)}); the limit is {MAX_CLASSES}. "
            "If they are objects, add --label-kind instances."
        )
    partial = [f"{name} ({len(masks) - counts[name]})" for name in names if counts[name] < len(masks)]
    has_ignored = any(layer.runs.values[-1] == IGNORE for mask in masks for layer in mask.layers)
    needs_planes = len(names) > 1 and (partial or has_ignored or any(mask.overlap for mask in masks))
    kind = kind or ("overlapping" if needs_planes else "classes")
    notes = []
    if partial and kind == "overlapping":
        notes.append(
            f"Some cases have no mask of {some(partial, 5)}; there, that class counts as not annotated. "
            "If it is absent, add an empty mask or --label-kind classes."
        )
    planes = {name: index for index, name in enumerate(names, start=1)}
    return ClassTable(LabelScheme(kind=kind, names=tuple(names)), planes=planes, notes=tuple(notes))


def _with_planes(table: ClassTable, masks: list[RawMask], example: RawMask) -> ClassTable:
    """DICOM SEG for some cases and label maps for others: they must agree on the classes."""
    names = {name for mask in masks for name in mask.classes}
    if len(names) == len(table.scheme.names) == 1:
        table.planes[names.pop()] = 1
    elif names <= set(table.scheme.names):
        table.planes.update({name: table.scheme.names.index(name) + 1 for name in names})
    else:
        raise UnetkitError(
            f"{masks[0].name} holds the classes {some(sorted(names))}, but {example.name} holds the labels "
            f"{some(table.scheme.names)}. Save all masks in one form, or name the labels in a dataset.json."
        )
    return table


def _of_maps(
    masks: Sequence[RawMask],
    kind: LabelKindName | None,
    ignore: int | None,
    description: DatasetJson,
    scale: Scale | None,
    background: int | None,
    keep_strays: bool,
) -> ClassTable:
    layers = map_layers(masks)
    scale = scale or scale_of(layers)
    named = {} if scale == "colours" else description.class_names
    ignore = description.ignore if ignore is None else ignore
    if scale == "colours" and ignore is not None and 0 <= ignore < 256:
        ignore *= 0x010101
    histogram, notes = ValueHistogram.of(layers, scale, ignore), []
    if ignore is None and kind != "classes" and not keep_strays and void_value(histogram, named):
        ignore = 255
        histogram = ValueHistogram.of(layers, scale, ignore)
        notes.append(
            "The mask value 255 is read as 'not annotated'. To make it a class, add --label-kind classes."
        )
    if ignore == 0 and background is None and len(histogram.codes) > 1:
        notes.append(
            f"With 0 not annotated, the lowest other value ({histogram.codes[0]}) is the background."
        )
    if any(layer.was_thresholded for layer in layers):
        notes.append("The masks hold fractions between 0 and 1; they are thresholded at 0.5.")
    try:
        meaning = interpret(histogram, kind, named, background, keep_strays or kind == "classes")
    except UnetkitError as error:
        richest = max(masks, key=lambda mask: len(mask.layers[0].runs.values))
        raise UnetkitError(f"{richest.name}: {error}") from None
    is_instances = meaning.instances or kind == "instances"
    scheme = LabelScheme(kind="instances") if is_instances else _scheme(meaning, histogram, kind, named)
    has_numbers = meaning.instances and (len(meaning.classes) > 1 or any(mask.objects for mask in masks))
    return ClassTable(
        scheme,
        scale,
        np.append(meaning.codes, 2**62),  # never empty
        np.append(_indices(meaning, is_instances), IGNORE).astype(np.uint8),
        has_numbered_objects=has_numbers,
        ignore=ignore,
        notes=(*notes, *meaning.notes),
    )


def _scheme(
    meaning: ValueMapping, histogram: ValueHistogram, kind: LabelKindName | None, named: dict[int, str]
) -> LabelScheme:
    values = meaning.classes or [meaning.background + 1]
    names = [named.get(value, histogram.text(value)) for value in values]
    if len(values) == 1 and values[0] not in named:
        others = [name for value, name in named.items() if value != meaning.background]
        names = others if len(others) == 1 else ["foreground"]
    if len(set(names)) < len(names):
        names = [f"{name} {value}" for name, value in zip(names, values, strict=True)]
    return LabelScheme(
        kind=kind or "classes",
        names=tuple(names),
        values=tuple(values),
        background=meaning.background,
        colours=histogram.scale == "colours",
    )


def _indices(meaning: ValueMapping, is_instances: bool) -> np.ndarray:
    indices = 1 if is_instances else np.searchsorted(meaning.classes, meaning.targets) + 1
    indices = np.where(meaning.targets == meaning.background, 0, indices)
    return np.where(meaning.targets == UNLABELLED, IGNORE, indices)
