"""The parts of a raw mask that come from outlines: a plane for each class, and the objects' numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.io.annotations.drawing import Drawing, ObjectSizes
from unetkit.labels.annotation import IGNORE
from unetkit.labels.reading.mask_array import MaskArray
from unetkit.labels.run_length import RunLengths


@dataclass(frozen=True, eq=False)
class DrawnObjects:
    """The single objects in a file of outlines. The whole data set decides whether they are instances."""

    numbers: dict[int, RunLengths]
    """The objects' numbers in each plane, by the plane's index. Planes of larger objects come first."""
    sizes: ObjectSizes
    has_all_classes: bool
    """Whether a class without outlines is absent. In a structure set, it may only not be drawn."""

    def stack(self, classes: np.ndarray, indices: Sequence[int], own_numbers: bool) -> np.ndarray:
        """Put smaller objects on top in the label map `classes`, and return each voxel's object.

        `indices` holds the class of each plane, or 0 if the plane is not used. With `own_numbers`, an
        object's number is its place in the file.
        """
        objects, is_annotated = np.zeros(classes.shape, np.uint32), classes != IGNORE
        for at, runs in self.numbers.items():
            if indices[at]:
                inside = runs.expand(runs.values > 0) & is_annotated
                np.copyto(objects, runs.expand(runs.values.astype(np.uint32)), where=inside)
                classes[inside] = indices[at]
        runs = RunLengths.of(objects)
        numbers = runs.values if own_numbers else np.cumsum(runs.values > 0)
        return runs.expand(numbers.astype(np.uint16 if numbers.max() < 2**16 else np.uint32))


def drawn_arrays(drawing: Drawing) -> tuple[tuple[MaskArray, ...], DrawnObjects]:
    """Return an array for each name of the outlines, and the objects. An empty file gives one empty array."""
    outlines = drawing.outlines
    if outlines.are_structures and not outlines.names:
        finding = f"{outlines.path} holds no closed contours."
        remedy = "Export the structure set with its contours, or remove it."
        raise UnetkitError(Finding("no_contours", finding, remedy, [outlines.path]))

    def as_array(plane: np.ndarray) -> MaskArray:
        return replace(MaskArray.of(drawing.box_grid.with_array(plane), outlines.path), edges=None)

    arrays = tuple(as_array(drawing.plane(name)) for name in outlines.names or [""])
    numbers = {
        at: arrays[at].runs
        if outlines.are_structures
        else RunLengths.of(drawing.object_map(outlines.names[at]))
        for at in drawing.largest_first()
    }
    return arrays, DrawnObjects(numbers, drawing.sizes, not outlines.are_structures)
