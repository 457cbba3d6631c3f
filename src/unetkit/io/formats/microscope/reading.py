"""Reading a position of a microscope file as an `Image`, or as frames."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Header, Image, known_spacing, placeholder
from unetkit.io import limits, registry
from unetkit.io.formats.channel_names import real_names
from unetkit.io.formats.microscope.acquisition import Acquisition
from unetkit.io.frame_access import FrameReader
from unetkit.io.names import suffix
from unetkit.io.options import ReadRequest

_MAKERS = {".nd2": "nikon", ".lif": "leica", ".czi": "zeiss"}


def read_microscope(path: Path, request: ReadRequest) -> Image:
    with _acquisitions(path) as found:
        chosen = _chosen(path, found, request.options.position)
        if chosen.frames > 1:
            shape = (chosen.frames, *(size for size in chosen.shape_zyxc if size > 1))
            raise limits.is_time_series(path, shape)
        return _image(path, chosen, 0, request.pixels)


@contextmanager
def open_frames(path: Path, request: ReadRequest) -> Iterator[FrameReader | None]:
    with _acquisitions(path) as found:
        chosen = _chosen(path, found, request.options.position)
        if chosen.frames == 1:
            yield None
            return
        times = np.array(chosen.times_s() or [np.nan] * chosen.frames)
        yield FrameReader(
            count=chosen.frames,
            read=lambda index, request: _image(path, chosen, index, request.pixels),
            times_s=tuple((times - times[0]).round(6).tolist()) if (np.diff(times) > 0).all() else None,
        )


def count_positions(path: Path) -> int:
    with _acquisitions(path) as found:
        return len(found)


def _acquisitions(path: Path) -> AbstractContextManager[list[Acquisition]]:
    return registry.load(f"microscope.{_MAKERS[suffix(path)]}:acquisitions")(path)


def _chosen(path: Path, found: list[Acquisition], position: int | None) -> Acquisition:
    if not found:
        raise limits.unsupported(path, "holds no image", "Export the images that you need as OME-TIFF.")
    if not (1 <= position <= len(found) if position is not None else len(found) == 1):
        finding = f"{path} holds {len(found)} position(s), and one of them must be chosen."
        remedy = f"In Python, give `position=1` to `position={len(found)}`. The commands take all of them."
        raise UnetkitError(Finding("several_positions", finding, remedy, [path]))
    return found[(position or 1) - 1]


def _image(path: Path, acquisition: Acquisition, frame: int, pixels: bool) -> Image:
    shape = acquisition.shape_zyxc
    limits.check_size(path, shape[:3], shape[3])
    if pixels:
        acquisition.fill(frame, array := np.zeros(shape, acquisition.dtype))
    else:
        array = placeholder(shape, acquisition.dtype)
    start = int(shape[0] == 1)
    return Image(
        array[0] if start else array,
        "zyxc"[start:],
        spacing=known_spacing(acquisition.spacing_mm[start:]),
        source=Header(path=path, mask_suffix=".tif", reading_copies=2),
        channel_names=real_names(acquisition.channel_names, shape[3]),
    )
