"""What the frames of one file are: where each lies, how its values are scaled, and when it was taken."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from pydicom import Dataset
from pydicom.uid import NuclearMedicineImageStorage

from unetkit.io.dicom.attributes import FrameAttributes, Numbers, first_item, number, numbers, value, values
from unetkit.io.dicom.calibration import CALIBRATION_GROUPS, calibration

_TIME_KEYWORDS = ("FrameTime", "FrameTimeVector", "CineRate", "TimeSliceVector", "TimeSlotVector")
_MOVING_MODALITIES = ("US", "XA", "RF", "ES", "XC")
"""The frames of a classic file of these modalities are a film, unless it states a distance between them."""
_ORDERING_ATTRIBUTES = (
    ("FrameContentSequence", "DimensionIndexValues"),
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("MRDiffusionSequence", "DiffusionBValue"),
)
"""The dimension index orders the frames of an enhanced file (C.7.6.17.1). The others serve without it."""


@dataclass(frozen=True, slots=True)
class Frame:
    """One plane of a file. Positions are in DICOM's LPS+ millimetres."""

    index: int
    position: Numbers | None
    orientation: Numbers | None
    """The direction along a row, then the direction down a column."""
    spacing_yx: Numbers | None
    is_spacing_at_detector: bool
    slope: float
    intercept: float
    segment: int | None = None
    sort_key: tuple[Numbers, ...] = ()
    """This orders the frames that share a position, or that have none."""
    time_point: float | None = None
    """Frames that show different moments differ in this number."""
    time_ms: float | None = None


def describe_frames(dataset: Dataset, attributes: list[FrameAttributes]) -> tuple[Frame, ...]:
    """Return the frames of a file in stored order, given the attributes of each."""
    first = _frame(attributes[0], 0, None)
    frames = [first, *(_frame(each, index, first) for index, each in enumerate(attributes[1:], start=1))]
    if attributes[0].own is not None:
        # Parsing the further groups takes long, and frames that each have their own position need none.
        places = {tuple(round(mm, 2) for mm in frame.position or ()) for frame in frames}
        if first.segment or (first.orientation and len(places) == len(frames)):
            return tuple(frames)
        return tuple(map(_with_order_and_time, frames, attributes))
    if _is_nuclear_medicine(dataset):
        frames = _nuclear_medicine_frames(dataset, frames)
    if len(frames) == 1:
        return tuple(frames)
    if offsets := numbers(dataset, "GridFrameOffsetVector", len(frames)):  # a dose grid (C.8.8.3.2)
        frames = [_moved(frame, offset - offsets[0]) for frame, offset in zip(frames, offsets, strict=True)]
    if _is_film(dataset):
        times = _film_times_ms(dataset, len(frames)) or (None,) * len(frames)
        frames = [
            replace(frame, time_point=frame.time_point or frame.index, time_ms=time_ms)
            for frame, time_ms in zip(frames, times, strict=True)
        ]
    return tuple(frames)


def stated_slice_gap(frame: FrameAttributes) -> float | None:
    """Return the millimetres between slices as the header states them, or None if frames are no slices."""
    if _is_nuclear_medicine(frame.dataset) and not _is_reconstructed(frame.dataset):
        return None  # these frames are views from different detectors, angles or energy windows
    measures = frame.group("PixelMeasuresSequence")
    return abs(number(measures, "SpacingBetweenSlices") or number(measures, "SliceThickness") or 0) or None


def _frame(frame: FrameAttributes, index: int, first: Frame | None) -> Frame:
    """Describe a frame. What it does not state for itself is the same as in the file's `first` frame."""
    if first and not frame.has_own(*CALIBRATION_GROUPS):
        spacing, is_at_detector = first.spacing_yx, first.is_spacing_at_detector
    else:
        spacing, is_at_detector = calibration(frame)
    if first and not frame.has_own("PixelValueTransformationSequence"):
        slope, intercept = first.slope, first.intercept
    else:
        slope, intercept = _rescale(frame.group("PixelValueTransformationSequence"))
    if first and not frame.has_own("PlaneOrientationSequence"):
        orientation = first.orientation
    else:
        orientation = _orientation(frame.group("PlaneOrientationSequence"))
    position = numbers(frame.group("PlanePositionSequence"), "ImagePositionPatient", 3)
    segment = value(frame.group("SegmentIdentificationSequence"), "ReferencedSegmentNumber")
    return Frame(index, position, orientation, spacing, is_at_detector, slope, intercept, segment)


def _rescale(dataset: Dataset) -> tuple[float, float]:
    if value(dataset, "ModalityLUTSequence"):  # the table takes the place of slope and intercept (C.11.1)
        return 1.0, 0.0
    slope = value(dataset, "RescaleSlope") or value(dataset, "DoseGridScaling") or 1
    return float(slope), float(value(dataset, "RescaleIntercept", 0))


def _orientation(dataset: Dataset) -> Numbers | None:
    """Anonymisers and screen captures leave directions that span no plane, such as zeros."""
    if not (directions := numbers(dataset, "ImageOrientationPatient", 6)):
        return None
    a, b, c, d, e, f = directions
    return directions if abs(b * f - c * e) + abs(c * d - a * f) + abs(a * e - b * d) > 1e-3 else None


def _with_order_and_time(described: Frame, frame: FrameAttributes) -> Frame:
    key = tuple(numbers(frame.group(group), keyword) or () for group, keyword in _ORDERING_ATTRIBUTES)
    time_ms = number(frame.group("CardiacSynchronizationSequence"), "NominalCardiacTriggerDelayTime")
    if (
        offset_s := number(frame.group("TemporalPositionSequence"), "TemporalPositionTimeOffset")
    ) is not None:
        time_ms = offset_s * 1000
    time_index = number(frame.group("FrameContentSequence"), "TemporalPositionIndex")
    # A cine MR often has one temporal position, and tells its phases apart by the trigger delay alone.
    time_point = (time_index or 0) + (time_ms or 0)
    if value(frame.dataset, "Modality") in ("XA", "RF"):
        time_point = described.index
    return replace(described, sort_key=key, time_point=time_point, time_ms=time_ms)


def _is_nuclear_medicine(dataset: Dataset) -> bool:
    return bool(value(dataset, "SOPClassUID") == NuclearMedicineImageStorage)


def _is_reconstructed(dataset: Dataset) -> bool:
    return any(word in ("RECON TOMO", "RECON GATED TOMO") for word in values(dataset, "ImageType"))


def _nuclear_medicine_frames(dataset: Dataset, frames: list[Frame]) -> list[Frame]:
    """Place the slices of a SPECT volume.

    The detector's item holds the first slice's position (C.8.4.11). The others follow along the normal,
    or against it if Spacing Between Slices is negative (C.8.4.15).
    """
    detector, gap = (
        first_item(dataset, "DetectorInformationSequence"),
        number(dataset, "SpacingBetweenSlices"),
    )
    if not (_is_reconstructed(dataset) and gap):
        return frames
    count, first = len(frames), frames[0]
    if detector is not None and (position := numbers(detector, "ImagePositionPatient", 3)):
        first = replace(first, position=position, orientation=_orientation(detector))
    slices = numbers(dataset, "SliceVector", count) or range(1, count + 1)
    intervals, slots = (
        numbers(dataset, keyword, count) or (1.0,) * count
        for keyword in ("RRIntervalVector", "TimeSlotVector")
    )
    return [
        replace(
            _moved(first, (slices[index] - 1) * gap),
            index=index,
            sort_key=((intervals[index], slots[index], slices[index]),),
            time_point=slots[index],
        )
        for index in range(count)
    ]


def _moved(frame: Frame, along_normal_mm: float) -> Frame:
    if not (frame.position and frame.orientation):
        return frame
    normal = np.cross(frame.orientation[:3], frame.orientation[3:])
    return replace(frame, position=tuple((frame.position + along_normal_mm * normal).tolist()))


def _is_film(dataset: Dataset) -> bool:
    if any(value(dataset, keyword) for keyword in _TIME_KEYWORDS):
        return True
    return value(dataset, "Modality") in _MOVING_MODALITIES and not number(dataset, "SpacingBetweenSlices")


def _film_times_ms(dataset: Dataset, count: int) -> Numbers | None:
    """Frame Time Vector holds each frame's delay after the one before it (C.7.6.5.1.2)."""
    if delays := numbers(dataset, "FrameTimeVector", count):
        return tuple(accumulate(delays))
    rate = number(dataset, "CineRate")
    step = number(dataset, "FrameTime") or (1000 / rate if rate else None)
    return tuple(step * index for index in range(count)) if step else None
