"""The parts of a raw mask that come from outlines: a plane for each class, and the objects' numbers."""

from dataclasses import dataclass, replace

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.io.annotations.drawing import Drawing, ObjectSizes
from unetkit.labels.mask_array import MaskArray
from unetkit.labels.run_length import RunLengths


@dataclass(frozen=True, eq=False)
class DrawnObjects:
    """The single objects in a file of outlines. The whole data set decides whether they are instances."""

    numbers: RunLengths | None
    """It is None for a structure set, whose structures are classes."""
    sizes: ObjectSizes

    @property
    def has_all_classes(self) -> bool:
        """Whether a class without outlines is absent. In a structure set, it may only not be drawn."""
        return self.numbers is not None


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
    numbers = None if outlines.are_structures else RunLengths.of(drawing.object_map())
    return arrays, DrawnObjects(numbers, drawing.sizes)
