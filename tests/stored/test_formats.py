"""What users stored with an earlier release must open in this one. Never write these folders again.

Each holds a run of `samples.write_pictures(count=3)` that was stopped at step 70 of 80, and from
format 2 also what `optimize` made of it.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import samples

import unetkit

# As the release that wrote each folder gave them.
DIGESTS = {
    "format-1": "b2fe5039f41da3008059c4dcc9bad09a3de90d79fbc7ca30b24db2ccb8120bc9",
    "format-2": "3a8814fdc92684508795fd3aea25e2d584a56f49ddacc27225f90bd6b98e20df",
    "format-3": "86a2d38c1e8476d9a874bf462f1f3862058e6605b1cdbbc86267d2d54c34dc68",
}


@pytest.fixture(params=DIGESTS)
def stored(request):
    return Path(__file__).parent / request.param


@pytest.mark.parametrize(
    "model", [*(f"{name}/run" for name in DIGESTS), "format-2/int8.safetensors", "format-3/int8.safetensors"]
)
def test_the_model_predicts(model):
    picture, objects = samples.discs(np.random.default_rng(99))
    mask = unetkit.load(Path(__file__).parent / model).predict(picture)
    assert samples.dice(np.asarray(mask) == 255, objects > 0) > 0.9


def test_the_plan_trains(stored, tmp_path):
    model = unetkit.train(stored / "data", tmp_path, steps=1, config=stored / "run" / "plan.yaml")
    assert model.card.network == unetkit.load(stored / "run").card.network


def test_the_run_resumes(stored, tmp_path):
    model = unetkit.train(stored / "data", shutil.copytree(stored / "run", tmp_path / "run"), resume=True)
    assert model.card.steps == 80
    assert model.card.validation_dice["foreground"] > 0.9


def test_masks_that_the_model_made_earlier_stay_current(stored):
    assert unetkit.load(stored / "run").digest() == DIGESTS[stored.name]
