"""The options that change how a file is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unetkit.geometry.image import Image

_LEVEL_TOLERANCE = 1.05  # A scanner's "0.5 µm" may be 0.504 µm.


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about files that do not say it themselves."""

    axes: str | None = None
    """The axis order of files that state none, such as "zyx"."""
    spacing: float | tuple[float, ...] | None = None
    """The voxel size in mm, as one value or as x, y and z. It replaces what the file states."""
    wanted_spacing: float | None = None
    """A pyramid is read at its coarsest level whose pixels are at most this many mm wide."""
    position: int | None = None
    """Which stage position of a microscope file is read. The first is 1."""

    def pyramid_level(self, stated_mm: float | None, downsamplings: Sequence[float]) -> int:
        """Return the level to read, from the finest level's pixel width and each level's reduction."""
        given_mm = self.spacing[0] if isinstance(self.spacing, Sequence) else self.spacing
        finest_mm = given_mm or stated_mm
        if not (self.wanted_spacing and finest_mm):
            return 0
        most = self.wanted_spacing * _LEVEL_TOLERANCE / finest_mm
        fitting = [level for level, factor in enumerate(downsamplings) if factor <= most]
        return max(fitting, key=downsamplings.__getitem__, default=0)


AS_STATED = ReadOptions()
"""Read each file as its own header describes it."""


@dataclass(frozen=True)
class ReadRequest:
    """All that a format's reader is told, apart from the path."""

    options: ReadOptions = AS_STATED
    as_mask: bool = False
    """Whether the values are labels, which are never inverted or turned into colours."""
    like: "Image | None" = None
    """The image that a mask belongs to. The caller aligns the result with it."""
    pixels: bool = True
    """If False, only the header is read, and the array is a `placeholder`."""
