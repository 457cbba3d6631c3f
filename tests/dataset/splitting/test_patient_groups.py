import shutil

import pytest
from data_files import faults_of, lay_out, noise, save, surveyed


def groups(root, **options):
    members = {}
    for case in surveyed(root, **options).cases:
        members.setdefault(case.group, set()).add(case.name)
    return sorted(members.values(), key=sorted)


@pytest.mark.parametrize(
    "expected",
    [
        [{"Image_01L", "Image_01R"}, {"Image_02L"}],
        [{"10_left", "10_right"}, {"1_left", "1_right"}],
        [{"p3_OD_v1", "p3_OS_v1"}, {"p4_OD_v1"}],
        [{"sub-01_ses-1", "sub-01_ses-2"}, {"sub-02_ses-1"}],
        [{"patient10_frame1"}, {"patient1_frame1", "patient1_frame9"}],
        [{"ct1_slice1", "ct1_slice2"}, {"ct2_slice1"}],
        [{"case1_a"}, {"case1_b"}],
        [{"P001_V1", "P001_V2"}, {"P002_V1"}],
        [{"7_baseline", "7_followup2"}, {"8_baseline"}],
        [{"1_1", "1_2"}, {"2_1"}, {"3_1", "3_20240101"}],
        [{"ann_visit1", "ann_visit2"}, {"bob_visit1"}, {"eve_visit2"}],
        [{"2020_1"}, {"2020_2"}, {"2021_1"}],
        [{"1_lung"}, {"1_rib"}, {"2"}, {"compat1_a"}, {"compat1_b"}],
    ],
)
def test_names_that_show_one_patient(tmp_path, expected):
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"], sorted(set().union(*expected)))
    assert groups(tmp_path) == expected


@pytest.mark.parametrize(
    ("folders", "count"),
    [
        (("a1", "a2", "a3"), 3),
        (("benign", "malignant", "normal"), 6),
        (("volume_pt1", "volume_pt2", "volume_pt3"), 6),
    ],
)
def test_numbered_folders_are_patients(tmp_path, folders, count):
    for folder in folders:
        lay_out(tmp_path, [f"images/{folder}/{{}}.png"], [f"masks/{folder}/{{}}.png"], ("1", "2"))
    assert len(groups(tmp_path)) == count


def test_a_pattern_replaces_the_guesses(tmp_path):
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"], ("a_1L", "a_2L", "b_1L", "b_1R"))
    assert groups(tmp_path, group=r"^(\w)_") == [{"a_1L", "a_2L"}, {"b_1L", "b_1R"}]
    assert len(groups(tmp_path, group=".+")) == 4
    assert "b_1L" in faults_of(tmp_path, group="^a")[0]
    assert "no regular expression" in faults_of(tmp_path, group="(")[0]


def test_identical_images_join_their_patients(tmp_path):
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"], ("1L", "1R", "2L", "2R", "3L"))
    (tmp_path / "images/2L.png").unlink()
    save(tmp_path / "images/2L.tif", noise("images/1R.png"))
    assert groups(tmp_path) == [{"1L", "1R", "2L", "2R"}, {"3L"}]
    assert surveyed(tmp_path).duplicates == [["1R", "2L"]]
    shutil.copy(tmp_path / "images/1L.png", tmp_path / "images/3L.png")
    assert len(groups(tmp_path)) == 1
