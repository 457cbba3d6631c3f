import pytest
import torch
from torch import nn

from unetkit.training.precision import keep_small_maps_in_float32


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [(7, (1, 1)), (7, (2, 6)), (5, (1, 6)), (3, (2, 4, 4)), (5, (3, 3, 3)), (3, (3, 4, 4))],
)
def test_weight_gradients_on_small_maps_equal_those_of_float64(kernel, shape):
    torch.manual_seed(0)
    layer = (nn.Conv2d if len(shape) == 2 else nn.Conv3d)(32, 32, kernel, padding=kernel // 2)
    x = torch.randn(2, *shape, 32).movedim(-1, 1)  # channels-last
    (expected,) = torch.autograd.grad(layer.double()(x.double()).square().sum(), layer.weight)
    keep_small_maps_in_float32(layer.float())
    with torch.autocast("cpu", torch.bfloat16):
        (found,) = torch.autograd.grad(layer(x.bfloat16()).float().square().sum(), layer.weight)
    assert (found - expected).abs().max() < 0.03 * expected.abs().max()
