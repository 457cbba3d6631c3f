"""What a GPU needs of a step, checked on the CPU."""

import pytest
import torch
from samples import TINY
from torch.utils._python_dispatch import TorchDispatchMode

import unetkit
from unetkit import networks
from unetkit.config.plan import Optimiser
from unetkit.training.loop import Loop
from unetkit.training.step.optimisers import Muon, make_optimisers

READS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "equal", "is_nonzero")


class Reads(TorchDispatchMode):
    """Lists the operations for which the host would wait for the device."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if any(word in function.__name__ for word in READS):
            self.found.append(function.__name__)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("model", ["auto", "unet++", "unet3+", "dra-unet", "u3+gan"])
def test_a_step_reads_no_value_back(pictures, tmp_path, monkeypatch, model):
    reads, step = Reads(), Loop._step

    def watched(loop):
        with reads:
            step(loop)
            float(torch.ones(()))  # shows that a read is seen

    monkeypatch.setattr(Loop, "_step", watched)
    unetkit.train(pictures, tmp_path, model=model, steps=3, config=TINY)
    assert len(reads.found) == 3


def test_muon_unscales_and_skips_a_step_that_overflows():
    torch.manual_seed(0)
    start, slope = torch.randn(2, 8, 8, 3, 3)
    plain, scaled = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimisers = [Muon([kernel], Optimiser(), torch.float32) for kernel in (plain, scaled)]
    scaler = torch.amp.GradScaler("cpu")
    for plain_factor, factor in [(1, 1), (0, torch.inf), (-3, -3)]:
        plain.grad, scaled.grad = plain_factor * slope * plain.detach().sign(), None
        if plain_factor:
            optimisers[0].step()
        scaler.scale((scaled.abs() * slope * factor).sum()).backward()
        scaler.step(optimisers[1])
        scaler.update()
    assert not torch.equal(plain, start)
    torch.testing.assert_close(scaled, plain)


def test_sgd_in_float16_survives_an_overflow_in_its_first_step():
    network = networks.create("unet", 1, 1, widths=(4, 8))
    (sgd,) = make_optimisers(network, Optimiser(kind="sgd", rate=0.5), torch.float16)
    scaler, before = torch.amp.GradScaler("cpu"), [each.detach().clone() for each in network.parameters()]
    for factor in (torch.inf, 1):
        sgd.zero_grad()
        scaler.scale(factor * sum(each.sum() for each in network.parameters())).backward()
        scaler.step(sgd)
        scaler.update()
    torch.testing.assert_close(list(network.parameters()), [each - 0.5 for each in before])
