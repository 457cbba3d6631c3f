import pytest
from data_files import lay_out

from unetkit import notes
from unetkit.dataset.discovery.for_prediction import find_inputs
from unetkit.errors import UnetkitError


def found(root, paths=None, **options):
    inputs = find_inputs(paths or [root], **options)
    return {each.name: [source.relative_to(root).as_posix() for source in each.sources] for each in inputs}


@pytest.mark.parametrize(
    ("images", "others", "name", "files_per_case"),
    [
        (["a{}.png"], [], "a{}", None),
        (["a{}.jpg"], ["a{}_1stAB.png"], "a{}", None),
        (["images/a{}.tif"], ["1st_manual/a{}_manual1.gif", "mask/a{}_mask.gif"], "a{}", 1),
        (["a{}.png"], ["out/a{}.png", "out/previews/a{}.png"], "a{}", 1),
        (["seg_study_{}.png"], [], "seg_study_{}", None),
        (["slice_000{}.png"], [], "slice_000{}", None),
        (["c{}/imaging.nii"], ["c{}/segmentation.nii"], "c{}", None),
        (["c_{}_0000.nii.gz"], [], "c_{}", 1),
        (["c_{}_0000.nii", "c_{}_0001.nii"], [], "c_{}", None),
        (["c_{}_0000.nii", "c_{}_0001.nii"], [], "c_{}", 2),
        (["c{0}/c{0}_t1.nii", "c{0}/c{0}_t1ce.nii"], ["c{0}/c{0}_seg.nii"], "c{}", None),
        (["c{0}/c{0}_t1.nii", "c{0}/c{0}_t1ce.nii"], [], "c{}", 2),
        (["c{}/adc.nii", "c{}/t2.nii"], [], "c{}", 2),
        (["ct/{}.nii", "pet/{}.nii"], [], "{}", 2),
        (["ct_{}.nii", "pet_{}.nii"], [], "{}", 2),
    ],
)
def test_a_folder(tmp_path, images, others, name, files_per_case):
    lay_out(tmp_path, images, others, ids=("0", "1"))
    expected = {name.format(case): [pattern.format(case) for pattern in images] for case in (0, 1)}
    assert found(tmp_path, files_per_case=files_per_case) == expected


def test_an_odd_name_is_still_an_input(tmp_path):
    lay_out(tmp_path, ["{}.png"], [], ids=("a", "b", "face_mask", "raw_c"))
    assert list(found(tmp_path)) == ["a", "b", "face_mask", "raw_c"]


def test_files_named_one_by_one(tmp_path):
    lay_out(tmp_path, ["c{}_0001.nii", "c{}_0000.nii"], [], ids=("1",))
    paths = [tmp_path / "c1_0001.nii", tmp_path / "c1_0000.nii", tmp_path / "c1_0000.nii"]
    assert found(tmp_path, paths) == {"c1": ["c1_0000.nii", "c1_0001.nii"]}


def test_an_incomplete_case_does_not_stop_the_others(tmp_path):
    lay_out(tmp_path, ["c{}_t1.nii", "c{}_t2.nii"], [])
    (tmp_path / "c2_t2.nii").unlink()
    assert [len(files) for files in found(tmp_path, files_per_case=2).values()] == [2, 1, 2]


def test_a_manifest_needs_no_labels(tmp_path):
    lay_out(tmp_path, ["x/{}.png"], [])
    (tmp_path / "list.csv").write_text("image\nx/2.png\nx/10.png\n")
    assert found(tmp_path, [tmp_path / "list.csv"]) == {"2": ["x/2.png"], "10": ["x/10.png"]}


@pytest.mark.parametrize(
    ("images", "paths"),
    [
        (["a/x.png", "a/x.jpg"], ["a"]),
        (["a/x.png", "b/X.png"], ["a", "b"]),
        (["a/x.png", "b/x.png"], ["a/x.png", "b/x.png"]),
    ],
)
def test_two_inputs_with_one_name(tmp_path, images, paths):
    lay_out(tmp_path, images, [], ids=("1",))
    with pytest.raises(UnetkitError, match="would all get the mask") as error:
        find_inputs([tmp_path / path for path in paths])
    assert all(name in str(error.value) for name in images)


def test_nothing_there(tmp_path):
    for path, expected in ((tmp_path, "holds no images"), (tmp_path / "x.png", "does not exist")):
        with pytest.raises(UnetkitError, match=expected):
            find_inputs([path])


@pytest.mark.parametrize(
    "names",
    [
        ["ctrl_1", "ctrl_2", "pred_1", "pred_2"],
        ["control/a1", "control/a2", "target/b1", "target/b2"],
        ["a1", "a2", "overlay_7", "blood_flow_3"],
        ["face1", "face1_mask", "face2", "face2_mask"],
    ],
)
def test_no_image_is_left_out_for_a_word_in_its_name(tmp_path, names):
    lay_out(tmp_path, ["{}.png"], [], names)
    assert sorted(found(tmp_path, files_per_case=1).values()) == sorted([f"{name}.png"] for name in names)


def test_what_is_left_out_is_told(tmp_path):
    lay_out(tmp_path, ["a{}.png"], ["a{}_mask.png"], "1")
    for name in ("slide.xyz", "README.md"):
        (tmp_path / name).touch()
    with notes.collected() as told:
        assert list(found(tmp_path)) == ["a1"]
    assert {(note.kind, note.files) for note in told} == {
        ("unreadable_format", (str(tmp_path / "slide.xyz"),)),
        ("labels", (str(tmp_path / "a1_mask.png"),)),
    }
