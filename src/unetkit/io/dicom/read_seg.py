"""Reading a DICOM SEG as one 0/1 channel for each segment, or as the numbered objects that we wrote.

A SEG usually leaves out its empty frames, so only the image that it was drawn on gives the whole grid.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from unetkit.errors import UnetkitError, raise_faults
from unetkit.geometry.image import Image, placeholder
from unetkit.io import limits
from unetkit.io.dicom import geometry
from unetkit.io.dicom.attributes import FrameAttributes, first_item, number, open_dataset
from unetkit.io.dicom.headers import DicomFile
from unetkit.io.dicom.seg_placement import (
    SegReferences,
    check_same_image,
    places_by_position,
    places_by_reference,
)
from unetkit.io.dicom.segments import INSTANCES, read_segments, states_its_labels
from unetkit.io.dicom.source import DicomHeader
from unetkit.io.dicom.volume import check_parallel, on_dicom_grid


def read_seg(header: DicomFile, like: Image | None) -> Image:
    """Read the SEG of `header` on the grid of `like`, or else on the grid that its own frames span."""
    raise_faults([header.unsupported] if header.unsupported else [])
    dataset = open_dataset(header.path)
    segments, labels = read_segments(dataset)
    references = SegReferences(dataset)
    is_placed = all(map(geometry.has_geometry, header.frames))
    if is_placed:
        check_parallel(header.path, header.frames)
    wanted = [True] * len(header.frames)
    if like is not None:
        check_same_image(header, references, like, is_placed)
    if like is not None and like.frame and isinstance(like.source, DicomHeader):
        own = [(each.instance_uid, each.frame.index) for each in like.source.slices]
        if _refers_to_series(references, like.source):  # All moments of a cine share their positions.
            wanted = [frame in own for frame in references.frames]
            references.frames = [frame if frame in own else own[0] for frame in references.frames]
    if like is not None and like.affine is not None and is_placed:
        try:
            grid, places = like, list(places_by_position(header, like))
        except UnetkitError:
            if not _is_of_other_series(header, references, like):
                raise
            return read_seg(header, None)  # The caller resamples it.
    elif like is not None and (referenced := places_by_reference(header, references, like)):
        grid, places = like, referenced
    else:
        grid = _own_grid(header, dataset, references, is_placed)
        places = list(places_by_position(header, grid)) if is_placed else references.own_places(grid)

    are_objects = labels.kind == INSTANCES
    channels = {number: 0 if are_objects else index for index, number in enumerate(segments)}
    count = 1 if are_objects else len(segments)
    limits.check_size(header.path, grid.spatial_shape, count)
    largest = max(segment.value for segment in segments.values()) if are_objects else 1
    # Channels come first in memory, so that pages of zeros that no frame touches are never allocated.
    planes = np.zeros((count, *(*grid.spatial_shape, 1)[:3]), np.min_scalar_type(largest))
    frames = zip(header.frames, _pixels(dataset), places, strict=True)
    for frame, pixels, (place, transposed) in compress(frames, wanted):
        for segment, inside in _segments_in(dataset, frame.segment, pixels.T if transposed else pixels):
            if inside.any():
                label = segments[segment].value if are_objects else 1
                np.copyto(planes[channels[segment]][place], label, where=inside)
    array = np.moveaxis(planes.reshape(count, *grid.spatial_shape), 0, -1)
    names = None if are_objects else tuple(segment.name for segment in segments.values())
    return replace(grid.with_array(array), channel_names=names, stated_labels=labels)


def _is_of_other_series(header: DicomFile, references: SegReferences, like: Image) -> bool:
    """Return whether the SEG was drawn on another scan in the same frame of reference, such as PET for CT."""
    source = like.source
    if not (isinstance(source, DicomHeader) and source.slices and header.frame_of_reference_uid):
        return False
    is_same_frame = header.frame_of_reference_uid == source.frame_of_reference_uid
    return is_same_frame and source.series_uid not in references.series


def names_its_frames(header: DicomFile, frame: Image) -> bool:
    """Return whether each frame of the SEG refers to its source in the cine that `frame` is a moment of."""
    assert isinstance(frame.source, DicomHeader)
    return _refers_to_series(SegReferences(open_dataset(header.path, stop_before_pixels=True)), frame.source)


def _refers_to_series(references: SegReferences, source: DicomHeader) -> bool:
    uids = {uid for uid, _ in references.frames}
    if not (all(uids) and source.slices):
        return False
    return source.series_uid in references.series or source.slices[0].instance_uid in uids


def _pixels(dataset: Dataset) -> Iterator[np.ndarray]:
    """Yield the frames. pydicom's iterator fails on 1-bit frames that do not start on a whole byte."""
    if dataset.BitsAllocated > 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        yield from iter_pixels(dataset)
        return
    packed, size = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
    for start in range(0, size * int(dataset.get("NumberOfFrames") or 1), size):
        bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
        yield bits[start % 8 :][:size].reshape(dataset.Rows, dataset.Columns)


def _segments_in(
    dataset: Dataset, segment: int | None, pixels: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number and the pixels of each segment in one frame."""
    if dataset.SegmentationType == "LABELMAP":
        yield from ((int(each), pixels == each) for each in np.unique(pixels) if each)
    else:
        top = dataset.MaximumFractionalValue if dataset.SegmentationType == "FRACTIONAL" else 1
        yield segment or 1, pixels >= (top + 1) // 2


def _own_grid(header: DicomFile, dataset: Dataset, references: SegReferences, is_placed: bool) -> Image:
    origins, may_omit_slices = None, False
    if is_placed:
        origins = geometry.slices_of(header.frames)[0]
        # The grid is whole if each source has a frame and empty frames were kept. Ours is always whole.
        may_omit_slices = not states_its_labels(dataset) and not (
            len(references.instances) == len(origins) and not all(map(np.any, _pixels(dataset)))
        )
        if may_omit_slices and len(origins) > 1:
            origins = _with_omitted_slices(header, dataset, origins)
    depth = max(references.depths()) + 1 if origins is None else len(origins)
    limits.check_size(header.path, (depth, *header.shape_yx))
    grid = on_dicom_grid(
        placeholder((depth, *header.shape_yx, 1), np.uint8), header.path, header, origins, ()
    )
    assert grid.source
    return replace(grid, source=replace(grid.source, may_omit_slices=may_omit_slices))


def _with_omitted_slices(header: DicomFile, dataset: Dataset, origins: np.ndarray) -> np.ndarray:
    """Fill the holes between frames, if each is a whole number of slices."""
    depths = (origins - origins[0]) @ geometry.plane_steps(header.frames[0])[:, 0]
    shared = FrameAttributes(dataset, shared=first_item(dataset, "SharedFunctionalGroupsSequence"))
    stated = number(shared.group("PixelMeasuresSequence"), "SpacingBetweenSlices")
    for gap_mm in filter(None, (abs(stated or 0), np.diff(depths).min())):
        count = max(round(depths[-1] / gap_mm), 1)
        steps = depths / depths[-1] * count
        is_whole = np.abs(steps - steps.round()).max() <= geometry.EVEN_WITHIN_GAPS
        if is_whole and np.diff(steps.round()).all():
            limits.check_size(header.path, (count + 1, *header.shape_yx))
            return np.linspace(origins[0], origins[-1], count + 1)
    return origins
