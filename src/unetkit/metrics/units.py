"""Units. They are part of each result's name, so millimetres and pixels can never share a mean."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MICROSCOPY_SPACING_MM = 0.05
SYMBOLS = {
    "mm": "mm", "mm2": "mm²", "ml": "mL", "um": "µm", "um2": "µm²", "um3": "µm³", "px": "px",
    "voxels": "voxels", "seconds": "s", "percent": "%",
}  # fmt: skip
"""How each unit that can end a result's name is printed."""


class Units(NamedTuple):
    length: str
    """The unit of lengths, which is "mm", "um" or "px"."""
    spacing: tuple[float, ...]
    """The size of a pixel in that unit, in array order."""
    extent: str
    """The word for a size, which is "area" or "volume"."""
    size: str
    pixel_size: float
    """The area or volume of one pixel or voxel, in the unit `size`."""

    @property
    def area(self) -> str:
        """The unit of areas, also those of a surface or a slice in a volume."""
        return "px" if self.length == "px" else f"{self.length}2"

    @property
    def is_microscopic(self) -> bool:
        """Whether the pixels are so small that people give lengths in micrometres."""
        return self.length == "um" or (self.length == "mm" and min(self.spacing) < MICROSCOPY_SPACING_MM)

    def natural(self) -> "Units":
        """Return the same grid in micrometres if it is microscopic, and else unchanged."""
        if self.length != "mm" or not self.is_microscopic:
            return self
        spacing = tuple(1000 * step for step in self.spacing)
        return Units("um", spacing, self.extent, f"um{len(spacing)}", math.prod(spacing))

    def equivalent_diameter(self, pixels: np.ndarray) -> np.ndarray:
        """Return the diameter of a disc or a ball that has the size of so many pixels."""
        dims = len(self.spacing)
        return (pixels * math.prod(self.spacing) / (math.pi / 4 if dims == 2 else math.pi / 6)) ** (1 / dims)


def units_of(spacing_mm: Sequence[float] | None, spatial_dims: int) -> Units:
    """Return the units of results on a grid. Without a spacing they are pixels or voxels."""
    extent = "area" if spatial_dims == 2 else "volume"
    if spacing_mm is None:
        return Units("px", (1.0,) * spatial_dims, extent, "px" if spatial_dims == 2 else "voxels", 1)
    spacing = tuple(float(step) for step in spacing_mm)
    if spatial_dims == 2:
        return Units("mm", spacing, extent, "mm2", math.prod(spacing))
    return Units("mm", spacing, extent, "ml", math.prod(spacing) / 1000)
