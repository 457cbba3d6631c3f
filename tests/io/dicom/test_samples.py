"""The real files that pydicom installs, with SimpleITK as the judge."""

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import SAMPLES

from unetkit import io
from unetkit.errors import UnetkitError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom points out the samples' own flaws


@pytest.mark.parametrize(
    "name",
    [
        *(
            "CT_small",
            "MR_small",
            "MR_small_RLE",
            "MR_small_bigendian",
            "MR_small_implicit",
            "MR_small_padded",
        ),
        *("MR_small_jp2klossless", "MR_small_jpeg_ls_lossless", "JPEG2000", "JPGExtended", "image_dfl"),
        *(
            "examples_overlay",
            "examples_rgb_color",
            "examples_jpeg2k",
            "SC_rgb_rle_2frame",
            "SC_rgb_rle",
        ),
    ],
)
def test_values_are_simpleitks(name):
    expected = sitk.GetArrayFromImage(sitk.ReadImage(SAMPLES / f"{name}.dcm")).squeeze()
    is_lossy = name in ("JPEG2000", "JPGExtended")
    np.testing.assert_allclose(io.read(SAMPLES / f"{name}.dcm").array, expected, atol=int(is_lossy))


@pytest.mark.parametrize(
    "name", ["dicomdirtests/98892001/CT5N", "CT_small.dcm", "MR_small.dcm", "rtdose.dcm"]
)
def test_geometry_is_simpleitks(name):
    path = SAMPLES / name
    expected = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    )
    image = io.read(path)
    scale = 1e-6 if name == "rtdose.dcm" else 1  # SimpleITK does not apply this file's Dose Grid Scaling
    np.testing.assert_allclose(image.array, sitk.GetArrayFromImage(expected).squeeze() * scale, rtol=1e-6)
    last = [size - 1 for size in image.spatial_shape]
    corner = (image.affine @ (*(*last, 0)[:3], 1))[:3] * (-1, -1, 1)
    np.testing.assert_allclose(
        corner, expected.TransformIndexToPhysicalPoint((*last[::-1], 0)[:3]), atol=1e-3
    )


def test_an_ultrasound_film_has_its_frame_time_and_no_spacing():
    image = io.read(SAMPLES / "examples_ybr_color.dcm")
    assert (image.array.shape, image.spacing) == ((30, 240, 320, 3), None)
    assert image.source.time.frame_time_ms == pytest.approx(33.333)


@pytest.mark.parametrize("name", ["rtplan.dcm", "rtstruct.dcm", "test-SR.dcm", "waveform_ecg.dcm"])
def test_a_file_that_is_no_image_is_not_called_damaged(name):
    with pytest.raises(UnetkitError) as caught:
        io.read(SAMPLES / name)
    assert [fault.kind for fault in caught.value.faults] == ["dicom_not_a_scan"]
