"""Our SEGs as other programs see them, and what they keep of a mask's meaning."""

import shutil
import subprocess
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from dicom_files import SAMPLES, enhanced_mr, item, radiograph, saved, spect

from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.geometry.image import StatedLabels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom points out the invalid sources
ANONYMISED = {
    "PatientSex": "U",
    "PatientBirthDate": "00000000",
    "StudyDate": "2020.01.31",
    "StudyTime": "none",
    "PatientAge": "45",
    "AccessionNumber": "far more than sixteen characters",
    "PatientIdentityRemoved": "YES",
}


@pytest.fixture
def source(request, tmp_path, dicom_slice, write_series, volume):
    folder = tmp_path / "scan"
    match request.param:
        case "ct":
            write_series(folder, volume)
        case "anonymised":
            write_series(folder, volume, SliceThickness=None, FrameOfReferenceUID=None, **ANONYMISED)
        case "uneven":
            write_series(folder, volume, [(0, 0, depth) for depth in (0, 1, 2, 3, 9)])
        case "no pixel size":
            write_series(folder, volume, PixelSpacing=None)
        case "japanese":
            names = {"PatientName": "Yamada^Tarou=山田^太郎", "StudyDescription": "頭部"}
            write_series(folder, volume, SpecificCharacterSet=["", "ISO 2022 IR 87"], **names)
        case "enhanced":
            saved(enhanced_mr(dicom_slice, volume, [4, 0, 2, 8, 6]), folder / "a")
        case "echoes":
            saved(enhanced_mr(dicom_slice, volume[:4], [0, 0, 2, 2]), folder / "a")
        case "enhanced slices":
            for z, pixels in enumerate(volume):
                saved(
                    enhanced_mr(dicom_slice, pixels, [z], InstanceNumber=z, NumberOfFrames=1), folder / str(z)
                )
        case "radiograph":
            saved(radiograph(dicom_slice, volume[0], ImagerPixelSpacing=[0.1, 0.1]), folder / "a")
        case "spect":
            saved(spect(dicom_slice, volume, -4), folder / "a")
        case name:
            return io.read(SAMPLES / name)
    return io.read(folder)


every_source = pytest.mark.parametrize(
    "source",
    [
        *("ct", "anonymised", "uneven", "no pixel size", "japanese", "enhanced", "echoes", "enhanced slices"),
        *("radiograph", "spect", "CT_small.dcm", "MR_small.dcm", "dicomdirtests/98892001/CT5N"),
        *("dicomdirtests/77654033/CR1", "examples_rgb_color.dcm", "examples_ybr_color.dcm", "JPEG2000.dcm"),
    ],
    indirect=True,
)


def write(path, image, labels=None, **stated):
    if labels is None:
        labels = np.random.default_rng(0).integers(0, 3, image.spatial_shape, np.uint8)
    stated = StatedLabels(
        **{"kind": "classes", "names": ((1, "Schädel"), (2, "肝")), "background": 0} | stated
    )
    io.write_mask(path, replace(image.with_array(labels), stated_labels=stated), dict(stated.names))
    return labels, stated


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
@every_source
def test_dciodvfy_finds_no_error(tmp_path, source):
    write(tmp_path / "seg.dcm", source, by_model=True)
    said = subprocess.run(
        ["dciodvfy", tmp_path / "seg.dcm"], capture_output=True, text=True
    ).stderr.splitlines()
    assert "Segmentation" in said
    assert [line for line in said if "Error" in line] == []


@every_source
def test_the_mask_and_its_meaning_come_back(tmp_path, source):
    labels, stated = write(tmp_path / "seg.dcm", source, by_model=True)
    for like in (source, None):
        mask = io.read_mask(tmp_path / "seg.dcm", like)
        np.testing.assert_array_equal(mask, np.stack([labels == 1, labels == 2], axis=-1))
        assert mask.channel_names == ("Schädel", "肝")
    assert mask.stated_labels == stated


def test_highdicom_finds_each_slice_by_its_source(tmp_path, write_series, volume):
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in write_series(tmp_path / "ct", volume)]
    labels, _ = write(tmp_path / "seg.dcm", io.read(tmp_path / "ct"))
    seg = highdicom.seg.segread(tmp_path / "seg.dcm")
    np.testing.assert_array_equal(seg.get_pixels_by_source_instance(uids, combine_segments=True), labels)
    np.testing.assert_array_equal(seg.get_volume(combine_segments=True).spacing, (2, 0.5, 0.75))


@pytest.mark.parametrize(
    ("charset", "text"), [("ISO_IR 100", "Schädel"), ("GB18030", "头部"), ("ISO_IR 144", "Мозг")]
)
def test_text_is_kept_in_any_character_set(tmp_path, write_series, volume, charset, text):
    procedure = item(CodeValue="1", CodingSchemeDesignator="99LOCAL", CodeMeaning=text)
    attributes = {"SpecificCharacterSet": charset, "PatientName": text, "ProcedureCodeSequence": procedure}
    write_series(tmp_path / "ct", volume, **attributes, **ANONYMISED)
    write(tmp_path / "seg.dcm", io.read(tmp_path / "ct"))
    seg = pydicom.dcmread(tmp_path / "seg.dcm")
    assert (seg.PatientName, seg.ProcedureCodeSequence[0].CodeMeaning) == (text, text)
    assert (seg.PatientSex, seg.PatientBirthDate, seg.StudyDate) == ("", "", "20200131")


@pytest.mark.parametrize("source", ["ct"], indirect=True)
def test_a_class_keeps_its_value_its_whole_name_and_its_colour(tmp_path, source):
    names = ((85, "left\\right " + "long " * 20 + "name"), (170, "b"))
    write(tmp_path / "both.dcm", source, np.full(source.spatial_shape, 85, np.uint8), names=names)
    write(tmp_path / "one.dcm", source, np.full(source.spatial_shape, 170, np.uint8), names=names[1:])
    assert io.read_mask(tmp_path / "both.dcm").stated_labels == StatedLabels(
        "classes", names, 0, by_model=False
    )
    first, second, alone = (
        segment.RecommendedDisplayCIELabValue
        for name in ("both.dcm", "one.dcm")
        for segment in pydicom.dcmread(tmp_path / name).SegmentSequence
    )
    assert first != second == alone


def test_more_objects_than_channels_come_back_as_instances(tmp_path, write_series):
    write_series(tmp_path / "ct", np.zeros((4, 23, 23), np.uint8), [(0, 0, depth) for depth in (0, 1, 2, 5)])
    image = io.read(tmp_path / "ct")
    objects = np.zeros(image.spatial_shape, np.uint16)
    objects[1:3] = 3 * np.arange(2 * 23 * 23).reshape(2, 23, 23)
    _, stated = write(tmp_path / "seg.dcm", image, objects, kind="instances", names=((1, "nodule"),))
    mask = io.read_mask(tmp_path / "seg.dcm")
    np.testing.assert_array_equal(mask, objects)
    assert (mask.stated_labels, mask.channel_names) == (stated, None)
    np.testing.assert_allclose(mask.source.slice_origins, image.source.slice_origins)


@pytest.mark.parametrize("other", [{"series": 2}, {"InstanceNumber": 2}])
def test_a_seg_of_another_radiograph_is_refused(tmp_path, dicom_slice, volume, other):
    write(tmp_path / "seg.dcm", io.read(saved(radiograph(dicom_slice, volume[0]), tmp_path / "a.dcm")))
    like = io.read(saved(radiograph(dicom_slice, volume[0], **other), tmp_path / "b.dcm"))
    with pytest.raises(UnetkitError, match="another scan"):
        io.read_mask(tmp_path / "seg.dcm", like)


@pytest.mark.parametrize("source", ["ct"], indirect=True)
def test_a_seg_fits_another_series_only_in_its_own_space_and_patient(tmp_path, write_series, volume, source):
    labels, _ = write(tmp_path / "seg.dcm", source)
    write_series(tmp_path / "t2", volume, series=2, FrameOfReferenceUID="1.2.4.1")
    np.testing.assert_array_equal(
        io.read_mask(tmp_path / "seg.dcm", io.read(tmp_path / "t2")).array[..., 0], labels == 1
    )
    for other in ({"FrameOfReferenceUID": None}, {"FrameOfReferenceUID": "1.2.4.1", "PatientID": "8"}):
        write_series(tmp_path / "other", volume, series=3, **other)
        with pytest.raises(UnetkitError, match="another scan"):
            io.read_mask(tmp_path / "seg.dcm", io.read(tmp_path / "other"))
