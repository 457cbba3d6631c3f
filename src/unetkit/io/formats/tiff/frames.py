"""Time-lapse TIFF files, read and written one frame at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from unetkit.geometry.image import Image
from unetkit.geometry.orientation import in_axis_order
from unetkit.io import statement
from unetkit.io.formats.tiff.metadata import frame_times, read_metadata, statement_line
from unetkit.io.formats.tiff.reading import check_pages, check_pixels, only_series, pyramid_level, read_level
from unetkit.io.frame_access import FrameReader, FramesToWrite
from unetkit.io.names import suffix
from unetkit.io.options import ReadRequest


@dataclass(frozen=True)
class _Frame:
    """One frame of a series, with as much of tifffile's interface for a series as the reader uses."""

    series: Any
    axis: int
    index: int

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.series, name)
        return value[: self.axis] + value[self.axis + 1 :] if name in ("axes", "shape") else value

    def asarray(self) -> np.ndarray:
        series = self.series
        place: Any = (*[slice(None)] * self.axis, self.index)
        if series.dataoffset is not None:  # ImageJ lists only the first page of a very large file.
            dtype = series.dtype.newbyteorder(series.parent.byteorder)
            stored = np.memmap(series.parent.filehandle.path, dtype, "r", series.dataoffset, series.shape)
            return np.array(stored[place])
        sizes = np.cumprod(series.shape).tolist()
        if len(series) not in sizes[self.axis :]:  # A page holds several frames.
            return series.asarray()[place]
        pages = np.arange(len(series)).reshape(series.shape[: sizes.index(len(series), self.axis) + 1])
        return np.stack([series[page].asarray() for page in np.ravel(pages[place]).tolist()])


@contextmanager
def open_frames(path: Path, request: ReadRequest) -> Iterator[FrameReader | None]:
    with tifffile.TiffFile(path) as file:
        check_pages(path, file)
        finest = only_series(path, file)
        if (found := _time_axis(finest, request)) is None:
            yield None
            return
        (axis, others), metadata = found, read_metadata(path, file, finest)
        series = finest.levels[pyramid_level(finest, metadata.spacing_mm, request.options)]
        count, stated = series.shape[axis], statement.FrameStatements(metadata.statement)
        check_once = cache(lambda: check_pixels(path, series))

        def read(index: int, request: ReadRequest) -> Image:
            if request.pixels:
                check_once()
            level = _Frame(series, axis, index)
            return read_level(
                path,
                file,
                level if series is finest else _Frame(finest, axis, index),
                level,
                replace(metadata, statement=stated.of(index, count)),
                replace(request, options=replace(request.options, axes=others)),
            )

        times_s = stated.times_s(count) or frame_times(file, finest, count)
        yield FrameReader(count=count, read=read, times_s=times_s)


def _time_axis(series: Any, request: ReadRequest) -> tuple[int, str | None] | None:
    """Return the index of the time axis, and what the user calls the other axes."""
    kept = [at for at, size in enumerate(series.shape) if size > 1 or series.axes[at] in "YX"]
    stated, given = "".join(series.axes[at] for at in kept), (request.options.axes or "").lower()
    if stated == "YX" or (stated == "YXS" and given.endswith("x")):
        return None
    if len(given) == series.ndim:
        given = "".join(given[at] for at in kept)
    others = given.replace("t", "") or None
    for axes in (given, given.replace("c", "")):
        if len(axes) == len(kept):
            return (kept[axes.index("t")], others) if "t" in axes else None
    if "T" in stated:
        return kept[stated.index("T")], others
    # The mask of a film has one axis more than a frame has, whatever its program called that axis.
    like, planes = request.like, stated.removesuffix("S")
    if like is not None and len(planes) == like.spatial_dims + 1 and planes[0] in "IQZ":
        return kept[0], like.spatial_axes if planes == stated and "Z" not in planes[1:] else None
    return None


def write_frames(path: Path, frames: FramesToWrite) -> None:
    """Write an ImageJ hyperstack, or an OME-TIFF where the name, the type or the size asks for one."""
    first, spatial = frames.first, "zyx"[-frames.first.spatial_dims :]
    has_channels, names = first.axes.endswith("c"), list(first.channel_names or ())

    def stacked(array: np.ndarray) -> np.ndarray:
        array = in_axis_order(replace(first, array=array), spatial)
        return np.moveaxis(array, -1, -3) if has_channels else array

    shape = (frames.count, *stacked(first.array).shape)
    spacing_mm = dict(zip(first.spatial_axes, first.spacing, strict=True)) if first.spacing else {}
    metadata: dict[str, Any] = {"axes": "T" + spatial[:-2].upper() + "C" * has_channels + "YX"}
    is_large = math.prod(shape) * first.array.itemsize >= 2**31
    if ".ome" in suffix(path) or first.array.dtype == np.uint32 or is_large:
        options: dict[str, Any] = {"ome": True, "bigtiff": is_large}
        metadata |= {f"PhysicalSize{axis.upper()}": size * 1000 for axis, size in spacing_mm.items()}
        metadata |= {"TimeIncrement": frames.step_s, "TimeIncrementUnit": "s"} if frames.step_s else {}
        metadata |= {"Description": statement_line(frames.statement)} if frames.statement else {}
        metadata |= {"Channel": {"Name": [ascii(name)[1:-1] for name in names]}} if names else {}
    else:
        options = {"imagej": True, "ome": False}
        if spacing_mm:
            options["resolution"] = (1e-3 / spacing_mm["x"], 1e-3 / spacing_mm["y"])
            metadata |= {"unit": "um", "spacing": spacing_mm.get("z", 1e-3) * 1000}
        metadata |= {"finterval": frames.step_s} if frames.step_s else {}
        metadata |= {"Info": statement_line(frames.statement)} if frames.statement else {}
    tifffile.imwrite(
        path,
        (plane for array in frames for plane in stacked(array).reshape(-1, *shape[-2:])),
        shape=shape,
        dtype=first.array.dtype,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        metadata=metadata,
        **options,
    )
