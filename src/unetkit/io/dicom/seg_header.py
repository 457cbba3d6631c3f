"""The header of a new SEG: whose it is, where its frames lie and which frames they were made from."""

from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, SegmentationStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.dicom.attributes import FrameAttributes, first_item, number, open_dataset, value
from unetkit.io.dicom.segments import MAKER, code, item
from unetkit.io.dicom.source import DicomHeader, SourceFrame
from unetkit.io.dicom.study import copy_patient_and_study, valid_text


def seg_header(mask: Image, source: DicomHeader, frames: Sequence[tuple[int, int]]) -> Dataset:
    """Return a SEG without segments or pixels. `frames` holds each frame's segment and slice, from 0."""
    scan = source_header(source.slices[0].path)
    seg = _new_seg(scan)
    seg.NumberOfFrames = len(frames)
    seg.Rows, seg.Columns = mask.spatial_shape[-2:]
    is_placed = mask.affine is not None
    if is_placed:
        seg.FrameOfReferenceUID = source.frame_of_reference_uid or generate_uid(
            entropy_srcs=[source.series_uid]
        )
        seg.PositionReferenceIndicator = valid_text(scan, "PositionReferenceIndicator")
    else:
        seg.PatientOrientation = valid_text(scan, "PatientOrientation")
    _add_dimensions(seg, is_placed)
    seg.SharedFunctionalGroupsSequence = [_shared_groups(mask, source, scan)]
    sop_class = value(scan, "SOPClassUID") or value(scan.file_meta, "MediaStorageSOPClassUID")
    instances = [
        item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=uid)
        for uid in dict.fromkeys(instance_uid(each) for each in source.slices)
    ]
    series_uid = source.series_uid or generate_uid()
    seg.ReferencedSeriesSequence = [item(SeriesInstanceUID=series_uid, ReferencedInstanceSequence=instances)]
    is_multi_frame = (number(scan, "NumberOfFrames") or 1) > 1
    of_slices = [_slice_groups(each, sop_class, is_multi_frame, is_placed) for each in source.slices]
    seg.PerFrameFunctionalGroupsSequence = [
        item(
            FrameContentSequence=[item(DimensionIndexValues=[segment + 1, depth + 1][: 1 + is_placed])],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=segment + 1)],
            **of_slices[depth],
        )
        for segment, depth in frames
    ]
    return seg


def source_header(path: Path) -> Dataset:
    """Return the attributes of a source image, without its pixels."""
    with limits.decoding(path):
        return open_dataset(path, stop_before_pixels=True)


def _new_seg(scan: Dataset) -> Dataset:
    seg, is_lossy = new_object(scan, SegmentationStorage, "SEG"), value(scan, "LossyImageCompression") == "01"
    seg.update(
        item(
            ContentDate=seg.InstanceCreationDate,
            ContentTime=seg.InstanceCreationTime,
            ContentLabel="SEGMENTATION",
            ContentCreatorName="",
            ImageType=["DERIVED", "PRIMARY"],
            SegmentationType="BINARY",
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            PixelRepresentation=0,
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            LossyImageCompression="01" if is_lossy else "00",  # also if derived (C.8.20.2.2)
        )
    )
    return seg


def new_object(scan: Dataset, sop_class: str, modality: str) -> Dataset:
    """Return a new DICOM object in a series of its own, in the study of the slice `scan`."""
    now = datetime.now()
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",  # UTF-8
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(),
        StudyInstanceUID=value(scan, "StudyInstanceUID") or generate_uid(),
        SeriesInstanceUID=generate_uid(),
        SeriesNumber=1000 + int(number(scan, "SeriesNumber") or 0) % 1000,
        SeriesDescription=f"{MAKER} segmentation",
        InstanceNumber=1,
        Modality=modality,
        Manufacturer=MAKER,
        ManufacturerModelName=MAKER,
        DeviceSerialNumber="0",
        SoftwareVersions=version("unetkit"),
        InstanceCreationDate=f"{now:%Y%m%d}",
        InstanceCreationTime=f"{now:%H%M%S}",
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    copy_patient_and_study(scan, dataset)
    return dataset


def _add_dimensions(seg: Dataset, is_placed: bool) -> None:
    uid = generate_uid()
    dimensions = [("ReferencedSegmentNumber", "SegmentIdentificationSequence")]
    if is_placed:
        dimensions.append(("ImagePositionPatient", "PlanePositionSequence"))
    seg.DimensionOrganizationSequence = [item(DimensionOrganizationUID=uid)]
    seg.DimensionIndexSequence = [
        item(
            DimensionOrganizationUID=uid, DimensionIndexPointer=Tag(index), FunctionalGroupPointer=Tag(group)
        )
        for index, group in dimensions
    ]


def _shared_groups(mask: Image, source: DicomHeader, scan: Dataset) -> Dataset:
    shared = Dataset()
    if not source.pixel_spacing_yx:
        return shared
    measures = item(PixelSpacing=_decimals(source.pixel_spacing_yx))
    shared.PixelMeasuresSequence = [measures]
    gap_mm = mask.spacing[0] if mask.spacing and mask.spatial_dims == 3 else None
    if gap_mm and source.slice_origins is None:
        (measures.SpacingBetweenSlices,) = _decimals([gap_mm])
    if mask.affine is not None:
        groups = (first_item(scan, f"{each}FunctionalGroupsSequence") for each in ("PerFrame", "Shared"))
        stated = number(FrameAttributes(scan, *groups).group("PixelMeasuresSequence"), "SliceThickness")
        # A SEG with positions must state a thickness (C.7.6.16.2.1), although its source need not.
        (measures.SliceThickness,) = _decimals([abs(stated or 0) or gap_mm or 1])
        directions = _decimals(source.slices[0].frame.orientation or ())
        shared.PlaneOrientationSequence = [item(ImageOrientationPatient=directions)]
    return shared


def _slice_groups(
    source: SourceFrame, sop_class: str, is_multi_frame: bool, is_placed: bool
) -> dict[str, Any]:
    """Return the functional groups that all frames on one slice have in common."""
    reference = item(
        ReferencedSOPClassUID=sop_class,
        ReferencedSOPInstanceUID=instance_uid(source),
        PurposeOfReferenceCodeSequence=code("121322", "DCM", "Source image for image processing operation"),
        SpatialLocationsPreserved="YES",
    )
    if is_multi_frame:
        reference.ReferencedFrameNumber = source.frame.index + 1
    derivation = item(
        SourceImageSequence=[reference], DerivationCodeSequence=code("113076", "DCM", "Segmentation")
    )
    groups = {"DerivationImageSequence": [derivation]}
    if is_placed:
        groups["PlanePositionSequence"] = [item(ImagePositionPatient=_decimals(source.frame.position or ()))]
    return groups


def instance_uid(source: SourceFrame) -> str:
    """Return the UID of a frame's file. A file that lacks one gets the same new UID every time."""
    return source.instance_uid or generate_uid(entropy_srcs=[ascii(source.path)])


def _decimals(values: Sequence[float]) -> list[str]:
    """A Decimal String has at most 16 characters."""
    return [format_number_as_ds(float(each)) for each in values]
