import csv
import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import samples
import torch
from samples import TINY, with_settings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unetkit
from unetkit import DataSource, UnetkitError
from unetkit.training import loop
from unetkit.training.loop import Loop

STORED = Path(__file__).parents[1] / "stored" / "format-2"


def before_each_step(monkeypatch, act):
    step = Loop._step

    def watched(self):
        act(self.checkpoint.state)
        step(self)

    monkeypatch.setattr(Loop, "_step", watched)


def test_a_second_training_cannot_write_to_a_running_one(pictures, tmp_path, monkeypatch):
    def intrude(state):
        with pytest.raises(UnetkitError, match="Another unetkit job"):
            unetkit.train(pictures, tmp_path, steps=1, seed=3, resume=True)

    before_each_step(monkeypatch, intrude)
    assert unetkit.train(pictures, tmp_path, steps=2, config=TINY).card.steps == 2
    assert not list(tmp_path.glob(".*"))


OTHER_REQUESTS = [
    ({"model": "unet++"}, "another `model`"),
    ({"seed": 4}, "another `seed`"),
    ({"folds": 2}, "another `folds`"),
    ({"preset": "paper"}, "another `preset`"),
    ({"config": {"training": {"batch": 2}}}, "another `config`"),
    ({"steps": 81}, "smaller budget"),
    ({"time": "9h"}, "smaller budget"),
]


@pytest.fixture(scope="module", params=["today", "format 2"])
def finished(request, picture_run, pictures, tmp_path_factory):
    """A finished run and its data. A run of format 2 has the same files, except for run.json."""
    run = shutil.copytree(picture_run, tmp_path_factory.mktemp("finished") / "run")
    if request.param == "format 2":
        (run / "run.json").unlink()
    return pictures, run


@pytest.mark.parametrize(("options", "message"), OTHER_REQUESTS)
def test_a_finished_run_is_not_returned_for_another_request(finished, options, message):
    with pytest.raises(UnetkitError, match=message):
        unetkit.train(*finished, resume=True, **options)


def test_a_finished_run_is_returned_for_its_own_request_and_data(finished, tmp_path):
    data, run = finished
    again = unetkit.train(data, run, model="unet", steps=80, seed=0, config=TINY, resume=True)
    assert again.digest() == unetkit.load(run).digest()
    with pytest.raises(UnetkitError, match="data is not what"):
        unetkit.train(samples.write_pictures(tmp_path, seed=1), run, resume=True)


def test_other_labels_or_another_first_model_are_refused(picture_run, pictures):
    with pytest.raises(UnetkitError, match=r"other labels|data is not what"):
        unetkit.train(DataSource(path=pictures, label_kind="instances"), picture_run, resume=True)
    with pytest.raises(UnetkitError, match="another `init`"):
        unetkit.train(pictures, picture_run, init=picture_run, resume=True)


def test_a_run_that_lost_its_checkpoint_does_not_pass_as_finished(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    (run / "checkpoint.safetensors").unlink()
    with pytest.raises(UnetkitError, match="neither a checkpoint"):
        unetkit.train(STORED / "data", run, resume=True)


def test_compare_resumes_and_keeps_the_finished_model(pictures, tmp_path, monkeypatch):
    plans = [tmp_path / f"{name}.yaml" for name in "abc"]
    for width, plan in enumerate(plans, start=4):
        plan.write_text(json.dumps(with_settings(TINY, network={"widths": [width, 8]})))
    straight = unetkit.compare(pictures, plans, tmp_path / "straight", steps=4, seed=2)
    steps = []

    def interrupt(state):
        steps.append(state.steps)
        if len(steps) == 6:
            signal.raise_signal(signal.SIGINT)

    before_each_step(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        unetkit.compare(pictures, plans, tmp_path / "out", steps=4, seed=2)
    with pytest.raises(UnetkitError, match="--resume"):
        unetkit.compare(pictures, plans, tmp_path / "out", steps=4, seed=2)
    with pytest.raises(UnetkitError, match="another budget"):
        unetkit.compare(pictures, plans, tmp_path / "out", steps=9, resume=True)
    resumed = unetkit.compare(pictures, plans, tmp_path / "out", resume=True)
    assert steps == [0, 1, 2, 3] * 3
    assert resumed.to_dict()["scores"] == straight.to_dict()["scores"]
    for name in "abc":
        assert len({unetkit.load(tmp_path / each / name).digest() for each in ("out", "straight")}) == 1


def test_files_that_another_program_holds_open_do_not_end_training(pictures, tmp_path, monkeypatch, caplog):
    replace, held = os.replace, set()

    def as_on_windows(source, target):
        if Path(target).name in held:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    def open_and_close(state):
        held.update(["log.csv", "model.safetensors"] * (state.steps == 1))
        held.difference_update(["log.csv", "model.safetensors"] * (state.steps == 3))

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    before_each_step(monkeypatch, open_and_close)
    assert unetkit.train(pictures, tmp_path, steps=4, config=TINY).card.steps == 4
    assert caplog.text.count("log.csv could not be updated") == 1
    rows = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert [row["step"] for row in rows] == ["1", "2", "3", "4"]


def test_an_open_tensorboard_sees_each_step_once_also_after_a_resume(pictures, tmp_path, monkeypatch):
    board, seen = EventAccumulator(str(tmp_path)), []

    def look(state):
        if state.steps:
            seen.append([point.step for point in board.Reload().Scalars("loss")])
        if state.steps == 1:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    before_each_step(monkeypatch, look)
    with pytest.raises(KeyboardInterrupt):
        unetkit.train(pictures, tmp_path, steps=4, config=TINY)
    unetkit.train(pictures, tmp_path, resume=True)
    assert seen == [[1], [1, 2], [1, 2, 3]]


def test_trainings_in_threads_keep_their_random_numbers_apart(pictures, tmp_path, monkeypatch):
    def digest(name, seed):
        config = with_settings(TINY, network={"dropout": 0.3})
        return unetkit.train(
            pictures, tmp_path / name, model="unet", steps=4, seed=seed, config=config
        ).digest()

    alone, before = [digest("a", 1), digest("b", 2)], torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(digest, "cd", [1, 2])) == alone
    assert torch.equal(torch.get_rng_state(), before)
    before_each_step(monkeypatch, lambda state: torch.rand(3))  # as the caller's other threads might
    assert digest("e", 1) == alone[0] != alone[1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode in names")
def test_names_that_are_not_utf8_train(pictures, tmp_path):
    name = os.fsdecode(b"M\xfcller")
    for path in pictures.glob("*/*.png"):
        (tmp_path / name / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / name / path.parent.name / path.name.replace("case", name))
    run = tmp_path / f"{name}-run"
    unetkit.train(tmp_path / name, run, steps=1, config=TINY)
    assert unetkit.train(tmp_path / name, run, resume=True).card.steps == 1
    assert json.loads((run / "split.json").read_text())["folds"][0]["validation"][0].startswith(name)
    assert "ller_" in (run / "validation.csv").read_text("utf-8")
