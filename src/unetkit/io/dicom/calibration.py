"""The size of a pixel in the patient, which each modality states in its own way."""

import math
from typing import NamedTuple

from pydicom import Dataset

from unetkit.io.dicom.attributes import FrameAttributes, Numbers, number, numbers, value

CALIBRATION_GROUPS = (
    "PixelMeasuresSequence",
    "FramePixelDataPropertiesSequence",
    "ProjectionPixelCalibrationSequence",
)
"""These functional groups decide the pixel size."""
_TISSUE_2D, _M_MODE, _SPECTRAL = 1, 2, 3  # Region Spatial Format
_CENTIMETRES = 3  # Physical Units
_MAGNIFICATION_VIEW = ("399163009", "R-102D6")  # the SNOMED CT code, and the older SNOMED RT code
_CROSS_SECTIONAL = ("CT", "MR", "PT", "SEG")
_FAR_FROM_DETECTOR = ("XA", "RF")


class Calibration(NamedTuple):
    spacing_yx: Numbers | None
    """The millimetres between rows and between columns, or None if they cannot be known."""
    is_at_detector: bool = False
    """Whether this is the size at an X-ray detector, because the file does not state the magnification."""


def calibration(frame: FrameAttributes) -> Calibration:
    """Return the pixel size of one frame."""
    dataset = frame.dataset
    stated = _spacing(frame.group("PixelMeasuresSequence"), "PixelSpacing")
    if value(dataset, "Modality") in _CROSS_SECTIONAL:
        return Calibration(stated)
    regions = value(dataset, "SequenceOfUltrasoundRegions", ())
    if any(value(region, "RegionSpatialFormat") in (_TISSUE_2D, _M_MODE, _SPECTRAL) for region in regions):
        return Calibration(_ultrasound_spacing(dataset, regions))
    detector = _spacing(frame.group("FramePixelDataPropertiesSequence"), "ImagerPixelSpacing")
    # A Pixel Spacing that was not corrected for magnification repeats the detector's (10.7.1.1).
    if not detector or (stated and not _are_close(stated, detector)):
        return Calibration(stated)
    if stated and value(dataset, "PixelSpacingCalibrationType"):
        return Calibration(stated)
    return _projection_calibration(frame, detector)


def _projection_calibration(frame: FrameAttributes, detector: Numbers) -> Calibration:
    """X-rays spread out from their source, so anatomy is smaller than its shadow (C.8.11.5)."""
    dataset, projection = frame.dataset, frame.group("ProjectionPixelCalibrationSequence")
    if in_patient := _spacing(projection, "ObjectPixelSpacingInCenterOfBeam"):
        return Calibration(in_patient)
    factor = number(dataset, "EstimatedRadiographicMagnificationFactor")
    to_detector, to_patient = (number(dataset, f"DistanceSourceTo{end}") for end in ("Detector", "Patient"))
    if not factor and to_detector and to_patient and to_patient < to_detector < 10 * to_patient:
        factor = to_detector / to_patient
    if factor and factor >= 1:
        return Calibration(tuple(step / factor for step in detector))
    if value(dataset, "Modality") in _FAR_FROM_DETECTOR or _is_magnification_view(dataset):
        return Calibration(None)
    return Calibration(detector, is_at_detector=True)


def _is_magnification_view(dataset: Dataset) -> bool:
    return any(
        value(modifier, "CodeValue") in _MAGNIFICATION_VIEW
        for view in value(dataset, "ViewCodeSequence", ())
        for modifier in value(view, "ViewModifierCodeSequence", ())
    )


def _ultrasound_spacing(dataset: Dataset, regions: list[Dataset]) -> Numbers | None:
    """Each region has its own scale (C.8.5.5), so the picture has one only if its regions agree."""
    formats = [value(region, "RegionSpatialFormat") for region in regions]
    if _M_MODE in formats or _SPECTRAL in formats:  # one axis of these is time
        return None
    first, *others = (
        _region_spacing(dataset, region)
        for region, spatial_format in zip(regions, formats, strict=True)
        if spatial_format == _TISSUE_2D
    )
    return first if first and all(other and _are_close(first, other) for other in others) else None


def _region_spacing(dataset: Dataset, region: Dataset) -> Numbers | None:
    spacing = []
    for axis, size in (("Y", "Rows"), ("X", "Columns")):
        step_cm = number(region, f"PhysicalDelta{axis}")
        # A region that does not fit shows that the picture was resized after it was calibrated.
        fits = value(region, f"RegionLocationMax{axis}1", 0) <= value(dataset, size, 0)
        if not (step_cm and fits and value(region, f"PhysicalUnits{axis}Direction") == _CENTIMETRES):
            return None
        spacing.append(abs(step_cm) * 10)
    return tuple(spacing)


def _spacing(dataset: Dataset, keyword: str) -> Numbers | None:
    spacing = numbers(dataset, keyword, 2)
    return spacing if spacing and min(spacing) > 0 else None


def _are_close(first: Numbers, second: Numbers) -> bool:
    return all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(first, second, strict=True))
