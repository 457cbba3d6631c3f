"""Names that could be read in two ways, in layouts that differ a little from the usual ones."""

import numpy as np
import pytest
from data_files import blob, faults_of, lay_out, noise, save, surveyed
from scipy import ndimage

from unetkit.dataset.discovery.for_evaluation import pair_masks
from unetkit.dataset.discovery.for_prediction import find_inputs
from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError


def found_in(root):
    found = find_cases(DataSource(path=root))
    assert found.faults == []
    return found


def test_images_and_masks_in_unlike_batches(tmp_path):
    for n in range(6):
        lay_out(tmp_path, [f"images_part{n // 2}/a{{}}.png"], [f"labels_part{n // 3}/a{{}}.png"], [n])
    assert [case.labels.sources[0].stem for case in found_in(tmp_path).cases] == [f"a{n}" for n in range(6)]


def test_further_masks_that_every_case_has(tmp_path):
    lay_out(tmp_path, ["A{0}/A{0}_Image/A{0}.bmp"], ["A{0}/A{0}_lesion/A{0}_lesion.bmp"], "234")
    for case in "234":
        save(tmp_path / f"A{case}/A{case}_roi/A{case}_R1_Label{int(case) + 4}.bmp", blob())
    assert [[file.stem for file in case.labels.sources] for case in found_in(tmp_path).cases] == [
        [f"A{case}_lesion"] for case in "234"
    ]


def test_a_picture_with_outlines_is_no_channel(tmp_path):
    lay_out(tmp_path, ["a{}.tif", "a{}_outlines.png"], ["a{}_masks.png"])
    assert [case.images[0].name for case in found_in(tmp_path).cases] == ["a1.tif", "a2.tif", "a10.tif"]


def test_two_people_are_not_joined_as_channels_without_being_asked(tmp_path):
    lay_out(tmp_path, ["images/alice_{}.png", "images/bob_{}.png"], ["masks/{}.png"])
    assert [fault.kind for fault in faults_of(tmp_path)] == ["ambiguous_images"]
    assert surveyed(tmp_path, channels=("bob", "alice")).channel_names == ("bob", "alice")


@pytest.mark.parametrize("names", [("t1_{}", "t2_{}"), ("{}_fat", "{}_water"), ("actin_{}", "golgi_{}")])
def test_usual_channel_names_need_no_option(tmp_path, names):
    lay_out(tmp_path, [f"images/{name}.png" for name in names], ["masks/{}.png"])
    assert surveyed(tmp_path).channels == 2


@pytest.mark.parametrize(
    ("prediction", "images", "mask", "is_paired"),
    [
        ("{}_ct", [], "{}_liver", True),
        ("{}_ct", ["{}_ct.png"], "{}_liver", True),
        ("{}_t1", [], "{}_flair_mask", True),
        ("{}_mr", ["{}_ct.png"], "{}_liver", False),
        ("{}_mr", [], "{}_ct", False),
        ("{}_ctrl", [], "{}_drug", False),
    ],
)
def test_words_after_the_number_in_evaluate(tmp_path, prediction, images, mask, is_paired):
    paths = (
        lay_out(tmp_path / "out", [], [f"{prediction}.png"]),
        lay_out(tmp_path / "data", images, [f"{mask}.png"]),
    )
    if is_paired:
        assert [pair.truth.sources[0].stem for pair in pair_masks(*paths)] == list(
            map(mask.format, (1, 2, 10))
        )
    else:
        with pytest.raises(UnetkitError, match="shares its name"):
            pair_masks(*paths)


@pytest.mark.parametrize(
    "names",
    [("S{}-m00", "S{}-m06"), ("S{}_6mo", "S{}_12mo"), ("S{}a", "S{}b"), ("S{}_x0_y0", "S{}_x64_y0")],
)
def test_visits_and_tiles_stay_together(tmp_path, names):
    ids = [name.format(patient) for patient in ("01", "02", "03") for name in names]
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"], ids)
    assert [case.patient for case in surveyed(tmp_path).cases] == ["S01", "S01", "S02", "S02", "S03", "S03"]


def outside(mask):
    return ndimage.distance_transform_edt(mask == 0)


@pytest.mark.parametrize(
    ("computed", "channels"),
    [
        (outside, ("dapi", "gfp")),
        (lambda mask: 1 + 10 * np.exp(-(outside(mask) ** 2) / 50), ("dapi", "gfp")),
        (lambda mask: ndimage.gaussian_filter(mask / 255, 3), ("dapi", "gfp")),
        (lambda mask: ndimage.gaussian_filter(mask + 1.0 * noise(mask.sum()), 1.5), ("dapi", "gfp", "x")),
    ],
    ids=["distance", "weights", "blurred", "a smooth image"],
)
def test_a_smooth_map_of_the_labels_is_no_channel_whatever_its_name(tmp_path, computed, channels):
    lay_out(tmp_path, ["a{}_dapi.tif", "a{}_gfp.tif"], [])
    for size, case in enumerate(("1", "2", "10"), start=5):
        save(tmp_path / f"a{case}_mask.tif", mask := blob(at=8, size=size))
        save(tmp_path / f"a{case}_x.tif", computed(mask).astype(np.float32))
    assert found_in(tmp_path).channel_names == channels


def test_two_of_our_masks_for_one_case_are_not_its_classes(tmp_path):
    out = lay_out(tmp_path / "out", [], ["{}.png", "site_{}.png"])
    (out / ".unetkit").mkdir()
    with pytest.raises(UnetkitError):
        pair_masks(out, lay_out(tmp_path / "truth", [], ["{}.png"]))


def test_a_table_beside_the_cases_states_their_parts(tmp_path):
    lay_out(tmp_path, ["s{}/ct.png"], ["s{}/mask.png"])
    (tmp_path / "meta.csv").write_text("site;image_id;split\nVA;s1;train\nVA;s2;val\nTS;s10;test\n")
    assert [case.part for case in found_in(tmp_path).cases] == ["train", "validation", "test"]


@pytest.mark.parametrize("names", [("w1", "w2"), ()])
def test_one_channel_of_two_wells_is_not_one_case(tmp_path, names):
    lay_out(tmp_path, ["A{}_w1.png"], [], "12")
    assert [len(each.sources) for each in find_inputs([tmp_path], 2, channel_names=names)] == [1, 1]


@pytest.mark.parametrize("images", [("dist/{}.png", "prox/{}.png"), ("{}.png", "flow_{}.png")])
def test_a_word_and_a_namesake_do_not_keep_an_image_from_being_predicted(tmp_path, images):
    assert len(find_inputs([lay_out(tmp_path, images, [])])) == 6


def manifest(root, title, values):
    lay_out(root, ["i/{}.png"], ["m/{}.png"], "0123")
    rows = [f"i/{n}.png,m/{n}.png,{values[n % 2]}" for n in range(4)]
    (root / "cases.csv").write_text("\n".join([f"image,label,{title}", *rows]))
    return found_in(root / "cases.csv")


@pytest.mark.parametrize("title", ["volunteer", "StudyInstanceUID"])
def test_other_titles_of_the_patient_column(tmp_path, title):
    assert [case.patient for case in manifest(tmp_path, title, "ab").cases] == list("abab")


@pytest.mark.parametrize(("title", "values"), [("slide_id", "ab"), ("role", ("main", "held-out"))])
def test_a_column_that_may_group_or_hold_out_cases_is_pointed_out(tmp_path, title, values):
    assert [note.kind for note in manifest(tmp_path, title, values).notes] == ["unused_column"]
