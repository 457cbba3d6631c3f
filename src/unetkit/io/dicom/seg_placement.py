"""Whether a SEG belongs to an image, and where its frames lie on that image's grid."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from pydicom import Dataset

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.alignment import TOLERANCE_VOXELS, geometry_error, point_text
from unetkit.geometry.image import Image, size_text
from unetkit.io.dicom import geometry
from unetkit.io.dicom.attributes import FrameAttributes, first_item, value, values
from unetkit.io.dicom.headers import DicomFile
from unetkit.io.dicom.source import DicomHeader

Place = tuple[tuple[Any, ...], bool]
"""The index of the part of a grid that a frame covers, and whether the frame must be transposed to fit it."""


class SegReferences:
    """The series, files and frames that a SEG says it was drawn on."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        series = value(dataset, "ReferencedSeriesSequence", ())
        self.series = {uid for each in series if (uid := value(each, "SeriesInstanceUID"))}
        self.instances: list[str] = [
            value(instance, "ReferencedSOPInstanceUID", "")
            for each in series
            for instance in value(each, "ReferencedInstanceSequence", ())
        ]

    @cached_property
    def frames(self) -> list[tuple[str, int]]:
        """For each frame of the SEG, the UID of its source and the index of the source's frame."""
        shared = first_item(self._dataset, "SharedFunctionalGroupsSequence")
        count = int(value(self._dataset, "NumberOfFrames") or 1)
        found = []
        for own in value(self._dataset, "PerFrameFunctionalGroupsSequence") or [None] * count:
            derivation = FrameAttributes(self._dataset, own, shared).group("DerivationImageSequence")
            source = first_item(derivation, "SourceImageSequence") or Dataset()
            numbers = values(source, "ReferencedFrameNumber") or (1,)
            found.append((value(source, "ReferencedSOPInstanceUID", ""), int(numbers[0]) - 1))
        return found

    def depths(self) -> list[int]:
        """Return a slice for each frame that has no position, from the order of the sources."""
        places = {uid: index for index, uid in enumerate(self.instances)}
        return [places.get(uid, 0) + index for uid, index in self.frames]

    def own_places(self, grid: Image) -> list[Place]:
        """Return the places of frames that have no position, on the grid that they span."""
        return [_slice_place(grid, depth) for depth in self.depths()]


def check_same_image(header: DicomFile, references: SegReferences, like: Image, is_placed: bool) -> None:
    """Refuse a SEG that was drawn on another image than `like`.

    Radiographs of one size, and scans by one protocol, have the same grid, so nothing else would notice.
    A SEG with positions fits any series in its frame of reference. One without them fits only the images
    that it refers to (A.51.5.1).
    """
    source = like.source
    if not isinstance(source, DicomHeader) or not source.slices:
        return
    own_instances = {each.instance_uid for each in source.slices} - {""}
    if own_instances & set(references.instances):
        return
    if is_placed and like.affine is not None:
        if source.series_uid in references.series:
            return
        if header.frame_of_reference_uid and source.frame_of_reference_uid:
            is_other = header.frame_of_reference_uid != source.frame_of_reference_uid
        else:
            is_other = bool(references.series and source.series_uid)
        # Some anonymisers give all patients one frame of reference.
        is_other |= len({header.patient_id, like.patient_id} - {None}) > 1
    elif instances := {*references.instances, *(uid for uid, _ in references.frames)} - {""}:
        is_other = bool(own_instances) and not own_instances & instances
    else:
        is_other = (
            bool(references.series and source.series_uid) and source.series_uid not in references.series
        )
    if is_other:
        found = f"{header.path} was drawn on another scan than {like.name}: it refers to other images."
        remedy = "Pair it with the image that it was drawn on."
        raise UnetkitError(Finding("seg_of_another_image", found, remedy, [header.path, like.name]))


def places_by_reference(header: DicomFile, references: SegReferences, like: Image) -> list[Place] | None:
    """Return each frame's place on the slice that it refers to, or None if `like` lacks any of these."""
    if not isinstance(like.source, DicomHeader) or like.spatial_shape[-2:] != header.shape_yx:
        return None
    depths = {(each.instance_uid, each.frame.index): depth for depth, each in enumerate(like.source.slices)}
    if not all(frame in depths for frame in references.frames):
        return None
    return [_slice_place(like, depths[frame]) for frame in references.frames]


def _slice_place(grid: Image, depth: int) -> Place:
    return (..., 0) if grid.spatial_dims == 2 else (depth,), False


def places_by_position(header: DicomFile, grid: Image) -> Iterator[Place]:
    """Yield each frame's place. Frames may be flipped, transposed or cropped, but must lie on the voxels."""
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
        found = f"{header.path} has {found}: {grid.name} is a SEG, which may hold only its labelled slices."
        remedy = f"Give the series that both were drawn on, with {option('images')}."
        return UnetkitError(Finding("seg_needs_its_series", found, remedy, [header.path, grid.name]))
    return geometry_error(str(header.path), found, grid)
