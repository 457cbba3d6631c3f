import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

from unetkit.metrics.centreline import centreline_dice
from unetkit.metrics.lesions import detect_lesions
from unetkit.metrics.objects import Overlaps
from unetkit.metrics.overlap import confusion, overlap_scores
from unetkit.metrics.ranking import curve_areas
from unetkit.metrics.ranking import rank as rank_sorted


def rank(probabilities, truth):
    return rank_sorted(*(np.sort(probabilities[part].astype(np.float32)) for part in (truth, ~truth)))


def test_overlap_equals_scikit_learn():
    predicted, truth = np.random.default_rng(0).random((2, 500)) > [[0.6], [0.8]]
    assert overlap_scores(confusion(predicted, truth, 500)) == pytest.approx(
        {
            "dice": metrics.f1_score(truth, predicted),
            "iou": metrics.jaccard_score(truth, predicted),
            "sensitivity": metrics.recall_score(truth, predicted),
            "specificity": metrics.recall_score(~truth, ~predicted),
            "precision": metrics.precision_score(truth, predicted),
            "accuracy": metrics.accuracy_score(truth, predicted),
        }
    )


@given(st.integers(0, 1000), st.sampled_from([0, 1, 7]))
def test_areas_equal_scikit_learn_with_and_without_ties(seed, decimals):
    rng = np.random.default_rng(seed)
    truth = rng.random(300) > 0.8
    probabilities = np.clip(rng.normal(0.3 + 0.3 * truth, 0.3), 0, 1).round(decimals).astype(np.float32)
    ranking = rank(probabilities, truth)
    exact = probabilities.astype(np.float64)  # scikit-learn may compute in the type of the scores
    expected = [metrics.roc_auc_score(truth, exact), metrics.average_precision_score(truth, exact)]
    assert ranking[:2] == pytest.approx(expected, abs=1e-12)


def test_areas_at_fixed_thresholds_are_close_for_a_confident_network():
    rng = np.random.default_rng(0)
    truth = rng.random(100_000) > 0.95
    probabilities = 1 / (1 + np.exp(-rng.normal(14 * truth - 9, 4)))
    ranking = rank(probabilities, truth)
    assert list(curve_areas(ranking.counts).values()) == pytest.approx(ranking[:2], abs=5e-4)


def test_areas_are_undefined_without_positives():
    assert np.isnan(rank(np.array([0.1, 0.9]), np.zeros(2, bool))[:2]).all()


@given(arrays(np.uint16, (2, 8), elements=st.integers(0, 3), fill=st.nothing()))
def test_matching_equals_the_best_assignment(masks):
    ours, theirs = ([mask == label for label in np.unique(mask) if label] for mask in masks)
    close = np.array([[(a & b).sum() / (a | b).sum() >= 0.5 for b in theirs] for a in ours])
    close = close.reshape(len(ours), len(theirs))
    counts = Overlaps(*masks).counts()
    assert counts["matched_objects"] == close[linear_sum_assignment(close, maximize=True)].sum()
    assert (counts["predicted_objects"], counts["truth_objects"]) == close.shape


def test_merges_and_splits():
    truth = np.array([1, 1, 2, 2, 3, 3, 0, 900, 900, 900, 900])
    predicted = np.array([5, 5, 5, 5, 5, 5, 0, 1, 1, 2, 2])
    counts = Overlaps(predicted, truth).counts()
    assert (counts["merges"], counts["splits"], counts["matched_objects"]) == (2, 1, 1)


def test_lesions():
    truth = np.array([[1, 1, 0, 1, 0, 1, 0, 0, 0, 0]], bool)
    predicted = np.array([[0, 1, 1, 1, 0, 0, 0, 1, 0, 1]], bool)
    expected = {"truth_lesions": 3, "found_lesions": 2, "predicted_lesions": 3, "false_lesions": 2}
    assert detect_lesions(predicted, truth).counts == expected


def test_centreline_dice_forgives_width_but_not_a_lost_branch():
    truth, narrow = np.zeros((2, 40, 200), bool)
    truth[5:12], truth[30] = True, True
    narrow[7:10], narrow[30] = True, True
    lost = truth.copy()
    lost[30] = False
    assert centreline_dice(narrow, truth) > 0.99
    assert centreline_dice(lost, truth) == pytest.approx(2 / 3, abs=0.01)
    assert centreline_dice(np.zeros_like(truth), truth) == 0
