import numpy as np
import pytest
from data_files import blob, classes_of, noise, save, save_seg, save_series, surveyed

from unetkit.dataset.discovery.for_evaluation import pair_masks
from unetkit.dataset.discovery.for_prediction import find_inputs
from unetkit.dataset.scoring.evaluation_set import load_evaluation_set

SHAPE = (6, 10, 12)
NIFTI_AFFINE = np.diag([-1.0, -1.0, 2.0, 1.0])  # the series' LPS grid in RAS, for arrays in xyz order


def organ(number):
    mask = np.zeros(SHAPE, np.uint8)
    mask[1:4, 2:5, 1 : 3 + number] = 1
    return mask


@pytest.mark.parametrize(
    ("series", "label"),
    [
        ("p{}", "p{}/seg.dcm"),
        ("p{}", "p{}/label.nii.gz"),
        ("p{}", "p{}.nii.gz"),
        ("p{}/CT", "p{}/SEG/1-1.dcm"),
        ("p{}/DICOM", "p{}/liver.nii.gz"),
        ("p{}/PATIENT_DICOM", "p{}/MASKS_DICOM"),
        ("images/p{}", "labels/p{}"),
        ("images/p{}", "labels/p{}.nii.gz"),
        (
            "L-00{0}/01-0{0}-2000-77/3.000-Chest-5{0}1",
            "L-00{0}/01-0{0}-2000-77/300.0-Segmentation-9.{0}4/1-1.dcm",
        ),
    ],
)
@pytest.mark.parametrize("count", [1, 3])
def test_series_with_their_labels(tmp_path, series, label, count):
    for number in range(1, count + 1):
        patient = f"ID{number // 2}"
        slices = save_series(tmp_path / series.format(number), noise(number, SHAPE), patient, name="IM{}")
        path = tmp_path / label.format(number)
        if path.suffix == ".dcm":
            save_seg(path, slices, {"liver": organ(number)})
        elif path.suffix == ".gz":
            save(path, organ(number).T, NIFTI_AFFINE)
        else:
            save_series(path, organ(number), patient, number=2)
    found = surveyed(tmp_path)
    np.testing.assert_array_equal(classes_of(found), [organ(number + 1) for number in range(count)])
    assert (found.modality, found.cases[0].spacing) == ("CT", (2, 1, 1))
    assert len({case.group for case in found.cases}) == min(count, 2)
    assert [each.sources for each in find_inputs([tmp_path])] == [found.files(c).images for c in found.cases]


def test_an_anonymiser_does_not_make_everyone_one_patient(tmp_path):
    for number in (1, 2):
        save_series(tmp_path / f"images/{number}", noise(number, SHAPE), "Anonymous")
        save(tmp_path / f"labels/{number}.nii", organ(number).T, NIFTI_AFFINE)
    assert len({case.group for case in surveyed(tmp_path).cases}) == 2


def test_slices_with_a_picture_each(tmp_path):
    for number in (1, 2):
        save_series(tmp_path / f"{number}/DICOM_anon", noise(number, SHAPE), f"ID{number}", name="IMG-{}.dcm")
        for index, plane in enumerate(organ(number)):
            save(tmp_path / f"{number}/Ground/IMG-{index}.png", plane * 63)
    found = surveyed(tmp_path)
    np.testing.assert_array_equal(classes_of(found), [*organ(1), *organ(2)])
    assert len({case.group for case in found.cases}) == 2


def test_segments_become_classes_and_score_against_a_label_map(tmp_path):
    lump = blob(SHAPE, 1, 4, 2)
    for number in (1, 2):
        slices = save_series(tmp_path / f"data/p{number}", noise(number, SHAPE), f"ID{number}")
        save_seg(tmp_path / f"data/p{number}/seg.dcm", slices, {"organ": organ(number), "lump": lump})
        save_seg(tmp_path / f"segs/p{number}.dcm", slices, {"organ": organ(number), "lump": lump})
        save(tmp_path / f"out/p{number}.nii.gz", (organ(number) + 2 * lump).T, NIFTI_AFFINE)
    found = surveyed(tmp_path / "data")
    assert (found.scheme.kind, found.scheme.names) == ("classes", ("organ", "lump"))
    np.testing.assert_array_equal(classes_of(found)[0], organ(1) + 2 * lump)
    for predictions, truth in (("out", "data"), ("out", "segs"), ("segs", "data"), ("segs", "out")):
        pairs = pair_masks(tmp_path / predictions, tmp_path / truth)
        predicted, true, _ = load_evaluation_set(pairs).load(pairs[1])
        np.testing.assert_array_equal(predicted.classes, true.classes)
        assert np.bincount(true.classes.ravel())[1:].tolist() == [organ(2).sum(), 8]
