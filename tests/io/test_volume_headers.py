"""Unusual but valid NIfTI, NRRD and MetaImage headers, against nibabel and SimpleITK."""

import bz2
import gzip
import os
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from unetkit import io, notes
from unetkit.errors import UnetkitError
from unetkit.io.options import ReadOptions
from unetkit.io.reading import read_image

VOXELS = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
NRRD = "NRRD0005\ntype: uchar\ndimension: 3\nsizes: 4 3 2\n"


def save_nifti(path, sform_steps, pixdim, code=2):
    scan = nibabel.Nifti1Image(VOXELS, None)
    scan.header.set_sform(np.diag([*sform_steps, 1]), code)
    scan.header.set_zooms(pixdim)
    scan.to_filename(path)
    return path


@pytest.mark.parametrize(
    ("sform_steps", "pixdim", "code", "spacing", "is_noted"),
    [
        ((-1, -1, 1), (1.5, 1.5, 10), 2, (1.5, 1.5, 10), True),
        ((2, 2, 3), (1.8, 1.9, 2.7), 4, (1.8, 1.9, 2.7), True),
        ((2, 2, 3), (1, 1, 1), 2, (2, 2, 3), False),
        ((2, 2, 3), (2, 2, 6), 1, (2, 2, 3), True),
        ((2, 2, 3), (2, 2, 3.001), 1, (2, 2, 3), False),
    ],
)
def test_two_voxel_sizes_in_one_nifti_header(tmp_path, sform_steps, pixdim, code, spacing, is_noted):
    path = save_nifti(tmp_path / "a.nii", sform_steps, pixdim, code)
    with notes.collected() as told:
        image = io.read(path)
    assert image.spacing == pytest.approx(spacing)
    assert [note.kind for note in told] == ["two_voxel_sizes"] * is_noted
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "by_itk.nrrd")
    nibabel.Nifti1Image(VOXELS, nibabel.load(path).affine).to_filename(tmp_path / "by_nibabel.nii")
    for mask in (tmp_path / "by_itk.nrrd", tmp_path / "by_nibabel.nii"):
        np.testing.assert_array_equal(io.read_mask(mask, like=image), VOXELS)
        np.testing.assert_array_equal(io.read_mask(path, like=(other := io.read(mask))), other)


@pytest.mark.parametrize("degrees", [-20, 1, 30])
def test_the_mask_of_a_tilted_series_lies_where_itk_and_nibabel_put_it(
    tmp_path, write_series, volume, degrees
):
    cosine, sine = np.round([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 6)
    paths = write_series(tmp_path / "ct", volume, ImageOrientationPatient=[1, 0, 0, 0, cosine, sine])
    image, series = io.read(tmp_path / "ct"), sitk.ReadImage(paths)
    io.write_mask(tmp_path / "mask.nii.gz", image.with_array(volume % 3))
    assert sitk.ReadImage(tmp_path / "mask.nii.gz").IsCongruentImageGeometry(series, 1e-4, 1e-4)
    np.testing.assert_allclose(
        nibabel.load(tmp_path / "mask.nii.gz").affine[:, [2, 1, 0, 3]], image.affine, atol=1e-5
    )
    sitk.WriteImage(sitk.ReadImage(tmp_path / "mask.nii.gz"), tmp_path / "saved_again.nii.gz")
    for name in ("mask.nii.gz", "saved_again.nii.gz"):
        np.testing.assert_array_equal(io.read_mask(tmp_path / name, like=image), volume % 3)


@pytest.mark.parametrize(
    "fields",
    [
        {"scl_slope": 2, "scl_inter": np.nan},
        {"scl_slope": np.inf, "scl_inter": 0},
        {"scl_slope": 0, "scl_inter": np.nan},
        {"dim": [4, 2, 3, 4, 0, 0, 0, 0]},
        {"pixdim": [0, 1, 1, np.nan, 0, 0, 0, 0]},
        {"qform_code": 1, "quatern_b": np.nan},
    ],
    ids=str,
)
def test_a_nifti_header_that_the_reference_library_takes_is_read(tmp_path, fields):
    content = nibabel.Nifti1Image(VOXELS, np.eye(4)).to_bytes()
    header = nibabel.Nifti1Header(content[:348])
    for key, value in fields.items():
        header[key] = value
    (tmp_path / "a.nii").write_bytes(header.binaryblock + content[348:])
    expected = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.nii")).T
    np.testing.assert_array_equal(io.read(tmp_path / "a.nii"), expected)


@pytest.mark.parametrize(
    "lines",
    [
        "encoding: raw\ndatafile: a.raw\n",
        "encoding: RAW\nDATA FILE: ./a.raw\n",
        "encoding: gz\ndata file: a.raw.gz\n",
        "encoding: raw\ndata file: slice%d.raw 0 1 1\n",
        "encoding: raw\ndata file: LIST\nslice0.raw\nslice1.raw\n",
        "# data file: other.raw\nencoding: raw\nbyte skip: -1\ndata file: a.raw\ndata file:=a remark\n",
        "encoding: ascii\n\n" + " ".join(map(str, range(24))),
    ],
)
@pytest.mark.parametrize(
    "name", ["a.nhdr", *[os.fsdecode(b"\xe9.nhdr")] * (sys.platform == "linux")], ids=ascii
)
def test_nrrd_data_is_found_however_the_header_names_it(tmp_path, lines, name):
    files = {"a.raw": VOXELS, "slice0.raw": VOXELS[0], "slice1.raw": VOXELS[1]}
    for file, values in files.items():
        values.tofile(tmp_path / file)
    (tmp_path / "a.raw.gz").write_bytes(gzip.compress(VOXELS.tobytes()))
    (tmp_path / name).write_text(NRRD + lines)
    np.testing.assert_array_equal(io.read(tmp_path / name), VOXELS)


@pytest.mark.parametrize(
    ("sizes", "lines", "expected", "spacing"),
    [
        ("4 6", "space directions: (1,0,0) (0,0,2)", VOXELS.reshape(6, 4), (2, 1)),
        ("2 2 2 3", "space directions: none (1,0,0) (0,2,0) (0,0,3)", VOXELS.reshape(3, 2, 2, 2), (3, 2, 1)),
        (
            "2 2 3 2",
            "space directions: (1,0,0) (0,2,0) (0,0,3) none\nkinds: space space space time",
            np.moveaxis(VOXELS.reshape(2, 3, 2, 2), 0, -1),
            (3, 2, 1),
        ),
        ("4 3 2", "space directions: (1,0,0) (0,2,0) (0,0,3)", VOXELS, (3, 2, 1)),
    ],
)
@pytest.mark.parametrize(("encoding", "encode"), [("gzip", gzip.compress), ("bzip2", bz2.compress)])
def test_valid_nrrd_files_that_itk_refuses_are_read(
    tmp_path, sizes, lines, expected, spacing, encoding, encode
):
    header = f"NRRD0005\ntype: uchar\ndimension: {len(sizes.split())}\nsizes: {sizes}\nspace: RAS\n{lines}\n"
    header += f"space origin: (7,8,9)\nencoding: {encoding}\n\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + encode(VOXELS.tobytes()))
    image = io.read(tmp_path / "a.nrrd")
    np.testing.assert_array_equal(image, expected)
    assert (image.spacing, image.affine[:3, 3].tolist()) == (spacing, [7, 8, 9])
    assert io.read_header_only([tmp_path / "a.nrrd"]).array.shape == expected.shape


def test_a_qform_without_a_voxel_size_gives_pixels(tmp_path):
    header = nibabel.Nifti1Image(VOXELS, None).header
    header["qform_code"], header["pixdim"] = 1, [1, 0.5, 0.5, 0, 0, 0, 0, 0]
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + VOXELS.tobytes("F"))
    assert io.read(tmp_path / "a.nii").spacing is None


def test_a_missing_data_file_is_named(tmp_path):
    (tmp_path / "a.nhdr").write_text(NRRD + "encoding: raw\ndata file: lost.raw\n")
    with pytest.raises(UnetkitError, match=r"lost\.raw does not exist"):
        io.read(tmp_path / "a.nhdr")


@pytest.mark.parametrize(
    ("lines", "spacing"),
    [
        ("spacings: 1 2 4\nunits:=HU\n", (4, 2, 1)),
        ("spacings: nan nan nan\n", None),
        ("spacings: 1 2 nan\n", None),
        ('spacings: 500 500 2\nunits: "nm" "nm" "um"\n', (0.002, 0.0005, 0.0005)),
        ('spacings: 1 2 4\nunits: "pixel" "pixel" "pixel"\n', None),
        ('space: RAS\nspace directions: (1,0,0) (0,2,0) (0,0,4)\nspaceunits: "cm" "cm" "mm"\n', (4, 20, 10)),
    ],
)
def test_nrrd_units_count_for_each_axis_and_pass_to_the_mask(tmp_path, lines, spacing):
    (tmp_path / "a.nrrd").write_bytes(f"{NRRD}encoding: raw\n{lines}\n".encode() + VOXELS.tobytes())
    image = io.read(tmp_path / "a.nrrd")
    for name in ("mask.nrrd", "mask.mha"):
        io.write_mask(tmp_path / name, image)
    for name in ("a.nrrd", "mask.nrrd", "mask.mha"):
        assert io.read(tmp_path / name).spacing == (spacing and pytest.approx(spacing))
    assert sitk.ReadImage(tmp_path / "mask.nrrd").IsSameImageGeometryAs(sitk.ReadImage(tmp_path / "a.nrrd"))


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.nrrd", f"{NRRD}encoding: raw\nmodality:=MR\n\n"),
        ("a.nrrd", f"{NRRD}encoding: raw\n0008|0060:=MR\n\n"),
        (
            "a.mha",
            "NDims = 3\nDimSize = 4 3 2\nModality = MET_MOD_MR\n"
            "ElementType = MET_UCHAR\nElementDataFile = LOCAL\n",
        ),
    ],
)
def test_a_stated_modality_is_read(tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode() + VOXELS.tobytes())
    assert io.read(tmp_path / name).modality == "MR"


def test_a_given_spacing_keeps_the_orientation_and_the_masks_place(tmp_path):
    path = save_nifti(tmp_path / "a.nii", (-2, 2, 3), (2, 2, 3))
    image = read_image(path, ReadOptions(spacing=(0.5, 0.6, 4)))
    np.testing.assert_allclose(image.affine, np.diag([-0.5, 0.6, 4, 1]))
    assert io.read_mask(path, like=image).spacing == (0.5, 0.6, 4)
    io.write_mask(tmp_path / "mask.nrrd", image)
    assert sitk.ReadImage(tmp_path / "mask.nrrd").IsSameImageGeometryAs(sitk.ReadImage(path))


@pytest.mark.parametrize(
    "name",
    [
        "anatomical.nii",
        "functional.nii",
        "example4d.nii.gz",
        "example_nifti2.nii.gz",
        "standard.nii.gz",
        "reoriented_anat_moved.nii",
    ],
)
def test_nibabels_sample_files_read_as_in_nibabel_and_their_masks_overlay_them(tmp_path, name):
    path = Path(nibabel.__file__).parent / "tests/data" / name
    image, expected = io.read(path), nibabel.load(path)
    np.testing.assert_allclose(image, expected.get_fdata(), rtol=1e-5)
    np.testing.assert_allclose(image.affine, expected.affine)
    labels = image.array.reshape(*image.spatial_shape, -1)[..., 0] > image.array.mean()
    for suffix in (".nii.gz", ".nrrd", ".mha"):
        io.write_mask(tmp_path / f"mask{suffix}", image.with_array(labels), {1: "bright"})
        np.testing.assert_array_equal(io.read_mask(tmp_path / f"mask{suffix}", like=image), labels)
    np.testing.assert_array_equal(nibabel.load(tmp_path / "mask.nii.gz").affine, expected.affine)
    for suffix in (".nrrd", ".mha"):
        corner = sitk.ReadImage(tmp_path / f"mask{suffix}").TransformIndexToPhysicalPoint((3, 2, 1))
        np.testing.assert_allclose(corner, (expected.affine @ (3, 2, 1, 1))[:3] * (-1, -1, 1), atol=1e-4)
