"""Geometry and values as the standard defines them for each kind of image."""

import imagecodecs
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import NO_GEOMETRY, enhanced_mr, item, radiograph, saved, spect
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from unetkit import io, notes
from unetkit.errors import UnetkitError
from unetkit.io.dicom.series import list_series, series_uid

PICTURE = np.zeros((16, 16), np.uint16)


@given(order=st.permutations(range(6)), by_index=st.booleans())
def test_echoes_keep_their_channels_in_any_stored_order(tmp_path_factory, dicom_slice, order, by_index):
    places = [divmod(number, 2) for number in order]
    groups = [
        {"FrameContentSequence": item(DimensionIndexValues=[echo + 1, depth + 1])}
        if by_index
        else {"MREchoSequence": item(EffectiveEchoTime=9.0 + echo)}
        for depth, echo in places
    ]
    frames = np.array([np.full((4, 4), number) for number in order], np.uint16)
    dataset = enhanced_mr(dicom_slice, frames, [depth for depth, _ in places], groups)
    image = io.read(saved(dataset, tmp_path_factory.mktemp("echoes") / "a.dcm"))
    assert image.array[:, 0, 0].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert image.source.time is None


def test_an_enhanced_cine_is_one_slice_with_a_time_axis(tmp_path, dicom_slice, volume):
    phases = [3, 0, 4, 1, 2]
    groups = [
        {"CardiacSynchronizationSequence": item(NominalCardiacTriggerDelayTime=5.0 + 40 * n)} for n in phases
    ]
    image = io.read(saved(enhanced_mr(dicom_slice, volume[phases], [0] * 5, groups), tmp_path / "a.dcm"))
    np.testing.assert_array_equal(image, np.moveaxis(volume, 0, -1))
    assert (image.axes, image.spacing) == ("yxc", (0.5, 0.75))
    assert image.source.time == ("c", (0, 40, 80, 120, 160)) and image.source.time.frame_time_ms == 40


@pytest.mark.parametrize("position", [None, (0, 0, 0)])
@pytest.mark.parametrize(
    ("attributes", "frame_time_ms"),
    [
        ({"FrameTime": 20}, 20),
        ({"FrameTimeVector": [0, 10, 30, 10, 30]}, 20),
        ({"CineRate": 50}, 20),
        ({"Modality": "US"}, None),
    ],
)
def test_a_film_gets_no_thickness(tmp_path, dicom_slice, volume, position, attributes, frame_time_ms):
    with notes.collected() as told:
        image = io.read(saved(dicom_slice(volume, position, **attributes), tmp_path / "a.dcm"))
    np.testing.assert_array_equal(image, volume)
    assert (image.spacing, image.affine, image.source.pixel_spacing_yx) == (None, None, (0.5, 0.75))
    assert (image.source.time.axis, image.source.time.frame_time_ms) == ("z", frame_time_ms)
    assert [note.kind for note in told] == ["frames_are_time"]


def test_frames_that_state_their_distance_are_slices(tmp_path, dicom_slice, volume):
    dataset = dicom_slice(volume, None, Modality="US", SpacingBetweenSlices=3)
    assert io.read(saved(dataset, tmp_path / "a.dcm")).spacing == (3, 0.5, 0.75)


@pytest.mark.parametrize("gap_mm", [4, -4])
def test_spect_lies_where_simpleitk_puts_it(tmp_path, dicom_slice, volume, gap_mm):
    path = saved(spect(dicom_slice, volume, gap_mm), tmp_path / "a.dcm")
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS"), tmp_path / "copy.nii")
    image = io.read(path)
    assert image.spacing == (4, 0.5, 0.75)
    np.testing.assert_array_equal(io.read_mask(tmp_path / "copy.nii", like=image), image)


def test_gated_spect_has_a_channel_for_each_phase(tmp_path, dicom_slice, volume):
    vectors = {"SliceVector": [1, 2, 3, 4, 5] * 2, "TimeSlotVector": [1] * 5 + [2] * 5}
    dataset = spect(dicom_slice, np.concatenate([volume, volume + 1]), 4, "RECON GATED TOMO", **vectors)
    image = io.read(saved(dataset, tmp_path / "a.dcm"))
    np.testing.assert_array_equal(image, np.stack([volume, volume + 1], axis=-1))
    assert (image.spacing, image.source.time.axis) == ((4, 0.5, 0.75), "c")


@pytest.mark.parametrize("kind", ["TOMO", "WHOLE BODY"])
def test_the_views_of_a_gamma_camera_are_no_slices(tmp_path, dicom_slice, volume, kind):
    assert io.read(saved(spect(dicom_slice, volume, 4, kind), tmp_path / "a.dcm")).spacing is None


MAGNIFIED = item(ViewModifierCodeSequence=item(CodeValue="399163009"))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"EstimatedRadiographicMagnificationFactor": 1.8}, 0.05),
        ({"EstimatedRadiographicMagnificationFactor": 1.8, "PixelSpacing": [0.09, 0.09]}, 0.05),
        ({"EstimatedRadiographicMagnificationFactor": 1.8, "PixelSpacing": [0.06, 0.06]}, 0.06),
        ({"DistanceSourceToDetector": 900, "DistanceSourceToPatient": 600}, 0.06),
        ({"ViewCodeSequence": MAGNIFIED}, None),
        ({"Modality": "XA"}, None),
        ({}, 0.09),
    ],
)
def test_magnification_is_corrected(tmp_path, dicom_slice, attributes, expected):
    dataset = radiograph(dicom_slice, PICTURE, ImagerPixelSpacing=[0.09, 0.09], **attributes)
    with notes.collected() as told:
        spacing = io.read(saved(dataset, tmp_path / "a.dcm")).spacing
    assert spacing == (expected and pytest.approx((expected, expected)))
    assert [note.kind for note in told] == ["spacing_at_detector"] * (not attributes)


def region(kind=1, units=3, step=0.02, right=15):
    steps = {"PhysicalDeltaX": step, "PhysicalDeltaY": -0.03}
    units = {"PhysicalUnitsXDirection": units, "PhysicalUnitsYDirection": 3}
    return item(RegionSpatialFormat=kind, RegionLocationMaxX1=right, RegionLocationMaxY1=15, **steps, **units)


@pytest.mark.parametrize(
    ("regions", "expected"),
    [
        (region(), (0.3, 0.2)),
        (region(kind=4, units=4) + region() + region(), (0.3, 0.2)),  # an ECG trace and a colour box
        (region() + region(step=0.01), None),  # two depths side by side
        (region() + region(kind=2, units=4), None),  # M-mode
        (region(units=0), None),
        (region(right=31), None),  # resized after calibration
    ],
)
def test_ultrasound_is_calibrated_by_regions_that_agree(tmp_path, dicom_slice, regions, expected):
    dataset = dicom_slice(PICTURE, None, Modality="US", SequenceOfUltrasoundRegions=regions, **NO_GEOMETRY)
    assert io.read(saved(dataset, tmp_path / "a.dcm")).spacing == (expected and pytest.approx(expected))


def test_slices_without_a_pixel_size_are_a_volume_in_voxels(tmp_path, write_series, volume):
    write_series(tmp_path, volume, PixelSpacing=None)
    image = io.read(tmp_path)
    np.testing.assert_array_equal(image, volume)
    assert (image.spacing, image.affine) == (None, None)


@pytest.mark.parametrize(
    ("stored", "padding", "attributes", "expected"),
    [
        ([-2000, 24, 1064], ("SS", -2000), {"RescaleIntercept": -1024}, [-1024, -1000, 40]),
        ([-2000, 24, 1064], ("US", 63536), {"RescaleIntercept": -1024}, [-1024, -1000, 40]),
        ([-2000, -1999, 40], ("SS", -2000, -1990), {}, [-1024, -1024, 40]),
        ([-2000, -2000, -2000], ("SS", -2000), {}, [-1024] * 3),
        ([4095, 24, 1064], ("SS", 4095), {"RescaleIntercept": -1024}, [-1000, -1000, 40]),
        ([-1000, 0, 40], ("SS", 0), {}, [-1000, 0, 40]),  # a wrong header must not erase water
        ([-32768, 7, 90], ("SS", -32768), {"Modality": "MR"}, [7, 7, 90]),
        ([0, 1, 90], ("SS", 0), {"Modality": "MR"}, [0, 1, 90]),
        (
            [0, 7, 90],
            ("SS", 0),
            {"Modality": "CR", "PhotometricInterpretation": "MONOCHROME1"},
            [-91, -8, -91],
        ),
    ],
)
def test_padding_becomes_background(tmp_path, dicom_slice, stored, padding, attributes, expected):
    dataset = dicom_slice(np.array([stored] * 2, np.int16), (0, 0, 0), **attributes)
    for keyword, number in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), padding[1:], strict=False):
        dataset.add_new(keyword, padding[0], number)
    assert io.read(saved(dataset, tmp_path / "a.dcm")).array[0].tolist() == expected


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize(("bits", "dtype"), [(16, "<u2"), (12, "<u2"), (8, "<u2"), (8, "u1")])
def test_a_modality_lut_gives_its_own_bits(tmp_path, dicom_slice, bits, dtype, inverted):
    table = np.linspace(0, 2**bits - 1, 4).astype(int)
    lut = item()
    lut[0].add_new("LUTDescriptor", "SS", [4, -1, bits])
    lut[0].add_new("LUTData", "OW", table.astype(dtype).tobytes())
    stored = np.array([[-9, -1, 0, 1, 2, 99]] * 2, np.int16)
    photometric = "MONOCHROME1" if inverted else "MONOCHROME2"
    dataset = radiograph(
        dicom_slice, stored, ModalityLUTSequence=lut, PhotometricInterpretation=photometric, RescaleSlope=2
    )
    expected = table[[0, 0, 1, 2, 3, 3]]
    row = io.read(saved(dataset, tmp_path / "a.dcm")).array[0]
    np.testing.assert_array_equal(row, 2**bits - 1 - expected if inverted else expected)


def test_float_pixels_and_high_throughput_jpeg_2000_are_read(tmp_path, dicom_slice, volume):
    floats = dicom_slice(volume[0], (0, 0, 0), SOPClassUID=uid.ParametricMapStorage, BitsAllocated=32)
    del floats.PixelData, floats.BitsStored, floats.HighBit, floats.PixelRepresentation
    floats.FloatPixelData = (volume[0] / 4).astype("<f4").tobytes()
    np.testing.assert_array_equal(io.read(saved(floats, tmp_path / "a.dcm")), volume[0] / 4)
    packed = dicom_slice(volume[0], (0, 0, 0))
    packed.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    packed.PixelData = encapsulate([imagecodecs.htj2k_encode(volume[0], reversible=True)])
    np.testing.assert_array_equal(io.read(saved(packed, tmp_path / "b.dcm")), volume[0])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"), ({"TotalPixelMatrixRows": 35}, "tiles")],
)
def test_mosaics_and_tiles_are_refused_but_not_called_damaged(
    tmp_path, dicom_slice, volume, attributes, cause
):
    with pytest.raises(UnetkitError, match=f"{cause}.*Convert") as caught:
        io.read(saved(dicom_slice(volume, (0, 0, 0), **attributes), tmp_path / "a.dcm"))
    assert "damaged" not in str(caught.value)


def test_every_file_is_in_a_series_or_left_out_with_a_reason(tmp_path, write_series, dicom_slice, volume):
    folder = tmp_path / "export"
    paths = write_series(folder, volume)
    (folder / "copy").write_bytes(paths[0].read_bytes())
    saved(dicom_slice(volume, (0, 0, 0), 2, SOPClassUID=uid.RTDoseStorage), folder / "dose")
    saved(
        dicom_slice(volume[0], (0, 0, 0), 3, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), folder / "scout"
    )
    classes = {"rs": uid.RTStructureSetStorage, "mesh": uid.SurfaceSegmentationStorage, "own": "1.3.46.67"}
    for name, kind in classes.items():
        other = dicom_slice(volume[0], None, 4, SOPClassUID=kind)
        del other.PixelData, other.PhotometricInterpretation
        saved(other, folder / name)
    (series,), left_out = list_series(folder)
    assert (series.name, set(series.files)) == ("export", set(paths))
    assert {note.files: note.kind for note in left_out} == {
        **{(str(folder / name),): "dicom_not_a_scan" for name in ("dose", *classes)},
        (str(folder / "copy"),): "dicom_copy",
        (str(folder / "scout"),): "dicom_localizer",
    }
    assert series.series_uid == series_uid(io.read(series)) == series_uid(io.read(paths[1])) == "1.2.3.1"
    assert series_uid(io.Image(volume, "zyx")) is None
