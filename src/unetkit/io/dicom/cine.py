"""Reading a cine, an ultrasound loop or a dynamic series one moment at a time."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

from pydicom import uid

from unetkit.errors import raise_faults
from unetkit.geometry.image import Image, without_flat_axis
from unetkit.io.dicom.attributes import open_dataset, value
from unetkit.io.dicom.geometry import has_geometry
from unetkit.io.dicom.headers import DicomFile, WholeFile
from unetkit.io.dicom.read_seg import read_seg
from unetkit.io.dicom.seg_placement import SegReferences
from unetkit.io.dicom.source import Series
from unetkit.io.dicom.volume import arranged, read_volume
from unetkit.io.frame_access import FrameReader
from unetkit.io.options import ReadRequest

_FILM_CLASSES = {
    uid.UltrasoundMultiFrameImageStorage,
    uid.XRayAngiographicImageStorage,
    uid.EnhancedXAImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    uid.EnhancedXRFImageStorage,
}


def moments_of(series: Series) -> FrameReader | None:
    """Return a reader of each moment of the series, or None if all its frames show the same moment."""
    if series.is_segmentation:
        return _moments_of_seg(series.headers[0])
    frames = [frame for header in series.headers for frame in header.frames]
    if len({frame.time_point for frame in frames}) < 2:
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


def _moments_of_seg(header: DicomFile) -> FrameReader | None:
    """Without its images, only the class of the file that a SEG refers to shows that it labels a film."""
    if any(map(has_geometry, header.frames)):
        return None
    dataset = open_dataset(header.path, stop_before_pixels=True)
    classes = [
        value(instance, "ReferencedSOPClassUID")
        for series in value(dataset, "ReferencedSeriesSequence", ())
        for instance in value(series, "ReferencedInstanceSequence", ())
    ]
    count = max(SegReferences(dataset).depths()) + 1
    if count < 2 or len(classes) > 1 or not _FILM_CLASSES.intersection(classes):
        return None
    stack = cache(lambda: read_seg(header, None))

    def read(index: int, request: ReadRequest) -> Image:
        spacing = header.frames[0].spacing_yx
        frame = replace(stack(), array=stack().array[index : index + 1], spacing=spacing and (1, *spacing))
        return without_flat_axis(frame)

    return FrameReader(count=count, read=read, may_be_slices=True)
