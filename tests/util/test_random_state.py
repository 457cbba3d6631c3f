"""PyTorch's own generator, seeded alike, is the oracle."""

import pytest
import torch
from timm.layers import DropPath, trunc_normal_
from torch import nn

from unetkit import networks
from unetkit.util.random_state import RandomState


def build_layers():
    table = trunc_normal_(torch.empty(4, 4), std=0.02) + torch.randn(4, 4)
    return [table, *networks.create("unet", 1, 1, widths=(4, 8)).parameters(), *nn.Linear(3, 3).parameters()]


def test_initialisation_is_that_of_a_seeded_torch_and_leaves_its_generator_alone():
    torch.manual_seed(7)
    expected, before = build_layers(), torch.get_rng_state()
    with RandomState(7):
        torch.testing.assert_close(build_layers(), expected, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("kind", [nn.Dropout, nn.Dropout2d, DropPath])
def test_dropout_is_that_of_a_seeded_torch(kind):
    layer, x = kind(0.4), torch.rand(8, 6, 5, 5)
    torch.manual_seed(3)
    expected, before = layer(x), torch.get_rng_state()
    state = RandomState(0)
    state.serve_dropout(layer)
    layer(x)
    state.seed(3)
    torch.testing.assert_close(layer(x), expected)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(layer.eval()(x), x)
