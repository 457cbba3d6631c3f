"""Helpers for making DICOM files, and the sample files that pydicom installs."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

# pydicom's own function for finding these would download the ones that its wheel lacks.
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
AXIAL = [1, 0, 0, 0, 1, 0]
NO_GEOMETRY = {"PixelSpacing": None, "ImageOrientationPatient": None, "FrameOfReferenceUID": None}


def new_slice(pixels, position, series=1, **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    colours = "RGB" if pixels.ndim > 2 and pixels.shape[-1] == 3 else "MONOCHROME2"
    dataset.set_pixel_data(pixels, colours, 8 * pixels.itemsize, generate_instance_uid=False)
    defaults = {
        "SOPClassUID": CTImageStorage,
        "SOPInstanceUID": generate_uid(entropy_srcs=[repr((series, position, attributes))]),
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": f"1.2.3.{series}",
        "FrameOfReferenceUID": f"1.2.4.{series}",
        "SeriesNumber": series,
        "InstanceNumber": 1,
        "Modality": "CT",
        "PatientID": "patient 7",
        "ImagePositionPatient": None if position is None else [f"{each:.5f}" for each in position],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.5, 0.75],
        "SliceThickness": 1,
    }
    for keyword, value in (defaults | attributes).items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def write_series(folder, volume, positions=None, prefix="IM", edit=None, **attributes):
    """Files have no suffix, shuffled names and equal instance numbers. Returns them in the volume's order."""
    folder.mkdir(parents=True, exist_ok=True)
    if positions is None:
        positions = [(-10, 20, 30 + 2 * index) for index in range(len(volume))]
    paths = [folder / f"{prefix}{number}" for number in np.random.default_rng(1).permutation(len(volume))]
    for index, (pixels, position, path) in enumerate(zip(volume, positions, paths, strict=True)):
        dataset = new_slice(pixels, position, **attributes)
        if edit:
            edit(dataset, index)
        dataset.save_as(path, enforce_file_format=True)
    return paths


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
