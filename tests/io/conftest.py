"""DICOM files made with pydicom alone, as a scanner would write them."""

import dicom_files
import pytest


@pytest.fixture(scope="session")
def dicom_slice():
    return dicom_files.new_slice


@pytest.fixture(scope="session")
def write_series():
    return dicom_files.write_series
