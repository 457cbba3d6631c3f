"""Zeiss's CZI files, through the `czifile` library. Each scene is a position, and its tiles are joined.

czifile changed its interface when it began to need Python 3.12, so only its list of stored blocks is used.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import imagecodecs
import numpy as np

from unetkit.errors import needing_extra
from unetkit.io.formats.microscope.acquisition import EXTRA, Acquisition, check_axes

with needing_extra("Reading CZI files", EXTRA):
    import czifile

_ZSTD, _ZSTD_WITH_HEADER = 5, 6
_BYTES_APART = b"\x03\x01\x01"
"""This header says that all low bytes are stored before all high bytes."""


class _Block(NamedTuple):
    """A rectangle of one plane. `start` is its index along each axis, such as "T"."""

    entry: Any
    start: dict[str, int]
    size: dict[str, int]
    colours: int


@contextmanager
def acquisitions(path: Path) -> Iterator[list[Acquisition]]:
    with czifile.CziFile(str(path)) as file:
        scenes = defaultdict(list)
        # Later tiles lie on top. The blocks of a pyramid are stored smaller than what they cover.
        for entry in sorted(file.subblock_directory, key=lambda each: each.mosaic_index or 0):
            if tuple(entry.shape) == tuple(entry.stored_shape):
                block = _block(entry)
                scenes[block.start.pop("S", getattr(entry, "scene_index", 0))].append(block)
        metadata = ElementTree.fromstring(file.metadata() or "<none/>")
        yield [_acquisition(path, file, metadata, scenes[scene]) for scene in sorted(scenes)]


def _block(entry: Any) -> _Block:
    axes = (entry.dims if hasattr(entry, "dims") else entry.axes)[:-1]
    start, size = (dict(zip(axes, each[:-1], strict=True)) for each in (entry.start, entry.shape))
    return _Block(entry, start, size, entry.shape[-1])


def _acquisition(path: Path, file: Any, metadata: ElementTree.Element, blocks: list[_Block]) -> Acquisition:
    low = {axis: min(block.start[axis] for block in blocks) for axis in blocks[0].start}
    sizes = {axis: max(block.start[axis] + block.size[axis] for block in blocks) - low[axis] for axis in low}
    check_axes(path, sizes, "TZCYX")
    depth, height, width, channels, frames = (sizes.get(axis, 1) for axis in "ZYXCT")
    colours, by_frame = min(max(block.colours for block in blocks), 3), defaultdict(list)
    for block in blocks:
        by_frame[block.start.get("T", 0) - low.get("T", 0)].append(block)

    def fill(frame: int, out: np.ndarray) -> None:
        for block in by_frame[frame]:
            z, y, x, channel = (block.start.get(axis, 0) - low.get(axis, 0) for axis in "ZYXC")
            values = _values(file, block)[..., :colours]
            out[
                z, y : y + len(values), x : x + values.shape[1], channel * colours : (channel + 1) * colours
            ] = values

    def times_s() -> list[float]:
        attachments = file.attachments() if file.header.attachment_directory_position else ()
        stamps = next((each.data() for each in attachments if each.attachment_entry.name == "TimeStamps"), ())
        if len(stamps) == frames:
            return list(stamps)
        step = float(
            metadata.findtext(".//Information/Image/Dimensions/T/Positions/Interval/Increment") or "nan"
        )
        return [frame * step for frame in range(frames)]

    metres = (metadata.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX")
    described = metadata.findall(".//Information/Image/Dimensions/Channels/Channel")
    return Acquisition(
        shape_zyxc=(depth, height, width, channels * colours),
        dtype=np.result_type(*{np.dtype(block.entry.dtype).base for block in blocks}),
        frames=frames,
        fill=fill,
        spacing_mm=tuple(1000 * float(each) if each else math.nan for each in metres),
        channel_names=[each.get("Name") or each.findtext("Fluor") for each in described],
        times_s=times_s,
    )


def _values(file: Any, block: _Block) -> np.ndarray:
    """Return a block as y, x and colours in the order red, green, blue."""
    entry, shape = block.entry, (block.size["Y"], block.size["X"], block.colours)
    if hasattr(entry, "read_segment_data"):
        return np.reshape(entry.read_segment_data(file).data(), shape)
    if entry.compression not in (_ZSTD, _ZSTD_WITH_HEADER):
        return np.reshape(entry.data_segment().data(), shape)
    # The last czifile for Python 3.11 does not know this compression, which ZEN now uses by default.
    stored = entry.data_segment().data(raw=True)
    header = stored[: stored[0]] if entry.compression == _ZSTD_WITH_HEADER else b""
    content = np.frombuffer(imagecodecs.zstd_decode(stored[len(header) :]), np.uint8)
    if header == _BYTES_APART:
        content = content.reshape(2, -1).T.ravel()
    return content.view(np.dtype(entry.dtype).base).reshape(shape)[..., 2::-1]
