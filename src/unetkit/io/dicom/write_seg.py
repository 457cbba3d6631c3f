"""A mask as a binary DICOM SEG on the frames of its source."""

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from threading import Lock

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.dicom.headers import open_dataset
from unetkit.io.dicom.volume import DicomHeader

_MOST_FRAMES_KEPT = 2048
"""Empty frames are kept, so that the SEG alone gives the whole grid, unless there would be more frames."""
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_TISSUE = Code("85756007", "SCT", "Tissue")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_warnings_lock = Lock()  # `catch_warnings` changes the whole process


def write_seg(path: Path, mask: Image, class_names: Mapping[int, str], background: int) -> None:
    if not isinstance(mask.source, DicomHeader) or not mask.source.slices:
        raise UnetkitError(
            f"A DICOM SEG needs DICOM images to refer to, not {mask.name}. Choose another --format."
        )
    if mask.spatial_dims == 3 and mask.affine is None:
        raise UnetkitError(
            f"The frames of {mask.name} have no positions for a DICOM SEG. Use --format nifti."
        )
    segments, names = _segments(mask, class_names, background)
    limits.check_size(mask.source.path, mask.spatial_shape, len(names))
    sources, frames = _source_frames(mask.source, segments if mask.spatial_dims == 3 else segments[None])
    # Scanners' headers break small rules of the standard; what we copy from them is not ours to mend.
    with _warnings_lock, warnings.catch_warnings(action="ignore"):
        try:
            dataset = _segmentation(sources, frames, names)
        except (AttributeError, KeyError, ValueError) as error:
            raise UnetkitError(
                f"Cannot make a DICOM SEG for {mask.name}: {str(error).rstrip('.')}. Use --format nifti."
            ) from error
        dataset.save_as(path)


def _segments(mask: Image, class_names: Mapping[int, str], background: int) -> tuple[np.ndarray, list[str]]:
    """Segment numbers from 1, or one 0/1 channel each. A named class keeps its number when it is absent."""
    array = mask.array[..., 0] if mask.axes.endswith("c") and mask.channels == 1 else mask.array
    if array.ndim > mask.spatial_dims:
        if mask.channels != 3 or array.max() <= 1:
            names = list(class_names.values()) or mask.channel_names or ()
            if len(names) != mask.channels:
                names = [f"class {number + 1}" for number in range(mask.channels)]
            return (array > 0).view(np.uint8), list(names)
        array = array @ np.array([2**16, 2**8, 1], np.uint32)  # colours, as 0xRRGGBB
    present = set().union(*(np.unique(plane[plane != background]).tolist() for plane in array))
    values = [value for value in class_names if value != background] + sorted(present - set(class_names))
    names = [class_names.get(value, f"label {value}") for value in values]
    return _numbered(array, [background, *values]), names or ["empty"]  # a SEG needs one segment


def _numbered(array: np.ndarray, values: list[int]) -> np.ndarray:
    """Each value replaced by its place in the list."""
    numbers = np.argsort(values).astype(np.min_scalar_type(len(values)))
    if values == list(range(len(values))):
        return array.astype(numbers.dtype, copy=False)
    ascending = np.sort(values)
    return np.stack([numbers[np.searchsorted(ascending, plane)] for plane in array])


def _source_frames(header: DicomHeader, slices: np.ndarray) -> tuple[list[Dataset], np.ndarray]:
    """The source datasets, and the mask's slices in the order of their frames."""
    sources = [_source(path) for path in dict.fromkeys(path for path, _ in header.slices)]
    if len(sources) > 1:
        return sources, slices
    if int(sources[0].get("NumberOfFrames") or 1) != len(slices):
        raise UnetkitError(
            f"Cannot make a DICOM SEG for {header.path}: it has several frames at each position. "
            "Use --format nifti."
        )
    return sources, slices[np.argsort([frame for _, frame in header.slices])]


def _source(path: Path) -> Dataset:
    """With the attributes that anonymisers drop and highdicom asks for."""
    with limits.decoding(path):
        dataset = open_dataset(path, stop_before_pixels=True)
    for keyword in (*_MAY_BE_EMPTY, "SliceThickness"):
        if keyword not in dataset:
            setattr(dataset, keyword, None if keyword == "SliceThickness" else "")
    if "ImagePositionPatient" in dataset and not dataset.get("FrameOfReferenceUID"):
        dataset.FrameOfReferenceUID = generate_uid(entropy_srcs=[dataset.get("SeriesInstanceUID", "")])
    return dataset


def _segmentation(sources: list[Dataset], frames: np.ndarray, names: list[str]) -> Dataset:
    release = version("unetkit")
    algorithm = highdicom.AlgorithmIdentificationSequence("unetkit", _ARTIFICIAL_INTELLIGENCE, release)
    descriptions = [
        highdicom.seg.SegmentDescription(
            segment_number=number,
            segment_label=name.replace("\\", "/")[:64],  # DICOM's separator, and its limit
            segmented_property_category=_TISSUE,
            segmented_property_type=_TISSUE,
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
        )
        for number, name in enumerate(names, start=1)
    ]
    return highdicom.seg.Segmentation(
        source_images=sources,
        pixel_array=frames,
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        series_instance_uid=highdicom.UID(),
        series_number=1000 + int(sources[0].get("SeriesNumber") or 0) % 1000,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="unetkit",
        manufacturer_model_name="unetkit",
        software_versions=release,
        device_serial_number="0",
        content_label="SEGMENTATION",
        series_description="unetkit segmentation",
        specific_character_set="ISO_IR 192",
        omit_empty_frames=len(frames) * len(names) > _MOST_FRAMES_KEPT,
    )
