"""A clean-up removes small and unsure parts, and keeps confident objects, in whole images and in blocks."""

import models
import numpy as np
import pytest
from scipy import ndimage

from unetkit import Image
from unetkit.config.plan import PostProcessing
from unetkit.inference.case_image import CaseImage
from unetkit.inference.memory.estimate import MemoryPlan
from unetkit.inference.options import PredictOptions
from unetkit.inference.postprocess import protecting_objects
from unetkit.inference.predictor import Predictor

SHAPE = (90, 120)
# Each object is a disc with a centre, a radius and a probability. The blocks' borders cut through most.
OBJECTS = {
    "largest": ((30, 30), 20, 1.0),
    "second": ((60, 80), 6, 0.97),
    "unsure": ((20, 90), 11, 0.65),
    "speck": ((80, 40), 2, 1.0),
}
PLANS = {"whole": (SHAPE, True), "blocks": ((30, 40), True), "blocks without scores": ((30, 40), False)}
KINDS = {
    "binary": {},
    "classes": {"classes": 2},
    "overlapping": {"classes": 2, "labels": {"kind": "overlapping"}},
    "cores": {"labels": {"kind": "instances"}, "separation": "core"},
}


def segment(monkeypatch, stored, kind="binary", plan="whole", **options):
    model = models.untrained(**KINDS[kind], prediction={"clean_up": stored})
    scores = np.zeros((model.card.targets.planes, *SHAPE), np.float32)
    rows, columns = np.indices(SHAPE)
    for name, ((row, column), radius, probability) in OBJECTS.items():
        distance = np.hypot(rows - row, columns - column)
        scores[-1 if name == "second" and kind != "cores" else 0][distance <= radius] = probability
        if kind == "cores" and name != "second":  # that one has no core
            scores[1][distance <= radius - 1] = probability
    monkeypatch.setattr(Predictor, "part", lambda self, channels, grid, box, _: scores[:, *box].copy())
    pipeline = model.pipeline(PredictOptions(**options))
    monkeypatch.setattr(pipeline.memory, "plan", lambda *_: MemoryPlan(*PLANS[plan], 1, 0, 0, 0))
    found = pipeline.predict(CaseImage(Image(models.blobs(SHAPE), "yx")))
    kept = {name for name, (centre, _, _) in OBJECTS.items() if found.labels[centre].any()}
    assert ndimage.label(found.labels.reshape(*SHAPE, -1).any(axis=-1))[1] == len(kept)
    return kept, [note for note in found.notes if note.kind == "clean_up_erased_object"]


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rule", [{"largest_component": True}, {"min_voxels": 500}])
def test_a_confident_object_stays_while_unsure_and_tiny_ones_go(rule, kind, plan, monkeypatch):
    clean_up = protecting_objects(PostProcessing(**rule), 2)
    assert segment(monkeypatch, clean_up, kind, plan) == ({"largest", "second"}, [])


@pytest.mark.parametrize("plan", PLANS)
def test_a_stored_clean_up_gives_its_old_mask_and_says_what_it_erased(plan, monkeypatch):
    kept, (note,) = segment(monkeypatch, {"largest_component": True}, plan=plan)
    assert kept == {"largest"}
    assert "erased 1 " in note and note.options == ("clean_up",)


def test_the_clean_up_can_be_turned_off(monkeypatch):
    assert segment(monkeypatch, {"largest_component": True}, clean_up=False) == (set(OBJECTS), [])


def test_the_clean_up_judges_the_mask_that_the_threshold_gives(monkeypatch):
    monkeypatch.setitem(OBJECTS, "speck", ((80, 40), 2, 0.3))
    monkeypatch.setitem(OBJECTS, "unsure", ((20, 90), 11, 0.3))
    kept, _ = segment(monkeypatch, {"min_voxels": 20}, thresholds=(0.2,))
    assert kept == {"largest", "second", "unsure"}
