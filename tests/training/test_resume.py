import itertools
import os
import signal
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import TINY, with_settings

import unetkit
from unetkit import UnetkitError
from unetkit.planning.time_budget import TimeBudget
from unetkit.training import loop
from unetkit.training.schedule import ProgressSchedule
from unetkit.training.step.optimisers import orthogonalised
from unetkit.training.step.supervised import SupervisedStep
from unetkit.training.storage.checkpoint import Position

DROPOUT = with_settings(TINY, network={"dropout": 0.2}, training={"keep": "best"})
STAGES = [{"until": 0.5, "parts": ["encoder"]}, {"until": 1, "parts": ["encoder", "decoder", "heads"]}]


def at_step(monkeypatch, number, act):
    """Call `act` with the first batch, or part of a batch, that this step draws."""
    counter, learn = itertools.count(1), SupervisedStep.learn

    def interfering(recipe, sampler, rng):
        if next(counter) != number:
            return learn(recipe, sampler, rng)
        once = [act]

        def draw(*arguments):
            batch = sampler.draw(*arguments)
            with suppress(IndexError):
                once.pop()(batch)
            return batch

        return learn(recipe, SimpleNamespace(draw=draw, batch=sampler.batch), rng)

    monkeypatch.setattr(SupervisedStep, "learn", interfering)


@pytest.mark.parametrize(
    ("signal_number", "options"),
    [
        (signal.SIGINT, {"model": "unet", "config": DROPOUT}),
        (signal.SIGTERM, {"model": "u3+gan", "config": TINY}),
        (signal.SIGTERM, {"model": "unet", "config": TINY, "folds": 3}),
        (signal.SIGINT, {"model": "unet", "config": with_settings(TINY, training={"stages": STAGES})}),
        (
            signal.SIGINT,
            {"model": "unet", "config": with_settings(TINY, training={"optimiser": {"kind": "sgd"}})},
        ),
    ],
)
def test_an_interrupted_run_is_usable_and_resumes_exactly(
    pictures, tmp_path, monkeypatch, signal_number, options
):
    straight = unetkit.train(pictures, tmp_path / "straight", steps=18, seed=3, **options)
    at_step(monkeypatch, 8, lambda batch: os.kill(os.getpid(), signal_number))
    with pytest.raises(KeyboardInterrupt):
        unetkit.train(pictures, tmp_path / "run", steps=18, seed=3, **options)
    assert unetkit.load(tmp_path / "run").card.steps == 8
    assert unetkit.train(pictures, tmp_path / "run", resume=True).digest() == straight.digest()


def test_resume_refuses_other_data_or_options(pictures, tmp_path, monkeypatch):
    at_step(monkeypatch, 2, lambda batch: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        unetkit.train(pictures, tmp_path / "run", steps=4, config=TINY, resume=True)
    with pytest.raises(UnetkitError, match="data is not what"):
        unetkit.train(samples.write_pictures(tmp_path / "other", seed=1), tmp_path / "run", resume=True)
    with pytest.raises(UnetkitError, match="another `seed`"):
        unetkit.train(pictures, tmp_path / "run", seed=5, resume=True)
    plan = tmp_path / "run" / "plan.yaml"
    plan.write_text(plan.read_text().replace("batch: 4", "batch: 2"))
    with pytest.raises(UnetkitError, match="was edited"):
        unetkit.train(pictures, tmp_path / "run", resume=True)


def test_a_non_finite_loss_stops_and_keeps_the_last_good_state(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    at_step(monkeypatch, 4, lambda batch: batch.images.fill_(float("nan")))
    with pytest.raises(UnetkitError, match="no longer finite by step 4"):
        unetkit.train(pictures, tmp_path, steps=1000, config=TINY)
    assert unetkit.load(tmp_path).card.steps == 3


def test_another_seed_gives_other_weights_and_the_callers_generator_is_untouched(pictures, tmp_path):
    before = torch.get_rng_state()
    first, second = (
        unetkit.train(pictures, tmp_path / str(seed), steps=2, seed=seed, config=TINY) for seed in (0, 1)
    )
    assert first.digest() != second.digest()
    assert torch.equal(torch.get_rng_state(), before)


class FakeClock:
    spent = 0.0


@given(st.integers(1, 5), st.floats(0, 30), st.floats(0, 0.9), st.floats(0.01, 0.5))
def test_the_schedule_ends_when_the_budget_does(folds, start_up, progress, step_seconds):
    clock = FakeClock()
    clock.spent, positions = start_up, [Position(progress=progress), *(Position() for _ in range(folds - 1))]
    for fold, position in enumerate(positions):
        schedule = ProgressSchedule(TimeBudget(seconds=100), clock, fold, folds, position, reserve_seconds=5)
        while position.progress < 1:
            clock.spent += step_seconds
            schedule.advance()
    assert 95 - 1e-6 <= clock.spent <= 95 + step_seconds + 1e-6


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_muons_update_is_near_the_orthogonal_factor(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    u, _, vt = np.linalg.svd(matrix, full_matrices=False)
    singular = u.T @ orthogonalised(torch.tensor(matrix)).numpy() @ vt.T
    np.testing.assert_allclose(singular, np.eye(16), atol=0.35)
