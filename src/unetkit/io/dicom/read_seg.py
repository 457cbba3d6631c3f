"""DICOM SEG as one 0/1 channel for each segment.

A SEG usually leaves out its empty frames, so only the image that it was drawn on gives the whole grid.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from unetkit.errors import UnetkitError
from unetkit.geometry.alignment import TOLERANCE_VOXELS, geometry_error, point_text
from unetkit.geometry.image import Image, placeholder, size_text
from unetkit.io import limits
from unetkit.io.dicom import geometry
from unetkit.io.dicom.headers import DicomFile, open_dataset
from unetkit.io.dicom.volume import DicomHeader, check_parallel, on_dicom_grid

Place = tuple[Any, ...]
"""Selects in a grid the view that has a frame's own shape and directions, but for a transpose."""


def read_seg(header: DicomFile, like: Image | None) -> Image:
    dataset = open_dataset(header.path)
    segments = sorted(
        (int(segment.SegmentNumber), str(segment.get("SegmentLabel") or segment.SegmentNumber))
        for segment in dataset.SegmentSequence
        if segment.SegmentNumber  # a label map describes its background as segment 0
    )
    is_placed = all(map(geometry.has_place, header.frames))
    if is_placed:
        check_parallel(header.path, header.frames)
    if like is not None and like.affine is not None and is_placed:
        _check_same_space(header, dataset, like)
        grid = like
    else:
        grid = _own_grid(header, dataset, is_placed)
    limits.check_size(header.path, grid.spatial_shape, len(segments))
    # Channels first in memory: pages of zeros that no frame touches are never really allocated.
    planes = np.zeros((len(segments), *(*grid.spatial_shape, 1)[:3]), np.uint8)
    channels = {number: index for index, (number, _) in enumerate(segments)}
    places = _places(header, grid) if is_placed else _numbered_places(dataset, grid)
    for frame, pixels, (place, transposed) in zip(header.frames, _pixels(dataset), places, strict=True):
        for number, inside in _segments_in(dataset, frame.segment, pixels.T if transposed else pixels):
            if inside.any():
                planes[channels[number]][place] |= inside
    array = np.moveaxis(planes.reshape(len(segments), *grid.spatial_shape), 0, -1)
    return replace(grid.with_array(array), channel_names=tuple(name for _, name in segments))


def _pixels(dataset: Dataset) -> Iterator[np.ndarray]:
    """Frame by frame. pydicom's iterator fails on 1-bit frames that do not start on a whole byte."""
    if dataset.BitsAllocated > 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        yield from iter_pixels(dataset)
        return
    packed, size = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
    for start in range(0, size * int(dataset.get("NumberOfFrames") or 1), size):
        bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
        yield bits[start % 8 :][:size].reshape(dataset.Rows, dataset.Columns)


def _segments_in(
    dataset: Dataset, number: int | None, pixels: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    if dataset.SegmentationType == "LABELMAP":
        yield from ((int(each), pixels == each) for each in np.unique(pixels) if each)
    else:
        top = dataset.MaximumFractionalValue if dataset.SegmentationType == "FRACTIONAL" else 1
        yield number or 1, pixels >= (top + 1) // 2


def _check_same_space(header: DicomFile, dataset: Dataset, like: Image) -> None:
    """Scans by one protocol can have the same coordinates, so a wrong pairing would go unnoticed."""
    if not isinstance(like.source, DicomHeader) or not like.source.slices:
        return
    spaces = {header.frame_of_reference_uid, like.source.frame_of_reference_uid}
    referenced = {item.get("SeriesInstanceUID") for item in dataset.get("ReferencedSeriesSequence", [])}
    if len(spaces - {None}) > 1 and like.source.series_uid not in referenced:
        raise UnetkitError(
            f"{header.path} was drawn on another scan than {like.name}: it refers to another series and "
            "another frame of reference. Pair it with its own series."
        )


def _own_grid(header: DicomFile, dataset: Dataset, is_placed: bool) -> Image:
    origins = None
    if is_placed:
        origins = geometry.slices_of(header.frames)[0]
        origins = _with_omitted_slices(header, dataset, origins)
    depth = max(_source_frames(dataset)) + 1 if origins is None else len(origins)
    limits.check_size(header.path, (depth, *header.shape_yx))
    nothing = placeholder((depth, *header.shape_yx, 1), np.uint8)
    return on_dicom_grid(nothing, header.path, header, origins, slices=())


def _with_omitted_slices(header: DicomFile, dataset: Dataset, origins: np.ndarray) -> np.ndarray:
    """Fill the holes between frames, if they are whole numbers of slices and the SEG does omit any."""
    series = dataset.get("ReferencedSeriesSequence") or [{}]
    sources = len(series[0].get("ReferencedInstanceSequence", []))
    if len(origins) == 1 or (len(origins) == sources and not all(map(np.any, _pixels(dataset)))):
        return origins
    depths = (origins - origins[0]) @ geometry.plane_steps(header.frames[0])[:, 0]
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [{}])[0]
    stated = (shared.get("PixelMeasuresSequence") or [{}])[0].get("SpacingBetweenSlices")
    for gap_mm in filter(None, (abs(float(stated or 0)), np.diff(depths).min())):
        count = max(round(depths[-1] / gap_mm), 1)
        steps = depths / depths[-1] * count
        is_whole = np.abs(steps - steps.round()).max() <= geometry.EVEN_WITHIN_GAPS
        if is_whole and np.diff(steps.round()).all():
            limits.check_size(header.path, (count + 1, *header.shape_yx))
            return np.linspace(origins[0], origins[-1], count + 1)
    return origins


def _source_frames(dataset: Dataset) -> list[int]:
    """For frames with no position: which frame of the source image each one lies on."""
    derivations = (
        (group.get("DerivationImageSequence") or [{}])[0]
        for group in dataset.PerFrameFunctionalGroupsSequence
    )
    sources = ((each.get("SourceImageSequence") or [{}])[0] for each in derivations)
    return [int(source.get("ReferencedFrameNumber") or 1) - 1 for source in sources]


def _numbered_places(dataset: Dataset, grid: Image) -> list[tuple[Place, bool]]:
    if grid.spatial_dims == 2:
        return [((..., 0), False)] * len(_source_frames(dataset))
    return [((index,), False) for index in _source_frames(dataset)]


def _places(header: DicomFile, grid: Image) -> Iterator[tuple[Place, bool]]:
    """Frames may be flipped, transposed or cropped against the grid, but must lie on its voxels."""
    assert grid.affine is not None
    shape = (*grid.spatial_shape, 1)[:3]
    steps_mm = geometry.plane_steps(header.frames[0])[:, 1:]
    spans = np.linalg.solve(grid.affine[:3, :3], steps_mm) * header.shape_yx
    axes = np.abs(spans).argmax(axis=0)
    signs = np.sign(spans[axes, [0, 1]]).astype(int)
    if np.abs(spans - np.eye(3)[:, axes] * signs * header.shape_yx).max() > TOLERANCE_VOXELS:
        found = f"frames with pixel steps {point_text(steps_mm[:, 0])} and {point_text(steps_mm[:, 1])} mm"
        raise geometry_error(str(header.path), found, grid)
    for origin in geometry.origins_ras(header.frames):
        exact = _index_of(origin, grid.affine, grid.source.slice_origins if grid.source else None)
        first = exact.round().astype(int)
        last = first.copy()
        last[axes] += signs * (np.array(header.shape_yx) - 1)
        is_inside = all(((corner >= 0) & (corner < shape)).all() for corner in (first, last))
        if not is_inside or np.abs(exact - first).max() > TOLERANCE_VOXELS:
            raise _off_grid_error(header, origin, grid)
        place: list[Any] = first.tolist()
        for axis, sign in zip(axes, signs, strict=True):
            stop = last[axis] + sign
            place[axis] = slice(first[axis], stop if stop >= 0 else None, sign)
        yield tuple(place), bool(axes[0] > axes[1])


def _index_of(point: np.ndarray, affine: np.ndarray, slice_origins: np.ndarray | None) -> np.ndarray:
    if slice_origins is None:
        return np.linalg.solve(affine[:3, :3], point - affine[:3, 3])
    from_each = np.linalg.solve(affine[:3, :3], (point - slice_origins).T)
    nearest = np.abs(from_each[0]).argmin()
    return from_each[:, nearest] + (nearest, 0, 0)


def _off_grid_error(header: DicomFile, origin: np.ndarray, grid: Image) -> UnetkitError:
    found = f"a {size_text(header.shape_yx)} frame at {point_text(origin)} that is off the image's voxels"
    if isinstance(grid.source, DicomHeader) and not grid.source.slices:
        return UnetkitError(
            f"{header.path} has {found}: {grid.name} is a SEG, which may hold only its labelled slices. "
            "Give the series that both were drawn on, with --images."
        )
    return geometry_error(str(header.path), found, grid)
