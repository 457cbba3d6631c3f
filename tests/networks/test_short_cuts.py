"""UNet 3+'s faster forms give the plain form's values and gradients."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.jit._trace import trace  # PyTorch 2.16 still traces for ONNX, but has no `torch.jit.trace`
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from unetkit import networks
from unetkit.networks.enlarged import EnlargedConv, use_plain_form


def assert_same(ours, plain, inputs):
    torch.testing.assert_close(ours, plain)
    direction = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, direction) for y in (ours, plain)))


@given(
    axes=st.lists(st.tuples(st.integers(2, 36), st.sampled_from([1, 2, 3, 4, 16])), min_size=2, max_size=2),
    depth=st.none() | st.tuples(st.integers(2, 3), st.integers(1, 2)),
    padding=st.sampled_from(["zeros", "reflect"]),
)
def test_low_resolution_form(axes, depth, padding):
    torch.manual_seed(0)
    size, factor = zip(*([depth, *((n, min(f, 3)) for n, f in axes)] if depth else axes), strict=True)
    spec = networks.paper_spec("unet3+", 1, 1, len(size)).replace(padding=padding)
    layer = EnlargedConv(spec, 3, 2, factor).double()
    x = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    enlarged = F.interpolate(x, scale_factor=factor, mode="trilinear" if depth else "bilinear")
    assert_same(layer(x), layer.conv(enlarged), [x, *layer.parameters()])


def flops(network, *size):
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 1, *size))
    return counter.get_total_flops()


def small_pair():
    torch.manual_seed(0)
    ours = networks.create("unet3+", 1, 1, widths=(8, 8, 16), classifier=False)
    plain = copy.deepcopy(ours)
    use_plain_form(plain)
    return ours, plain


def test_mixed_precision_training_is_about_as_exact_as_the_plain_form():
    image, target = torch.randn(2, 2, 1, 40, 36, generator=torch.Generator().manual_seed(0))

    def gradient(network, mixed):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = F.mse_loss(network(image).float(), target)
        kernels = [p for key, p in network.named_parameters() if p.ndim > 1 and not key.startswith("heads")]
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, kernels)])

    ours, plain = small_pair()
    exact = gradient(plain, False)
    assert (gradient(ours, False) - exact).norm() < 1e-3 * exact.norm()
    assert (gradient(ours, True) - exact).norm() < 2 * (gradient(plain, True) - exact).norm()


def test_the_work_is_less_and_grows_with_the_pixels_only():
    ours = EnlargedConv(networks.paper_spec("unet3+", 1, 1, 2), 1, 1, (2, 2))
    assert flops(ours, 256, 256) < 16 * 1.1 * flops(ours, 64, 64)
    ours, plain = (network.eval() for network in small_pair())
    assert flops(ours, 32, 32) < flops(plain, 32, 32)


def test_training_may_follow_inference_mode():
    network, image = small_pair()[0], torch.randn(2, 1, 28, 44)
    with torch.inference_mode():
        network.eval()(image)
    network.train()(image).sum().backward()
    assert network.decoder[0].branches[1].conv.conv.weight.grad.any()


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_a_traced_network_takes_other_sizes():
    network, image = small_pair()[0].eval(), torch.randn(1, 1, 48, 80)
    traced = trace(network, torch.randn(1, 1, 16, 16), check_trace=False)
    torch.testing.assert_close(traced(image), network(image), atol=1e-4, rtol=1e-4)
