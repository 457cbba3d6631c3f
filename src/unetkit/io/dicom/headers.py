"""The part of a DICOM file's header that unetkit needs, read once."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    RTDoseStorage,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
)

from unetkit.findings import Finding
from unetkit.io import limits
from unetkit.io.dicom.attributes import FrameAttributes, first_item, number, open_dataset, value, values
from unetkit.io.dicom.frames import Frame, describe_frames, stated_slice_gap

VARIANT_KEYWORDS = (
    "EchoNumbers",
    "EchoTime",
    "ImageType",
    "TemporalPositionIdentifier",
    "DiffusionBValue",
    "AcquisitionNumber",
    "TriggerTime",
)
"""These attributes may tell apart the stacks of one series that cover the same positions."""
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"


class WholeFile(NamedTuple):
    """A multi-frame file of which only some frames are read."""

    frame_count: int
    dataset: Callable[[], Dataset]
    """This parses the file once for all of its frames."""


@dataclass(frozen=True, slots=True)
class DicomFile:
    """A file that holds pixels."""

    path: Path
    instance_uid: str
    series_uid: str
    series_number: float | None
    frame_of_reference_uid: str | None
    patient_id: str | None
    modality: str | None
    shape_yx: tuple[int, int]
    samples: int
    photometric: str
    bits_stored: int
    slice_gap_mm: float | None
    """The gap that the header states. The positions of the slices overrule it."""
    is_localizer: bool
    is_screenshot: bool
    is_dose: bool
    is_segmentation: bool
    is_enhanced: bool
    """Whether functional groups describe the frames."""
    has_modality_lut: bool
    padding: tuple[float, float] | None
    """The lowest and the highest stored value that mean "outside the image"."""
    variant: tuple[str, ...]
    plain_pixels: tuple[int, np.dtype] | None
    """The offset and the type of uncompressed grey values, which can be read without pydicom."""
    frames: tuple[Frame, ...]
    unsupported: Finding | None
    """The reason why unetkit cannot make an image of this valid file."""
    whole: WholeFile | None = None
    """This is set if `frames` are only some of the file's frames."""


@dataclass(frozen=True, slots=True)
class OtherObject:
    """A valid file that is no image, such as a directory, a report or a structure set."""

    path: Path
    kind: str
    """The name of its SOP class, such as "RT Structure Set"."""


def read_header(path: Path) -> DicomFile | OtherObject:
    """Describe the file at `path` without reading its pixels. A damaged file raises `UnetkitError`."""
    with limits.decoding(path), path.open("rb") as file:
        dataset = open_dataset(file, stop_before_pixels=True, defer_size=4096)
        header_bytes, after_header = file.tell(), file.read(12)
        syntax = value(dataset.file_meta, "TransferSyntaxUID")
        if not (after_header or (syntax == DeflatedExplicitVRLittleEndian and value(dataset, "Rows"))):
            return _other_object(path, dataset)
        if after_header:
            limits.check_metadata(path, header_bytes)
        return _dicom_file(path, dataset, _plain_pixels(dataset, syntax, header_bytes, after_header))


def _other_object(path: Path, dataset: Dataset) -> OtherObject:
    """Describe a file without pixel data. If its class must have them, the file was cut short."""
    kind = UID(value(dataset, "SOPClassUID") or value(dataset.file_meta, "MediaStorageSOPClassUID", ""))
    if value(dataset, "PixelDataProviderURL"):
        return OtherObject(path, "link to pixels on a server")
    if kind.type == "SOP Class":
        if "Image Storage" not in kind.name and kind != SegmentationStorage:
            return OtherObject(path, kind.name.replace(" Storage", ""))
    elif "SeriesInstanceUID" in dataset and "PhotometricInterpretation" not in dataset:
        return OtherObject(path, "a vendor's own class")
    raise limits.damaged(path, "it has no DICOM pixel data")


def _dicom_file(path: Path, dataset: Dataset, plain_pixels: tuple[int, np.dtype] | None) -> DicomFile:
    shape_yx = (value(dataset, "Rows", 0), value(dataset, "Columns", 0))
    count = int(value(dataset, "NumberOfFrames") or 1)
    is_segmentation = value(dataset, "SegmentationType") is not None
    samples, sop_class = value(dataset, "SamplesPerPixel", 1), value(dataset, "SOPClassUID")
    if unsupported := _unsupported_layout(path, dataset, count):
        attributes = [FrameAttributes(dataset)]
    else:
        # A SEG repeats its grid for each segment, so its size is known only once the frames are placed.
        limits.check_size(path, shape_yx if is_segmentation else (count, *shape_yx), samples)
        attributes = _frame_attributes(path, dataset, count)
    rescale = attributes[0].group("PixelValueTransformationSequence")
    return DicomFile(
        path=path,
        instance_uid=value(dataset, "SOPInstanceUID", ""),
        series_uid=value(dataset, "SeriesInstanceUID", ""),
        series_number=number(dataset, "SeriesNumber"),
        frame_of_reference_uid=value(dataset, "FrameOfReferenceUID"),
        patient_id=str(dataset.get("PatientID") or "") or None,
        modality=value(dataset, "Modality"),
        shape_yx=shape_yx,
        samples=samples,
        photometric=value(dataset, "PhotometricInterpretation", "MONOCHROME2"),
        bits_stored=value(dataset, "BitsStored") or value(dataset, "BitsAllocated"),
        slice_gap_mm=stated_slice_gap(attributes[0]),
        is_localizer="LOCALIZER" in values(dataset, "ImageType"),
        is_screenshot=sop_class == SecondaryCaptureImageStorage,
        is_dose=sop_class == RTDoseStorage,
        is_segmentation=is_segmentation,
        is_enhanced=attributes[0].own is not None or attributes[0].shared is not None,
        has_modality_lut=bool(value(rescale, "ModalityLUTSequence")),
        padding=_padding(dataset),
        variant=tuple(str(value(dataset, keyword, "")) for keyword in VARIANT_KEYWORDS),
        plain_pixels=plain_pixels,
        frames=describe_frames(dataset, attributes),
        unsupported=unsupported,
    )


def _frame_attributes(path: Path, dataset: Dataset, count: int) -> list[FrameAttributes]:
    limits.check_complete(path, count)
    shared = first_item(dataset, "SharedFunctionalGroupsSequence")
    if not (per_frame := value(dataset, "PerFrameFunctionalGroupsSequence")):
        return [FrameAttributes(dataset, shared=shared)] * count
    if len(per_frame) != count:
        raise limits.damaged(path, f"it describes {len(per_frame)} of its {count} frames")
    return [FrameAttributes(dataset, own, shared) for own in per_frame]


def _unsupported_layout(path: Path, dataset: Dataset, count: int) -> Finding | None:
    """Mosaics and tiles would be read as a picture or as slices, and every size would be wrong."""
    if "MOSAIC" in values(dataset, "ImageType"):
        found, remedy = (
            "a Siemens mosaic, with all slices in one picture",
            "to NIfTI, for example with dcm2niix",
        )
    elif count > 1 and any(
        value(dataset, f"TotalPixelMatrix{side}", 0) > value(dataset, side, 0) for side in ("Rows", "Columns")
    ):
        found, remedy = "a slide that is stored as tiles", "to OME-TIFF or OME-Zarr"
    else:
        return None
    return Finding("unsupported_dicom", f"{path} is {found}.", f"Convert it {remedy}.", [path])


def _padding(dataset: Dataset) -> tuple[float, float] | None:
    """Return the range of Pixel Padding Value and its Range Limit (C.7.5.1.1.2)."""
    bits = value(dataset, "BitsAllocated")
    is_float = value(dataset, "PixelRepresentation") is None
    prefix = ("DoubleFloat" if bits == 64 else "Float") if is_float else ""
    if (first := number(dataset, f"{prefix}PixelPaddingValue")) is None:
        return None
    limit = number(dataset, f"{prefix}PixelPaddingRangeLimit")
    ends = [first, first if limit is None else limit]
    if not is_float:  # writers mix up the signed and the unsigned form of these 16 bits
        half = 2**15 if value(dataset, "PixelRepresentation") else 0
        ends = [(end + half) % 2**16 - half for end in ends]
    return min(ends), max(ends)


def _plain_pixels(dataset: Dataset, syntax: UID, offset: int, element: bytes) -> tuple[int, np.dtype] | None:
    bits = value(dataset, "BitsAllocated")
    if syntax not in (ExplicitVRLittleEndian, ImplicitVRLittleEndian) or bits not in (8, 16, 32):
        return None
    is_grey = value(dataset, "PhotometricInterpretation", "").startswith("MONOCHROME")
    if not (is_grey and element.startswith(_PIXEL_DATA_TAG)):
        return None
    tag_bytes = 12 if element[4:8] in (b"OW\0\0", b"OB\0\0") else 8
    (length,) = struct.unpack_from("<I", element, tag_bytes - 4)
    count = value(dataset, "Rows", 0) * value(dataset, "Columns", 0) * value(dataset, "NumberOfFrames", 1)
    if not 0 <= length - count * bits // 8 <= 1:  # pydicom deals with any unusual length
        return None
    sign = "i" if value(dataset, "PixelRepresentation") else "u"
    return offset + tag_bytes, np.dtype(f"<{sign}{bits // 8}")
