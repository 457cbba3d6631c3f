"""What a format's code gives to read a time series, and what it is given to write one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unetkit.geometry.image import Image
from unetkit.io.options import ReadRequest

TimeEvidence = Literal["stated", "unit", "none"]
"""Whether a file says that an axis is time, only has a time unit that some programs always write, or not."""


@dataclass(frozen=True, kw_only=True)
class FrameReader:
    """The frames of an open file."""

    count: int
    read: Callable[[int, ReadRequest], Image]
    times_s: tuple[float, ...] | None = None
    """The time of each frame after the first."""
    evidence: TimeEvidence = "stated"
    may_be_channels: bool = False
    """Whether the file can also be read as one image whose channels are the frames."""
    may_be_slices: bool = False
    """Whether the file can also be read as one volume whose slices are the frames."""


@dataclass(frozen=True, kw_only=True)
class FramesToWrite:
    """Masks or probability maps of one shape and type, which can be fetched one at a time."""

    first: Image
    count: int
    array: Callable[[int], np.ndarray]
    times_s: tuple[float, ...] | None
    statement: str | None

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.array, range(self.count))

    @property
    def step_s(self) -> float | None:
        """The mean time from one frame to the next."""
        return self.times_s[-1] / (self.count - 1) if self.times_s else None


def even_times(count: int, step_s: float | None) -> tuple[float, ...] | None:
    """Return the time of each frame, or None if the step is missing or no positive number."""
    if not (step_s and 0 < step_s < np.inf):
        return None
    return tuple(float(f"{index * step_s:.7g}") for index in range(count))
