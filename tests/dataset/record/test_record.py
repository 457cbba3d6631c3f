import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from data_files import blob, classes_of, faults_of, lay_out, noise, save, save_seg, save_series, surveyed
from hypothesis import given
from hypothesis import strategies as st

from unetkit import DataSource, check
from unetkit.dataset.record.yaml_text import inline, text
from unetkit.dataset.splitting.split import split
from unetkit.geometry.image import StatedLabels
from unetkit.io import read, write_mask

IDS = ("1L", "1R", "2L", "3L")


@pytest.fixture
def data(tmp_path):
    return lay_out(tmp_path / "project/data", ["images/{}.png"], ["masks/{}.png"], IDS)


@pytest.fixture
def record(data):
    return check(data, data.parent / "checked").record


def edit(path, old, new):
    content = path.read_text()
    assert old in content
    path.write_text(content.replace(old, new, 1))
    return content[: content.index(old)].count("\n") + 1


def meaning(dataset):
    return dataset.scheme, dataset.channel_names, dataset.modality, dataset.cases


def kinds(dataset):
    return [note.kind for note in dataset.notes]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["images/{}.png"], ["masks/{}.png"]),
        (["{0}/{0}_t1.nii", "{0}/{0}_t2.nii"], ["{0}/{0}_seg.nii"]),
        (["images/{}.png"], ["masks/liver/{}.png", "masks/spleen/{}.png"]),
        (["{0}/images/{0}.png"], ["{0}/masks/{0}a1b2c3.png", "{0}/masks/{0}d4e5f6.png"]),
        (["train/images/{}.png", "test/images/9{}.png"], ["train/masks/{}.png", "test/masks/9{}.png"]),
    ],
)
def test_a_record_gives_what_its_folder_gave(tmp_path, images, masks):
    found = check(lay_out(tmp_path / "data", images, masks), tmp_path / "checked")
    stored = surveyed(found.record)
    assert meaning(stored) == meaning(found.dataset)
    assert "not_in_record" not in kinds(stored)
    np.testing.assert_array_equal(classes_of(stored), classes_of(found.dataset))
    assert len(yaml.safe_load(found.record.read_text())["cases"]) == len(stored.record.cases)


def test_dicom_series_keep_their_patients(tmp_path):
    for number in range(3):
        slices = save_series(tmp_path / f"data/s{number}", noise(number, (6, 8, 8)), "AB"[number // 2])
        save_seg(tmp_path / f"data/s{number}/seg.dcm", slices, {"liver": blob((6, 8, 8), size=3)})
    found = check(tmp_path / "data", tmp_path / "checked")
    assert meaning(surveyed(found.record)) == meaning(found.dataset)
    assert [case.patient for case in found.dataset.cases] == ["A", "A", "B"]
    edit(found.record, "patient: A", "patient: C")
    assert [case.patient for case in surveyed(found.record).cases] == ["C", "A", "B"]


@pytest.mark.parametrize("out", ["data", "data/checked", ".", "checked"])
def test_the_record_moves_with_its_data(data, tmp_path, out):
    before = check(data, data.parent / out)
    data.parent.rename(tmp_path / "moved")
    for path in (tmp_path / "moved" / out / "dataset.yaml", tmp_path / "moved/data"):
        after = surveyed(path)
        assert meaning(after) == meaning(before.dataset)
        assert not {"data_moved", "not_in_record"} & set(kinds(after))


def test_the_record_or_the_data_moves_alone(data, record, tmp_path):
    expected = meaning(surveyed(data))
    record = record.rename(tmp_path / "mine.yaml")
    assert meaning(surveyed(record)) == expected
    data.rename(tmp_path / "elsewhere")
    assert "folder:" in faults_of(record)[0]
    edit(record, "folder: '../data'", "folder: elsewhere")
    assert meaning(surveyed(record)) == expected


def test_added_files_are_reported_and_not_used(data, record):
    lay_out(data, ["images/{}.png", "more/a/{}.png"], ["masks/{}.png"], ["9"])
    stored = surveyed(record)
    [note] = [note for note in stored.notes if note.kind == "not_in_record"]
    assert note.files == tuple(str(data / name) for name in ("images/9.png", "masks/9.png", "more"))
    assert len(stored.cases) == 4


def test_only_an_unedited_record_is_replaced(data, record):
    assert check(DataSource(path=data, group=".+"), record.parent).record == record
    edit(record, "foreground", "polyp")
    edited = record.read_bytes()
    again = check(data, record.parent)
    assert (again.record.name, record.read_bytes()) == ("dataset-2.yaml", edited)
    assert again.notes[-1].kind == "record_kept"


def test_an_edited_record_in_the_folder_decides(data):
    edit(check(data, data).record, "foreground", "polyp")
    assert surveyed(data).scheme.names == ("polyp",)


def test_edits_take_effect_and_options_win(record):
    edit(record, "foreground", "polyp")
    edit(record, "modality: null", "modality: ct")
    edit(record, "patient: '3', part: train", "patient: '3', part: Test")
    edit(record, "patient: '2', part: train", "patient: '2', part: val")
    stored = surveyed(record)
    assert (stored.scheme.names, stored.modality) == (("polyp",), "CT")
    assert [(case.name, case.part) for case in stored.cases] == [
        ("1L", "train"),
        ("1R", "train"),
        ("2L", "validation"),
    ]
    changed = surveyed(record, merge="lesion=polyp", group=".+", channels="light")
    assert (changed.scheme.names, changed.channel_names) == (("lesion",), ("light",))
    assert len({case.group for case in changed.cases}) == 3


def test_a_new_mask_value_is_a_fault_of_that_file(data, record):
    save(data / "masks/2L.png", blob() + blob(value=7, at=12))
    [fault] = faults_of(record)
    assert fault.files == (str(data / "masks/2L.png"),)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("background:", "backround:", "Did you mean 'background'"),
        ("label_kind: classes", "label_kind: class", "instances"),
        ("foreground: 255", "foreground: 0", "both"),
        ("modality: null", "modality: CT\tx: 1", "not valid YAML"),
        ("part: train", "part: tset", "train or validation or test"),
        ("images/2L.png", "images/2l.jpg", "does not exist"),
        ("name: '1R'", "name: '1L'", "two cases"),
        ("mask: masks/3L.png", "mask: masks/3L.png, mask: masks/2L.png", "twice"),
        ("image: images/3L.png, ", "", "no 'image'"),
        ("part: train}", "part: train", "not valid YAML"),
        ("unetkit_dataset: 1", "unetkit_dataset: 2", "Upgrade"),
    ],
)
def test_a_slip_is_named_with_its_line(record, old, new, cause):
    line = edit(record, old, new)
    [fault] = faults_of(record)
    assert f"line {line}" in fault and cause in fault


def test_another_programs_yaml(data):
    (data / "dataset.yaml").write_text("train: images\nnames: [a]\n")
    assert len(surveyed(data).cases) == 4
    assert "not a unetkit data set record" in faults_of(data / "dataset.yaml")[0]


def test_odd_names_survive(tmp_path):
    ids = ["007", "no", "=1+1", "a, b", "#x", "it's", "1e3", "肝"]
    ids += [os.fsdecode(b"caf\xe9")] if sys.platform == "linux" else []
    for number, name in enumerate(ids):
        save(tmp_path / f"data/images/{name}.png", noise(number))
        save(tmp_path / f"data/masks/{name}.png", blob())
    found = check(tmp_path / "data", tmp_path / "out")
    assert sorted(case.name for case in surveyed(found.record).cases) == sorted(ids)
    found.record.write_text(yaml.safe_dump(yaml.safe_load(found.record.read_bytes())))
    assert meaning(surveyed(found.record)) == meaning(found.dataset)


@given(st.text())
def test_any_text_is_read_back_by_any_reader(value):
    line = inline([value])
    assert "\n" not in line and yaml.safe_load(line) == [value]
    assert text(yaml.compose(line, yaml.CBaseLoader).value[0]) == value


@pytest.mark.parametrize("change", ["rename", "add", "remove", "edit", "reorder"])
@pytest.mark.parametrize("seed", range(3))
def test_a_change_to_one_case_leaves_the_others_alone(tmp_path, change, seed):
    rng = np.random.default_rng(seed)
    names = [f"P{patient:02}_V{visit}" for patient in range(14) for visit in (1, 2)]

    def write(name):
        save(tmp_path / f"images/{name}.png", noise(name))
        save(tmp_path / f"masks/{name}.png", blob(value=1, size=rng.integers(3, 8)) + blob(value=2, at=12))

    def outcome():
        rows = [f"images/{name}.png,masks/{name}.png" for name in names]
        (tmp_path / "cases.csv").write_text("\n".join(["image,label", *rows]))
        found = surveyed(tmp_path / "cases.csv")
        held_out = split(found.cases, 0.2, seed)[1]
        return found.scheme, {
            case.name: (case.patient, case.class_voxels, case in held_out) for case in found.cases
        }

    for name in names:
        write(name)
    scheme, before = outcome()
    touched = names.pop(rng.integers(len(names))) if change in ("rename", "remove", "edit") else None
    if new := {"rename": "P77_V1", "add": "P03_V0", "edit": touched}.get(change):
        write(new)
        names.insert(0, new)
    if change == "reorder":
        rng.shuffle(names)
    scheme_after, after = outcome()
    assert scheme_after == scheme
    assert all(after[name] == before[name] for name in before if name != touched)


def test_a_copy_of_the_project_uses_its_own_data(data, record, tmp_path):
    shutil.copytree(data.parent, tmp_path / "copy")
    assert surveyed(tmp_path / "copy/checked/dataset.yaml").record.folder == tmp_path / "copy/data"


def test_checking_a_record_never_changes_it(record):
    content = record.read_bytes()
    assert check(record, record.parent).record == record
    assert check(DataSource(path=record, merge="a=255"), record.parent).record.name == "dataset-2.yaml"
    assert record.read_bytes() == content


def test_unedited_predictions_are_labelled_by_a_model(data):
    stated = StatedLabels("classes", ((255, "foreground"),), 0, by_model=True)
    write_mask(
        data / "masks/2L.png", replace(read(data / "images/2L.png").with_array(blob()), stated_labels=stated)
    )
    found = check(data, data.parent)
    assert [case.name for case in found.dataset.cases if not case.can_validate] == ["2L"]
    edit(found.record, "labelled_by: model", "labelled_by: person")
    assert all(case.can_validate for case in surveyed(found.record).cases)
