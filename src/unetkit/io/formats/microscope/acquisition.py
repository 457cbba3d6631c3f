"""What a microscope recorded at one position, in a form that is the same for every maker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unetkit.io import limits

EXTRA = "microscopy"


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    shape_zyxc: tuple[int, ...]
    dtype: np.dtype
    frames: int
    fill: Callable[[int, np.ndarray], None]
    """It takes the index of a frame, and an array of zeros with `shape_zyxc` that it fills."""
    spacing_mm: tuple[float, ...]
    """Along z, y and x, with NaN where the file states none."""
    channel_names: Sequence[str | None]
    times_s: Callable[[], Sequence[float] | None]
    """It returns the time of each frame from any start. That may need a look at every frame."""


def check_axes(path: Path, sizes: Mapping[str, int], known: str) -> None:
    """Refuse a recording that is no picture, or that has an axis such as a spectrum or an angle."""
    others = [name for name, size in sizes.items() if size > 1 and name not in set(known)]
    if others or not {"X", "Y"} <= sizes.keys():
        found = f"has the axes {', '.join(sizes)}, and not only position, time, slices, channels, y and x"
        raise limits.unsupported(path, found, "Export the images that you need as OME-TIFF.")
