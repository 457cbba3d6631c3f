"""Running a compiled network on a CPU."""

import threading

import numpy as np

from unetkit.inference.compiling import Program, precision
from unetkit.inference.footprint import CPU_BATCH_VOXELS
from unetkit.inference.model_file import Card


class OpenVinoRuntime:
    def __init__(self, card: Card, program: Program, memory_bytes: int, members: int = 1) -> None:
        """An ensemble's `members` run in turn, and share `memory_bytes`."""
        self.geometry = program.footprint.geometry(card.network)
        self.max_voxels = program.footprint.voxels_within(memory_bytes, 2 if precision() == "bf16" else 4)
        self.batch_voxels = CPU_BATCH_VOXELS
        self._kept_voxels = self.max_voxels // members if members > 1 else np.inf
        self._spec, self._compiled = card.network, program.compiled
        self._request = program.compiled.create_infer_request()
        self._in_use = threading.Lock()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        size = images.shape[2:]
        padded = self._padded(images)
        wanted = (slice(side - 2 * margin) for side, margin in zip(size, self._spec.margin, strict=True))
        with self._in_use:
            (scores,) = self._request.infer(padded, share_inputs=True, share_outputs=True).values()
            scores = scores[..., *wanted].copy()
            if padded[:, 0].size > self._kept_voxels:
                self._compiled.release_memory()
        return scores

    def _padded(self, images: np.ndarray) -> np.ndarray:
        """As the network pads its own input."""
        extra = np.subtract(self._spec.valid_input(images.shape[2:]), images.shape[2:])
        if extra.any():
            images = np.pad(images, [(0, 0), (0, 0), *((0, more) for more in extra)], "edge")
        return np.require(images, np.float32, "CW")
