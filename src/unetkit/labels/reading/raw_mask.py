"""Reading a case's mask as its files hold it, before the data set's classes are known."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image, StatedLabels
from unetkit.geometry.spacing import on_file_grid
from unetkit.io import Source
from unetkit.io.annotations.drawing import Drawing, read_drawing
from unetkit.io.options import ReadOptions
from unetkit.io.reading import annotation_path, read_labels
from unetkit.io.slide_regions import RegionOutlines
from unetkit.labels.kinds import INSTANCES, LABEL_KINDS, LabelKind
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.options import (
    NO_OPTIONS,
    Label,
    LabelOptions,
    as_label,
    is_placeholder,
    is_value,
    name_key,
)
from unetkit.labels.reading.drawn_mask import DrawnObjects, drawn_arrays
from unetkit.labels.reading.mask_array import MaskArray, is_rgb
from unetkit.labels.record import LabelRecord, label_key
from unetkit.labels.run_length import RunLengths

_OBJECT_FILES = re.compile(r"man_(seg|track)[\d_]+|.*_cp_masks")
"""The file names that the Cell Tracking Challenge's format and Cellpose give to numbered objects."""
_NOTHING_STATED = StatedLabels()


@dataclass(frozen=True, eq=False)
class RawMask:
    """A label map, which is one array, or a stack with one array for each segment, channel or class file."""

    name: str
    arrays: tuple[MaskArray, ...]
    planes: tuple[Label, ...] = ()
    """The label of each array of a stack. A channel without a name is "channel 1", "channel 2" and so on."""
    stated: StatedLabels = _NOTHING_STATED
    spacing: tuple[float, ...] | None = None
    overlap: float = 0.0
    """The fraction of the labelled voxels that lie in more than one class or object."""
    is_partition: bool = False
    """Whether every voxel lies in exactly one plane, as in a one-hot mask."""
    drawn: DrawnObjects | None = None
    """The single objects, if the planes were drawn from outlines."""
    is_typed: bool = False
    """Whether it has been put into the form in which objects with classes are read."""
    numbers: MaskArray | None = None
    """The objects' numbers, if they have a plane of their own. `arrays` then holds their classes."""

    @property
    def nbytes(self) -> int:
        """The memory that the mask takes."""
        numbers = self.drawn.numbers.values() if self.drawn else ()
        return sum(runs.nbytes for runs in (*numbers, *(array.runs for array in self.arrays)))

    @property
    def has_all_classes(self) -> bool:
        """Whether a class that has no plane is absent, and not merely left undrawn."""
        return bool(self.drawn and self.drawn.has_all_classes)

    @property
    def has_type_plane(self) -> bool:
        """Whether it has two planes that cover the same voxels, as the numbers and types of objects do."""
        return len(self.planes) == 2 and self.overlap > 0.5 and not self.drawn

    @property
    def by_model(self) -> bool:
        """Whether the file says that a model made it."""
        return self.stated.by_model

    @property
    def stated_kind(self) -> LabelKind | None:
        """The label kind that the file states, if any."""
        return LABEL_KINDS.get(self.stated.kind or "")

    @property
    def states_no_background(self) -> bool:
        """Whether the file says that all of its values are classes."""
        kind = self.stated_kind
        return bool(
            kind and kind.stores_class_values and self.stated.names and self.stated.background is None
        )

    @property
    def value_names(self) -> dict[int, str]:
        """The names that a label map gives its values. Placeholders such as "Segment_1" are not names."""
        return {
            value: name.strip()
            for value, name in self.stated.names
            if name.strip() and not is_placeholder(name)
        }


def read_raw_mask(
    files: MaskFiles,
    like: Image | None,
    reading: ReadOptions,
    options: LabelOptions = NO_OPTIONS,
    stored: LabelRecord | None = None,
) -> tuple[RawMask, Image]:
    """Read a mask on the grid of the image `like`, or else on that of its first file. Return it and the grid.

    The `options` and a `stored` record only say whether several channels are colours, classes or objects.
    Example: `mask, grid = read_raw_mask(MaskFiles((Path("7.png"),)), None, ReadOptions())`.
    """
    source = files.sources[0]
    if isinstance(source, RegionOutlines):
        return _from_outlines(source.drawing, source.drawing.box_grid if like is None else like)
    if len(files.sources) == 1 and not files.classes and (path := annotation_path(source)):
        drawing = read_drawing(path, None if like is None else on_file_grid(like))
        if drawing.outlines.origin is None:
            return _from_outlines(drawing, drawing.grid if like is None else like)
        first = drawing.mask()
    else:
        first = read_labels(source, like, reading)
    grid, stated = first if like is None else like, first.stated_labels or _NOTHING_STATED
    if not stated.kind and isinstance(source, Path) and _OBJECT_FILES.fullmatch(source.stem):
        stated = replace(stated, kind=INSTANCES.name)
    kind = LABEL_KINDS.get(options.label_kind or (stored.label_kind if stored else stated.kind) or "")
    wants_planes = bool(kind and (kind.has_planes or kind.has_types)) and not (
        stored and _is_of_label_maps(stored)
    )
    is_stack = bool(first.channel_names) or (first.channels > 1 and (wants_planes or not is_rgb(first)))
    if len(files.sources) == 1 and not (files.classes or files.objects or is_stack):
        array = MaskArray.of(first, source)
        if (stated.names or stated.kind) and not array.is_lossy:
            array = replace(array, edges=None)
        return RawMask(str(files), (array,), stated=stated, spacing=grid.spacing), grid
    planes = _planes(files, first, grid, reading, wants_planes)
    ignored = (*options.ignore, *(stored.ignore if stored else ()))
    ignore = [int(label_key(label, "values")) for label in ignored if is_value(label)]
    are_objects = files.objects or (kind and kind.stores_object_numbers)
    mask = None
    if files.classes or (is_stack and not are_objects):
        mask = _as_stack(str(files), planes, ignore)
    elif is_stack and first.channels == 2 and not files.objects:
        # The two planes may hold the numbers and the classes of the same objects.
        pair = _as_stack(str(files), _planes(files, first, grid, reading, wants_planes), ignore)
        mask = pair if pair.has_type_plane or not first.array.any() else None
    if mask is None:
        mask = _as_objects(files, planes, grid, ignore, numbered=files.objects or is_stack)
    if not (mask.planes and len(files.sources) == 1 and not files.classes):
        stated = replace(mask.stated, by_model=stated.by_model)
    return replace(mask, stated=stated, spacing=grid.spacing), grid


def read_roi(source: Source, like: Image, reading: ReadOptions) -> RunLengths:
    """Read a field of view on the grid of `like`. It is 0 outside and 1 inside."""
    mask = read_labels(source, like, reading)
    if (mask.channels > 1 and not is_rgb(mask)) or mask.channel_names:
        mask = mask.with_array(mask.array.max(axis=-1))
    array = MaskArray.of(mask, source)
    return RunLengths.of(array.runs.expand(array.as_plane()))


def _from_outlines(drawing: Drawing, grid: Image) -> tuple[RawMask, Image]:
    (arrays, drawn), outlines = drawn_arrays(drawing), drawing.outlines
    planes = tuple(f"class {name}" if is_value(as_label(name)) else name for name in outlines.names)
    mask = RawMask(str(outlines.path), arrays, planes, spacing=grid.spacing, drawn=drawn)
    return replace(mask, overlap=drawing.overlap), grid


def _is_of_label_maps(record: LabelRecord) -> bool:
    return any(is_value(label) for labels in record.classes.values() for label in labels)


def _planes(
    files: MaskFiles, first: Image, grid: Image, reading: ReadOptions, wants_planes: bool
) -> Iterator[tuple[Label, MaskArray]]:
    """Yield one plane at a time with its label, because a case can have thousands."""
    for at, source in enumerate(files.sources):
        mask = read_labels(source, grid, reading) if at else first
        is_one_plane = mask.channels == 1 or (is_rgb(mask) and (bool(files.classes) or not wants_planes))
        if is_one_plane and not mask.channel_names:
            yield _plane_label(files.classes[at]) if files.classes else "", MaskArray.of(mask, source)
            continue
        names = mask.channel_names or [name for _, name in (mask.stated_labels or _NOTHING_STATED).names]
        if len(names) != mask.channels:
            names = [""] * mask.channels
        for channel, name in enumerate(names):
            if files.classes and mask.channels == 1 and (not name.strip() or is_placeholder(name)):
                name = files.classes[at]
            plane = mask.with_array(mask.array[..., channel] if "c" in mask.axes else mask.array)
            yield _plane_label(name.strip() or f"channel {channel + 1}"), MaskArray.of(plane, source)


def _plane_label(name: str) -> Label:
    """A plane that is named by a number stands for that value. But 0 is the background's value."""
    label = as_label(name)
    return f"class {name}" if isinstance(label, int) and label <= 0 else label


def _as_stack(name: str, planes: Iterator[tuple[Label, MaskArray]], ignore: list[int]) -> RawMask:
    labels, arrays = zip(*planes, strict=True)
    by_class: dict[str, list[MaskArray]] = {}  # two segments called "lesion" are one class
    for label, array in zip(labels, arrays, strict=True):
        by_class.setdefault(name_key(str(label)), []).append(array)
    if len(by_class) == 1:
        return RawMask(name, arrays, labels)
    covered = shared = None
    for first, *others in by_class.values():
        inside = first.runs.expand(first.as_plane(ignore) == 1)
        for array in others:
            inside |= array.runs.expand(array.as_plane(ignore) == 1)
        if covered is None or shared is None:
            covered, shared = inside, np.zeros_like(inside)
        else:
            shared |= covered & inside
            covered |= inside
    assert covered is not None and shared is not None
    overlap = _fraction(shared, covered)
    return RawMask(name, arrays, labels, overlap=overlap, is_partition=not overlap and bool(covered.all()))


def _as_objects(
    files: MaskFiles,
    planes: Iterator[tuple[Label, MaskArray]],
    grid: Image,
    ignore: list[int],
    numbered: bool,
) -> RawMask:
    """Where objects overlap, the first keeps the voxels. Parts that are not numbered make one 0/255 mask."""
    objects = np.zeros(grid.spatial_shape, np.int32)
    shared = np.zeros(objects.shape, bool)
    for number, (_, array) in enumerate(planes, start=1):
        plane = array.as_plane(ignore)
        if numbered and not array.edges and np.count_nonzero(plane == 1) > 1:
            raise UnetkitError(
                Finding(
                    "objects_in_several_planes",
                    f"{files} has several channels or files that hold numbers of their own, such as objects "
                    "and their types.",
                    f"For objects that each have a class, add {option('label_kind', 'typed_instances')}. "
                    f"Or choose one folder with {option('labels')}.",
                    files.sources,
                )
            )
        inside = np.nonzero(array.runs.expand(plane == 1))
        taken = objects[inside]
        shared[inside] |= taken > 0
        objects[inside] = np.where(taken > 0, taken, number)
    values = objects if numbered else (objects > 0) * np.uint8(255)
    array = replace(MaskArray.of(grid.with_array(values), files.sources[0]), edges=None, is_lossy=False)
    if not numbered:
        return RawMask(str(files), (array,))
    return RawMask(
        str(files), (array,), stated=StatedLabels(INSTANCES.name), overlap=_fraction(shared, objects)
    )


def _fraction(part: np.ndarray, whole: np.ndarray) -> float:
    return int(np.count_nonzero(part)) / max(int(np.count_nonzero(whole)), 1)
