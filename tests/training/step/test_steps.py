from copy import deepcopy

import numpy as np
import pytest
import samples
import torch

import unetkit
from unetkit import networks
from unetkit.config.plan import Training
from unetkit.training.sampling import Batch
from unetkit.training.step.class_balance import ClassBalance
from unetkit.training.step.supervised import SupervisedStep
from unetkit.util.hardware import Machine

CPU = Machine(torch.device("cpu"), torch.float32)


class Noise:
    """A sampler of random patches, which keeps what it drew."""

    batch = 5

    def __init__(self):
        self.drawn = []

    def draw(self, rng, size=None):
        images = torch.tensor(rng.normal(size=(size or self.batch, 1, 16, 16)), dtype=torch.float32)
        self.drawn.append(images)
        return batch_of(images)


def batch_of(images):
    return Batch(images, (images > 1).float(), torch.ones_like(images), None)


def step_of(network, **settings):
    settings = Training(patch=(16, 16), batch=5, validation_share=0, **{"losses": {"ce": 1}} | settings)
    step = SupervisedStep(deepcopy(network), settings, CPU)
    step.schedule(0.5, 100)
    return step


def test_replicas_take_the_step_of_the_whole_batch():
    network, sampler = networks.create("unet", 1, 1, widths=(8, 8), norm="none"), Noise()
    optimiser = {"kind": "sgd", "rate": 0.1}
    shared, whole = step_of(network, replicas=2, optimiser=optimiser), step_of(network, optimiser=optimiser)
    loss = shared.learn(sampler, np.random.default_rng(0))
    assert [len(images) for images in sampler.drawn] == [3, 2]
    torch.testing.assert_close(loss, whole.step(batch_of(torch.cat(sampler.drawn))))
    torch.testing.assert_close(shared.network.state_dict(), whole.network.state_dict())


def test_threads_change_nothing_and_leave_torch_as_it_was():
    network, before = networks.create("unet", 1, 1, widths=(8, 8)), torch.get_num_threads()
    plain, threaded = (step_of(network, replicas=2, weigh_rare_classes=True) for _ in range(2))
    try:
        torch.set_num_threads(1)
        for seed in range(3):
            plain.learn(Noise(), np.random.default_rng(seed))
        torch.set_num_threads(2)
        with threaded.threads():
            for seed in range(3):
                threaded.learn(Noise(), np.random.default_rng(seed))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(threaded.modules.state_dict(), plain.modules.state_dict(), rtol=0, atol=0)


def test_a_rare_class_weighs_more_only_while_it_is_missed():
    targets, valid = torch.zeros(1, 2, 101, 1), torch.ones(1, 1, 101, 1)
    targets[0, 0, 0] = targets[0, 1, 1] = 1
    balance = ClassBalance(2)
    balance.update(balance.count(targets * torch.tensor([0, 1]).view(2, 1, 1), targets, valid))
    weights = balance.voxel_weights(targets, independent=False)
    assert weights.ravel()[:3].tolist() == pytest.approx([10, 1, 1], rel=1e-3)


def test_the_run_names_a_class_that_it_did_not_learn(tmp_path, caplog):
    for number in range(4):
        picture, objects = samples.discs(np.random.default_rng(number))
        labels = (objects > 0).astype(np.uint8)
        labels[9 * number :][:3, 20:23] = 2  # nothing in the picture shows it
        samples.save(tmp_path / "data" / "images" / f"{number}.png", picture)
        samples.save(tmp_path / "data" / "masks" / f"{number}.png", labels)
    unetkit.train(tmp_path / "data", tmp_path / "run", steps=40, config=samples.TINY)
    assert "The class '2' was not learned" in caplog.text
    assert "The class '1' was not learned" not in caplog.text
    assert "was not learned" in (tmp_path / "run" / "report.html").read_text()
