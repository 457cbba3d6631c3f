"""The formats' own test files, against the values that their own libraries give."""

import ast
import csv

import numpy as np
import pytest
import SimpleITK as sitk

from unetkit import io

AIR_HU = -1024
PADDED_CT = {"ct_ge_tilt_uneven": -1500, "693_J2KR.dcm": -3024}  # their Pixel Padding Value, in HU


@pytest.fixture
def formats(shared_data):
    return shared_data / "formats"


def test_every_file_reads_to_its_listed_values(formats):
    with (formats / "INDEX.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 24
    for row in rows:
        reader = io.read_mask if "palette" in row["special"] else io.read
        image, shape = reader(formats / row["file"]), ast.literal_eval(row["shape"])
        assert image.array.shape == (shape[:2] if "alpha" in row["special"] else shape), row["file"]
        extremes = (image.array.min(), image.array.max())
        lowest = AIR_HU if row["file"] in PADDED_CT else float(row["min"])
        assert extremes == pytest.approx((lowest, float(row["max"])), abs=1e-4), row["file"]
        if not row["spacing"]:
            assert image.spacing is None, row["file"]
            continue
        listed = ast.literal_eval(row["spacing"])[:3]
        ours = image.spacing[::-1] if "x,y,z" in row["reader"] else image.spacing[-len(listed) :]
        assert ours == pytest.approx(listed, abs=1e-4), row["file"]


@pytest.mark.parametrize(
    "name", ["693_J2KR.dcm", "JPEG-LL.dcm", "MR_small_RLE.dcm", "CT_small.dcm", "RG3_J2KI.dcm"]
)
def test_dicom_values_are_simpleitks(formats, name):
    expected = sitk.GetArrayFromImage(sitk.ReadImage(formats / name))[0]
    if name in PADDED_CT:
        expected[expected == PADDED_CT[name]] = AIR_HU
    np.testing.assert_allclose(io.read(formats / name).array, expected, atol=1 if "J2KI" in name else 0)


def test_one_scan_in_two_orientations_is_one_canonical_array(formats):
    ras, pil = (io.read(formats / name) for name in ("RAS.nii.gz", "PIL.nii.gz"))
    np.testing.assert_array_equal(io.to_canonical(ras.array, ras), io.to_canonical(pil.array, pil))
    np.testing.assert_array_equal(io.read_mask(formats / "PIL.nii.gz", like=ras).array, ras.array)


@pytest.mark.parametrize(
    "name", ["ct_ge_tilt_uneven", "eCT_Supplemental.dcm", "693_J2KR.dcm", "JPEG-LL.dcm", "RG3_J2KI.dcm"]
)
def test_a_seg_of_a_real_scan_comes_back(formats, tmp_path, name):
    image = io.read(formats / name)
    labels = image.array > image.array.mean()
    io.write_mask(tmp_path / "mask.dcm", image.with_array(labels))
    np.testing.assert_array_equal(io.read_mask(tmp_path / "mask.dcm", like=image).array[..., 0], labels)


def test_a_seg_from_another_program_keeps_its_names(formats):
    mask = io.read_mask(formats / "liver.dcm")
    assert mask.channel_names == ("Liver",)
    expected = sitk.GetArrayFromImage(sitk.ReadImage(formats / "liver.dcm")) > 0
    np.testing.assert_array_equal(mask.array[..., 0], expected)
