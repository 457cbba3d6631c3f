"""Nikon's ND2 files, through the `nd2` library."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.errors import needing_extra
from unetkit.io.formats.microscope.acquisition import EXTRA, Acquisition, check_axes

with needing_extra("Reading ND2 files", EXTRA):
    import nd2


@contextmanager
def acquisitions(path: Path) -> Iterator[list[Acquisition]]:
    with nd2.ND2File(path) as file:
        check_axes(path, file.sizes, "PTZCYXS")
        planes: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        for number, place in enumerate(file.loop_indices):
            planes[place.get("P", 0), place.get("T", 0)][place.get("Z", 0)] = number
        yield [_acquisition(file, planes, position) for position in range(file.sizes.get("P", 1))]


def _acquisition(file: Any, planes: dict[tuple[int, int], dict[int, int]], position: int) -> Acquisition:
    """`planes` holds, for each position and frame, the number of each slice within the file."""
    depth, height, width, channels, colours, frames = (file.sizes.get(axis, 1) for axis in "ZYXCST")
    described = getattr(file.metadata, "channels", None) or []
    is_calibrated = described[0].volume.axesCalibrated if described else (False,) * 3
    sizes_um = [
        size if known else math.nan for size, known in zip(file.voxel_size(), is_calibrated, strict=True)
    ]

    def fill(frame: int, out: np.ndarray) -> None:
        for z, number in planes[position, frame].items():
            stored = file.read_frame(number).reshape(channels, height, width, colours)
            out[z] = np.moveaxis(stored, 0, 2).reshape(height, width, -1)

    def times_s() -> list[float] | None:
        if file.is_legacy:
            return None
        firsts = (file.frame_metadata(planes[position, frame][0]) for frame in range(frames))
        return [each.channels[0].time.relativeTimeMs / 1000 for each in firsts]

    return Acquisition(
        shape_zyxc=(depth, height, width, channels * colours),
        dtype=file.dtype,
        frames=frames,
        fill=fill,
        spacing_mm=tuple(size / 1000 for size in reversed(sizes_um)),
        channel_names=[each.channel.name for each in described],
        times_s=times_s,
    )
