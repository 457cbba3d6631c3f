"""Units. They are part of each result's name, so millimetres and pixels can never share a mean."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Units(NamedTuple):
    length: str
    """The unit of lengths, which is "mm" or "px"."""
    spacing: tuple[float, ...]
    """The size of a pixel in that unit, in array order."""
    extent: str
    """The word for a size, which is "area" or "volume"."""
    size: str
    pixel_size: float
    """The area or volume of one pixel or voxel, in the unit `size`."""


def units_of(spacing_mm: Sequence[float] | None, spatial_dims: int) -> Units:
    """Return the units of results on a grid. Without a spacing they are pixels or voxels."""
    extent = "area" if spatial_dims == 2 else "volume"
    if spacing_mm is None:
        return Units("px", (1.0,) * spatial_dims, extent, "px" if spatial_dims == 2 else "voxels", 1)
    spacing = tuple(float(step) for step in spacing_mm)
    if spatial_dims == 2:
        return Units("mm", spacing, extent, "mm2", math.prod(spacing))
    return Units("mm", spacing, extent, "ml", math.prod(spacing) / 1000)
