"""The paired test, the ICC, calibration and average precision against outside answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from sklearn.calibration import calibration_curve

from unetkit.evaluation.result import Evaluation
from unetkit.evaluation.scores import score_case
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.metrics.statistics.icc import icc
from unetkit.metrics.statistics.paired import holm, paired_test


def test_the_icc_of_the_worked_example_of_shrout_and_fleiss():
    """Six targets and four judges (Psychological Bulletin 86, 1979), whose ICC(2,1) is 0.29."""
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
    assert icc(ratings, "abcdef") == pytest.approx((0.29, 0.019, 0.761), abs=5e-4)
    by_patient = icc(ratings, list("aabbcc"))
    assert by_patient.low < by_patient.value == pytest.approx(0.29, abs=5e-4)
    assert icc(ratings[:, [0, 0]], "abcdef") == (1, 1, 1)
    assert icc(np.ones((4, 2)), "abcd").value is None


@pytest.mark.filterwarnings("error")
@given(arrays(int, (3, 2), elements=st.sampled_from([0, 1, 2, 900])), st.sampled_from(["abc", "aab"]))
def test_the_icc_of_few_cases_is_finite_or_undefined(ratings, groups):
    assert all(each is None or np.isfinite(each) for each in icc(ratings, list(groups)))


@pytest.mark.parametrize(("patients", "most_cases"), [(6, 1), (25, 1), (6, 8), (20, 8)])
def test_one_in_twenty_is_rejected_without_a_true_difference(patients, most_cases):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(1500):
        groups = np.repeat(np.arange(patients), rng.integers(1, most_cases + 1, patients))
        # Each tool does well or badly on all cases of a patient, and the scores are skewed as Dice is.
        logits = 2 + rng.normal(0, 0.7, (2, patients))[:, groups] + rng.normal(0, 0.3, (2, len(groups)))
        p_values.append(paired_test(*1 / (1 + np.exp(-logits)), groups).p_value)
    assert 0.03 < np.mean(np.less(p_values, 0.05)) < 0.065


def test_equal_differences_and_single_patients():
    assert paired_test(np.ones(3), np.zeros(3), ["a", "b", "c"]).p_value == 0.25
    assert paired_test(np.ones(2), np.zeros(2), ["a", "a"]).p_value is None
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_calibration_equals_scikit_learn():
    rng = np.random.default_rng(0)
    chances = rng.beta(0.5, 1, (50, 60))
    truth = Annotation((rng.random(chances.shape) < chances**2).astype(np.uint8))
    result = Evaluation([score_case("a", truth, truth, LabelScheme(), None, probabilities=chances)])
    true, mean = calibration_curve(truth.classes.ravel(), chances.ravel(), n_bins=10)
    curve = [(row["true_fraction"], row["mean_probability"]) for row in result.tables["calibration"]]
    np.testing.assert_allclose(curve, np.column_stack([true, mean]), atol=1e-6)
    expected = np.average(abs(true - mean), weights=np.histogram(chances, 10, (0, 1))[0])
    assert result.mean["calibration_error"] == pytest.approx(expected)
    assert result.mean["average_calibration_error"] == pytest.approx(abs(true - mean).mean())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_matches_average_precision_and_panoptic_quality_equal_pycocotools():
    from pycocotools import coco, cocoeval, mask

    rng = np.random.default_rng(0)
    fields = ndimage.gaussian_filter(rng.normal(size=(2, 25, 60, 60)), (0, 0, 12, 12), mode="wrap")
    truth, predicted = fields[0].argmax(axis=0), (fields[0] + 0.25 * fields[1]).argmax(axis=0)
    confidence = rng.random(25)

    def data_set(objects):
        data = coco.COCO()
        shapes = {n: mask.encode(np.asfortranarray(objects == n, np.uint8)) for n in set(objects.flat) - {0}}
        shared = {"image_id": 1, "category_id": 1, "iscrowd": 0, "area": 1}
        rows = [shared | {"id": int(n), "segmentation": s, "score": confidence[n]} for n, s in shapes.items()]
        images = [{"id": 1, "height": 60, "width": 60}]
        data.dataset = {"images": images, "categories": [{"id": 1}], "annotations": rows}
        data.createIndex()
        return data

    oracle = cocoeval.COCOeval(data_set(truth), data_set(predicted), "segm")
    for step in (oracle.evaluate, oracle.accumulate, oracle.summarize):
        step()
    masks = (Annotation((each > 0).astype(np.uint8), each) for each in (predicted, truth))
    scheme = LabelScheme(kind="instances")
    result = Evaluation([score_case("a", *masks, scheme, None, probabilities=confidence[predicted])])
    matches, ious = (oracle.evalImgs[0]["dtMatches"] > 0).sum(axis=1), oracle.ious[1, 1]
    assert [row["tp"] for row in result.tables["precision_by_iou"]] == matches.tolist()
    assert 0.05 < result.mean["coco_average_precision"] == pytest.approx(oracle.stats[0])
    assert result.mean["average_precision"] == pytest.approx(np.mean(matches / (sum(ious.shape) - matches)))
    assert result.mean["panoptic_quality"] == pytest.approx(2 * ious[ious > 0.5].sum() / sum(ious.shape))
