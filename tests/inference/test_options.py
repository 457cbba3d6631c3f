"""The options of a prediction, and the hash by which an output folder knows them."""

from dataclasses import dataclass, replace
from pathlib import Path

import models
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unetkit
from unetkit import UnetkitError
from unetkit.findings import for_command, option
from unetkit.geometry.resample import Resizing
from unetkit.inference import options
from unetkit.inference.batch.job import BatchJob
from unetkit.inference.decode import decide
from unetkit.inference.options import PredictOptions
from unetkit.io.options import ReadOptions

STORED = Path(__file__).parents[1] / "stored"
# The release that wrote format 2 put these hashes into its output folders.
RELEASED_RECIPES = {
    "format-1/run": "f74502db38f5862a1e7b406a82959317018b358865cf89fae03f93aa635f0ac9",
    "format-2/run": "da6050cb2987a4512e32e0fd287d4bdfa7808389680ecfb36b3b5a0ef18c3b2b",
    "format-2/int8.safetensors": "1a5f9ac00aedd47d68463f3449344aa21e32707b234294bde085506efdcd0a59",
}


@pytest.mark.parametrize("name", RELEASED_RECIPES)
def test_masks_of_an_earlier_release_stay_up_to_date(name):
    job = BatchJob([unetkit.load(STORED / name)], PredictOptions(), None, None)
    assert job.recipe == RELEASED_RECIPES[name]


def test_the_fingerprint_has_a_fixed_form():
    given = PredictOptions(level=2, tta=True, format="png", reading=ReadOptions("zyx"), memory="1G")
    stated = "level=2, tta=True, probabilities=False, format='png', axes='zyx'"
    assert given.fingerprint() == f"_Options({stated})"
    newer = replace(given, thresholds=(None, 0.3), clean_up=False, channels=("T2",), device="cpu")
    assert (
        newer.fingerprint() == f"_Options({stated}, channels=('T2',), clean_up=False, thresholds=(None, 0.3))"
    )


def test_a_new_option_changes_the_fingerprint_only_when_it_is_used(monkeypatch):
    @dataclass(frozen=True)
    class Later(PredictOptions):
        smooth: bool = False

    today = PredictOptions(tta=True).fingerprint()
    monkeypatch.setattr(options, "PredictOptions", Later)
    assert Later(tta=True).fingerprint() == today != Later(tta=True, smooth=True).fingerprint()


@pytest.mark.parametrize("labels", [{}, {"kind": "overlapping"}, {"kind": "instances"}])
def test_a_threshold_is_applied_to_the_probabilities(labels):
    model = models.untrained(classes=2 if labels.get("kind") == "overlapping" else 1, labels=labels)
    picture = models.blobs((40, 50))
    probabilities = model.probabilities(picture).array
    for threshold in (0.2, "0.8"):
        found = model.predict(picture, threshold=threshold).array > 0
        np.testing.assert_array_equal(found.reshape(probabilities.shape), probabilities > float(threshold))


@given(st.floats(0.05, 0.95), st.integers(0, 99))
def test_thresholds_of_classes_that_exclude_each_other(threshold, seed):
    everything = np.random.default_rng(seed).dirichlet([1] * 4, (9, 11)).astype(np.float32).transpose(2, 0, 1)
    planes, same = everything[1:], Resizing.whole((9, 11), (9, 11))
    expected = (planes.argmax(0) + 1) * (planes.max(0) > threshold)
    np.testing.assert_array_equal(decide(planes, same, (threshold,) * 3), expected)
    expected = np.where(planes[1] > threshold, 2, np.array([0, 1, 3])[everything[[0, 1, 3]].argmax(0)])
    np.testing.assert_array_equal(decide(planes, same, (None, threshold, None)), expected)


def test_a_threshold_may_name_its_class_and_a_bad_one_is_refused():
    scheme = models.LabelScheme(names=("Liver", "Tumour"))
    for threshold in ("tumour=0.3", {"Tumour": 0.3}):
        assert options.class_thresholds(threshold, scheme) == (None, 0.3)
    for threshold, message in {
        0: "above 0",
        30: "below 1",
        "nan": "nan",
        "cyst=0.3": "Liver, Tumour",
    }.items():
        with pytest.raises(UnetkitError, match=message):
            options.class_thresholds(threshold, scheme)


def test_an_option_that_is_turned_off_has_the_commands_spelling():
    assert for_command(option("clean_up", False)) == "--no-clean-up"
