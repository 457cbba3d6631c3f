"""Writing a mask as a binary DICOM SEG (A.51) on the frames of its source."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image, StatedLabels
from unetkit.io import limits
from unetkit.io.dicom.seg_header import seg_header
from unetkit.io.dicom.segments import INSTANCES, Segment, describe
from unetkit.io.dicom.source import DicomHeader

_MOST_FRAMES_KEPT = 2048
"""Empty frames are kept, as some viewers need them, unless there would be more frames than this."""
_MOST_SEGMENTS = 2**16 - 1
_MOST_PIXEL_BYTES = 2**32 - 2


def write_seg(path: Path, mask: Image) -> None:
    """Write `mask`, which lies on the grid of a DICOM image, to `path`.

    Each value but the background becomes a segment. The names, the label kind and whether a model made the
    mask come from `mask.stated_labels`. `unetkit.io.write_mask` calls this for a path that ends in ".dcm".
    """
    source = mask.source
    if not isinstance(source, DicomHeader) or not source.slices:
        raise _refusal(mask, f"A DICOM SEG needs DICOM images to refer to, and {mask.name} is none.")
    labels = mask.stated_labels or StatedLabels()
    class_names = dict(labels.names)
    if labels.background is None and 0 not in class_names:  # where 0 is a class, nothing is background
        labels = replace(labels, background=0)
    array = mask.array.reshape(len(source.slices), *mask.spatial_shape[-2:], mask.channels)
    are_colours = mask.channels == 3 and array.max() > 1
    if are_colours:
        array = (array @ np.array([2**16, 2**8, 1], np.uint32))[..., None]
    if array.shape[-1] > 1:
        segments = _channel_segments(mask, class_names)
        filled = [set(np.flatnonzero(planes.any(axis=(0, 1))).tolist()) for planes in array]
    else:
        present = [set(np.unique(plane).tolist()) - {labels.background} for plane in array]
        segments = _value_segments(set().union(*present), class_names, labels)
        indices = {segment.value: index for index, segment in enumerate(segments)}
        filled = [{indices[value] for value in values} for values in present]
    frames = _frames_to_write(filled, len(segments))
    _check_size(mask, source, labels, len(segments), len(frames))

    def pixels(segment: int, depth: int) -> np.ndarray:
        planes = array[depth]
        return planes[..., segment] > 0 if planes.shape[-1] > 1 else planes[..., 0] == segments[segment].value

    seg = seg_header(mask, source, frames)
    describe(seg, segments, labels, are_colours)
    seg.SegmentsOverlap = "UNDEFINED" if array.shape[-1] > 1 else "NO"
    seg.add_new("PixelData", "OB", b"".join(_packed(pixels(*frame) for frame in frames)))
    seg.save_as(path, enforce_file_format=True)


def _channel_segments(mask: Image, class_names: Mapping[int, str]) -> list[Segment]:
    if len(class_names) == mask.channels:
        return [Segment(*each) for each in class_names.items()]
    names = mask.channel_names or [f"class {index + 1}" for index in range(mask.channels)]
    return [Segment(*each) for each in enumerate(names, start=1)]


def _value_segments(present: set[int], class_names: Mapping[int, str], labels: StatedLabels) -> list[Segment]:
    """A named class keeps its segment when it is absent, so that its number is the same in every case."""
    unused = 1 + (labels.background == 1)  # a SEG needs at least one segment
    if labels.kind == INSTANCES:
        name = next(iter(class_names.values()), "object")
        return [Segment(value, name) for value in sorted(present) or [unused]]
    values = [value for value in class_names if value != labels.background] + sorted(
        present - set(class_names)
    )
    return [Segment(value, class_names.get(value, f"label {value}")) for value in values] or [
        Segment(unused, "empty")
    ]


def _frames_to_write(filled: list[set[int]], segments: int) -> list[tuple[int, int]]:
    """Return the segment and the slice of each frame. Each slice gets one, so that the grid is whole."""
    keeps_all = segments * len(filled) <= _MOST_FRAMES_KEPT
    chosen = [set(range(segments)) if keeps_all else each or {0} for each in filled]
    return sorted((segment, depth) for depth, each in enumerate(chosen) for segment in each)


def _check_size(mask: Image, source: DicomHeader, labels: StatedLabels, segments: int, frames: int) -> None:
    if labels.kind != INSTANCES:
        limits.check_size(source.path, mask.spatial_shape, segments)
    rows, columns = mask.spatial_shape[-2:]
    if segments > _MOST_SEGMENTS or frames * rows * columns > 8 * _MOST_PIXEL_BYTES:
        raise _refusal(mask, f"The {segments:,} segments of {mask.name} are too many for one DICOM SEG.")


def _packed(frames: Iterable[np.ndarray]) -> Iterator[bytes]:
    """Frames follow each other bit by bit (PS3.5 8.1.1), and eight of them always end on a whole byte."""
    frames = iter(frames)
    while eight := list(islice(frames, 8)):
        yield np.packbits(np.stack(eight), bitorder="little").tobytes()


def _refusal(mask: Image, found: str) -> UnetkitError:
    return UnetkitError(
        Finding("seg_not_possible", found, f"Choose another {option('format')}.", [mask.name])
    )
