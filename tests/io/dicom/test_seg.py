import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom.sr.coding import Code
from scipy.spatial.transform import Rotation

from unetkit import io
from unetkit.errors import UnetkitError


@pytest.fixture
def labels():
    values = np.zeros((5, 7, 11), np.uint8)
    values[1, 1:3, 2:9], values[3, 4:, :3], values[3, 0, 10] = 1, 2, 1
    return values


def channels(labels, count=2):
    return np.stack([labels == number + 1 for number in range(count)], axis=-1)


def foreign_seg(path, sources, array, kind="BINARY", **options):
    """As other programs write them: with no empty frames."""
    tissue = Code("85756007", "SCT", "Tissue")
    datasets = [pydicom.dcmread(source) for source in sources]
    for dataset in datasets:
        keywords = ["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"]
        dataset.update(dict.fromkeys([*keywords, "StudyID", "StudyDate", "StudyTime"], ""))
    segments = [
        highdicom.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(["liver", "tumour"], start=1)
    ]
    identity = ("1.2.9", 9, "1.2.9.1", 1, "maker", "model", "1", "1")
    highdicom.seg.Segmentation(datasets, array, kind, segments, *identity, **options).save_as(path)


def test_the_world_centroid_survives_a_reversed_column_direction(tmp_path, write_series, labels, volume):
    # SimpleITK misreads the last pixels of a 1-bit file that ends within a byte.
    labels, volume = labels[..., :8], volume[..., :8]
    paths = write_series(tmp_path / "ct", volume, ImageOrientationPatient=[1, 0, 0, 0, -1, 0])
    image = io.read(tmp_path / "ct")
    path = tmp_path / f"mask{io.mask_suffix(image, 'dicom-seg')}"
    io.write_mask(path, image.with_array(labels[::-1] > 0))  # this normal points down
    z, y, x = np.argwhere(labels).mean(axis=0)
    statistics = sitk.LabelShapeStatisticsImageFilter()
    statistics.Execute(sitk.ReadImage(path) > 0)
    assert statistics.GetCentroid(1) == pytest.approx((-10 + 0.75 * x, 20 - 0.5 * y, 30 + 2 * z))
    (referenced,) = pydicom.dcmread(path).ReferencedSeriesSequence
    assert referenced.SeriesInstanceUID == "1.2.3.1"
    instances = {each.ReferencedSOPInstanceUID for each in referenced.ReferencedInstanceSequence}
    assert instances == {pydicom.dcmread(source).SOPInstanceUID for source in paths}


@given(
    degrees=st.tuples(*[st.floats(-180, 180)] * 3),
    gaps=st.lists(st.sampled_from([1.0, 1.0, 2.0, 3.7]), min_size=2, max_size=5),
    tilt=st.floats(-0.4, 0.4),
    shape=st.tuples(st.integers(2, 9), st.integers(4, 9)),
)
def test_any_series_gets_its_mask_on_the_source_frames(
    tmp_path_factory, write_series, degrees, gaps, tilt, shape
):
    folder = tmp_path_factory.mktemp("seg")
    along, down, normal = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    volume = np.random.default_rng(0).integers(0, 3, (len(gaps), *shape)).astype(np.uint8)
    positions = np.outer(np.cumsum(gaps), normal + tilt * down)
    directions = [f"{each:.6f}" for each in (*along, *down)]
    paths = write_series(folder / "ct", volume, positions, ImageOrientationPatient=directions)
    image = io.read(folder / "ct")
    io.write_mask(folder / "mask.dcm", image, {1: "a", 2: "b"})
    sources = {each.SOPInstanceUID: each for each in map(pydicom.dcmread, paths)}
    seg = pydicom.dcmread(folder / "mask.dcm")
    assert seg.NumberOfFrames == 2 * len(volume)
    for group, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        source = sources[group.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        number = group.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert group.PlanePositionSequence[0].ImagePositionPatient == source.ImagePositionPatient
        np.testing.assert_array_equal(pixels, source.pixel_array == number)
    np.testing.assert_array_equal(io.read_mask(folder / "mask.dcm", like=image), channels(volume))


@pytest.mark.parametrize("depths", [[0, 2, 4, 6, 8], [0, 2, 4, 8, 10]])
def test_our_seg_holds_its_whole_grid(tmp_path, write_series, volume, labels, depths):
    write_series(tmp_path / "ct", volume, [(0, 0, depth) for depth in depths])
    image = io.read(tmp_path / "ct")
    io.write_mask(tmp_path / "mask.dcm", image.with_array(labels * 85), {85: "肝", 170: "b", 255: "absent"})
    mask = io.read_mask(tmp_path / "mask.dcm")
    assert mask.channel_names == ("肝", "b", "absent")
    np.testing.assert_array_equal(mask, channels(labels, 3))
    np.testing.assert_allclose(mask.affine, image.affine)


@pytest.mark.parametrize("names", [None, {1: "a", 2: "b"}, dict.fromkeys(range(1, 420), "too many to keep")])
def test_an_empty_mask_is_a_valid_seg(tmp_path, write_series, volume, names):
    write_series(tmp_path / "ct", volume)
    image = io.read(tmp_path / "ct")
    io.write_mask(tmp_path / "mask.dcm", image.with_array(volume * 0), names)
    mask = io.read_mask(tmp_path / "mask.dcm", like=image)
    assert mask.array.shape == (5, 7, 11, len(names or "a")) and not mask.array.any()


def test_overlapping_classes_and_colours_become_segments(tmp_path, write_series, volume, labels):
    write_series(tmp_path / "ct", volume)
    image = io.read(tmp_path / "ct")
    overlapping = np.stack([labels > 0, labels == 2, labels == 1], axis=-1)
    io.write_mask(tmp_path / "planes.dcm", image.with_array(overlapping), {1: "all", 2: "b", 3: "a"})
    np.testing.assert_array_equal(io.read_mask(tmp_path / "planes.dcm", like=image), overlapping)
    colours = np.array([(255, 255, 255), (255, 0, 0), (0, 0, 0)], np.uint8)
    names = {0xFF0000: "red", 0: "black"}
    io.write_mask(tmp_path / "colours.dcm", image.with_array(colours[labels]), names, background=0xFFFFFF)
    np.testing.assert_array_equal(io.read_mask(tmp_path / "colours.dcm", like=image), channels(labels))


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP", "FRACTIONAL"])
def test_a_seg_with_omitted_frames_is_placed_on_its_series(tmp_path, write_series, volume, labels, kind):
    array = channels(labels) * 0.6 + (labels[..., None] > 0) * 0.2 if kind == "FRACTIONAL" else labels
    foreign_seg(tmp_path / "seg.dcm", write_series(tmp_path, volume), array, kind)
    assert [series.is_segmentation for series in io.find_series(tmp_path)] == [False, True]
    mask = io.read_mask(tmp_path, like=io.read(tmp_path))
    assert mask.channel_names == ("liver", "tumour")
    np.testing.assert_array_equal(mask, channels(labels))
    alone = io.read_mask(tmp_path / "seg.dcm")
    assert alone.spacing == (2, 0.5, 0.75)
    np.testing.assert_array_equal(alone, channels(labels)[1:4])


def test_a_seg_is_placed_on_a_nifti_copy_of_its_series(tmp_path, write_series, volume, labels):
    foreign_seg(tmp_path / "seg.dcm", write_series(tmp_path / "ct", volume), labels)
    original = io.read(tmp_path / "ct")
    io.write_mask(tmp_path / "labels.nii", original.with_array(labels))
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(tmp_path / "labels.nii"), "ASR"), tmp_path / "turned.nii")
    turned = io.read(tmp_path / "turned.nii")
    np.testing.assert_array_equal(io.read_mask(tmp_path / "seg.dcm", like=turned), channels(turned.array))


def test_a_cropped_seg_is_placed(tmp_path, write_series, volume, labels):
    write_series(tmp_path / "ct", volume)
    positions = [(-10 + 0.75 * 2, 20 + 0.5, 30 + 2 * index) for index in range(5)]
    cropped = write_series(tmp_path / "cropped", volume[:, 1:6, 2:], positions)
    foreign_seg(tmp_path / "seg.dcm", cropped, labels[:, 1:6, 2:])
    expected = np.pad(labels[:, 1:6, 2:], ((0, 0), (1, 1), (2, 0)))
    mask = io.read_mask(tmp_path / "seg.dcm", like=io.read(tmp_path / "ct"))
    np.testing.assert_array_equal(mask, channels(expected))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"series": 2}, "another scan"),
        ({"PixelSpacing": [0.6, 0.75]}, "pixel steps"),
        ({"positions": [(-10, 20, 31 + 2 * index) for index in range(5)]}, "off the image's voxels"),
        ({"positions": [(-10, 20, 34 + 2 * index) for index in range(5)]}, "off the image's voxels"),
    ],
)
def test_a_seg_of_something_else_is_refused(tmp_path, write_series, volume, labels, other, cause):
    foreign_seg(tmp_path / "seg.dcm", write_series(tmp_path / "ct", volume), labels)
    write_series(tmp_path / "other", volume, **other)
    with pytest.raises(UnetkitError, match=cause):
        io.read_mask(tmp_path / "seg.dcm", like=io.read(tmp_path / "other"))


def test_a_seg_needs_a_dicom_source(tmp_path, labels):
    with pytest.raises(UnetkitError, match="--format"):
        io.write_mask(tmp_path / "mask.dcm", io.Image(labels, "zyx", np.eye(4)))
    assert not list(tmp_path.iterdir())
