"""The little that we need of a DICOM file's header, read once."""

import struct
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.tag import Tag
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    SecondaryCaptureImageStorage,
)

from unetkit.geometry.image import known_spacing
from unetkit.io import limits

Numbers = tuple[float, ...]

VARIANT_KEYWORDS = (
    "EchoNumbers",
    "EchoTime",
    "ImageType",
    "TemporalPositionIdentifier",
    "DiffusionBValue",
    "AcquisitionNumber",
    "TriggerTime",
)
"""What may tell apart the stacks of one series that cover the same positions."""
_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_tag = lru_cache(Tag)


@dataclass(frozen=True, slots=True)
class Frame:
    """One plane of a file, in DICOM's LPS+ millimetres."""

    index: int
    position: Numbers | None
    orientation: Numbers | None
    """The direction along a row, then the direction down a column."""
    spacing_yx: Numbers | None
    slope: float
    intercept: float
    segment: int | None


@dataclass(frozen=True, slots=True)
class DicomFile:
    path: Path
    series_uid: str
    series_number: int | None
    frame_of_reference_uid: str | None
    patient_id: str | None
    modality: str | None
    shape_yx: tuple[int, int]
    samples: int
    photometric: str
    bits_stored: int
    slice_gap_mm: float | None
    """As the header states it. Positions, where there are any, overrule it."""
    is_localizer: bool
    is_screenshot: bool
    is_segmentation: bool
    has_modality_table: bool
    variant: tuple[str, ...]
    plain_pixels: tuple[int, np.dtype] | None
    """Offset and type of grey values that lie in the file just as in memory."""
    frames: tuple[Frame, ...]


def open_dataset(file: Path | BinaryIO, **options: Any) -> pydicom.Dataset:
    """Old files have no preamble or meta header, and are implicit little-endian."""
    dataset = pydicom.dcmread(file, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def read_header(path: Path) -> DicomFile | None:
    """None for a sound file that is no image, such as a directory, a report or a structure set."""
    with limits.decoding(path), path.open("rb") as file:
        dataset = open_dataset(file, stop_before_pixels=True, defer_size=4096)
        header_bytes, after_header = file.tell(), file.read(12)
        syntax = value(dataset.file_meta, "TransferSyntaxUID")
        kind = UID(value(dataset, "SOPClassUID") or value(dataset.file_meta, "MediaStorageSOPClassUID", ""))
        if not (after_header or (syntax == DeflatedExplicitVRLittleEndian and value(dataset, "Rows"))):
            if _is_other_object(kind, dataset):
                return None
            raise limits.damaged(path, "it has no DICOM pixel data")
        if after_header:
            limits.check_metadata(path, header_bytes)
        return _described(path, dataset, _plain_pixels(dataset, syntax, header_bytes, after_header))


def _is_other_object(kind: UID, dataset: pydicom.Dataset) -> bool:
    if kind.type == "SOP Class":
        return not any(word in kind.name for word in ("Image Storage", "Segmentation Storage"))
    return "SeriesInstanceUID" in dataset and "Rows" not in dataset  # a vendor's own class


def _described(path: Path, dataset: pydicom.Dataset, plain_pixels: tuple[int, np.dtype] | None) -> DicomFile:
    shape_yx = (value(dataset, "Rows", 0), value(dataset, "Columns", 0))
    count = int(value(dataset, "NumberOfFrames") or 1)
    is_segmentation = value(dataset, "SegmentationType") is not None
    samples = value(dataset, "SamplesPerPixel", 1)
    # A SEG repeats its grid for each segment, so its size is known only once the frames are placed.
    limits.check_size(path, shape_yx if is_segmentation else (count, *shape_yx), samples)
    limits.check_complete(path, count)
    shared = _first(dataset, "SharedFunctionalGroupsSequence")
    per_frame = value(dataset, "PerFrameFunctionalGroupsSequence") or [None] * count
    if len(per_frame) != count:
        raise limits.damaged(path, f"it describes {len(per_frame)} of its {count} frames")
    measures = _group(dataset, (per_frame[0], shared), "PixelMeasuresSequence")
    gap = known_spacing(value(measures, "SpacingBetweenSlices") or value(measures, "SliceThickness"))
    return DicomFile(
        path=path,
        series_uid=value(dataset, "SeriesInstanceUID", ""),
        series_number=value(dataset, "SeriesNumber"),
        frame_of_reference_uid=value(dataset, "FrameOfReferenceUID"),
        patient_id=str(dataset.get("PatientID") or "") or None,
        modality=value(dataset, "Modality"),
        shape_yx=shape_yx,
        samples=samples,
        photometric=value(dataset, "PhotometricInterpretation", "MONOCHROME2"),
        bits_stored=value(dataset, "BitsStored") or value(dataset, "BitsAllocated"),
        slice_gap_mm=gap[0] if gap else None,
        is_localizer="LOCALIZER" in value(dataset, "ImageType", ""),
        is_screenshot=value(dataset, "SOPClassUID") == SecondaryCaptureImageStorage,
        is_segmentation=is_segmentation,
        has_modality_table=bool(value(dataset, "ModalityLUTSequence")),
        variant=tuple(_text(dataset, keyword) for keyword in VARIANT_KEYWORDS),
        plain_pixels=plain_pixels,
        frames=tuple(_frame(dataset, (own, shared), index) for index, own in enumerate(per_frame)),
    )


def _frame(dataset: pydicom.Dataset, groups: tuple[Any, Any], index: int) -> Frame:
    measures = _group(dataset, groups, "PixelMeasuresSequence")
    spacing = _numbers(measures, "PixelSpacing", 2) or _numbers(measures, "ImagerPixelSpacing", 2)
    rescale = _group(dataset, groups, "PixelValueTransformationSequence")
    directions = _group(dataset, groups, "PlaneOrientationSequence")
    return Frame(
        index=index,
        position=_numbers(_group(dataset, groups, "PlanePositionSequence"), "ImagePositionPatient", 3),
        orientation=_numbers(directions, "ImageOrientationPatient", 6),
        spacing_yx=spacing if spacing and min(spacing) > 0 else None,
        slope=float(value(rescale, "RescaleSlope") or 1),
        intercept=float(value(rescale, "RescaleIntercept", 0)),
        segment=value(_group(dataset, groups, "SegmentIdentificationSequence"), "ReferencedSegmentNumber"),
    )


def _plain_pixels(
    dataset: pydicom.Dataset, syntax: UID, offset: int, element: bytes
) -> tuple[int, np.dtype] | None:
    bits = value(dataset, "BitsAllocated")
    if syntax not in (ExplicitVRLittleEndian, ImplicitVRLittleEndian) or bits not in (8, 16, 32):
        return None
    is_grey = value(dataset, "PhotometricInterpretation", "").startswith("MONOCHROME")
    if not (is_grey and element.startswith(_PIXEL_DATA)):
        return None
    tag_bytes = 12 if element[4:8] in (b"OW\0\0", b"OB\0\0") else 8
    (length,) = struct.unpack_from("<I", element, tag_bytes - 4)
    count = value(dataset, "Rows", 0) * value(dataset, "Columns", 0) * value(dataset, "NumberOfFrames", 1)
    if not 0 <= length - count * bits // 8 <= 1:  # anything odd is left to pydicom
        return None
    return offset + tag_bytes, np.dtype(
        f"<{'i' if value(dataset, 'PixelRepresentation') else 'u'}{bits // 8}"
    )


def _group(dataset: pydicom.Dataset, groups: tuple[Any, Any], keyword: str) -> pydicom.Dataset:
    """An enhanced file keeps in a frame's own or in the shared groups what a classic one has at the top."""
    for group in groups:
        if group is not None and (item := _first(group, keyword)) is not None:
            return item
    return dataset


def _first(dataset: pydicom.Dataset, keyword: str) -> pydicom.Dataset | None:
    items = value(dataset, keyword)
    return items[0] if items else None


def _numbers(dataset: pydicom.Dataset, keyword: str, count: int) -> Numbers | None:
    values = value(dataset, keyword)
    return tuple(map(float, values)) if isinstance(values, tuple) and len(values) == count else None


def _text(dataset: pydicom.Dataset, keyword: str) -> str:
    return str(value(dataset, keyword, ""))


def value(dataset: pydicom.Dataset, keyword: str, default: Any = None) -> Any:
    """A number, code, UID or sequence; `default` if it is absent or empty. Not for free text."""
    tag = _tag(keyword)
    if tag not in dataset.keys():  # noqa: SIM118 (`in dataset` parses the tag again)
        return default
    element = dataset.get_item(tag, keep_deferred=True)
    if isinstance(element, RawDataElement) and element.value and not keyword.endswith("Sequence"):
        found = _parsed(element._replace(value_tell=0))
    else:
        found = _frozen(dataset[tag])
    return default if found is None or found == "" else found


@lru_cache(maxsize=1024)
def _parsed(element: RawDataElement) -> Any:
    """Parsing values is most of the cost of a header, and the slices of a series share nearly all."""
    return _frozen(convert_raw_data_element(element))


def _frozen(element: pydicom.DataElement) -> Any:
    return tuple(element.value) if element.VM > 1 and element.VR != "SQ" else element.value
