"""The contract that every entry of the table of metrics keeps."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from unetkit.evaluation.scores import Scores, score_case
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.metrics.table import METRICS, POOLED, metric_of
from unetkit.report.wording import label, scoring_methods

MANUAL = (Path(__file__).parents[2] / "docs/evaluation.md").read_text("utf-8")
TRUTH = np.zeros((8, 30, 40), int)
TRUTH[1:7, 2:8, 2:8], TRUTH[1:7, 2:8, 8:14], TRUTH[1:7, 12:18, 2:20], TRUTH[1:7, 24:28, 30:36] = 1, 2, 3, 4
# It has a merge, a split, a shifted object, a missed one and two false ones.
POOR = np.where(TRUTH == 4, 0, np.where(TRUTH == 2, 1, TRUTH))
POOR[1:7, 12:18, 15:20], POOR[1:7, 12, 2:15], POOR[1:7, 2:9, 30:39], POOR[1:7, 22:28, 2:9] = 5, 0, 6, 7


@cache
def scored(is_perfect, kind, dims, spacing):
    def annotation(objects):
        objects = objects if dims == 3 else objects[3]
        return Annotation((objects > 0).astype(np.uint8), objects if kind == "instances" else None)

    predicted, truth = annotation(TRUTH if is_perfect else POOR), annotation(TRUTH)
    chances = ndimage.gaussian_filter(predicted.classes.astype(float), 0 if is_perfect else 1)
    scheme, grid = LabelScheme(kind=kind), spacing and (spacing,) * dims
    return Scores([score_case("a", predicted, truth, scheme, grid, probabilities=chances, centreline=True)])


SETTINGS = [(kind, dims, mm) for kind in ("classes", "instances") for dims in (2, 3) for mm in (None, 0.5)]


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_an_entry_is_computed_labelled_documented_and_points_the_right_way(metric):
    found = [(each, key) for each in SETTINGS for key in scored(True, *each).mean if metric.owns(key)]
    assert found
    for setting, key in found:
        perfect, poor = scored(True, *setting), scored(False, *setting)
        assert metric_of(key) is metric
        assert label(key)[0].isupper() and not {"_", "{"} & set(label(key))
        assert bool(metric.unit(key)) == metric.pattern.endswith(("{length}", "{size}"))
        assert metric.methods in scoring_methods(poor)
        if metric.better == "higher":
            assert poor.mean[key] < perfect.mean[key] == pytest.approx(1)
        elif metric.better:
            assert abs(poor.mean[key]) > perfect.mean[key] == 0
        if metric.pool:
            assert poor.mean[POOLED + key] == pytest.approx(poor.mean[key], abs=0.01)
    assert any(f"`{key}`" in MANUAL for _, key in found)
    assert metric.agrees_with in {None, *(each.name for each in METRICS)}
    assert not metric.is_compared or metric.better in ("higher", "lower")


def test_every_score_has_an_entry():
    keys = {key.removeprefix(POOLED) for each in SETTINGS for key in scored(False, *each).mean}
    assert all(map(metric_of, keys))
