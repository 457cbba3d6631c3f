"""NIfTI, NRRD and MetaImage."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from unetkit import io
from unetkit.errors import UnetkitError

SHEARED = np.array([[0, -0.9, 0.05, 10], [1.1, 0.1, 0, -20], [0.2, 0, 3, 5], [0, 0, 0, 1]])
GEOMETRY_FIELDS = ["srow_x", "srow_y", "srow_z", "sform_code", "qform_code", "xyzt_units"]
GEOMETRY_FIELDS += [f"quatern_{each}" for each in "bcd"] + [f"qoffset_{each}" for each in "xyz"]


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("byte_order", "<>")
def test_nifti_is_read_as_nibabel_reads_it_and_its_header_is_kept(tmp_path, volume, kind, name, byte_order):
    scan = kind(volume / 7, SHEARED, kind.header_class(endianness=byte_order))
    scan.set_data_dtype(np.int16)
    scan.header.set_qform(np.diag([-1, 1, 3, 1]), "scanner")
    scan.header["cal_max"] = 400
    scan.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"the patient's name"))
    scan.to_filename(tmp_path / name)
    image, original = io.read(tmp_path / name), nibabel.load(tmp_path / name)
    assert image.axes == "xyz"
    np.testing.assert_allclose(image, original.get_fdata(), atol=1e-4)
    np.testing.assert_array_equal(image.affine, original.affine)

    path = tmp_path / f"mask{io.mask_suffix(image)}"
    io.write_mask(path, image.with_array(volume % 3))
    mask = nibabel.load(path)
    assert (type(mask), path.name) == (kind, name.replace("a", "mask", 1))
    np.testing.assert_array_equal(mask.get_fdata(), volume % 3)
    for field in GEOMETRY_FIELDS:
        assert mask.header[field].tolist() == original.header[field].tolist(), field
    np.testing.assert_array_equal(mask.header["pixdim"][:4], original.header["pixdim"][:4])
    assert not mask.header.extensions and not mask.header["cal_max"]


def test_a_mask_drawn_by_the_qform_is_not_mirrored(tmp_path, volume):
    mirrored = np.diag([-1.0, 1, 1, 1])
    mirrored[0, 3] = len(volume) - 1
    scan = nibabel.Nifti1Image(volume, np.eye(4))
    scan.header.set_qform(mirrored, "scanner")
    scan.to_filename(tmp_path / "scan.nii")
    nibabel.Nifti1Image(volume, mirrored).to_filename(tmp_path / "mask.nii")
    image = io.read(tmp_path / "scan.nii")
    np.testing.assert_array_equal(image.affine, np.eye(4))
    np.testing.assert_array_equal(io.read_mask(tmp_path / "mask.nii", like=image), volume)


def test_the_qform_serves_where_there_is_no_sform(tmp_path, volume):
    scan = nibabel.Nifti1Image(volume, None)
    scan.header.set_qform(np.diag([-2, 3, 4, 1]), "scanner")
    scan.to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(io.read(tmp_path / "a.nii").affine, np.diag([-2, 3, 4, 1]), atol=1e-6)


@pytest.mark.parametrize(("unit", "mm"), [("micron", 0.001), ("meter", 1000), ("mm", 1), ("unknown", 1)])
def test_nifti_units_become_millimetres(tmp_path, volume, unit, mm):
    scan = nibabel.Nifti1Image(volume, np.diag([2, 3, 4, 1]))
    scan.header.set_xyzt_units(unit, "sec")
    scan.to_filename(tmp_path / "a.nii")
    assert io.read(tmp_path / "a.nii").spacing == pytest.approx((2 * mm, 3 * mm, 4 * mm))


@pytest.mark.parametrize(
    ("stored", "shape", "axes", "spacing"),
    [
        ((5, 7), (5, 7), "xy", (2, 3)),
        ((5, 7, 1), (5, 7), "xy", (2, 3)),
        ((5, 1, 7), (5, 7), "xy", (2, 4)),
        ((5, 7, 1, 3), (5, 7, 3), "xyc", (2, 3)),
        ((5, 7, 4, 1), (5, 7, 4), "xyz", (2, 3, 4)),
        ((5, 7, 4, 2), (5, 7, 4, 2), "xyzc", (2, 3, 4)),
        ((5, 7, 4, 1, 2), (5, 7, 4, 2), "xyzc", (2, 3, 4)),
    ],
)
def test_nifti_with_flat_or_extra_axes(tmp_path, stored, shape, axes, spacing):
    values = np.arange(np.prod(stored), dtype=np.uint16).reshape(stored)
    nibabel.Nifti1Image(values, np.diag([2, 3, 4, 1])).to_filename(tmp_path / "a.nii")
    image = io.read(tmp_path / "a.nii")
    assert (image.axes, image.spacing) == (axes, spacing)
    np.testing.assert_array_equal(image, values.reshape(shape))
    labels = image.array[..., 0] if "c" in axes else image.array
    io.write_mask(tmp_path / "mask.nii", image.with_array(labels))
    mask = nibabel.load(tmp_path / "mask.nii")
    np.testing.assert_array_equal(mask.get_fdata(), labels.reshape(stored[:3]))
    np.testing.assert_array_equal(mask.affine, np.diag([2, 3, 4, 1]))


def test_rgb_nifti_has_three_channels(tmp_path):
    colours = np.arange(5 * 7 * 4 * 3).astype(np.uint8).reshape(5, 7, 4, 3)
    packed = colours.view([("R", "u1"), ("G", "u1"), ("B", "u1")])[..., 0]
    nibabel.Nifti1Image(packed, np.eye(4)).to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(io.read(tmp_path / "a.nii"), colours)


@pytest.mark.parametrize(
    ("values", "cause"),
    [(np.zeros((2, 3, 4, 2, 2), np.uint8), "2×3×4×2×2"), (np.zeros((2, 3, 4), np.complex64), "complex")],
)
def test_nifti_that_is_no_image_is_refused(tmp_path, values, cause):
    nibabel.Nifti1Image(values, np.eye(4)).to_filename(tmp_path / "a.nii")
    with pytest.raises(UnetkitError, match=cause):
        io.read(tmp_path / "a.nii")


def test_nan_voxels_reach_the_caller(tmp_path, volume):
    values = np.where(volume > 2000, np.nan, volume).astype(np.float32)
    nibabel.Nifti1Image(values, np.eye(4)).to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(io.read(tmp_path / "a.nii"), values)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".tif"])
def test_no_spacing_is_invented(tmp_path, volume, suffix):
    image = io.Image(volume, "zyx")
    io.write_mask(tmp_path / f"a{suffix}", image)
    assert io.read(tmp_path / f"a{suffix}").spacing is None
    np.testing.assert_array_equal(io.read_mask(tmp_path / f"a{suffix}", like=image), volume)


@pytest.mark.parametrize(
    ("suffix", "mask_suffix"), [(".nrrd", ".nrrd"), (".nhdr", ".nrrd"), (".mha", ".mha"), (".mhd", ".mha")]
)
def test_itk_formats_keep_their_geometry(tmp_path, volume, suffix, mask_suffix):
    scan = sitk.GetImageFromArray(volume)
    scan.SetSpacing((0.5, 0.75, 2))
    scan.SetOrigin((1, -2, 3))
    scan.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.3, 1.2, -0.4).GetMatrix())
    sitk.WriteImage(scan, tmp_path / f"a{suffix}")
    image = io.read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(image, volume)
    lps = scan.TransformIndexToPhysicalPoint((9, 5, 2))
    np.testing.assert_allclose((image.affine @ (2, 5, 9, 1))[:3] * (-1, -1, 1), lps)
    assert io.mask_suffix(image) == mask_suffix
    io.write_mask(tmp_path / f"mask{mask_suffix}", image.with_array(volume % 3))
    mask = sitk.ReadImage(tmp_path / f"mask{mask_suffix}")
    assert mask.IsSameImageGeometryAs(scan)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(mask), volume % 3)


def test_itk_vectors_and_a_fourth_axis_are_channels(tmp_path, volume):
    values = np.stack([volume, volume + 1], axis=-1)
    sitk.WriteImage(sitk.GetImageFromArray(values, isVector=True), tmp_path / "vector.nrrd")
    sitk.WriteImage(sitk.GetImageFromArray(np.moveaxis(values, -1, 0), isVector=False), tmp_path / "4d.mha")
    for name in ("vector.nrrd", "4d.mha"):
        np.testing.assert_array_equal(io.read(tmp_path / name), values)


@pytest.mark.parametrize(
    ("lines", "spacing"),
    [("", None), ('spacings: 1 2 4\nunits: "microns" "microns" "microns"\n', (0.004, 0.002, 0.001))],
)
def test_nrrd_units_pass_to_the_mask(tmp_path, lines, spacing):
    header = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 4 3 2\nencoding: raw\n{lines}\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + bytes(24))
    io.write_mask(tmp_path / "mask.nrrd", io.read(tmp_path / "a.nrrd"))
    for name in ("a.nrrd", "mask.nrrd"):
        assert io.read(tmp_path / name).spacing == (spacing and pytest.approx(spacing))
