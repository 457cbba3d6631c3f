import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from unetkit import io
from unetkit.errors import UnetkitError


@pytest.mark.parametrize(
    ("name", "stem"),
    [("a.b.NII.GZ", "a.b"), ("x 1.ome.tif", "x 1"), ("肝.v2.JPG", "肝.v2"), ("1.2.840.5", "1.2.840.5")],
)
def test_stem(name, stem):
    assert io.stem(Path("folder") / name) == stem


def test_only_images_are_image_files(tmp_path, write_series, volume):
    (first,) = write_series(tmp_path, volume[:1], prefix="1.2.840.")
    (tmp_path / "DICOMDIR").write_bytes(first.read_bytes())
    (tmp_path / "folder.png").mkdir()
    for name in ("a.JPG", "b.nii.gz", ".DS_Store", "._a.png", "Thumbs.db", "README", "c.tar.gz", "d.raw"):
        (tmp_path / name).touch()
    found = {path.name for path in tmp_path.iterdir() if io.is_image_file(path)}
    assert found == {"a.JPG", "b.nii.gz", "1.2.840.0"}


@pytest.mark.parametrize("classes", [1, 3, 4])
@pytest.mark.parametrize("kind", [".png", ".tif", ".nii.gz", ".nrrd", ".mha", "series", "slice"])
def test_probabilities_come_back_on_the_same_grid(tmp_path, write_series, volume, kind, classes):
    paths = write_series(tmp_path / "series", volume, [(0, 0, depth) for depth in (0, 1, 2, 4, 5)])
    image = io.read(paths[0] if kind in (".png", "slice") else tmp_path / "series")
    if kind.startswith("."):
        io.write_mask(tmp_path / f"a{kind}", image)
        image = io.read(tmp_path / f"a{kind}")
    values = np.random.default_rng(0).random((*image.spatial_shape, classes), np.float32)
    path = tmp_path / f"probabilities{io.probabilities_suffix(image)}"
    io.write_probabilities(path, image.with_array(values))
    np.testing.assert_array_equal(io.align(io.read(path), image), values.squeeze(), strict=True)


@pytest.mark.parametrize("format", ["png", "tiff", "nifti", "nrrd", "mha", "dicom-seg"])
def test_a_slices_mask_fits_it_in_every_format(tmp_path, write_series, volume, format):
    image = io.read(write_series(tmp_path, volume, ImageOrientationPatient=[0, 1, 0, 0, 0, -1])[0])
    path = tmp_path / f"mask{io.mask_suffix(image, format)}"
    io.write_mask(path, image.with_array(volume[0] > 1500))
    np.testing.assert_array_equal(io.read_mask(path, like=image).array.squeeze(), volume[0] > 1500)
    assert sorted(io.read(path).spacing) == pytest.approx([0.5, 0.75])


def test_leaving_uneven_gaps_behind_is_announced(tmp_path, write_series, volume, caplog):
    write_series(tmp_path, volume, [(0, 0, depth) for depth in (0, 1, 2, 4, 5)])
    io.write_mask(tmp_path / "mask.nii.gz", io.read(tmp_path))
    assert "mean gap" in caplog.text


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("a.png", np.full((4, 5), 70_000), "PNG cannot hold"),
        ("a.png", np.zeros((3, 4, 5), np.uint8), "PNG cannot hold"),
        ("a.jpg", np.zeros((4, 5), np.uint8), "must end in"),
        ("a.tif", np.full((4, 5), 0.5), "whole numbers"),
        ("a.tif", np.full((4, 5), -1), "whole numbers"),
    ],
)
def test_a_mask_is_never_squeezed_into_a_format(tmp_path, name, array, cause):
    with pytest.raises(UnetkitError, match=cause):
        io.write_mask(tmp_path / name, io.Image(array, "zyx"[-array.ndim :]))


def test_a_png_loads_no_other_formats_library(tmp_path, volume):
    io.write_mask(tmp_path / "a.png", io.Image(volume[0] > 9, "yx"))
    code = "import sys; from unetkit import io; io.read(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.png"], text=True).split()
    assert not {"torch", "pydicom", "nibabel", "SimpleITK", "tifffile", "scipy"} & set(modules)
