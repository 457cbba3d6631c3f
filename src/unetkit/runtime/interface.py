"""What a runtime offers to the code that cuts an image into tiles."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class NetworkGeometry:
    """What the tiler must know about each axis of a network."""

    stride: tuple[int, ...]  # tiles equal a single pass only if they start at multiples of it
    halo: tuple[int, ...] | None  # how far an output looks; None if it looks at the whole input
    margin: tuple[int, ...]  # what an unpadded network loses on each side
    smallest_output: tuple[int, ...]  # of an unpadded network; the other legal sizes are whole strides more

    def needs_windows(self, window_step: int | None) -> bool:
        return not any(self.margin) and (self.halo is None or bool(window_step))


class Runtime(Protocol):
    @property
    def geometry(self) -> NetworkGeometry: ...

    @property
    def max_voxels(self) -> int:
        """The most voxels that one call can take within the memory limit."""

    @property
    def batch_voxels(self) -> int:
        """The voxels in a batch of slices or windows that keeps the device busy."""

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Return the foreground probabilities of (batch, channels, ...), as an array of the caller's own."""
