"""Reading DICOM RT Structure Sets (C.8.8.5, C.8.8.6)."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from pydicom import Dataset

from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.contour_placement import PlanarContours, place
from unetkit.io.annotations.fit import image_needed, other_image
from unetkit.io.annotations.origin import INSTANCES, StatedOrigin
from unetkit.io.annotations.outlines import OutlineBuilder, Outlines
from unetkit.io.dicom.attributes import open_dataset, value
from unetkit.io.dicom.segments import MAKER
from unetkit.io.dicom.source import DicomHeader

CONTOUR_DATA, CONTOUR_POINTS, CONTOUR_TYPE = 0x30060050, 0x30060046, 0x30060042
_OWN_DESCRIPTION = re.compile(r"Label value (\d+): (.*)", re.DOTALL)
_UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True)
class References:
    """What a structure set says about the scan that it was drawn on."""

    patient_id: str | None
    frames_of_reference: frozenset[str]
    series: frozenset[str]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        frames = value(dataset, "ReferencedFrameOfReferenceSequence", ())
        uids = {value(each, "FrameOfReferenceUID") for each in frames}
        uids |= {
            value(each, "ReferencedFrameOfReferenceUID")
            for each in value(dataset, "StructureSetROISequence", ())
        }
        series = {
            value(each, "SeriesInstanceUID")
            for frame in frames
            for study in value(frame, "RTReferencedStudySequence", ())
            for each in value(study, "RTReferencedSeriesSequence", ())
        }
        return cls(
            str(dataset.get("PatientID") or "") or None, frozenset(uids - {None}), frozenset(series - {None})
        )


def read_references(path: Path) -> References:
    """Return the patient, the frames of reference and the series that a structure set names."""
    tags = ["PatientID", "ReferencedFrameOfReferenceSequence", "StructureSetROISequence"]
    with limits.decoding(path):
        return References.of(open_dataset(path, specific_tags=tags))


def read_rtstruct(path: Path, like: Image | None) -> Outlines:
    """Read each structure that has closed contours as a class, placed on `like` by position."""
    dataset = open_dataset(path)
    _check_complete(path, dataset)
    structures = {int(each.ROINumber): each for each in dataset.StructureSetROISequence}
    origin = _origin(dataset)
    if (grid := origin.image(path) if origin and like is None else like) is None:
        raise image_needed(path)
    if grid.affine is None:
        raise other_image(path, grid, "contours are placed by position, but the image states no position")
    is_related, is_own = _relation(path, References.of(dataset), grid)
    frame = grid.source.frame_of_reference_uid if isinstance(grid.source, DicomHeader) else None
    has_own_frame = any(value(each, "ReferencedFrameOfReferenceUID") == frame for each in structures.values())
    builder, rings, owners = OutlineBuilder(path), list[np.ndarray](), list[int]()
    for item in dataset.ROIContourSequence:
        structure = structures[number := int(item.ReferencedROINumber)]
        if frame and has_own_frame and value(structure, "ReferencedFrameOfReferenceUID", frame) != frame:
            builder.without_area["structure of another frame of reference"] += 1
        elif own := _closed_contours(builder, item):
            described = origin and _OWN_DESCRIPTION.fullmatch(structure.ROIDescription)
            name = described[2] if described else str(structure.get("ROIName") or f"structure {number}")
            owners += [builder.add_object(name, int(described[1]) if described else 0)] * len(own)
            rings += own
    axes = "zyx"
    if rings:
        points, sizes = np.concatenate(rings).reshape(-1, 3), np.array([len(ring) // 3 for ring in rings])
        if not np.isfinite(points).all():
            raise limits.damaged(path, "some coordinates are not numbers")
        axes = place(builder, PlanarContours(points, sizes, np.array(owners)), grid, is_related, is_own)
    return builder.finished(axes=axes, origin=origin, has_slices=True, are_structures=True)


def _check_complete(path: Path, dataset: Dataset) -> None:
    """pydicom reads a sequence that is cut short without an error."""
    if "StructureSetROISequence" not in dataset or "ROIContourSequence" not in dataset:
        raise limits.damaged(path, "it lacks the list of structures or their contours")
    raw = dataset.get_item("ROIContourSequence")
    if isinstance(raw.value, bytes) and len(raw.value) < getattr(raw, "length", 0) < _UNDEFINED_LENGTH:
        raise limits.damaged(path, "it ends within its contours")


def _closed_contours(builder: OutlineBuilder, item: Dataset) -> list[np.ndarray]:
    """Parse the coordinates from their bytes, because pydicom makes an object of each number."""
    rings = []
    for contour in value(item, "ContourSequence", ()):
        kind = value(contour, "ContourGeometricType", "CLOSED_PLANAR")
        if not kind.startswith("CLOSED"):
            builder.without_area[kind] += 1
            continue
        text = (contour.get_item(CONTOUR_DATA).value if CONTOUR_DATA in contour else None) or b""
        ring = np.array(text.strip(b" \0").split(b"\\") if text else [], float)
        if len(ring) != 3 * int(value(contour, "NumberOfContourPoints", len(ring) // 3)):
            raise limits.damaged(builder.path, "a contour has more or fewer points than it states")
        rings += [ring] * (len(ring) >= 9)
    return rings


def _relation(path: Path, references: References, grid: Image) -> tuple[bool, bool]:
    """Return whether the contours share the grid's frame of reference, and whether they were drawn on it.

    Scans by one protocol have the same grid, so nothing else would notice another patient's contours.
    """
    source = grid.source
    if isinstance(source, DicomHeader) and source.series_uid in references.series:
        return True, True
    if len({references.patient_id, grid.patient_id} - {None}) > 1:
        raise other_image(path, grid, "it belongs to another patient, as its Patient ID shows")
    if not (
        isinstance(source, DicomHeader) and source.frame_of_reference_uid and references.frames_of_reference
    ):
        return False, False
    if source.frame_of_reference_uid not in references.frames_of_reference:
        raise other_image(path, grid, "it was drawn on another scan, which has another frame of reference")
    return True, not references.series


def _origin(dataset: Dataset) -> StatedOrigin | None:
    """A program that edits a structure set names itself as the manufacturer, and may keep our texts."""
    text = str(dataset.get("StructureSetDescription") or "")
    described = [
        _OWN_DESCRIPTION.fullmatch(str(each.get("ROIDescription")))
        for each in dataset.StructureSetROISequence
    ]
    if dataset.get("Manufacturer") != MAKER or not text.startswith("{") or not all(described):
        return None
    origin = StatedOrigin.from_dict(json.loads(text))
    names = tuple((int(each[1]), each[2]) for each in described if each)
    return (
        origin
        if origin.labels.kind == INSTANCES
        else replace(origin, labels=replace(origin.labels, names=names))
    )
