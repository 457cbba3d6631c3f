from copy import deepcopy

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import unetkit
from unetkit import UnetkitError
from unetkit.config import migrations
from unetkit.config.migrations import FORMAT, Added, Converted, Removed, Renamed, migrate
from unetkit.config.plan_file import is_edited
from unetkit.training.storage.run_folder import RunFolder

STEPS = {
    2: [Renamed("network.sizes", "widths")],
    3: [
        Renamed("checkpoint.order", "options"),
        Renamed("plan.training.crop", "patch"),
        Added("preprocessing.normalisation.*.clip", False),
        Converted("model.steps", int),
        Removed("plan.training.unused"),
    ],
}
OLD_PLAN = {
    "format": 1,
    "network": {"sizes": [4]},
    "preprocessing": {"normalisation": [{"kind": "zscore"}, {"kind": "window"}]},
    "training": {"crop": [8, 8], "unused": 1},
    "reasons": {"training.crop": "It fits.", "training.unused": "None."},
}
NEW_PLAN = {
    "format": FORMAT,
    "network": {"widths": [4]},
    "preprocessing": {
        "normalisation": [{"kind": "zscore", "clip": False}, {"kind": "window", "clip": False}]
    },
    "training": {"patch": [8, 8]},
    "reasons": {"training.patch": "It fits."},
}


@pytest.fixture
def example_steps(monkeypatch):
    monkeypatch.setattr(migrations, "STEPS", STEPS)


def test_a_checkpoint_takes_its_plan_and_the_users_config_along(example_steps):
    old = {"format": 1, "plan": OLD_PLAN, "order": {"config": {"training": {"crop": [8, 8]}}}}
    kept = deepcopy(old)
    new = {"format": FORMAT, "plan": NEW_PLAN, "options": {"config": {"training": {"patch": [8, 8]}}}}
    assert migrate("checkpoint", old) == new
    assert old == kept


def test_a_step_touches_only_its_own_document_and_earlier_formats(example_steps):
    model = {"format": 2, "steps": "5", "network": {"sizes": [4]}, "training": {"crop": 1}}
    assert migrate("model", model) == model | {"format": FORMAT, "steps": 5}


def test_a_plan_without_a_format_is_renamed_but_gains_nothing(example_steps):
    partial = {"network": {"sizes": [4]}, "preprocessing": {"normalisation": [{"kind": "zscore"}]}}
    assert migrate("plan", partial) == partial | {"network": {"widths": [4]}}


@pytest.mark.parametrize("stated", [FORMAT + 1, 0, "2", None])
def test_an_unknown_format_is_refused(stated):
    with pytest.raises(UnetkitError, match="Upgrade"):
        migrate("plan", {"format": stated})


KEYS = st.sampled_from(["network", "preprocessing", "normalisation", "training", "prediction", "reasons"])
VALUES = st.recursive(st.none() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@given(st.dictionaries(KEYS, VALUES), st.integers(1, FORMAT))
def test_a_plan_of_any_shape_migrates_once_and_for_all(plan, stated):
    migrated = migrate("plan", plan | {"format": stated})
    assert migrated["format"] == FORMAT
    assert migrate("plan", migrated) == migrated


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda training: training.pop("origin_step"), False),
        (lambda training: training.update(batch=3), True),
        (lambda training: training.pop("augmentation"), True),
        (lambda training: training.update(batch="many"), True),
    ],
)
def test_a_plan_is_edited_only_if_a_setting_differs(picture_run, tmp_path, change, expected):
    run = RunFolder(picture_run)
    values = yaml.safe_load(run.plan.read_bytes())
    change(values["training"])
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(values))
    assert is_edited(tmp_path / "plan.yaml", run.read_final_state().plan) == expected


def test_a_models_digest_follows_its_settings_and_survives_saving(picture_run, tmp_path):
    model = unetkit.load(picture_run)
    changed = model.with_prediction(model.card.prediction.model_copy(update={"window_step": 7}))
    changed.save(tmp_path / "model.safetensors")
    assert model.digest() != changed.digest() == unetkit.load(tmp_path).digest()
