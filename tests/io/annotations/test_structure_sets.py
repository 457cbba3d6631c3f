"""RT Structure Sets: placement by position, identity, and the files that unetkit writes."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import shapely
from dicom_files import item, saved
from hypothesis import given
from hypothesis import strategies as st
from samples import dice

import unetkit
from unetkit import io
from unetkit.errors import UnetkitError

STATED = io.StatedLabels("classes", ((1, "Rückenmark"), (2, "absent"), (5, "GTV")), 0, by_model=True)
TILT = [0.8, 0, 0.6, 0, 1, 0]
SERIES = {
    "axial": {},
    "uneven": {"positions": [(-10, 20, z) for z in (0, 2, 4, 9, 10)]},
    "sheared": {"positions": [(-10, 20 + z, 2 * z) for z in range(5)]},
    "oblique": {"positions": [(-1.2 * k, 0, 1.6 * k) for k in range(5)], "ImageOrientationPatient": TILT},
}


@pytest.fixture(scope="module", params=SERIES)
def scan(request, tmp_path_factory, write_series):
    folder = tmp_path_factory.mktemp("ct")
    write_series(folder, np.zeros((5, 7, 11), np.int16), **SERIES[request.param])
    return io.read(folder)


def noise(scan, seed=0):
    values = np.random.default_rng(seed).choice(np.uint8([0, 1, 1, 1, 5]), scan.spatial_shape)
    return replace(scan.with_array(values), stated_labels=STATED)


def square(z, low=-0.5, high=3.5):
    return [(low, low, z), (high, low, z), (high, high, z), (low, high, z)]


def structure_set(path, structures, frame="1.2.4.1", series="9.9", patient="patient 7"):
    """Write a file whose references to single images are gone, as in many archives."""
    dataset = item(SOPClassUID=pydicom.uid.RTStructureSetStorage, SOPInstanceUID="1.5", PatientID=patient)[0]
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    study = item(RTReferencedSeriesSequence=item(SeriesInstanceUID=series))
    dataset.ReferencedFrameOfReferenceSequence = item(
        FrameOfReferenceUID=frame, RTReferencedStudySequence=study
    )
    dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
    for number, (name, rings) in enumerate(structures.items(), start=1):
        contours = [
            item(
                ContourGeometricType="CLOSED_PLANAR" if len(ring) > 1 else "POINT",
                NumberOfContourPoints=len(ring),
                ContourData=np.round(ring, 4).ravel().tolist(),
            )[0]
            for ring in rings
        ]
        dataset.StructureSetROISequence += item(ROINumber=number, ROIName=name)
        dataset.ROIContourSequence += item(ReferencedROINumber=number, ContourSequence=contours)
    return saved(dataset, path)


def unit_scan(write_series, folder, depths=range(6), size=8, **attributes):
    volume = np.random.default_rng(list(str(folder).encode())).integers(
        0, 99, (len(depths), size, size), np.int16
    )
    write_series(folder, volume, [(0, 0, z) for z in depths], PixelSpacing=[1, 1], **attributes)
    return io.read(folder)


@given(st.integers(0, 999), st.booleans())
def test_a_mask_comes_back_exactly(tmp_path_factory, scan, seed, are_objects):
    path, mask = tmp_path_factory.getbasetemp() / "a.rtstruct.dcm", noise(scan, seed)
    mask = replace(mask, stated_labels=io.StatedLabels("instances", (), 0)) if are_objects else mask
    io.write_mask(path, mask)
    found = io.read_mask(path, like=scan)
    np.testing.assert_array_equal(found, mask)
    assert found.stated_labels == mask.stated_labels


def test_pydicom_and_shapely_find_the_same_voxels_on_the_slices_that_are_referred_to(tmp_path, scan):
    io.write_mask(tmp_path / "a.rtstruct.dcm", mask := noise(scan))
    dataset, found = pydicom.dcmread(tmp_path / "a.rtstruct.dcm"), np.zeros_like(mask.array)
    slices = {each.instance_uid: (k, pydicom.dcmread(each.path)) for k, each in enumerate(scan.source.slices)}
    assert [each.ROIName for each in dataset.StructureSetROISequence] == [name for _, name in STATED.names]
    for structure, (value, _) in zip(dataset.ROIContourSequence, STATED.names, strict=True):
        for contour in structure.get("ContourSequence", ()):
            depth, own = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
            offsets = np.reshape(contour.ContourData, (-1, 3)) - own.ImagePositionPatient
            xy = offsets @ np.reshape(own.ImageOrientationPatient, (2, 3)).T / own.PixelSpacing[::-1]
            found[depth][shapely.contains_xy(shapely.Polygon(xy), *np.indices((7, 11))[::-1])] += value
    np.testing.assert_array_equal(found, mask)
    study = dataset.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    assert study.RTReferencedSeriesSequence[0].SeriesInstanceUID == own.SeriesInstanceUID


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
def test_dciodvfy_finds_no_error(tmp_path, scan):
    io.write_mask(tmp_path / "a.rtstruct.dcm", noise(scan))
    said = subprocess.run(["dciodvfy", tmp_path / "a.rtstruct.dcm"], capture_output=True, text=True).stderr
    assert "RTStructureSet" in said
    assert [line for line in said.splitlines() if "Error" in line] == []


def test_nested_contours_are_holes_and_overlapping_structures_are_channels(tmp_path, write_series):
    scan = unit_scan(write_series, tmp_path / "ct")
    structures = {
        "Wall": [square(2), square(2, 0.5, 2.5)],
        "Body": [square(2, high=5.5)],
        "Iso": [[(1, 1, 1)]],
    }
    path = structure_set(tmp_path / "rs.dcm", structures)
    mask = io.read_mask(path, like=scan)
    assert (mask.channel_names, mask.array[2].sum(axis=(0, 1)).tolist()) == (("Wall", "Body"), [12, 36])
    converted = io.Image(scan.array.T[::-1], "xyz", scan.affine[:, [2, 1, 0, 3]] @ np.diag([-1, 1, 1, 1]))
    converted.affine[:3, 3] += 7 * scan.affine[:3, 2]
    np.testing.assert_array_equal(io.read_mask(path, like=converted), mask.array.transpose(2, 1, 0, 3)[::-1])


def test_contours_of_another_series_in_the_frame_of_reference_fill_its_slices(tmp_path, write_series):
    path = structure_set(tmp_path / "rs.dcm", {"GTV": [square(3), square(6), square(9)]})
    pet = unit_scan(write_series, tmp_path / "pet", range(13), Modality="PT")
    assert io.read_mask(path, like=pet).array.sum(axis=(1, 2)).tolist() == [0, 0] + [16] * 9 + [0, 0]


def test_contours_are_resampled_onto_a_tilted_series(tmp_path, write_series):
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    ball = [circle * (100 - z**2) ** 0.5 + (3, 14, 20 + z) for z in range(-9, 10)]
    positions = [(-0.6 * k, 0, 0.8 * k) for k in range(28)]
    write_series(tmp_path / "mr", np.zeros((28, 56, 40), np.int16), positions, ImageOrientationPatient=TILT)
    scan = io.read(tmp_path / "mr")
    world = (np.indices(scan.spatial_shape).T @ scan.affine[:3, :3].T + scan.affine[:3, 3]) * (-1, -1, 1)
    found = io.read_mask(structure_set(tmp_path / "rs.dcm", {"ball": ball}), like=scan).array > 0
    assert dice(found, np.linalg.norm(world - (3, 14, 20), axis=-1).T < 10) > 0.97


@pytest.mark.parametrize(
    ("other", "z", "cause"),
    [
        ({"patient": "8"}, 2, "another patient"),
        ({"frame": "1.9"}, 2, "another frame"),
        ({}, 50, "lie outside"),
    ],
)
def test_a_structure_set_of_another_scan_is_a_fault(tmp_path, write_series, other, z, cause):
    path = structure_set(tmp_path / "rs.dcm", {"GTV": [square(z)]}, **other)
    with pytest.raises(UnetkitError, match=f"rs.dcm does not fit .*{cause}"):
        io.read_mask(path, like=unit_scan(write_series, tmp_path / "ct"))


def test_a_file_that_is_cut_short_is_a_fault(tmp_path, write_series):
    scan = unit_scan(write_series, tmp_path / "ct")
    path = structure_set(tmp_path / "rs.dcm", {"GTV": [square(z) for z in range(5)]})
    whole = path.read_bytes()
    for size in range(400, len(whole) - 1, 13):
        path.write_bytes(whole[:size])
        with pytest.raises(UnetkitError, match=r"rs\.dcm"):
            io.read_mask(path, like=scan)


@pytest.mark.parametrize("layout", ["p{}/RS.dcm", "p{}/other/1.dcm", "structures/RS.{}7.dcm"])
def test_check_pairs_by_reference_and_merges_names(tmp_path, write_series, layout):
    for k, name in enumerate(["Lung_L", "lung left", "LUNG L"]):
        unit_scan(write_series, tmp_path / f"p{k}" / "ct", series=k, PatientID=f"id{k}")
        structures = {name: [square(z, high=k + 1.5) for z in range(6)], "Couch": [square(1, 5.5, 7.5)]}
        structure_set(tmp_path / layout.format(k), structures, f"1.2.4.{k}", f"1.2.3.{k}", f"id{k}")
    rows = unetkit.measure(tmp_path, merge="lung=Lung_L,lung left", classes="lung").to_dict()["classes"]
    assert [(row["class"], row["volume_ml"]) for row in rows] == [
        ("lung", pytest.approx(6 * side**2 / 1000)) for side in (2, 3, 4)
    ]
    structure_set(tmp_path / "p0" / "RS.dcm", structures, "1.2.4.2", "1.2.3.2", "id2")
    assert unetkit.check(tmp_path).to_dict()["faults"]


@pytest.mark.parametrize("case", ["STS_019/CT", "STS_019/PET", "STS_025/CT", "STS_025/PET"])
def test_real_structure_sets_agree_with_other_software(shared_data, case):
    folder = shared_data / "annotations"
    scan = io.read(folder / "rtstruct" / case / "image")
    answer = io.read_mask(folder / "rtstruct_answers" / f"{case.replace('/', '_')}.nii.gz", like=scan)
    found = io.read_mask(folder / "rtstruct" / case / "mask" / "RS.dcm", like=scan)
    assert dice(found.array > 0, answer.array > 0) >= 0.97


def test_a_structure_that_was_not_drawn_is_not_measured_as_zero(tmp_path, write_series):
    for name, organs in {"a": ("GTV", "Heart"), "b": ("GTV",)}.items():
        unit_scan(write_series, tmp_path / "data" / name / "ct")
        structures = {organ: [square(1 + 2 * place)] for place, organ in enumerate(organs)}
        structure_set(tmp_path / "data" / name / "rs.dcm", structures)
    rows = unetkit.measure(tmp_path / "data", out=tmp_path / "out").classes
    assert [(row["class"], row["count"]) for row in rows] == [("GTV", 1), ("Heart", 1), ("GTV", 1)]


def test_a_value_that_is_too_long_is_left_out_without_a_warning(tmp_path, write_series, recwarn):
    scan = unit_scan(write_series, tmp_path / "ct", StudyID="x" * 18)
    recwarn.clear()
    io.write_mask(tmp_path / "a.rtstruct.dcm", noise(scan))
    assert (pydicom.dcmread(tmp_path / "a.rtstruct.dcm").StudyID, list(recwarn)) == ("", [])
