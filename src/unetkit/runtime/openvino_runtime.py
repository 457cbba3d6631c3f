"""Running a compiled network on a CPU."""

import threading

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.runtime.compiling import Program
from unetkit.runtime.footprint import CPU_BATCH_VOXELS


class OpenVinoRuntime:
    def __init__(self, card: ModelMetadata, program: Program, memory_bytes: int) -> None:
        self.geometry = program.footprint.geometry(card.network)
        self.max_voxels = program.footprint.voxels_within(
            memory_bytes, 2 if program.precision == "bf16" else 4
        )
        self.batch_voxels = CPU_BATCH_VOXELS
        self._spec = card.network
        self._request = program.compiled.create_infer_request()
        self._in_use = threading.Lock()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        size = images.shape[2:]
        if any(extra := self._spec.missing(size)):
            images = np.pad(images, [(0, 0), (0, 0), *((0, more) for more in extra)], "edge")
        images = np.require(images, np.float32, ["C", "W"])
        with self._in_use:
            (scores,) = self._request.infer(images, share_inputs=True, share_outputs=True).values()
            return scores[..., *map(slice, self._spec.output_size(size))].copy()
