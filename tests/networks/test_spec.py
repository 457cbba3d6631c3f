import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from unetkit import networks
from unetkit.errors import UnetkitError
from unetkit.networks.cost import cost


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("segnet", {}, "no network called 'segnet'"),
        ("auto", {"preset": "paper"}, "no paper"),
        ("unet", {"preset": "huge"}, "no preset"),
        ("unet", {"widht": 3}, "widht"),
        ("unet", {"widths": (4, 0)}, "widths.1"),
        ("unet", {"widths": (4, 4), "strides": ((2, 2, 2),)}, "1 strides of 2 numbers"),
        ("unet", {"spatial_dims": 3, "encoder": "resnet18"}, "2D only"),
        ("unet", {"encoder": "resnet18", "strides": ((1, 2),)}, "halves both axes"),
        ("unet", {"freeze_encoder": True}, "needs a pretrained encoder"),
        ("unet", {"classifier": True}, "belongs to unet3"),
        ("unet", {"mean_of_heads": True}, "accurate mode"),
        ("unet++", {"padding": "valid"}, "plain unet"),
        ("unet3+", {"up": "transposed"}, "bilinear"),
        ("fcn8s", {"spatial_dims": 3}, "2D only"),
        ("fcn8s", {"spatial_dims": 3, "preset": "paper"}, "2D only"),
        ("fcn8s", {"widths": (4, 4)}, "six widths"),
        ("vgg-unet", {"encoder": "resnet18"}, "only the encoder vgg16"),
        ("dra-unet", {"encoder": "resnet18"}, "its own encoder"),
        ("vnet", {"pretrained": True}, "need an encoder"),
    ],
)
def test_the_impossible_is_refused_with_the_reason(name, settings, reason):
    with pytest.raises(UnetkitError, match=reason):
        networks.create(name, 1, 1, **settings)


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 3, 8, 8), (1, 1, 8, 8, 8)])
def test_a_wrongly_shaped_input_is_refused(shape):
    with pytest.raises(UnetkitError, match=r"takes \(N, 1, H, W\)"):
        networks.create("unet", 1, 1, widths=(2, 2))(torch.zeros(shape))


@pytest.mark.parametrize("name", networks.MODEL_NAMES)
def test_a_sized_network_grows_with_its_width_and_takes_its_usual_encoder(name):
    strides = networks.halvings(3, 2)
    encoder = networks.usual_encoder(name)
    narrow, wide = (networks.sized_spec(name, 1, 1, 2, width, strides, encoder) for width in (8, 16))
    assert narrow.encoder == encoder and narrow.norm == "batch"
    assert cost(narrow, (64, 64)).flops < cost(wide, (64, 64)).flops


def test_wide_unet_is_wider_even_where_widths_are_capped():
    plain, wide = (
        networks.sized_spec(n, 1, 1, 2, 16, [(2, 2)] * 3, max_width=64) for n in ("unet", "wide-unet")
    )
    assert (plain.widths, wide.widths) == ((16, 32, 64, 64), (18, 35, 70, 70))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"widths": (4, 6, 8)}) for name in ("unet++", "unet3+", "dra-unet", "unet-original")),
        ("unet", {"widths": (4, 6, 8), "encoder": "efficientnet_b0"}),
        ("unet3+", {"widths": (4, 6), "spatial_dims": 3}),
        ("vnet", {"widths": (2, 4)}),
    ],
)
def test_cost_agrees_with_torch_s_flop_counter(name, settings):
    network = networks.create(name, 2, 3, **settings).eval()
    patch = (50, 70) if network.spec.spatial_dims == 2 else (5, 8, 9)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 2, *patch))
    found = cost(network.spec, patch)
    assert found.flops == counter.get_total_flops()
    assert found.parameters == sum(parameter.numel() for parameter in network.parameters())


def test_activations_count_each_new_map():
    spec = networks.NetworkSpec(in_channels=1, out_channels=1, widths=(2, 4), strides=((2, 2),), norm="none")
    encoder, pooled, deeper, up, joined, decoder, head = 4 * 64, 2 * 16, 8 * 16, 2 * 64, 4 * 64, 4 * 64, 64
    assert cost(spec, (8, 8)).activations == encoder + pooled + deeper + up + joined + decoder + head


def test_specs_need_no_torch_and_plain_networks_no_timm():
    code = """
import sys
from unetkit import networks
spec = networks.paper_spec("vgg-unet", 1, 1, 2).replace(widths=(4, 4), strides=((2, 2),))
assert "torch" not in sys.modules
assert networks.build(spec).halo
assert not {"timm", "sympy", "huggingface_hub"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
