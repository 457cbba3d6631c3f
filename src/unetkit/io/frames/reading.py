"""Finding the frames of an image, and those of the masks and channels that belong to it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image, without_flat_axis
from unetkit.io import limits, registry
from unetkit.io.dicom.source import DicomHeader, Series
from unetkit.io.formats import dicom
from unetkit.io.frame_access import FrameReader
from unetkit.io.frames.sequence import Frames, Opener, OpenFile
from unetkit.io.names import format_of, is_folder
from unetkit.io.options import AS_STATED, ReadOptions, ReadRequest
from unetkit.io.positions import StagePosition
from unetkit.io.reading import annotation_path, format_by_content, read_header_only, read_labels
from unetkit.io.sources import DerivedSource, Source

MOST_UNNAMED_CHANNELS = 8
"""A longer axis that a file does not name is taken for time."""


def read_frames(
    path: Source | str, axes: str | None = None, *, as_mask: bool = False, position: int | None = None
) -> Frames:
    """Open a cine or a time-lapse, and return its frames. Each is read only when it is asked for.

    Args:
        path: A NIfTI, DICOM, TIFF, OME-Zarr or microscope file, or a DICOM series or its folder.
        axes: The axes of a TIFF stack that does not state them, such as "tyx".
        as_mask: Whether the values are labels, as for `read_mask`.
        position: Which stage position of a microscope file to read. The first is 1.

    Example:
        >>> frames = read_frames("cine.nii.gz")
        >>> len(frames), frames.times_s[1], frames[0].axes
        (30, 0.04, 'xyz')
    """
    source = Path(path) if isinstance(path, str) else path
    frames = find_frames(source, ReadOptions(axes, position=position), as_mask)
    if frames is None:
        remedy = f"Read it with `unetkit.io.read`, or name its axes, as in {option('axes', 'tyx')}."
        raise UnetkitError(Finding("no_time_axis", f"{source} has no time axis.", remedy, [source]))
    return frames


def find_frames(
    source: Source, options: ReadOptions = AS_STATED, as_mask: bool = False, like: Image | None = None
) -> Frames | None:
    """Return the frames of a file that has an axis which may be time, or else None.

    `like` is a frame of the image that a mask belongs to. It tells what the axes of a plain stack are.
    """
    listed = source
    if isinstance(source, StagePosition):
        options, source = replace(options, position=source.number), source.path
    if isinstance(source, DerivedSource):
        return None
    request = ReadRequest(options, as_mask, like)
    with limits.decoding(source.path if isinstance(source, Series) else source):
        if isinstance(source, Path) and is_folder(source):
            source = dicom.only_series(source, as_mask)
        if isinstance(source, Series):
            return _opened(source, request, partial(dicom.open_series_frames, source, request))
        named = format_of(source)
        if not (named and named.frames_reader and (function := format_by_content(source).frames_reader)):
            return None
        return _opened(listed, request, partial(registry.load(function), source, request))


def _opened(source: Source, request: ReadRequest, opener: Opener) -> Frames | None:
    file = OpenFile(opener)
    return None if file.reader is None else Frames(source, request.options, request.as_mask, opener, file)


def looks_like_time(frames: Frames) -> bool:
    """Return whether an image's extra axis is time, if nothing but its own header can tell."""
    return frames.evidence != "none" or len(frames) > MOST_UNNAMED_CHANNELS


def mask_frames(source: Source, leader: Frames) -> Frames | None:
    """Return a mask for each frame of `leader`, or None if the mask has no frames.

    Many programs save the masks of a film as the slices of a stack, and a DICOM SEG names its frames.
    """
    header, options = leader.header(), leader.options
    request = ReadRequest(options, as_mask=True)
    if seg := dicom.seg_of_frames(source, header):
        return _opened(source, request, partial(_seg_frames, seg, leader))
    if found := find_frames(source, options, as_mask=True, like=header):
        return found
    if header.spatial_dims == 3 or annotation_path(source):
        return None
    return _opened(source, request, partial(_slices_as_frames, source, options, len(leader)))


@contextmanager
def _seg_frames(seg: Series, leader: Frames) -> Iterator[FrameReader]:
    def read(index: int, request: ReadRequest) -> Image:
        return dicom.read_series(seg, replace(request, like=leader.header(index)))

    yield FrameReader(count=len(leader), read=read, times_s=leader.times_s)


@contextmanager
def _slices_as_frames(source: Source, options: ReadOptions, count: int) -> Iterator[FrameReader | None]:
    options = replace(options, spacing=None)
    header = read_header_only([source], options)
    stack = cache(lambda: read_labels(source, None, options))

    def read(index: int, request: ReadRequest) -> Image:
        array = np.take(stack().array, [index], stack().axes.index("z"))
        return without_flat_axis(replace(stack(), array=array, affine=None, spacing=None))

    has_slices = header.spatial_dims == 3 and header.spatial_shape[header.axes.index("z")] == count
    yield FrameReader(count=count, read=read) if has_slices else None


def check_same_length(frames: Frames, leader: Frames) -> Frames:
    """Return `frames`, or raise an error if `leader` has another number of them."""
    if len(frames) != len(leader):
        finding = f"{frames.source} has {len(frames)} frames, but {leader.source} has {len(leader)}."
        remedy = "Save them with the same frames. In a mask, leave the frames empty that are not labelled."
        raise UnetkitError(Finding("frames_disagree", finding, remedy, [frames.source, leader.source]))
    return frames


def at_frame(sources: Sequence[Source], found: Sequence[Frames | None], index: int) -> tuple[Source, ...]:
    """Return one frame of each source. A source without frames serves all of them."""
    return tuple(each.frame(index) if each else own for own, each in zip(sources, found, strict=True))


def first_frame(source: Source, options: ReadOptions = AS_STATED) -> Source:
    """Return the first frame of a file that states a time axis, and any other source unchanged."""
    frames = find_frames(source, options)
    # The fourth axis of a NIfTI file stays, because it tells a whole cine from the frames that lie beside it.
    if frames is None or (frames.may_be_channels and not isinstance(frames.header().source, DicomHeader)):
        return source
    return frames.frame(0)
