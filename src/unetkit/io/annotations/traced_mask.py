"""A mask as named contours, which is what the writers of outline formats take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image, StatedLabels
from unetkit.geometry.orientation import in_axis_order
from unetkit.io.annotations.origin import (
    CLASSES,
    INSTANCES,
    OVERLAPPING,
    TYPED_INSTANCES,
    TYPES,
    StatedOrigin,
)
from unetkit.io.annotations.outlines import UNNAMED
from unetkit.io.annotations.runs import Runs, joined, runs_of
from unetkit.io.annotations.tracing import Contours, trace
from unetkit.io.colours import segment_colour


class TracedObject(NamedTuple):
    class_value: int
    value: int
    """The value of its pixels. In a mask of instances, this is its number."""
    area: int
    rings: range
    """The indices of its rings in the contours."""


@dataclass(frozen=True, eq=False)
class MaskRuns:
    """A mask as runs. It is far smaller than the array, so it can hold the mask of a whole slide."""

    grid: Image
    planes: Sequence[Runs]
    """The runs of a label map, or those of each class if classes may overlap. Owners are the values."""
    origin: StatedOrigin

    @property
    def has_objects(self) -> bool:
        return self.origin.labels.kind in (INSTANCES, TYPED_INSTANCES)

    @property
    def class_names(self) -> dict[int, str]:
        """The name of each class by its value. Classes that are absent from the mask are listed too."""
        return dict(self.origin.labels.names) or {1: UNNAMED}

    def colour(self, class_value: int) -> list[int]:
        """Return red, green and blue, from 0 to 255. A class has the same colour in every file."""
        if self.origin.are_colours:
            return list(class_value.to_bytes(3))
        return [round(255 * each) for each in segment_colour(class_value)]

    def by_class(self) -> Iterator["MaskRuns"]:
        """Yield each class as a mask of its own, which states that it is one plane of several."""
        runs = joined(self.planes)
        for value, name in self.class_names.items():
            labels = replace(self.origin.labels, kind=OVERLAPPING, names=((value, name),))
            yield MaskRuns(self.grid, [runs.take(runs.owners == value)], replace(self.origin, labels=labels))

    def traced(self, keyholes: bool = False, whole_classes: bool = False) -> "TracedMask":
        """Return the contours. With `whole_classes`, all regions of a class are one object."""
        height = self.grid.spatial_shape[self.grid.axes.index("y")]
        traced = [trace(runs, height, self.has_objects or whole_classes, keyholes) for runs in self.planes]
        offsets = np.cumsum([0, *(len(each.values) for each in traced)])
        traced = [each._replace(objects=each.objects + at) for each, at in zip(traced, offsets, strict=False)]
        return TracedMask(self, Contours(*map(np.concatenate, zip(*traced, strict=True))))


@dataclass(frozen=True, eq=False)
class TracedMask:
    mask: MaskRuns
    contours: Contours

    def full_resolution_points(self) -> np.ndarray:
        """Return the corners in the pixels of a pyramid's finest level, which is where viewers draw."""
        scale = downsampling_yx(self.mask.grid)[::-1]
        return self.contours.points if scale == (1, 1) else (self.contours.points * scale).round(2)

    def rings(self, points: np.ndarray) -> list[np.ndarray]:
        """Cut an array that has a row for each corner into the rings."""
        return [points[a:b] for a, b in pairwise([0, *np.cumsum(self.contours.sizes).tolist()])]

    def objects(self) -> Iterator[TracedObject]:
        contours, classes = self.contours, list(self.mask.class_names)
        bounds = np.searchsorted(contours.objects, np.arange(len(contours.values) + 1)).tolist()
        rows = zip(contours.values.tolist(), contours.areas.tolist(), pairwise(bounds), strict=True)
        kind = self.mask.origin.labels.kind
        for value, area, rings in rows:
            own = (
                classes[value % TYPES - 1]
                if kind == TYPED_INSTANCES
                else classes[0]
                if kind == INSTANCES
                else value
            )
            yield TracedObject(own, value, area, range(*rings))

    def boxes(self, points: np.ndarray) -> list[list[float]]:
        """Return the left, top, right and bottom of each object, from a row x, y for each corner."""
        sizes, objects = self.contours.sizes, self.contours.objects
        firsts = (np.cumsum(sizes) - sizes)[np.diff(objects, prepend=-1) != 0]
        return np.hstack([np.minimum.reduceat(points, firsts), np.maximum.reduceat(points, firsts)]).tolist()


def mask_runs(mask: Image) -> MaskRuns:
    """Return a label map, a picture of colours, or a mask with a channel for each class, as runs."""
    return named_runs(mask, plane_runs(in_axis_order(mask, "zyx"), mask), has_colours(mask))


def has_colours(mask: Image) -> bool:
    """Return whether the mask's three channels are red, green and blue, and not three classes."""
    return mask.channels == 3 and not mask.channel_names and bool(mask.stated_labels or mask.array.max() > 1)


def plane_runs(array: np.ndarray, mask: Image) -> list[Runs]:
    """Return the runs of an array that holds all or a part of `mask`, with its axes in the order z, y, x."""
    if _has_types(mask):
        return [_typed_runs(array, mask) if array.ndim > mask.spatial_dims else runs_of(array)]
    if has_colours(mask):
        array = array @ np.array([2**16, 2**8, 1], np.uint32)
    elif mask.channel_names or mask.channels > 1:
        planes = array[None] if array.ndim == mask.spatial_dims else np.moveaxis(array, -1, 0)
        return [runs_of(plane > 0) for plane in planes]
    return [runs_of(array, _background(mask))]


def named_runs(mask: Image, planes: Sequence[Runs], are_colours: bool) -> MaskRuns:
    """Give every value in the runs of `mask` a name. Only the header of `mask` is used."""
    labels = mask.stated_labels or StatedLabels()
    names, background = dict(labels.names), _background(mask)
    if _has_types(mask):
        kind = TYPED_INSTANCES
    elif mask.channel_names or len(planes) > 1:
        kind = OVERLAPPING
        if len(names) != len(planes):
            unnamed = [f"class {at + 1}" for at in range(len(planes))]
            names = dict(enumerate(mask.channel_names or unnamed, start=1))
        planes = [
            runs._replace(owners=runs.owners * value) for runs, value in zip(planes, names, strict=True)
        ]
    elif labels.kind == INSTANCES:
        kind = INSTANCES
    else:
        kind = CLASSES
        names = {value: name for value, name in names.items() if value != background}
        for value in np.unique(planes[0].owners).tolist():
            names.setdefault(value, f"#{value:06x}" if are_colours else str(value))
    labels = replace(labels, kind=kind, names=tuple(names.items()), background=background)
    return MaskRuns(mask, planes, StatedOrigin.of(labels, mask, are_colours))


def downsampling_yx(grid: Image) -> tuple[Any, ...]:
    """Return how many pixels of a pyramid's finest level one pixel of the grid spans."""
    factors = grid.source and grid.source.downsampling
    return tuple(factors[grid.axes.index(axis)] for axis in "yx") if factors else (1, 1)


def full_size_yx(grid: Image) -> tuple[int, ...]:
    """Return the height and the width of the image at its full resolution."""
    sides = zip("yx", downsampling_yx(grid), strict=True)
    return tuple(round(grid.spatial_shape[grid.axes.index(axis)] * factor) for axis, factor in sides)


def _has_types(mask: Image) -> bool:
    return mask.stated_labels is not None and mask.stated_labels.kind == TYPED_INSTANCES


def _typed_runs(array: np.ndarray, mask: Image) -> Runs:
    """Join the channel of numbers and the channel of classes into one value for each object."""
    assert mask.stated_labels is not None
    values = np.zeros(array.shape[:-1], np.uint32)
    for place, (value, _) in enumerate(mask.stated_labels.names, start=1):
        is_own = (array[..., 1] == value) & (array[..., 0] > 0)
        values[is_own] = array[..., 0][is_own].astype(np.uint32) * TYPES + place
    if np.count_nonzero(values) < np.count_nonzero(array[..., 0]):
        finding = f"Some objects in the mask of {mask.name} have a class without a name."
        raise UnetkitError(Finding("unnamed_class", finding, "Give a name for every class.", [mask.name]))
    return runs_of(values)


def _background(mask: Image) -> int | None:
    """Where 0 is a class and no other value is stated, nothing is background."""
    labels = mask.stated_labels or StatedLabels()
    return 0 if labels.background is None and 0 not in dict(labels.names) else labels.background
