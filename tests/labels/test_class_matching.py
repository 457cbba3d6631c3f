"""Classes meet by name, in `evaluate` and between schemes, and `measure` keeps what masks say."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from data_files import blob, noise, save

from unetkit import DataSource, check, evaluate, measure
from unetkit.errors import UnetkitError
from unetkit.io import Image, StatedLabels, write_mask, write_probabilities
from unetkit.labels.class_matching import match_classes
from unetkit.labels.scheme import LabelScheme

SHAPE = (20, 20, 20)
ORGANS = blob(SHAPE, 1, 1, 6) + blob(SHAPE, 2, 8, 4) + blob(SHAPE, 3, 14, 3)


def predict(root, labels, names, background=0):
    """Write a mask that states its classes, as `predict` does."""
    image = Image(labels, "xyz", np.eye(4))
    (root / "out").mkdir(exist_ok=True)
    write_mask(
        root / "out/1.nii.gz",
        replace(image, stated_labels=StatedLabels("classes", tuple(names.items()), background, True)),
    )
    return image


def truth(root, labels, names=None):
    (root / "data/labels").mkdir(parents=True)
    write_mask(root / "data/labels/1.nii.gz", Image(labels, "xyz", np.eye(4)))
    if names:
        (root / "data/dataset.json").write_text(json.dumps({"labels": {"background": 0, **names}}))


def dice(root, **options):
    scores = evaluate(root / "out", root / "data/labels", **options)
    return {name: each["dice"] for name, each in scores.classes.items()}


def test_schemes_meet_by_name_and_else_by_value():
    ours = LabelScheme(names=("liver", "left kidney"), values=(1, 2))
    named = match_classes(ours, LabelScheme(names=("Left_Kidney", "LIVER", "cyst"), values=(1, 2, 3)))
    assert (named.indices, named.conflicts, named.notes) == ([1, 0, None], [], [])
    unnamed = match_classes(ours, LabelScheme(names=("2", "5"), values=(2, 5)))
    assert (unnamed.indices, [note.kind for note in unnamed.notes]) == ([1, None], ["matched_by_value"])
    with pytest.raises(UnetkitError, match="'left kidney' and 'spleen'"):
        match_classes(ours, LabelScheme(names=("liver", "spleen"), values=(1, 2))).refuse_conflicts("a", "b")


@pytest.mark.parametrize("numbers", [(1, 2, 3), (3, 1, 2), (2, 7, 1)])
def test_the_predictions_numbers_do_not_matter(tmp_path, numbers):
    predict(tmp_path, np.array([0, *numbers], np.uint8)[ORGANS], dict(zip(numbers, "ABC", strict=True)))
    truth(tmp_path, ORGANS, {"a": 1, "b": 2, "c": 3})
    assert dice(tmp_path) == {"a": 1, "b": 1, "c": 1}
    assert dice(tmp_path, merge="ab=1,b", classes="ab") == {"ab": 1}


def test_a_missed_class_and_an_invented_one_score_zero(tmp_path):
    predict(tmp_path, np.array([0, 1, 0, 4], np.uint8)[ORGANS], {1: "liver", 4: "kidney"})
    truth(tmp_path, ORGANS % 3, {"liver": 1, "spleen": 2})
    assert dice(tmp_path) == {"liver": 1, "spleen": 0, "kidney": 0}
    assert dice(tmp_path, classes="liver,spleen") == {"liver": 1, "spleen": 0}


def test_conflicting_names_are_refused_until_they_are_joined(tmp_path):
    predict(tmp_path, ORGANS % 3, {1: "liver", 2: "tumour"})
    truth(tmp_path, ORGANS % 3, {"liver": 1, "cancer": 2})
    with pytest.raises(UnetkitError, match="cancer=cancer,tumour"):
        dice(tmp_path)
    assert dice(tmp_path, merge="cancer=cancer,tumour") == {"cancer": 1, "liver": 1}
    assert dice(tmp_path, classes="liver") == {"liver": 1}


def test_a_model_of_a_merged_class_is_scored_with_the_same_merge(tmp_path):
    predict(tmp_path, (ORGANS > 0).astype(np.uint8), {1: "organs"})
    truth(tmp_path, ORGANS, {"a": 1, "b": 2, "c": 3})
    assert dice(tmp_path, merge="organs=a,b,c") == {"organs": 1}


def test_truth_without_names_takes_the_models_and_every_output_says_so(tmp_path):
    predict(tmp_path, ORGANS, {1: "liver", 2: "spleen", 3: "cyst"})
    truth(tmp_path, ORGANS)
    scores = evaluate(tmp_path / "out", tmp_path / "data/labels", out=tmp_path / "scores")
    assert scores.class_names == ("liver", "spleen", "cyst")
    [note] = scores.to_dict()["notes"]
    assert "2 is spleen" in note and "2 is spleen" in (tmp_path / "scores/report.html").read_text()


def test_regions_are_scored_from_plain_label_maps(tmp_path):
    predict(tmp_path, np.minimum(ORGANS, 2), {1: "1", 2: "2"})
    truth(tmp_path, ORGANS, {"whole": [1, 2, 3], "core": [2, 3], "enhancing": [3]})
    assert dice(tmp_path) == {"whole": 1, "core": 1, "enhancing": 0}


@pytest.mark.parametrize("fill", [255, None])
def test_every_value_is_scored_for_a_model_without_a_background(tmp_path, fill):
    predict(tmp_path, ORGANS, {value: str(value) for value in range(4)}, background=fill)
    truth(tmp_path, ORGANS)
    assert dice(tmp_path) == dice(tmp_path, background="none") == dict.fromkeys("0123", 1)
    assert [row["class"] for row in measure(tmp_path / "out").classes] == list("0123")


def test_a_predicted_white_is_not_taken_for_unannotated_truth(tmp_path):
    save(tmp_path / "truth/1.png", blob(value=1) + blob(at=10))
    save(tmp_path / "out/1.png", blob(value=1) + blob(at=16))
    assert evaluate(tmp_path / "out", tmp_path / "truth").mean["dice"] == 0.5


def test_probabilities_follow_their_classes_and_add_up_in_a_merge(tmp_path):
    image = predict(tmp_path, np.array([0, 3, 1, 2], np.uint8)[ORGANS], {1: "b", 2: "c", 3: "a"})
    truth(tmp_path, ORGANS, {"a": 1, "b": 2, "c": 3})
    # Only the sum of b and c is higher in their region than in a.
    chances = np.array([(0, 0, 0), (0.45, 0, 0.55), (0.3, 0.3, 0.1), (0.3, 0.3, 0.1)], np.float32)[ORGANS]
    write_probabilities(tmp_path / "out/probabilities/1.nii.gz", image.with_array(chances))
    scores = evaluate(tmp_path / "out", tmp_path / "data/labels", merge="bc=b,c")
    assert {name: each["roc_auc"] for name, each in scores.classes.items()} == {"bc": 1, "a": 1}


def test_a_record_says_what_the_truth_means(tmp_path):
    predict(tmp_path, ORGANS, {1: "a", 2: "b", 3: "c"})
    truth(tmp_path, ORGANS, {"a": 1, "b": 2, "c": 3})
    (tmp_path / "data/images").mkdir()
    write_mask(tmp_path / "data/images/1.nii.gz", Image(noise(0, SHAPE), "xyz", np.eye(4)))
    assert not check(DataSource(path=tmp_path / "data", classes="c,a"), out=tmp_path / "sheet").faults
    record = tmp_path / "sheet/dataset.yaml"
    record.write_text(record.read_text().replace("{c: 3", "{cyst: [3, c]"))
    assert {k: v["dice"] for k, v in evaluate(tmp_path / "out", record).classes.items()} == {
        "cyst": 1,
        "a": 1,
    }
    assert [(row["class"], row["count"]) for row in measure(record).classes] == [("cyst", 1), ("a", 1)]


def test_a_binary_model_is_cut_into_objects_against_numbered_truth(tmp_path):
    predict(tmp_path, (ORGANS > 0).astype(np.uint8), {1: "foreground"})
    truth(tmp_path, ORGANS)
    assert evaluate(tmp_path / "out", tmp_path / "data/labels", label_kind="instances").mean["object_f1"] == 1


def test_numbered_predictions_are_not_scored_against_named_classes(tmp_path):
    (tmp_path / "out").mkdir()
    write_mask(
        tmp_path / "out/1.nii.gz", Image(ORGANS, "xyz", np.eye(4), stated_labels=StatedLabels("instances"))
    )
    truth(tmp_path, ORGANS, {"a": 1, "b": 2, "c": 3})
    with pytest.raises(UnetkitError, match="numbered objects"):
        dice(tmp_path)


def test_measure_keeps_the_labels_of_objects(tmp_path):
    labels = blob(value=1).astype(np.uint32) * 70_000 + blob(value=7, at=10, size=2) + blob(value=12, at=15)
    save(tmp_path / "cells.tif", labels)
    rows = measure(tmp_path / "cells.tif", label_kind="instances", min_size=5).objects
    assert [row["object"] for row in rows] == [12, 70_000]


def test_measure_counts_touching_objects_in_the_file_of_a_class(tmp_path):
    cells = np.kron(np.arange(6, dtype=np.uint16)[None], np.ones((24, 5), np.uint16))
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.stack([cells, cells > 4]).astype(np.uint16),
        imagej=True,
        metadata={"axes": "CYX"},
    )
    assert [row["count"] for row in measure(tmp_path / "a.tif").classes] == [5, 1]


def test_measure_names_every_channel_file(tmp_path):
    for case in (1, 2):
        save(tmp_path / f"masks/p{case}.nii.gz", (ORGANS == 1).astype(np.uint8))
        for name, level in (("t2", 10), ("adc", 700)):
            save(tmp_path / f"images/p{case}_{name}.nii.gz", np.full(SHAPE, level, np.int16))
    row = measure(tmp_path / "masks", images=tmp_path / "images").classes[0]
    assert (row["mean_intensity_t2"], row["mean_intensity_adc"]) == (10, 700)
    assert (
        measure(tmp_path / "masks", images=tmp_path / "images", channels="T2").classes[0]["mean_intensity"]
        == 10
    )
