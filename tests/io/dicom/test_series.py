import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import item
from pydicom import uid
from pydicom.encaps import encapsulate

from unetkit import io
from unetkit.errors import UnetkitError

TILTED = [1, 0, 0, 0, 0.96, -0.28]


def lps(image, *index):
    return (image.affine @ (*index, 1))[:3] * (-1, -1, 1)


def test_shuffled_slices_among_other_files_are_sorted_by_position(
    tmp_path, write_series, dicom_slice, volume
):
    paths = write_series(tmp_path / "ct", volume, RescaleSlope=1, RescaleIntercept=-1024)
    for name, kind in [("DICOMDIR", uid.MediaStorageDirectoryStorage), ("IM99", uid.RTStructureSetStorage)]:
        other = dicom_slice(volume[0], None, SOPClassUID=kind)
        del other.PixelData, other.Rows
        other.save_as(tmp_path / "ct" / name, enforce_file_format=True)
    shutil.copy(tmp_path / "ct/DICOMDIR", tmp_path / "ct/DIRFILE")
    shutil.copy(paths[2], tmp_path / "ct/IM2 (copy)")
    for junk in ("README", "._IM1.dcm", "Thumbs.db"):
        (tmp_path / "ct" / junk).write_text("not an image")
    image = io.read(tmp_path / "ct")
    np.testing.assert_array_equal(image, volume.astype(np.int16) - 1024, strict=True)
    assert (image.axes, image.spacing, image.modality) == ("zyx", (2, 0.5, 0.75), "CT")
    assert (image.patient_id, io.mask_suffix(image)) == ("patient 7", ".nii.gz")
    assert [series.name for series in io.find_series(tmp_path / "ct")] == ["ct"]
    np.testing.assert_array_equal(io.read(tmp_path), image)


@pytest.mark.parametrize("directions", [[1, 0, 0, 0, -1, 0], [0, 1, 0, 0, 0, -1], [0.6, 0.8, 0, 0, 0, -1]])
def test_geometry_is_simpleitks_and_so_is_the_masks(tmp_path, write_series, volume, directions):
    normal = np.cross(directions[:3], directions[3:])
    positions = [(5, 6, 7) - normal * 2.5 * index for index in range(5)]
    write_series(tmp_path / "ct", volume, positions, ImageOrientationPatient=directions)
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    image = io.read(tmp_path / "ct")
    np.testing.assert_array_equal(image, sitk.GetArrayFromImage(expected))
    np.testing.assert_allclose(lps(image, 3, 5, 9), expected.TransformIndexToPhysicalPoint((9, 5, 3)))
    io.write_mask(tmp_path / "mask.nii.gz", image)
    mask = sitk.ReadImage(tmp_path / "mask.nii.gz")
    assert mask.IsSameImageGeometryAs(expected, 1e-4, 1e-4)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(mask), image)


@pytest.mark.parametrize(
    ("slopes", "intercepts", "top"),
    [
        ([0.5, 1, 2, 3, 4], [0, 1, 2, 3, -4.5], 0),
        ([1] * 5, [-1024] * 5, 65535),
        ([1] * 5, [-32768] * 5, 65535),
    ],
)
def test_each_slice_has_its_own_rescale(tmp_path, write_series, volume, slopes, intercepts, top):
    def edit(dataset, index):
        dataset.RescaleSlope, dataset.RescaleIntercept = slopes[index], intercepts[index]

    volume[0, 0, 0] = top
    write_series(tmp_path, volume, edit=edit)
    np.testing.assert_array_equal(io.read(tmp_path), (volume.T * np.array(slopes) + intercepts).T)


def test_monochrome1_is_inverted_in_images_only(tmp_path, write_series, volume):
    write_series(tmp_path, volume, PhotometricInterpretation="MONOCHROME1", BitsStored=12, HighBit=11)
    np.testing.assert_array_equal(io.read(tmp_path), 4095 - volume)
    np.testing.assert_array_equal(io.read_mask(tmp_path), volume)


def test_unused_high_bits_are_ignored(tmp_path, write_series, volume):
    values = volume.astype(np.int16) - 1500
    write_series(tmp_path, values & 0x0FFF | 0x4000, BitsStored=12, HighBit=11)
    np.testing.assert_array_equal(io.read(tmp_path), values)


@pytest.mark.parametrize(
    "syntax",
    [uid.RLELossless, uid.JPEGLSLossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes_may_be_mixed(tmp_path, write_series, volume, syntax):
    def edit(dataset, index):
        if index % 2 and syntax.is_compressed:
            dataset.compress(syntax)
        elif index % 2:
            dataset.file_meta.TransferSyntaxUID = syntax

    write_series(tmp_path, volume, edit=edit)
    np.testing.assert_array_equal(io.read(tmp_path), volume)


def test_12_bit_jpeg(tmp_path, dicom_slice, volume):
    dataset = dicom_slice(volume[0], (0, 0, 0), BitsStored=12, HighBit=11)
    dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    dataset.PixelData = encapsulate([imagecodecs.jpeg8_encode(volume[0], level=100, bitspersample=12)])
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_allclose(io.read(tmp_path / "a.dcm"), volume[0], atol=2)


def test_old_files_without_a_preamble_or_in_big_endian(tmp_path, dicom_slice, volume):
    bare = dicom_slice(volume[0], (0, 0, 0))
    del bare.file_meta
    bare.save_as(tmp_path / "bare.dcm", implicit_vr=True)
    big = dicom_slice(volume[0].byteswap(), (0, 0, 0))
    big.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    big.save_as(tmp_path / "big.dcm", enforce_file_format=True)
    for name in ("bare.dcm", "big.dcm"):
        np.testing.assert_array_equal(io.read(tmp_path / name), volume[0], strict=True)


def test_a_single_slice_is_a_picture(tmp_path, write_series, volume):
    image = io.read(write_series(tmp_path, volume)[1])
    assert (image.axes, image.spacing, io.mask_suffix(image)) == ("yx", (0.5, 0.75), ".png")
    np.testing.assert_allclose(lps(image, 2, 4, 0), (-7, 21, 32))


def test_radiographs_of_one_series_stay_apart(tmp_path, write_series, volume):
    write_series(tmp_path, volume[:2], [None, None], Modality="DX", PixelSpacing=None)
    found = io.find_series(tmp_path)
    assert [series.name for series in found] == ["IM0", "IM1"]
    assert (io.read(found[0]).axes, io.read(found[0]).spacing) == ("yx", None)


def test_a_colour_cine_loop_keeps_its_order(tmp_path, dicom_slice, volume):
    frames = np.stack([volume, volume // 2, volume // 3], axis=-1).astype(np.uint8)
    dicom_slice(frames, None).save_as(tmp_path / "loop.dcm", enforce_file_format=True)
    image = io.read(tmp_path / "loop.dcm")
    np.testing.assert_array_equal(image, frames)
    io.write_mask(tmp_path / "seg.dcm", image.with_array(volume % 2))
    for like in (image, None):
        np.testing.assert_array_equal(io.read_mask(tmp_path / "seg.dcm", like).array[..., 0], volume % 2)


def enhanced(dicom_slice, frames, depths):
    dataset = dicom_slice(
        frames, None, SOPClassUID=uid.EnhancedCTImageStorage, PixelSpacing=None, ImageOrientationPatient=None
    )
    dataset.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.75], SliceThickness=1),
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, 3 * depth]),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-depth),
        )[0]
        for depth in depths
    ]
    return dataset


def test_enhanced_frames_are_sorted_rescaled_and_referred_to(tmp_path, dicom_slice, volume):
    depths = [3, 0, 4, 1, 2]
    enhanced(dicom_slice, volume[depths], depths).save_as(tmp_path / "a.dcm", enforce_file_format=True)
    image = io.read(tmp_path / "a.dcm")
    np.testing.assert_array_equal(image, volume - np.arange(5)[:, None, None])
    assert image.spacing == (3, 0.5, 0.75)
    io.write_mask(tmp_path / "seg.dcm", image.with_array(volume % 2))
    seg = pydicom.dcmread(tmp_path / "seg.dcm")
    for group, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        number = group.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber
        np.testing.assert_array_equal(pixels, volume[depths[number - 1]] % 2)


def test_two_echoes_in_one_enhanced_file_are_channels(tmp_path, dicom_slice, volume):
    dataset = enhanced(dicom_slice, np.concatenate([volume, volume + 9]), [*range(5)] * 2)
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    first = volume - np.arange(5)[:, None, None]
    np.testing.assert_array_equal(io.read(tmp_path / "a.dcm"), np.stack([first, first + 9], axis=-1))


def test_a_tilted_gantry_gives_a_shear(tmp_path, write_series, volume):
    write_series(tmp_path / "ct", volume, ImageOrientationPatient=TILTED)
    image = io.read(tmp_path / "ct")
    np.testing.assert_allclose(lps(image, 4, 6, 0), (-10, 20 + 3 * 0.96, 38 - 3 * 0.28))
    assert np.prod(image.spacing) == pytest.approx(abs(np.linalg.det(image.affine)))
    io.write_mask(tmp_path / "mask.nii.gz", image)
    np.testing.assert_allclose(io.read(tmp_path / "mask.nii.gz").affine[:, [2, 1, 0, 3]], image.affine, 1e-6)


def test_a_mask_that_itk_made_for_a_tilted_series_fits_it(tmp_path, write_series, volume):
    paths = write_series(tmp_path / "ct", volume, ImageOrientationPatient=TILTED)
    sitk.WriteImage(sitk.ReadImage(list(map(str, paths))), tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(io.read_mask(tmp_path / "mask.nii.gz", io.read(tmp_path / "ct")), volume)


@pytest.mark.parametrize(
    ("depths", "suffix"),
    [([0, 2, 4, 8, 10], ".dcm"), ([0, 4, 8, 9, 16], ".dcm"), ([0, 0.63, 1.25, 1.88, 2.5], ".nii.gz")],
)
def test_uneven_gaps_and_a_missing_slice_get_a_seg(tmp_path, write_series, volume, depths, suffix):
    write_series(tmp_path, volume, [(0, 0, depth) for depth in depths])
    image = io.read(tmp_path)
    np.testing.assert_array_equal(image, volume)
    assert io.mask_suffix(image) == suffix


def test_two_series_in_one_folder_are_kept_apart(tmp_path, write_series, volume):
    write_series(tmp_path / "mr", volume, series=10, prefix="A")
    write_series(tmp_path / "mr", volume + 1, series=2, prefix="B")
    write_series(tmp_path / "mr", volume[:1], prefix="C", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path / "mr", volume[:1], [None], "D", SOPClassUID=uid.SecondaryCaptureImageStorage)
    second, tenth = io.find_series(tmp_path / "mr")
    assert (second.name, tenth.name) == ("mr_2", "mr_10")
    np.testing.assert_array_equal(io.read(tenth), volume)
    with pytest.raises(UnetkitError, match=r"2 DICOM series.*: mr_2, mr_10"):
        io.read(tmp_path / "mr")


@pytest.mark.parametrize("keyword", ["EchoNumbers", "EchoTime", "TemporalPositionIdentifier"])
def test_two_echoes_of_one_series_are_kept_apart(tmp_path, write_series, volume, keyword):
    write_series(tmp_path / "mr", volume + 1, prefix="A", **{keyword: 10})
    write_series(tmp_path / "mr", volume, prefix="B", **{keyword: 2})
    found = io.find_series(tmp_path / "mr")
    assert [series.name for series in found] == ["mr_1_1", "mr_1_2"]
    np.testing.assert_array_equal([io.read(series) for series in found], [volume, volume + 1])


def test_acquisition_numbers_do_not_cut_up_one_stack(tmp_path, write_series, volume):
    paths = write_series(
        tmp_path, volume, edit=lambda each, index: each.update({"AcquisitionNumber": index // 2})
    )
    shutil.copy(paths[0], tmp_path / "copy")
    np.testing.assert_array_equal(io.read(tmp_path), volume)


def test_stacks_that_nothing_tells_apart_are_refused(tmp_path, write_series, volume):
    write_series(tmp_path, volume, prefix="A")
    write_series(tmp_path, volume + 1, prefix="B")
    with pytest.raises(UnetkitError, match="2 different slices at one position"):
        io.read(tmp_path)


@pytest.mark.parametrize("kept_bytes", [0, 140, 300, 500, 650, -20])
def test_a_damaged_slice_is_never_passed_over(tmp_path, write_series, volume, kept_bytes):
    last = write_series(tmp_path, volume)[-1]
    last = last.rename(tmp_path / "last.dcm")
    last.write_bytes(last.read_bytes()[:kept_bytes])
    (series,) = io.find_series(tmp_path)
    with pytest.raises(UnetkitError, match=r"last\.dcm"):
        io.read(series)


def test_a_mask_series_lies_on_its_images_grid(tmp_path, write_series, volume):
    write_series(tmp_path / "ct", volume)
    positions = [(-10, 23, 30 + 2 * index) for index in range(5)]
    flipped = {"ImageOrientationPatient": [1, 0, 0, 0, -1, 0]}
    write_series(tmp_path / "mask", volume[:, ::-1] % 3, positions, series=2, **flipped)
    np.testing.assert_array_equal(io.read_mask(tmp_path / "mask", io.read(tmp_path / "ct")), volume % 3)


def test_a_mask_series_that_misses_another_slice_is_refused(tmp_path, write_series, volume):
    write_series(tmp_path / "ct", volume, [(0, 0, depth) for depth in (0, 1, 2, 3, 5)])
    write_series(tmp_path / "mask", volume, [(0, 0, depth) for depth in (0, 2, 3, 4, 5)])
    with pytest.raises(UnetkitError, match="slices at other positions"):
        io.read_mask(tmp_path / "mask", like=io.read(tmp_path / "ct"))
