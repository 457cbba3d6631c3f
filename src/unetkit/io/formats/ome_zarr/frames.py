"""Time-lapse OME-Zarr images, read and written one frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from unetkit.geometry.boxes import whole
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import to_canonical
from unetkit.geometry.units import seconds_per_unit
from unetkit.io import statement
from unetkit.io.formats.ome_zarr.reading import image_or_labels, open_image, with_values
from unetkit.io.formats.ome_zarr.writing import writing_zarr
from unetkit.io.frame_access import FrameReader, FramesToWrite, even_times
from unetkit.io.options import ReadRequest


@contextmanager
def open_frames(path: Path, request: ReadRequest) -> Iterator[FrameReader | None]:
    path = image_or_labels(path, request.as_mask)
    header, pixels, attributes, time = open_image(path, request.options)
    if time is None:
        yield None
        return
    (count, axis), stated = time, statement.FrameStatements(attributes.get(statement.KEY))

    def read(index: int, request: ReadRequest) -> Image:
        own = attributes | {statement.KEY: stated.of(index, count)}
        return with_values(header, replace(pixels, frame=index), own, request, statement.pixel_digest)

    times_s = stated.times_s(count) or even_times(count, axis.scale * seconds_per_unit(axis.unit or ""))
    yield FrameReader(count=count, read=read, times_s=times_s)


def write_frames(path: Path, frames: FramesToWrite) -> None:
    first = frames.first
    planes = first.channels * first.axes.endswith("c")
    with writing_zarr(
        path, first, planes, first.array.dtype, stated_labels=first.stated_labels, frames=frames
    ) as level:
        for index, array in enumerate(frames):
            values = to_canonical(array, first)
            replace(level, frame=index)[whole(values.shape[: first.spatial_dims])] = values
