import json

import numpy as np
import pytest
import tifffile
from data_files import (
    PICTURE,
    VOLUME,
    blob,
    faults_of,
    lay_out,
    noise,
    save,
    save_series,
    surveyed,
    with_masks,
)

from unetkit import DataSource, check
from unetkit.dataset.loading import ModelEvidence, load_dataset
from unetkit.labels.scheme import IGNORE, LabelScheme


def note_of(dataset, kind):
    [note] = [note for note in dataset.notes if note.kind == kind]
    return note


def names(dataset):
    return [case.name for case in dataset.cases]


def test_a_blank_image_with_labels_is_not_learned_and_joins_no_patients(tmp_path):
    with_masks(tmp_path, [blob(), blob(), blob() * 0, blob() * 0])
    for number in (1, 2, 3):
        save(tmp_path / f"images/{number}.png", np.zeros(PICTURE, np.uint8))
    found = surveyed(tmp_path)
    assert [case.group for case in found.cases] == names(found) == ["0", "2", "3"]
    assert note_of(found, "blank_image").files == (str(tmp_path / "images/1.png"),)


def test_ct_in_two_scales_gets_no_window(tmp_path):
    with_masks(tmp_path, [blob(VOLUME, 1)] * 4, ".nii")
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": {"0": "CT"}, "labels": {"1": "lung"}}))
    assert surveyed(tmp_path).modality == "CT"
    for number in range(3):
        save(tmp_path / f"images/{number}.nii", noise(number, VOLUME).astype(np.int16) * 5 - 1000)
    found = surveyed(tmp_path)
    assert found.modality is None
    assert note_of(found, "mixed_intensity_scales").files == (str(tmp_path / "images/3.nii"),)


def test_sixteen_bits_among_eight(tmp_path):
    with_masks(tmp_path, [blob()] * 3)
    assert surveyed(tmp_path).notes == []
    save(tmp_path / "images/1.png", noise(1).astype(np.uint16) * 257)
    assert note_of(surveyed(tmp_path), "mixed_intensity_scales").files == (str(tmp_path / "images/1.png"),)


def test_an_organ_that_was_not_drawn_can_be_marked_in_the_record(tmp_path):
    data = with_masks(tmp_path / "data", [blob(value=1) + blob(value=2, at=10) * (n != 4) for n in range(6)])
    found = check(data, tmp_path)
    assert note_of(found, "class_not_drawn").files == (str(data / "masks/4.png"),)
    found.record.write_text(found.record.read_text().replace("patient: '4'", "patient: '4', not_drawn: 2"))
    stored = surveyed(found.record)
    assert (stored.cases[4].status, stored.cases[4].can_validate) == ("partly labelled", False)
    assert np.unique(stored.load(stored.cases[4])[1].classes).tolist() == [1, IGNORE]


def test_a_lesion_of_any_size_may_be_absent(tmp_path):
    with_masks(tmp_path, [blob(value=1) + blob(value=2, at=10, size=size) for size in (0, 2, 3, 6, 9, 12)])
    assert "class_not_drawn" not in [note.kind for note in surveyed(tmp_path).notes]


def test_second_copies(tmp_path):
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"])
    save(tmp_path / "images/2.png", noise("images/1.png"))
    assert "1 = 2. The masks of 1 and 2 differ." in note_of(surveyed(tmp_path), "second_copies")


def test_slices_of_a_series_stay_together(tmp_path):
    for series in "ab":
        save_series(tmp_path / "images", noise(series, (3, *PICTURE)), "", ord(series), series + "{}.dcm")
        for index in range(3):
            save(tmp_path / f"masks/{series}{index}.png", blob())
    assert check(tmp_path).groups() == [["a0", "a1", "a2"], ["b0", "b1", "b2"]]


def test_a_missing_slice(tmp_path):
    for folder, volume in (("images", noise(1, (8, 8, 8))), ("masks", blob((8, 8, 8)))):
        save_series(tmp_path / folder / "scan", volume)
        (tmp_path / folder / "scan/004.dcm").unlink()
    assert any("missing" in note for note in surveyed(tmp_path).notes)


def divided(root, **parts):
    for part, ids in parts.items():
        lay_out(root, [f"{part}/images/{{}}.png"], [f"{part}/masks/{{}}.png"], ids)
    return root


def test_no_patient_or_copy_of_a_held_out_part_is_learned(tmp_path):
    divided(tmp_path, train=["1L", "2L", "3L", "4L", "5L"], val=["2R"], test=["1R", "9L"])
    save(tmp_path / "test/images/9L.png", noise("train/images/3L.png"))
    report = check(tmp_path).to_dict()
    assert {case["name"]: case["part"] for case in report["cases"]} == {
        "2R": "validation",
        "4L": "train",
        "5L": "train",
    }
    assert [case["name"] for case in report["test"]] == ["1R", "9L"]
    assert [
        len(entry["files"]) for entry in report["left_out"] if entry["kind"] == "patient_in_two_parts"
    ] == [4, 2]


def test_numbers_that_restart_in_each_part_are_other_patients(tmp_path):
    divided(tmp_path, train=["case1", "case2", "case3"], test=["case1", "case2"])
    assert len(surveyed(tmp_path).cases) == 3


def test_a_split_by_slice_leaves_nothing_to_learn(tmp_path):
    divided(tmp_path, train=["p1_slice1", "p2_slice1"], test=["p1_slice2", "p2_slice2"])
    assert any("--group" in fault for fault in faults_of(tmp_path))
    assert len(surveyed(tmp_path, group=".+").cases) == 2


def test_the_test_part_does_not_shape_the_classes(tmp_path):
    divided(tmp_path, train=["1", "2"], test=["3"])
    save(tmp_path / "test/masks/3.png", blob(value=9))
    assert surveyed(tmp_path).scheme.file_values == (255,)


@pytest.fixture
def stained(tmp_path):
    for number, order in enumerate((["DAPI", "GFP"], ["DAPI", "GFP"], ["GFP", "DAPI"])):
        array = np.stack([noise((number, name)) for name in order])
        (tmp_path / "data/images").mkdir(parents=True, exist_ok=True)
        metadata = {"axes": "CYX", "Channel": {"Name": order}}
        tifffile.imwrite(tmp_path / f"data/images/{number}.ome.tif", array, metadata=metadata)
        save(tmp_path / f"data/masks/{number}.png", blob())
    return tmp_path / "data"


def assert_channels(dataset, expected):
    assert (dataset.faults, dataset.channel_names, dataset.channels) == ([], expected, len(expected))
    for number, case in enumerate(dataset.cases):
        wanted = np.stack([noise((number, name)) for name in expected], axis=-1)
        np.testing.assert_array_equal(np.atleast_3d(dataset.load(case)[0].array), wanted)


def test_channels_inside_a_file_meet_by_name(stained, tmp_path):
    assert_channels(surveyed(stained), ("DAPI", "GFP"))
    chosen = check(DataSource(path=stained, channels="gfp"), tmp_path)
    assert_channels(chosen.dataset, ("GFP",))
    assert_channels(surveyed(chosen.record), ("GFP",))
    model = ModelEvidence(LabelScheme(), 2, ("gfp", "dapi"))
    assert_channels(load_dataset(DataSource(path=stained), model=model), ("GFP", "DAPI"))


def test_channel_files_take_a_models_order(tmp_path):
    lay_out(tmp_path, ["c{}_adc.png", "c{}_t2.png"], ["c{}_mask.png"])
    found = load_dataset(DataSource(path=tmp_path), model=ModelEvidence(LabelScheme(), 2, ("T2w", "ADC")))
    np.testing.assert_array_equal(found.load(found.cases[0])[0].array[..., 0], noise("c1_t2.png"))
