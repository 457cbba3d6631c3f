import numpy as np
import pytest
from data_files import blob, lay_out, noise, save, save_palette

from unetkit import notes
from unetkit.dataset.discovery.for_evaluation import find_masks, pair_masks
from unetkit.dataset.scoring.evaluation_set import load_evaluation_set, load_measurement_set
from unetkit.errors import UnetkitError
from unetkit.labels.options import LabelOptions
from unetkit.labels.scheme import IGNORE


def decoded(root, predicted, truth, suffix=".png", **options):
    for folder, masks, ending in (("out", predicted, suffix), ("truth", truth, ".png")):
        for number, mask in enumerate(masks):
            save(root / folder / f"{number}{ending}", mask)
    pairs = pair_masks(root / "out", root / "truth")
    masks = load_evaluation_set(pairs, **options)
    return masks.scheme, *masks.load(pairs[0])[:2]


@pytest.mark.parametrize(
    ("prediction", "images", "label", "truth"),
    [
        ("{}_test.png", [], "1st_manual/{}_manual1.gif", "1st_manual"),
        ("a{}.png", ["a{}.jpg"], "a{}_1stAB.png", ""),
        ("a{}.png", [], "a{}_1stAB.png", ""),
        ("a{}_2ndAB.png", ["a{}.jpg"], "a{}_1stAB.png", ""),
        ("a{}_pred.png", ["Data/a{}.jpg"], "GroundTruth/a{}_Segmentation.png", ""),
        ("c{}.nii.gz", ["c{}/imaging.nii.gz"], "c{}/segmentation.nii.gz", ""),
        ("c_{}_0000.nii.gz", [], "labelsTs/c_{}.nii.gz", "labelsTs"),
        ("c_{}.nii.gz", ["imagesTs/c_{}_0000.nii", "imagesTs/c_{}_0001.nii"], "labelsTs/c_{}.nii.gz", ""),
        ("p{}_s1.png", ["images/p{}/s1.png"], "masks/p{}/s1.png", ""),
    ],
)
def test_predictions_find_their_truth(tmp_path, prediction, images, label, truth):
    data = lay_out(tmp_path / "data", images, [label])
    out = lay_out(tmp_path / "out", ["previews/{}.png", "probabilities/{}.tif"], [prediction])
    (out / "review.html").touch()
    pairs = pair_masks(out, data / truth)
    assert [(pair.prediction.sources, pair.truth.sources, pair.image) for pair in pairs] == [
        (
            (out / prediction.format(n),),
            (data / label.format(n),),
            data / images[0].format(n) if images else None,
        )
        for n in (1, 2, 10)
    ]
    (out / prediction.format(2)).unlink()
    with pytest.raises(UnetkitError, match=f"{label.format(2)} has no prediction"):
        pair_masks(out, data / truth)


def test_a_prediction_without_truth(tmp_path):
    lay_out(tmp_path, [], ["out/{}.png", "truth/{}.png"], ids=("1L", "1R", "2L"))
    (tmp_path / "truth/1R.png").unlink()
    with pytest.raises(UnetkitError, match=r"1R\.png has no true mask"):
        pair_masks(tmp_path / "out", tmp_path / "truth")


def test_two_files_need_no_common_name(tmp_path):
    [pair] = pair_masks(save(tmp_path / "a.png", blob()), save(tmp_path / "b7.png", blob()))
    assert (pair.name, pair.truth.sources) == ("a", (tmp_path / "b7.png",))


def test_a_whole_data_set_as_truth(tmp_path):
    for part, ids in (("training", ("21", "22")), ("test", ("01", "02"))):
        masks = ["1st_manual/{}_manual1.gif", "2nd_manual/{}_manual2.gif"]
        lay_out(tmp_path / "data" / part, [f"images/{{}}_{part}.tif"], masks, ids)
        for case in ids:
            save(tmp_path / "data" / part / f"mask/{case}_{part}_mask.gif", blob(at=0, size=10))
    out = lay_out(tmp_path / "out", [], ["{}_test.png"], ("01", "02"))
    test = tmp_path / "data/test"
    for pairs in (
        pair_masks(out, tmp_path / "data"),
        pair_masks(out, test),
        pair_masks(out, test / "1st_manual", roi=test / "mask", images=test / "images"),
    ):
        assert pairs[1].image == test / "images/02_test.tif"
        predicted, truth, _ = load_evaluation_set(pairs).load(pairs[1])
        np.testing.assert_array_equal(truth.classes, np.where(blob(at=0, size=10), predicted.classes, IGNORE))


def test_a_manifest_as_truth_gives_its_groups(tmp_path):
    lay_out(tmp_path, ["x/{}.png"], ["y/m{}.png", "out/{}.png"], ("1", "2"))
    (tmp_path / "cases.csv").write_text("image,label,patient\nx/1.png,y/m1.png,A\nx/2.png,y/m2.png,A")
    assert load_evaluation_set(pair_masks(tmp_path / "out", tmp_path / "cases.csv")).groups == {
        "1": "1",
        "2": "1",
    }


@pytest.mark.parametrize(("ours", "theirs"), [(1, 255), (255, 1), (255, 100), (2, 2)])
def test_binary_masks_agree_whatever_their_white(tmp_path, ours, theirs):
    scheme, predicted, truth = decoded(tmp_path, [blob(value=ours)], [blob(value=theirs)])
    assert scheme.file_values == (theirs,)
    np.testing.assert_array_equal([predicted.classes, truth.classes], [blob(value=1)] * 2)


def test_a_predicted_value_that_no_truth_has_is_kept(tmp_path):
    mask = blob(value=170)
    mask[20, 20] = 85
    scheme, predicted, truth = decoded(tmp_path, [mask], [blob(value=170)])
    assert scheme.class_names == {85: "85", 170: "170"}
    np.testing.assert_array_equal([predicted.classes, truth.classes], [mask // 85, blob(value=2)])


def test_the_wrong_class_is_wrong(tmp_path):
    _, predicted, truth = decoded(tmp_path, [blob(value=1)], [blob(value=2)])
    assert (predicted.classes.max(), truth.classes.max()) == (1, 2)


@pytest.mark.parametrize(("ours", "theirs"), [(0, 170), (170, 0), (0, 0)])
def test_one_side_all_empty(tmp_path, ours, theirs):
    scheme, predicted, truth = decoded(tmp_path, [blob(value=ours)], [blob(value=theirs)])
    assert len(scheme.names) == 1
    assert (predicted.classes.sum(), truth.classes.sum()) == (25 * bool(ours), 25 * bool(theirs))


def test_white_predictions_against_truth_whose_white_is_void(tmp_path):
    _, predicted, truth = decoded(
        tmp_path, [blob()], [blob(value=1) + blob(at=10)], options=LabelOptions.parse(ignore=255)
    )
    np.testing.assert_array_equal(predicted.classes, blob(value=1))
    assert (truth.classes == IGNORE).sum() == 25


@pytest.mark.parametrize("flipped", [False, True])
def test_binary_against_instances(tmp_path, flipped):
    numbered = sum(blob(value=k + 1, at=3 * k, size=2) for k in range(7)).astype(np.uint16)
    sides = [[(numbered > 0) * np.uint8(255)], [numbered]]
    scheme, predicted, truth = decoded(tmp_path, *(sides[::-1] if flipped else sides))
    assert scheme.kind == "instances"
    np.testing.assert_array_equal([predicted.instances, truth.instances], [numbered] * 2)


def test_colours_against_a_palette(tmp_path):
    indices, colours = blob(value=1) + blob(value=2, at=10), [(0, 0, 0), (200, 0, 0), (0, 200, 0)]
    save_palette(tmp_path / "truth/0.png", indices, colours)
    _, predicted, truth = decoded(tmp_path, [np.array(colours, np.uint8)[indices]], [])
    np.testing.assert_array_equal(predicted.classes, truth.classes)
    assert predicted.classes.max() == 2


def test_overlapping_classes(tmp_path):
    planes = {"a": blob(value=1, size=12), "b": blob(value=1, size=4), "c": blob(value=1, at=12)}
    stack = np.stack([*planes.values()], axis=-1)
    for case in (1, 2):
        for name, plane in planes.items():
            save(tmp_path / f"truth/{name}/{case}.png", plane * 255)
        save(tmp_path / f"out/{case}.tif", stack * np.uint8(case == 1))
    pairs = pair_masks(tmp_path / "out", tmp_path / "truth")
    masks = load_evaluation_set(pairs)
    assert masks.scheme.names == ("a", "b", "c")
    np.testing.assert_array_equal([each.classes for each in masks.load(pairs[0])[:2]], [stack] * 2)


def test_scores_use_the_annotated_slices_only(tmp_path):
    solid = blob((12, 12, 12), 1, 1, 9)
    drawn = solid * np.isin(np.arange(12), [2, 5, 8]).astype(np.uint8)
    pairs = pair_masks(save(tmp_path / "out.nii", solid), save(tmp_path / "truth.nii", drawn))
    predicted, truth, _ = load_evaluation_set(pairs).load(pairs[0])
    counted = truth.classes != IGNORE
    assert counted.sum() == 3 * 144
    np.testing.assert_array_equal(predicted.classes[counted], truth.classes[counted])


def test_all_faults_together(tmp_path):
    with pytest.raises(UnetkitError, match="2 faults"):
        decoded(tmp_path, [blob((9, 9))] * 2, [blob()] * 2)


def test_lone_masks_take_their_images_spacing(tmp_path):
    lay_out(tmp_path, [], ["masks/{}_mask.png"], ("1", "2"))
    for case in (1, 2):
        save(
            tmp_path / f"images/{case}.tif",
            noise(case),
            imagej=True,
            resolution=(2, 2),
            metadata={"unit": "mm"},
        )
    for masks in (find_masks([tmp_path]), find_masks([tmp_path / "masks"], tmp_path / "images")):
        annotation, grid = load_measurement_set(masks).load(masks[1])
        assert (len(masks), annotation.classes.sum(), grid.spacing) == (2, 9, (0.5, 0.5))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("train_{}", "test_{}"), ("{}_left", "{}_right"), ("ctrl_{}", "drug_{}")]
)
def test_names_that_conflict_are_refused(tmp_path, ours, theirs):
    lay_out(tmp_path, [], [f"out/{ours}.png", f"truth/{theirs}.png"])
    with pytest.raises(UnetkitError, match="shares its name"):
        pair_masks(tmp_path / "out", tmp_path / "truth")


@pytest.mark.parametrize(("predicted", "scored"), [("34", "34"), ("1234", "34"), ("12", "12")])
def test_learned_cases_are_never_scored_with_test_cases(tmp_path, predicted, scored):
    lay_out(tmp_path, ["x/{}.png"], ["y/{}.png"], "1234")
    rows = [f"x/{n}.png,y/{n}.png,{'train' if n < 3 else 'test'}" for n in range(1, 5)]
    (tmp_path / "cases.csv").write_text("\n".join(["image,label,split", *rows]))
    with notes.collected() as told:
        pairs = pair_masks(lay_out(tmp_path / "out", [], ["{}.png"], predicted), tmp_path / "cases.csv")
    assert [pair.name for pair in pairs] == list(scored)
    assert ("training part" if scored == "12" else "test part") in next(iter(told))


def test_inside_a_test_folder_file_names_state_no_part(tmp_path):
    names = ("train_1", "val_2")
    for part in ("train", "test"):
        lay_out(tmp_path / part, ["images/{}.png"], ["labels/{}.png"], names)
    out = lay_out(tmp_path / "out", [], ["{}.png"], names)
    for truth in ("test", "test/labels"):
        assert tuple(pair.name for pair in pair_masks(out, tmp_path / truth)) == names


def test_a_corrected_copy_hides_no_mask(tmp_path):
    lay_out(tmp_path, [], ["{}.png"], ("well1", "well2", "well3", "well3_manual"))
    assert [mask.name for mask in find_masks([tmp_path])] == ["well1", "well2", "well3", "well3_manual"]


def test_an_empty_folder_of_probabilities_blocks_nothing(tmp_path):
    lay_out(tmp_path, [], ["out/{}.png", "truth/{}.png"])
    (tmp_path / "out/probabilities").mkdir()
    pairs = pair_masks(tmp_path / "out", tmp_path / "truth", probabilities=tmp_path / "out/probabilities")
    assert [pair.probabilities for pair in pairs] == [None] * 3
