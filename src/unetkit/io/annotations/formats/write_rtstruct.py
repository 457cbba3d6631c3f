"""Writing a mask as a DICOM RT Structure Set (A.19) that refers to its series."""

import json
import struct
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from unetkit.io.annotations.formats.rtstruct import CONTOUR_DATA, CONTOUR_POINTS, CONTOUR_TYPE
from unetkit.io.annotations.placement import to_patient
from unetkit.io.annotations.traced_mask import MaskRuns
from unetkit.io.dicom.attributes import number, value
from unetkit.io.dicom.seg_header import instance_uid, new_object, source_header
from unetkit.io.dicom.segments import MAKER, item, long_string
from unetkit.io.dicom.source import DicomHeader
from unetkit.io.dicom.study import valid_text

_ITEM, _CONTOUR_IMAGES, _CONTOURS = 0xFFFEE000, 0x30060016, 0x30060040
_SOP_CLASS, _SOP_INSTANCE, _FRAME_NUMBER = 0x00081150, 0x00081155, 0x00081160
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def write_rtstruct(path: Path, mask: MaskRuns) -> None:
    """Write a structure for each class, or for each object of a mask of instances.

    Holes are keyholes (C.8.8.6.3), which every planning system understands. The encoding is implicit, since
    the explicit one limits a contour to 64 kB.
    """
    source = mask.grid.source
    assert isinstance(source, DicomHeader)
    scan = source_header(source.slices[0].path)
    frame = source.frame_of_reference_uid or generate_uid(entropy_srcs=[source.series_uid])
    images = _image_references(scan, source)
    contours = _contour_sequences(mask, images)
    structures = [(each, each, name, name) for each, name in mask.class_names.items()]
    if mask.has_objects:
        class_value, _, name, _ = structures[0]
        structures = [(each, class_value, name, f"{name} {each}") for each in contours or [1]]

    dataset = _header(scan, mask, frame)
    series = item(SeriesInstanceUID=source.series_uid or generate_uid())
    series.add_new(_CONTOUR_IMAGES, "OB", b"".join(images))
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    dataset.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
    ]
    dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = (
        [],
        [],
        [],
    )
    for place, (own, class_value, name, label) in enumerate(structures, start=1):
        dataset.StructureSetROISequence.append(
            item(
                ROINumber=place,
                ReferencedFrameOfReferenceUID=frame,
                ROIName=long_string(label),
                ROIDescription=f"Label value {own}: {name}"[:1024],
                ROIGenerationAlgorithm="AUTOMATIC" if mask.origin.labels.by_model else "SEMIAUTOMATIC",
            )
        )
        dataset.ROIContourSequence.append(
            item(ReferencedROINumber=place, ROIDisplayColor=mask.colour(class_value))
        )
        if own in contours:
            dataset.ROIContourSequence[-1].add_new(_CONTOURS, "OB", contours[own])
        dataset.RTROIObservationsSequence.append(
            item(
                ObservationNumber=place, ReferencedROINumber=place, RTROIInterpretedType="", ROIInterpreter=""
            )
        )
    dataset.save_as(path, enforce_file_format=True)


def _header(scan: Dataset, mask: MaskRuns, frame: str) -> Dataset:
    dataset = new_object(scan, RTStructureSetStorage, "RTSTRUCT")
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    stated = mask.origin.to_dict()
    if not mask.has_objects:  # The structures have the names, and this text has little room.
        stated["names"] = []
    dataset.update(
        item(
            OperatorsName="",
            FrameOfReferenceUID=frame,
            PositionReferenceIndicator=valid_text(scan, "PositionReferenceIndicator"),
            StructureSetLabel=MAKER,
            StructureSetDescription=json.dumps(stated, separators=(",", ":")),
            StructureSetDate=dataset.InstanceCreationDate,
            StructureSetTime=dataset.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
        )
    )
    return dataset


def _image_references(scan: Dataset, source: DicomHeader) -> list[bytes]:
    """Return the encoded item that refers to each slice."""
    sop_class = value(scan, "SOPClassUID") or value(scan.file_meta, "MediaStorageSOPClassUID")
    is_multi_frame = (number(scan, "NumberOfFrames") or 1) > 1
    return [
        _element(
            _ITEM,
            _element(_SOP_CLASS, sop_class.encode(), b"\0")
            + _element(_SOP_INSTANCE, instance_uid(each).encode(), b"\0")
            + (_element(_FRAME_NUMBER, b"%d" % (each.frame.index + 1)) if is_multi_frame else b""),
        )
        for each in source.slices
    ]


def _contour_sequences(mask: MaskRuns, images: list[bytes]) -> dict[int, bytes]:
    """Return the encoded contours of each value. pydicom would make an object of each number."""
    traced = mask.traced(keyholes=True, whole_classes=True)
    contours = traced.contours
    indices = np.column_stack([np.repeat(contours.slices, contours.sizes), contours.points[:, ::-1] - 0.5])
    rings = traced.rings(to_patient(mask.grid, indices[:, -mask.grid.spatial_dims :]).round(5) + 0.0)
    starts = [_element(_CONTOUR_IMAGES, each) + _element(CONTOUR_TYPE, b"CLOSED_PLANAR") for each in images]

    def contour(at: int) -> bytes:
        numbers = rings[at].ravel().tolist()
        data = _element(CONTOUR_DATA, (b"%.10g\\" * len(numbers) % tuple(numbers))[:-1])
        return _element(
            _ITEM, starts[contours.slices[at]] + _element(CONTOUR_POINTS, b"%d" % len(rings[at])) + data
        )

    return {each.value: b"".join(map(contour, each.rings)) for each in traced.objects()}


def _element(tag: int, content: bytes, padding: bytes = b" ") -> bytes:
    """Encode an element or an item with an implicit value representation (PS3.5 7.1.3)."""
    content += padding * (len(content) % 2)
    return struct.pack("<HHI", tag >> 16, tag & 0xFFFF, len(content)) + content
