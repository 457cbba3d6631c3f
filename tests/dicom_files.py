"""Helpers for making DICOM files, and the sample files that pydicom installs."""

from pathlib import Path

import pydicom
from pydicom import Dataset, uid

# pydicom's own function for finding these would download the ones that its wheel lacks.
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
AXIAL = [1, 0, 0, 0, 1, 0]
NO_GEOMETRY = {"PixelSpacing": None, "ImageOrientationPatient": None, "FrameOfReferenceUID": None}


def item(**attributes):
    """Return a sequence with one item."""
    dataset = Dataset()
    dataset.update(attributes)
    return [dataset]


def saved(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def enhanced_mr(dicom_slice, frames, depths, groups=None, **attributes):
    """Return an enhanced file whose frames lie at `depths` mm, each with its further functional groups."""
    attributes |= {"SOPClassUID": uid.EnhancedMRImageStorage, "Modality": "MR", "SliceThickness": None}
    dataset = dicom_slice(frames, None, PixelSpacing=None, ImageOrientationPatient=None, **attributes)
    dataset.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.75], SliceThickness=8),
        PlaneOrientationSequence=item(ImageOrientationPatient=AXIAL),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, depth]), **own)[0]
        for depth, own in zip(depths, groups or [{}] * len(depths), strict=True)
    ]
    return dataset


def radiograph(dicom_slice, pixels, **attributes):
    usual = {"SOPClassUID": uid.DigitalXRayImageStorageForPresentation, "Modality": "DX"}
    return dicom_slice(pixels, None, **(NO_GEOMETRY | usual | attributes))


def spect(dicom_slice, frames, gap_mm, kind="RECON TOMO", **attributes):
    return dicom_slice(
        frames,
        None,
        SOPClassUID=uid.NuclearMedicineImageStorage,
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", kind, "EMISSION"],
        ImageOrientationPatient=None,
        SpacingBetweenSlices=gap_mm,
        DetectorInformationSequence=item(ImagePositionPatient=[-20, 5, 100], ImageOrientationPatient=AXIAL),
        **attributes,
    )
