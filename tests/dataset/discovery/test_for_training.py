import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_files import (
    PICTURE,
    VOLUME,
    blob,
    classes_of,
    faults_of,
    lay_out,
    noise,
    save,
    save_palette,
    surveyed,
)
from hypothesis import given
from hypothesis import strategies as st

from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.discovery.pairing.name_matching import match
from unetkit.dataset.source import DataSource
from unetkit.findings import for_command
from unetkit.labels.scheme import IGNORE

LAYOUTS = {
    "images and masks": (["images/{}.png"], ["masks/{}.png"]),
    "images and labels": (["Images/a{}.jpg"], ["Labels/a{}.png"]),
    "suffix": (["eye{}.png"], ["eye{}_mask.png"]),
    "joined suffix": (["eye{}.png"], ["eye{}mask.png"]),
    "unknown suffix": (["Image_{}.jpg"], ["Image_{}_1stAB.png"]),
    "dotted suffix": (["im{}.ppm"], ["im{}.ah.ppm"]),
    "suffix on the image": (["{}_raw.png"], ["{}.png"]),
    "only the extension": (["{}.jpg"], ["{}.png"]),
    "prefixes": (["img_{}.png"], ["mask_{}.png"]),
    "joined prefixes": (["a/image{}.tif"], ["b/mask{}.tif"]),
    "volume and segmentation": (["volume-{}.nii"], ["segmentation-{}.nii"]),
    "image word on the masks": (["images/img{}.png"], ["masks/img{}.png"]),
    "label word on the images": (["images/seg_study_{}.png"], ["gt/seg_study_{}.png"]),
    "unknown folders": (["fundus/{}.png"], ["vessels/{}.png"]),
    "one known folder": (["images/{}.png"], ["vessels/{}.png"]),
    "other padding": (["images/s{}.png"], ["masks/s00{}.png"]),
    "both with their own suffix": (["a/{}_leftImg8bit.png"], ["b/{}_gtFine_labelIds.png"]),
    "folder per case": (["case_{}/imaging.nii.gz"], ["case_{}/segmentation.nii.gz"]),
    "folder per case, plain names": (["p{}/ct.nii.gz"], ["p{}/liver.nii.gz"]),
    "folder per case, named again": (["p{0}/p{0}_ct.nii.gz"], ["p{0}/seg.nii.gz"]),
    "nested on one side": (["images/p{0}/p{0}_s1.png"], ["masks/p{0}_s1.png"]),
    "nested on both": (["images/p{}/s1.png"], ["masks/p{}/s1.png"]),
    "patients above": (["p{}/images/s1.png"], ["p{}/masks/s1.png"]),
    "numbered roles": (["img{}/s1.png"], ["mask{}/s1.png"]),
    "bids": (
        ["sub-{0}/anat/sub-{0}_T1w.nii.gz"],
        ["derivatives/labels/sub-{0}/anat/sub-{0}_T1w_label-SC_seg.nii.gz"],
    ),
    "train and train_masks": (["train/{}.jpg"], ["train_masks/{}_mask.gif"]),
    "decathlon": (["imagesTr/organ_{}.nii.gz"], ["labelsTr/organ_{}.nii.gz"]),
    "nnu-net": (["imagesTr/organ_{}_0000.nii.gz"], ["labelsTr/organ_{}.nii.gz"]),
    "nnu-net channels": (
        ["imagesTr/o_{}_0000.nii.gz", "imagesTr/o_{}_0001.nii.gz"],
        ["labelsTr/o_{}.nii.gz"],
    ),
    "modalities": (
        [f"B_{{0}}/B_{{0}}_{kind}.nii.gz" for kind in ("flair", "t1", "t1ce", "t2")],
        ["B_{0}/B_{0}_seg.nii.gz"],
    ),
    "modalities with dashes": (
        ["BraTS-{0}-000/BraTS-{0}-000-t1c.nii.gz", "BraTS-{0}-000/BraTS-{0}-000-t2f.nii.gz"],
        ["BraTS-{0}-000/BraTS-{0}-000-seg.nii.gz"],
    ),
    "a second file with a dash": (["images/a{}-pet.png", "images/a{}.png"], ["masks/a{}.png"]),
    "modality folders": (["ct/{}.nii.gz", "pet/{}.nii.gz"], ["labels/{}.nii.gz"]),
    "modality files": (["c{}/adc.nii.gz", "c{}/t2.nii.gz"], ["c{}/mask.nii.gz"]),
}


@pytest.mark.parametrize("ids", [("1", "2", "10"), ("7",)], ids=["three cases", "one case"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_pair_as_they_lie(tmp_path, layout, ids):
    images, masks = LAYOUTS[layout]
    found = surveyed(lay_out(tmp_path, images, masks, ids))
    pairs = [(found.files(case).images, found.files(case).labels.sources) for case in found.cases]
    assert pairs == [
        tuple(tuple(tmp_path / pattern.format(case) for pattern in side) for side in (images, masks))
        for case in ids
    ]
    assert [case.class_voxels[1] for case in found.cases] == [
        (number + 2) ** found.spatial_dims for number in range(len(ids))
    ]
    assert found.channels == found.files_per_case == len(images)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_missing_file_is_named_and_never_made_up_for(tmp_path, layout):
    images, masks = LAYOUTS[layout]
    lay_out(tmp_path, images, masks, ids=("1", "2", "3", "4", "5", "10"))
    (tmp_path / masks[0].format(10)).unlink()
    for pattern in images:
        (tmp_path / pattern.format(2)).unlink()
    found = find_cases(DataSource(path=tmp_path))
    assert [(fault.kind, fault.files) for fault in found.faults] == [
        ("mask_without_image", (str(tmp_path / masks[0].format(2)),))
    ]
    assert [case.images for case in found.unlabelled()] == [
        tuple(tmp_path / pattern.format(10) for pattern in images)
    ]
    assert len(found.labelled()) == 4


@given(
    st.sets(
        st.from_regex(r"[a-zA-Z]{0,3}[-_ .]?[1-9][0-9]{0,2}[LRb]?", fullmatch=True), min_size=2, max_size=12
    )
)
def test_equal_names_pair_with_each_other_or_not_at_all(names):
    images, masks = (
        [ListedFile(Path(side, f"{name}.png"), (side,), name) for name in names]
        for side in ("images", "masks")
    )
    found = match(images, masks)
    assert any(found.problems) or len(found.pairs) == len(names)
    for pair in found.pairs:
        assert {member.entry.stem for member in pair.images} == {member.entry.stem for member in pair.masks}


def test_odd_names_and_junk_change_nothing(tmp_path):
    names = ["2", "10", "a b", "café", "视网膜 1", "scan.v1.2", "x [1]", "cat", "dog"]
    for number, name in enumerate(names):
        save(tmp_path / "images" / f"{name}.JPG", noise(name))
        save(tmp_path / "masks" / f"{name.replace('é', 'é')}.PNG", blob(size=number + 2))
    for junk in (
        ".DS_Store",
        "._2.png",
        "Thumbs.db",
        "README.md",
        "__MACOSX/2.png",
        ".ipynb_checkpoints/2.png",
    ):
        for folder in (tmp_path, tmp_path / "images", tmp_path / "masks"):
            (folder / junk).parent.mkdir(exist_ok=True)
            (folder / junk).write_bytes(b"junk")
    (tmp_path / "images" / "loop").symlink_to(tmp_path)
    cases = surveyed(tmp_path).cases
    assert {case.name: case.class_voxels[1] for case in cases} == {
        n: (k + 2) ** 2 for k, n in enumerate(names)
    }
    assert [case.name for case in cases[:2]] == ["2", "10"]


def test_prefixes_that_differ(tmp_path):
    found = surveyed(lay_out(tmp_path, ["01/t00{}.tif"], ["01_GT/SEG/man_seg00{}.tif"]))
    assert [(case.name, case.class_voxels[1]) for case in found.cases] == [
        ("t001", 4),
        ("t002", 9),
        ("t0010", 16),
    ]


def test_images_sorted_into_folders_with_flat_masks(tmp_path):
    lay_out(tmp_path, ["images/benign/x{}.png"], ["masks/x{}.png"], ids=("1", "2"))
    lay_out(tmp_path, ["images/malignant/x{}.png"], ["masks/x{}.png"], ids=("3", "4"))
    assert [case.name for case in surveyed(tmp_path).cases] == ["x1", "x2", "x3", "x4"]


def test_slices_with_equal_names_stay_with_their_patient(tmp_path):
    for patient in ("smith", "jones", "wu"):
        lay_out(tmp_path, [f"images/{patient}/{{}}.png"], [f"masks/{patient}/{{}}.png"], ids=("1", "2"))
    assert [case.name for case in surveyed(tmp_path).cases][1:3] == ["jones_2", "smith_1"]
    shutil.rmtree(tmp_path / "images/smith")
    shutil.rmtree(tmp_path / "masks/jones")
    found = find_cases(DataSource(path=tmp_path))
    assert [fault.files for fault in found.faults] == [
        (str(tmp_path / f"masks/smith/{n}.png"),) for n in (1, 2)
    ]
    assert [case.name for case in found.unlabelled()] == ["jones_1", "jones_2"]


@pytest.mark.parametrize(
    "masks",
    [
        ["masks/{}.png", "labels/{}.png"],
        ["masks_alice/{}.png", "masks_bob/{}.png"],
        ["masks1/{}.png", "masks2/{}.png"],
        ["images/{}_mask.png", "images/{}_seg.png"],
        ["images/{}_1stHO.png", "images/{}_2ndHO.png"],
        ["masks/rater1/{}.png", "masks/rater2/{}.png"],
        ["masks/{}.png", "vessels/{}.png"],
        ["masks/{}_seg.png", "masks/{}_eroded.png"],
    ],
)
def test_rival_labels_are_both_named_and_the_offered_option_works(tmp_path, masks):
    lay_out(tmp_path, ["images/{}.png"], masks)
    [fault] = faults_of(tmp_path)
    for pattern in masks:
        assert pattern.format(1) in fault
        assert f"--labels '{pattern.format('*')}'" in fault
        found = surveyed(tmp_path, labels=pattern.format("*"))
        assert found.files(found.cases[0]).labels.sources == (tmp_path / pattern.format(1),)
        assert found.channels == 1


def test_rival_images_are_not_taken_for_channels(tmp_path):
    lay_out(tmp_path, ["images/{}.png", "raw/{}.png"], ["masks/{}.png"])
    assert "--images 'images/*.png' or --images 'raw/*.png'" in for_command(faults_of(tmp_path)[0])
    assert surveyed(tmp_path, images="raw").channels == 1


def test_overlays_never_become_a_channel(tmp_path):
    found = surveyed(lay_out(tmp_path, ["images/{}.png", "overlays/{}.png"], ["masks/{}.png"]))
    assert found.channels == 1
    assert "overlays/" in found.notes[0]


def test_globs_need_no_folder(tmp_path):
    lay_out(tmp_path, ["x/{}.png"], ["x/{}_drawn.png", "x/{}_mask.png"])
    found = surveyed(None, images=f"{tmp_path}/x/*[0-9].png", labels=f"{tmp_path}/**/*_drawn.png")
    assert [found.files(case).labels.sources[0].stem for case in found.cases] == [
        "1_drawn",
        "2_drawn",
        "10_drawn",
    ]
    assert "matches no image files" in faults_of(tmp_path, labels="*.tif")[0]


def test_every_fault_is_listed_at_once(tmp_path):
    lay_out(tmp_path, ["images/{}.nii"], ["masks/{}.nii"], ids=("1", "2", "3", "4", "5", "6", "7", "8"))
    (tmp_path / "images/1.nii").unlink()
    save(tmp_path / "masks/2.nii", blob((12, 14, 9)))
    save(tmp_path / "masks/3.nii", blob(VOLUME), affine=np.diag([2, 1, 1, 1]))
    (tmp_path / "images/4.nii").write_bytes(b"not a scan")
    (tmp_path / "masks/4.nii").write_bytes(b"")
    save(tmp_path / "images/5.nii", noise(5, (*VOLUME, 2)))
    shutil.copy(tmp_path / "images/6.nii", tmp_path / "images/6.nii.gz")
    text = "\n".join(faults_of(tmp_path))
    for expected in (
        "1.nii has no image",
        "sizes disagree",
        "geometry disagrees",
        "images/4.nii",
        "masks/4.nii",
    ):
        assert expected in text
    assert "5.nii is 3D with 2 channel" in text
    assert "6.nii.gz have the name of the same case" in text
    assert "8.nii" not in text


def test_a_case_that_lacks_a_channel(tmp_path):
    lay_out(tmp_path, *LAYOUTS["modalities"])
    (tmp_path / "B_2/B_2_t1ce.nii.gz").unlink()
    assert "lacks a channel that others have: t1ce" in faults_of(tmp_path)[0]


@pytest.mark.parametrize(
    ("images", "masks", "expected"),
    [
        ([], [], "no files"),
        (["{}.png"], [], "but no masks"),
        (["images/a.png"], ["masks/b2.png"], "shares its name"),
    ],
)
def test_no_pairs(tmp_path, images, masks, expected):
    [fault] = faults_of(lay_out(tmp_path, images, masks))
    assert str(tmp_path) in fault and expected in fault and "--labels" in fault


def test_a_missing_folder(tmp_path):
    assert "does not exist" in faults_of(tmp_path / "nowhere")[0]


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train/{side}/{id}.png", "test/{side}/{id}.png"),
        ("{side}/train/{id}.png", "{side}/val/{id}.png"),
        ("{side}Tr/{id}.png", "{side}Ts/{id}.png"),
        ("Set_Training_{side}/{id}.png", "Set_Test_{side}/{id}.png"),
        ("{side}/train_{id}.png", "{side}/testA_{id}.png"),
        ("{side}/{id}.png", "test/{side}/{id}.png"),
        ("{side}/a{id}.png", "{side}/test_{id}.png"),
        ("train/{side}/{id}.png", "holdout/{side}/{id}.png"),
    ],
)
def test_parts_are_kept_apart(tmp_path, training, held_out):
    for pattern, ids in ((training, ("1", "2")), (held_out, ("2", "3", "4"))):
        lay_out(tmp_path, *([pattern.format(side=side, id="{}")] for side in ("images", "labels")), ids)
    found = find_cases(DataSource(path=tmp_path))
    expected = [tmp_path / training.format(side="images", id=case) for case in (1, 2)]
    assert [case.images[0] for case in found.labelled("train", None)] == expected
    expected = [tmp_path / held_out.format(side="images", id=case) for case in (2, 3, 4)]
    part = "validation" if "val" in held_out else "test"
    assert (found.faults, [case.images[0] for case in found.labelled(part)]) == ([], expected)
    assert "only the training part" in found.notes[0]


def drive(root):
    field = blob(at=1, size=20)
    for part, ids in (("training", ("21", "22", "23")), ("test", ("01", "02"))):
        for case in ids:
            save(root / part / f"images/{case}_{part}.tif", noise(case, (*PICTURE, 3)), compression="lzw")
            save(root / part / f"1st_manual/{case}_manual1.gif", blob())
            save(root / part / f"mask/{case}_{part}_mask.gif", field)
            if part == "test":
                colours = [(4, 2, 4), (252, 254, 252)]
                save_palette(root / f"test/2nd_manual/{case}_manual2.gif", blob(value=1, size=6), colours)
    return np.where(field, blob(value=1), IGNORE)


@pytest.mark.parametrize(
    ("folder", "first", "count"), [("", "21", 3), ("training", "21", 3), ("test", "01", 2)]
)
def test_drive_as_downloaded(tmp_path, folder, first, count):
    expected = drive(tmp_path)
    found = surveyed(tmp_path / folder)
    assert found.cases[0].name.startswith(first)
    np.testing.assert_array_equal(classes_of(found), [expected] * count)
    assert found.scheme.file_values == (255,)
    assert "field of view" in found.layout
    assert ("training part" in "".join(found.notes)) == (folder == "")


def test_the_second_observer_can_be_chosen(tmp_path):
    drive(tmp_path)
    found = surveyed(tmp_path / "test", labels="2nd_manual")
    assert found.cases[0].class_voxels == (400 - 36, 36)
    assert found.scheme.file_values == (255,)


def test_a_guessed_field_of_view_must_hold_the_labels(tmp_path):
    lay_out(tmp_path, ["images/{}.png"], ["manual/{}.png", "mask/{}.png"])
    assert "taken for the field of view" in faults_of(tmp_path)[0]


def test_kaggle_nuclei(tmp_path):
    rng = np.random.default_rng(0)
    for count in (1, 3, 4):
        case = rng.bytes(16).hex()
        save(tmp_path / case / f"images/{case}.png", noise(case, (*PICTURE, 4)))
        for number in range(count):
            save(tmp_path / case / f"masks/{rng.bytes(16).hex()}.png", blob(at=5 * number))
    found = surveyed(tmp_path)
    assert found.scheme.kind == "instances"
    sizes = sorted(np.bincount(found.load(case)[1].instances.ravel())[1:].tolist() for case in found.cases)
    assert sizes == [[25], [25] * 3, [25] * 4]


def test_a_second_lesion_in_its_own_file_joins_the_first(tmp_path):
    lay_out(tmp_path, ["benign ({}).png"], ["benign ({})_mask.png"])
    save(tmp_path / "benign (2)_mask_1.png", blob(at=10))
    found = surveyed(tmp_path)
    assert found.scheme.kind == "classes"
    assert [case.class_voxels[1] for case in found.cases] == [4, 9 + 25, 16]


@pytest.mark.parametrize(
    "content",
    [
        {"modality": {"0": "CT"}, "labels": {"0": "background", "1": "organ", "2": "lump", "3": "ignore"}},
        {"channel_names": {"0": "ct"}, "labels": {"background": 0, "organ": 1, "lump": [2], "ignore": 3}},
    ],
    ids=["decathlon", "nnu-net"],
)
def test_dataset_json_names_classes_modality_and_ignore(tmp_path, content):
    mask = blob(VOLUME, 1, 0, 3) + blob(VOLUME, 2, 3, 2) + blob(VOLUME, 3, 6, 4)
    for case in ("a_1", "a_2"):
        save(tmp_path / f"imagesTr/{case}_0000.nii.gz", noise(case, VOLUME))
        save(tmp_path / f"labelsTr/{case}.nii.gz", mask)
    save(tmp_path / "imagesTs/a_3_0000.nii.gz", noise(3, VOLUME))
    (tmp_path / "dataset.json").write_text(json.dumps(content))
    found = surveyed(tmp_path)
    assert (found.scheme.names, found.modality) == (("organ", "lump"), "CT")
    np.testing.assert_array_equal(classes_of(found), [np.where(mask == 3, IGNORE, mask)] * 2)
    (tmp_path / "dataset.json").write_text("{broken")
    assert "dataset.json" in faults_of(tmp_path)[0]


def test_role_words_in_the_names_of_cases(tmp_path):
    ids = ("face_mask", "fov1", "image_1", "scan_1", "target_1")
    found = surveyed(lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"], ids))
    assert {case.name: case.class_voxels[1] for case in found.cases} == {
        n: (k + 2) ** 2 for k, n in enumerate(ids)
    }


def test_flat_images_that_have_masks_are_images(tmp_path):
    for number, name in enumerate(("a b", "c.1", "dog")):
        save(tmp_path / f"{name}.png", blob(value=100, at=number))
        save(tmp_path / f"{name}_mask.png", blob(at=number))
    assert len(surveyed(tmp_path).cases) == 3


def test_equal_names_pair_however_alike_they_read(tmp_path):
    ids = ("+", "-", "a-1", "a_1", "=1+1")
    found = surveyed(lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"], ids))
    assert {case.name: case.class_voxels[1] for case in found.cases} == {
        n: (k + 2) ** 2 for k, n in enumerate(ids)
    }


def test_a_figure_and_our_own_outputs_in_the_data_folder(tmp_path):
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png", "out/{}.png"])
    for folder in ("out", "masks"):
        (tmp_path / folder / ".unetkit").mkdir()
    save(tmp_path / "figure.png", noise("figure"))
    found = surveyed(tmp_path)
    assert found.layout == "images images/*.png, masks masks/*.png"
    assert {(note.kind, note.files) for note in found.notes} == {
        ("own_output", (str(tmp_path / "out"),)),
        ("loose_picture", (str(tmp_path / "figure.png"),)),
    }


@pytest.mark.parametrize("part", ["train", "test"])
@pytest.mark.parametrize("side", ["images", "labels"])
def test_an_option_may_name_one_part(tmp_path, part, side):
    for each in ("train", "test"):
        lay_out(tmp_path / each, ["images/{}.png"], ["labels/{}.png"], "12")
    found = find_cases(DataSource(path=tmp_path, **{side: f"{part}/{side}"}))
    assert found.faults == []
    assert [case.images for case in found.labelled("train", None)] == [
        (tmp_path / f"{part}/images/{case}.png",) for case in "12"
    ]


@pytest.mark.parametrize("name", ["flow", "border", "tumours/t1"])
def test_no_class_is_left_out_for_its_name(tmp_path, name):
    lay_out(tmp_path, ["p{}/ct.png"], ["p{}/masks/wall.png"], "123")
    lay_out(tmp_path, [], [f"p{{}}/masks/{name}.png"], "12")
    found = find_cases(DataSource(path=tmp_path))
    assert [len(case.labels.sources) for case in found.cases] == [2, 2, 1]


def test_our_predictions_do_not_compete_with_the_labels(tmp_path):
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png", "segmentations/{}.png"])
    (tmp_path / "segmentations/.unetkit").mkdir()
    assert find_cases(DataSource(path=tmp_path)).description == "images images/*.png, masks masks/*.png"


def test_classes_have_the_same_names_in_every_part(tmp_path):
    for images, masks in (("Training400", "Annotation-Training400"), ("Val20", "Val-GT-final")):
        lay_out(tmp_path, [images + "/{}.png"], [f"{masks}/{name}/{{}}.png" for name in ("cup", "disc")])
    found = find_cases(DataSource(path=tmp_path))
    assert [case.labels.classes for case in found.cases] == [("cup", "disc")] * 6
