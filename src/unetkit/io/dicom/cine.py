"""Reading a cine, an ultrasound loop or a dynamic series one moment at a time."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

from unetkit.errors import raise_faults
from unetkit.geometry.image import Image
from unetkit.io.dicom.attributes import open_dataset
from unetkit.io.dicom.headers import WholeFile
from unetkit.io.dicom.source import Series
from unetkit.io.dicom.volume import arranged, read_volume
from unetkit.io.frame_access import FrameReader
from unetkit.io.options import ReadRequest


def moments_of(series: Series) -> FrameReader | None:
    """Return a reader of each moment of the series, or None if all its frames show the same moment."""
    frames = [frame for header in series.headers for frame in header.frames]
    if series.is_segmentation or len({frame.time_point for frame in frames}) < 2:
        return None
    raise_faults(series.faults)
    files = [header for header in series.headers for _ in header.frames]
    origins, order = arranged(series, frames, files)
    repeats = len(frames) // (1 if origins is None else len(origins))
    # Each slice is triggered a little differently, so the first one's times divide the frames of all.
    places = defaultdict(list)
    for place, index in enumerate(order[:repeats]):
        places[frames[index].time_point].append(place)
    if len(places) < 2 or len(set(map(len, places.values()))) > 1:
        return None
    moments = [
        [order[start + place] for start in range(0, len(frames), repeats) for place in own]
        for own in places.values()
    ]
    whole = WholeFile(len(frames), cache(lambda: open_dataset(series.files[0])))

    def read(index: int, request: ReadRequest) -> Image:
        if len(series.files) == 1:
            headers = (replace(files[0], frames=tuple(frames[at] for at in moments[index]), whole=whole),)
            return read_volume(replace(series, headers=headers), request.as_mask, request.pixels)
        own = tuple(files[at] for at in moments[index])
        part = replace(series, headers=own, files=tuple(header.path for header in own))
        return read_volume(part, request.as_mask, request.pixels)

    times_ms = [time for own in moments if (time := frames[own[0]].time_ms) is not None]
    has_times = len(set(times_ms)) == len(moments)
    return FrameReader(
        count=len(moments),
        read=read,
        times_s=tuple(round((time - times_ms[0]) / 1000, 7) for time in times_ms) if has_times else None,
        may_be_channels=origins is not None,
        may_be_slices=origins is None,
    )
