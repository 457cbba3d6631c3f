"""DICOM files made with pydicom alone, as a scanner would write them."""

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid


def _slice(pixels, position, series=1, **attributes):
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


def _series(folder, volume, positions=None, prefix="IM", edit=None, **attributes):
    """Files have no suffix, shuffled names and equal instance numbers. Returns them in the volume's order."""
    folder.mkdir(parents=True, exist_ok=True)
    if positions is None:
        positions = [(-10, 20, 30 + 2 * index) for index in range(len(volume))]
    paths = [folder / f"{prefix}{number}" for number in np.random.default_rng(1).permutation(len(volume))]
    for index, (pixels, position, path) in enumerate(zip(volume, positions, paths, strict=True)):
        dataset = _slice(pixels, position, **attributes)
        if edit:
            edit(dataset, index)
        dataset.save_as(path, enforce_file_format=True)
    return paths


@pytest.fixture(scope="session")
def dicom_slice():
    return _slice


@pytest.fixture(scope="session")
def write_series():
    return _series
