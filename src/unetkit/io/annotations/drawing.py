"""Outlines on the grid of an image, and the masks that they give."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unetkit import notes
from unetkit.findings import Finding
from unetkit.geometry.boxes import Box, extent, whole
from unetkit.geometry.image import Header, Image, StatedLabels, placeholder
from unetkit.io import limits, registry
from unetkit.io.annotations.fit import check_fits, image_needed
from unetkit.io.annotations.origin import (
    INSTANCES,
    OVERLAPPING,
    TYPED_INSTANCES,
    TYPED_PLANES,
    TYPES,
    StatedOrigin,
)
from unetkit.io.annotations.outlines import REGION_CLASS, Outlines
from unetkit.io.annotations.rasterise import rasterise
from unetkit.io.annotations.runs import Runs, paint, shared_lengths, union
from unetkit.io.annotations.stitching import joined_through_slices
from unetkit.io.annotations.traced_mask import downsampling_yx
from unetkit.io.names import annotation_format

_MANY_OBJECTS = 5
_SMALL_FRACTION, _SMALL_PIXELS = 0.05, 200 * 200
_BORDER_OVERLAP = 0.02


class ObjectSizes(NamedTuple):
    """The evidence on whether the outlines of one image are objects to count or regions of classes."""

    objects: int
    small: int
    classes: int


def are_instances(sizes: Sequence[ObjectSizes]) -> bool:
    """Return whether images have many small outlines of each class, as they do where nuclei are drawn."""
    count, small, classes = (sum(column) for column in zip(*sizes, ObjectSizes(0, 0, 0), strict=True))
    return count >= _MANY_OBJECTS * classes and 2 * small > count


@dataclass(frozen=True, eq=False)
class Drawing:
    """The outlines of an image within a box. Arrays have the image's axis order, and the size of the box.

    For a part of a slide, use `read_drawing(path, header).within(box)`, which reads the file only once.
    """

    outlines: Outlines
    grid: Image
    box: Box
    """A slice for each spatial axis of the grid."""

    def within(self, box: Box) -> "Drawing":
        """Return the same outlines in another box of the grid. Objects and classes keep their numbers."""
        return replace(self, box=box)

    @cached_property
    def runs(self) -> Runs:
        """The pixels of the objects. Smaller objects come later, so that larger ones do not hide them."""
        limits.check_size(self.outlines.path, extent(self.box))
        runs = rasterise(self.outlines, self._box_zyx, downsampling_yx(self.grid))
        limits.check_outline_area(self.outlines.path, int(runs.lengths.sum()))
        return runs.take(np.argsort(-self._areas(runs)[runs.owners], kind="stable"))

    @property
    def sizes(self) -> ObjectSizes:
        areas = self._areas(self.runs)
        most = min(_SMALL_FRACTION * math.prod(extent(self._box_zyx)[1:]), _SMALL_PIXELS)
        small = 0 if self.outlines.are_structures else np.count_nonzero(areas[areas > 0] <= most)
        return ObjectSizes(int(np.count_nonzero(areas)), int(small), len(self.outlines.names))

    @cached_property
    def overlap(self) -> float:
        """The largest fraction of one class that others cover too, or 0 if only drawn borders overlap."""
        if len(self.outlines.names) < 2 or not len(self.runs.owners):
            return 0.0
        runs = union(self.runs._replace(owners=self.outlines.object_classes[self.runs.owners]))
        shared = np.bincount(runs.owners, shared_lengths(runs))
        fraction = float((shared / np.bincount(runs.owners, runs.lengths).clip(1)).max())
        return fraction if fraction > _BORDER_OVERLAP or self.outlines.are_structures else 0.0

    def class_map(self) -> np.ndarray:
        """Return an array with the value 1 for the first of `outlines.names`, 2 for the second, and so on."""
        return self.painted(self.outlines.object_classes + 1)

    def plane(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        """Return an array that is 1 within the outlines of a class, whatever else lies there."""
        out = np.zeros(extent(self._box_zyx), np.uint8) if out is None else out
        return self._in_array_order(paint(self._runs_of(name), 1, out))

    def object_map(self, name: str | None = None) -> np.ndarray:
        """Return an array with a number for each object, or for each object of the class `name`."""
        return self.painted(self._numbers, name=name)

    def largest_first(self) -> list[int]:
        """Return the indices of the names, from the class of the largest objects to that of the smallest."""
        classes, count = self.outlines.object_classes, len(self.outlines.names)
        means = np.bincount(classes, self._areas(self.runs), count) / np.bincount(classes, minlength=count)
        return np.argsort(-means, kind="stable").tolist()

    def mask(self) -> Image:
        """Return numbered objects, a label map of classes, or a channel for each class if some overlap."""
        if self.outlines.origin:
            return self._original_mask(self.outlines.origin)
        names = tuple(enumerate(self.outlines.names, start=1))
        if not are_instances([self.sizes]):
            labels = StatedLabels(None, names, 0)
            return self._stack(labels) if self.overlap else self._image(self.class_map(), labels)
        if len(names) == 1:
            return self._image(self.object_map(), StatedLabels(INSTANCES, names, 0))
        return self._typed(self.object_map(), self.class_map(), StatedLabels(TYPED_INSTANCES, names, 0))

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The number of each object. Outlines that go on in the next slice have the same number."""
        numbers = np.arange(1, len(self.outlines.object_classes) + 1)
        if self.grid.spatial_dims == 2 or self.outlines.are_structures:
            return numbers
        slices = np.moveaxis(self.painted(numbers), self.grid.axes.index(self.outlines.axes[0]), 0)
        return joined_through_slices(slices, self.outlines.object_classes)

    def _runs_of(self, name: str) -> Runs:
        return self.runs.take(self.outlines.have_class(name)[self.runs.owners])

    def painted(self, values: np.ndarray, background: int = 0, name: str | None = None) -> np.ndarray:
        """Return an array in which each object has its entry of `values`."""
        runs = self.runs if name is None else self._runs_of(name)
        out = np.zeros(extent(self._box_zyx), np.min_scalar_type(max(values.max(initial=0), background)))
        if background:
            out[...] = background
        return self._in_array_order(paint(runs, values[runs.owners], out))

    def _typed(self, numbers: np.ndarray, classes: np.ndarray, labels: StatedLabels) -> Image:
        return replace(self._image(np.stack([numbers, classes], axis=-1), labels), channel_names=TYPED_PLANES)

    def _original_mask(self, origin: StatedOrigin) -> Image:
        outlines, labels = self.outlines, origin.labels
        if labels.kind == OVERLAPPING:
            return self._stack(labels)
        if labels.kind == TYPED_INSTANCES:
            numbers, places = np.divmod(outlines.object_numbers, TYPES)
            classes = np.array([value for value, _ in labels.names])[places - 1]
            return self._typed(self.painted(numbers), self.painted(classes, labels.background or 0), labels)
        if labels.kind == INSTANCES:
            return self._image(self.painted(outlines.object_numbers), labels)
        array = self.painted(outlines.object_numbers, labels.background or 0)
        if origin.are_colours:
            array = (array[..., None] >> np.array([16, 8, 0], np.uint32)).astype(np.uint8)
        return self._image(array, labels)

    def _stack(self, labels: StatedLabels) -> Image:
        names = tuple(name for _, name in labels.names)
        limits.check_size(self.outlines.path, extent(self.box), len(names))
        # Channels come first in memory, so that the pages that no outline touches are never allocated.
        planes = np.zeros((len(names), *extent(self._box_zyx)), np.uint8)
        for name, plane in zip(names, planes, strict=True):
            self.plane(name.strip(), plane)
        return replace(
            self._image(self._in_array_order(np.moveaxis(planes, 0, -1)), labels), channel_names=names
        )

    def _image(self, array: np.ndarray, labels: StatedLabels) -> Image:
        return replace(self.box_grid.with_array(array), stated_labels=labels)

    @property
    def box_grid(self) -> Image:
        """The grid of the box alone."""
        grid = self.grid
        if self.box != whole(grid.spatial_shape):
            grid = Image(placeholder(extent(self.box), np.uint8), grid.spatial_axes, spacing=grid.spacing)
        return grid

    def _areas(self, runs: Runs) -> np.ndarray:
        return np.bincount(runs.owners, runs.lengths, len(self.outlines.object_classes))

    @property
    def _box_zyx(self) -> Box:
        sides = dict(zip(self.grid.spatial_axes, self.box, strict=True))
        return tuple(sides.get(axis, slice(0, 1)) for axis in self.outlines.axes)

    def _in_array_order(self, array: np.ndarray) -> np.ndarray:
        order = [self.outlines.axes.index(axis) for axis in self.grid.spatial_axes]
        if len(order) == 2:
            return array[0].transpose(order[0] - 1, order[1] - 1, *range(2, array.ndim - 1))
        return array.transpose(*order, *range(3, array.ndim))


def read_drawing(path: Path, like: Image | None, *, keep_regions: bool = False) -> Drawing:
    """Read an annotation file for the image `like`, whose header is enough. No pixel is drawn yet.

    `like` may be None if the file states the size of its image. For example,
    `read_drawing(Path("slide.geojson"), header).within(box).class_map()` gives the classes in one box.
    Outlines of the class "Region*" are left out, unless `keep_regions` is True.
    """
    with limits.decoding(path), _without_garbage_collection():
        found = annotation_format(path)
        assert found is not None
        limits.check_annotation_bytes(path, path.stat().st_size)
        outlines: Outlines = registry.load(found.reader)(path, like)
        grid = like if like is not None else _own_grid(outlines)
    if REGION_CLASS in outlines.names and not keep_regions:
        outlines = outlines.only(~outlines.have_class(REGION_CLASS))
        finding = f"Outlines of the class {REGION_CLASS} are not used as labels."
        notes.tell(Finding("region_class", finding, "To use them, give them a class of yours.", [path]))
    drawing = Drawing(outlines, grid, whole(grid.spatial_shape))
    check_fits(outlines, grid, extent(drawing._box_zyx))
    return drawing


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Parsing makes a list for each corner, and Python would search them for cycles again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _own_grid(outlines: Outlines) -> Image:
    if outlines.origin and (grid := outlines.origin.image(outlines.path)) is not None:
        return grid
    if outlines.size_yx is None:
        raise image_needed(outlines.path)
    source = Header(path=outlines.path, mask_suffix=".png")
    return Image(placeholder(outlines.size_yx, np.uint8), "yx", source=source)
