"""Cine NIfTI files. The fourth axis is time, and any channels are the fifth."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from unetkit.geometry.image import Image
from unetkit.io import limits, statement
from unetkit.io.formats import nifti
from unetkit.io.frame_access import FrameReader, FramesToWrite, TimeEvidence, even_times
from unetkit.io.options import ReadRequest

_SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}
_TIME_UNIT_BITS = 0x38


@contextmanager
def open_frames(path: Path, request: ReadRequest) -> Iterator[FrameReader | None]:
    with ExitStack() as stack:
        # Each channel is read through a stream of its own, because gzip can only go forwards.
        stream = cache(lambda channel: stack.enter_context(nifti.open_nifti(path)))
        fields, text = nifti.read_header(path, stream(0))
        *shape, count, channels = (*fields.get_data_shape(), 1, 1, 1, 1)[:5]
        stated, given = statement.FrameStatements(text), (request.options.axes or "").lower()
        is_told = "t" in given or stated.is_of_frames or channels > 1
        names_channels = stated.is_of_one_image or (len(given) == 4 and "c" in given)
        if count < 2 or math.prod(fields.get_data_shape()[5:]) > 1 or (names_channels and not is_told):
            yield None
            return
        limits.check_size(path, tuple(shape), channels)
        nifti.check_length(path, fields)
        frame_bytes = math.prod(shape) * fields.get_data_dtype().itemsize

        def read(index: int, request: ReadRequest) -> Image:
            planes = []
            for channel in range(channels):
                if request.pixels:
                    stream(channel).seek(nifti.data_offset(fields) + (channel * count + index) * frame_bytes)
                planes.append(nifti.read_values(path, stream(channel), fields, (*shape, 1), request.pixels))
            array = planes[0] if channels == 1 else np.concatenate(planes, axis=-1)
            return nifti.as_image(path, array, fields, stated.of(index, count), request)

        unit, step = _SECONDS_PER_UNIT.get(int(fields["xyzt_units"]) & _TIME_UNIT_BITS), fields["pixdim"][4]
        # ITK writes seconds and a step of 1 into every header, also where the fourth axis holds channels.
        times_s = even_times(count, unit * float(step)) if unit and (unit, step) != (1, 1) else None
        evidence: TimeEvidence = "stated" if is_told or times_s else "unit" if unit else "none"
        yield FrameReader(
            count=count,
            read=read,
            times_s=stated.times_s(count) or times_s,
            evidence=evidence,
            may_be_channels=not is_told,
        )


def write_frames(path: Path, frames: FramesToWrite) -> None:
    first = frames.first
    fields, layout = nifti.in_file_order(first)
    shape, channels = (*layout.shape, 1)[:3], layout.shape[3:]
    step = fields["pixdim"][4]
    nifti.describe_values(fields, (*shape, frames.count, *channels), first.array.dtype)
    if isinstance(first.source, nifti.NiftiHeader):
        fields["pixdim"][4] = step
    elif frames.step_s:
        fields["pixdim"][4] = frames.step_s
        fields.set_xyzt_units(fields.get_xyzt_units()[0], "sec")
    volumes = (
        nifti.in_file_order(replace(first, array=array))[1].reshape(*shape, -1)[..., channel]
        for channel in range(first.channels)
        for array in frames
    )
    nifti.write_file(path, fields, frames.statement, volumes)
