import csv
import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from unetkit.errors import UnetkitError
from unetkit.evaluation.comparison import ComparedModel, Comparison
from unetkit.evaluation.scores import Scores, score_case
from unetkit.labels.scheme import IGNORE, Annotation, LabelScheme
from unetkit.util.tables import to_json, write_csv

ONE, TWO = LabelScheme(), LabelScheme(names=("liver", "tumour"))


def labels(values):
    return Annotation(np.atleast_2d(np.asarray(values, np.uint8)))


def case(name, predicted, truth, scheme=ONE, spacing=None, **options):
    return score_case(name, labels(predicted), labels(truth), scheme, spacing, **options)


def test_one_empty_mask_scores_zero_and_two_are_counted_apart():
    full, empty = [1, 1, 0], [0, 0, 0]
    pairs = {"right": (full, full), "missed": (empty, full), "false": (full, empty), "none": (empty, empty)}
    result = json.loads(to_json(Scores(case(name, *pair) for name, pair in pairs.items()).to_dict()))
    assert list(result) == ["mean", "classes", "cases"]
    assert [each["dice"] for each in result["cases"]] == [1, 0, 0, None]
    assert result["mean"]["dice"] == pytest.approx(1 / 3)
    assert result["mean"]["hd95_px"] == pytest.approx(2 / 3 * np.hypot(1, 3))
    histogram = {"cases": 3, "both_empty": 1, "empty_prediction": 1, "empty_truth": 1}
    assert histogram.items() <= result["classes"]["foreground"].items()


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_hd95_of_a_sphere_and_a_distant_blob_is_the_larger_direction_in_mm(layout):
    from scipy.ndimage import binary_erosion

    spacing = np.array([3.0, 1.0, 0.5])
    truth = np.linalg.norm(np.moveaxis(np.indices((20, 30, 50)), 0, -1) * spacing - 12, axis=-1) < 8
    predicted = truth.copy()
    predicted[16:19, 24:28, 42:48] = True
    distances = cdist(*(np.argwhere(mask & ~binary_erosion(mask)) * spacing for mask in (predicted, truth)))
    expected = np.percentile(distances.min(axis=1), 95)
    assert expected > 30
    for pair in ((predicted, truth), (truth, predicted)):
        mean = case("a", *map(layout, pair), spacing=spacing).mean
        assert mean["hd95_mm"] == pytest.approx(expected)
        assert mean["volume_error_ml"] == pytest.approx(3 * 4 * 6 * 1.5 / 1000)


def test_means_are_over_cases_then_classes_and_pools_sum_counts():
    scores = Scores([case("a", [1, 1, 1, 1], [1, 1, 1, 1], TWO), case("b", [1, 0, 0, 0], [1, 1, 1, 2], TWO)])
    assert scores.mean["dice"] == (0.75 + 0) / 2
    assert scores.classes["liver"]["pooled_dice"] == pytest.approx(10 / 12)


def test_millimetres_and_pixels_never_share_a_mean():
    pair = [1, 0, 0, 0], [0, 0, 0, 1]
    mean = Scores([case("a", *pair), case("b", *pair, spacing=(1, 0.5))]).mean
    assert (mean["hd95_px"], mean["hd95_mm"]) == (3, 1.5)
    assert (mean["surface_dice_2px"], mean["surface_dice_2mm"]) == (0, 1)


def test_a_microscope_gets_a_tolerance_in_pixels():
    assert case("a", [1, 0, 0, 0], [0, 0, 0, 1], spacing=(1e-3, 1e-3)).mean["surface_dice_2px"] == 0


def test_only_annotated_pixels_count():
    scores = Scores([case("a", [1, 1, 1, 0], [1, 0, IGNORE, IGNORE]), case("b", [1, 1], [IGNORE, IGNORE])])
    assert (scores.mean["dice"], scores.mean["accuracy"]) == (2 / 3, 0.5)
    assert scores.histogram("foreground")["not_annotated"] == 1


def test_overlapping_classes_are_ignored_one_by_one():
    scheme = LabelScheme(kind="overlapping", names=("a", "b"))
    score = case("x", [[[1, 1], [1, 1]]], [[[1, 1], [0, IGNORE]]], scheme)
    assert [score.classes[name].values["dice"] for name in "ab"] == [2 / 3, 1]


def test_touching_objects_need_instances_to_be_told_apart():
    objects = np.array([[1, 1, 2, 2, 3, 3, 0, 4]], np.uint16)
    truth = Annotation((objects > 0).astype(np.uint8), objects)
    scheme = LabelScheme(kind="instances")
    assert score_case("a", truth, truth, scheme, None, detail=False).mean["object_f1"] == 1
    mean = score_case("a", Annotation(truth.classes), truth, scheme, None, detail=False).mean
    assert (mean["dice"], mean["object_f1"], mean["count_error"], mean["count_bias"]) == (1, 1 / 3, 2, -2)


def test_auc_is_per_case_and_pooled_within_the_annotation():
    rng = np.random.default_rng(0)
    truths = rng.choice([0, 1, IGNORE], (2, 30, 40))
    chances = rng.random(truths.shape) * 0.6 + 0.2 * (truths == 1) + [[[0]], [[0.2]]]
    scores = Scores(case(str(i), truths[i] == 1, truths[i], probabilities=chances[i]) for i in range(2))
    known = truths != IGNORE
    assert scores.cases[0].mean["roc_auc"] == pytest.approx(
        roc_auc_score(truths[0][known[0]], chances[0][known[0]])
    )
    assert scores.mean["pooled_roc_auc"] == pytest.approx(
        roc_auc_score(truths[known], chances[known]), abs=1e-3
    )


def test_centreline_dice_is_for_classes_that_are_thin_in_every_case():
    line, block = case("line", *[np.eye(9)] * 2), case("block", *[np.ones((99, 99))] * 2)
    assert Scores([line]).mean["centreline_dice"] == 1
    assert "centreline_dice" not in Scores([line, block]).mean


def test_comparison_pairs_cases_by_name():
    cases = [case(str(n), [1] * n + [0] * (6 - n), [1] * 6) for n in range(1, 6)]
    worse = [case(str(n), [0] * 6, [1] * 6) for n in range(1, 6)]
    sets = {"worse": worse, "best": cases, "same": cases[::-1]}
    comparison = Comparison(ComparedModel(name, Scores(each), 1, 1e9, 1) for name, each in sets.items())
    rows = {row["model"]: row for row in comparison.rows()}
    assert rows["worse"]["difference_low"] == pytest.approx(-rows["best"]["dice_high"])
    assert [rows[name]["difference_low"] or 0 for name in ("best", "same")] == pytest.approx([0, 0])
    with pytest.raises(UnetkitError, match="different cases"):
        Comparison(
            [ComparedModel("a", Scores(cases), 1, 1, 1), ComparedModel("b", Scores(cases[1:]), 1, 1, 1)]
        )


def test_csv_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", [{"case": "=1+1", "bias": -1.5}, {"case": '肝, "x"', "dice": None}])
    rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert rows == [["case", "bias", "dice"], ["'=1+1", "-1.5", ""], ['肝, "x"', "", ""]]
