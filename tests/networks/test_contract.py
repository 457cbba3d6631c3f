"""What the trainer and the predictor rely on, checked for every network and its variants."""

import pytest
import torch
from safetensors.torch import load, save
from torch import nn

from unetkit import networks
from unetkit.networks.fold import fold_batch_norm

SMALL = {"widths": (4, 6, 8)}
VOLUME = {"spatial_dims": 3, "strides": ((1, 2, 2), (2, 2, 2)), **SMALL}
GENERAL = ("unet", "unet++", "unet3+", "attention-unet")
CASES = {
    **{name: (name, SMALL) for name in networks.MODEL_NAMES},
    "fcn8s": ("fcn8s", {"widths": (4, 4, 6, 6, 8, 8)}),
    "vnet": ("vnet", {"widths": (4, 6)}),
    **{f"{name} 3D": (name, VOLUME) for name in (*GENERAL, "dra-unet", "unet-original", "u3+gan")},
    **{f"{name} resnet": (name, {"encoder": "resnet18.a1_in1k", **SMALL}) for name in GENERAL},
    "efficientnet": ("unet", {"encoder": "efficientnet_b0.ra_in1k", **SMALL}),
    "mobilenet": ("unet++", {"encoder": "mobilenetv3_large_100.ra_in1k", "widths": (4,) * 5}),
    "lean": ("auto", SMALL),
    "lean 3D": ("auto", {"up": "bilinear", "deep_supervision": True, "norm": "none", **VOLUME}),
    "lean resnet": ("auto", {"encoder": "resnet18.a1_in1k", **SMALL}),
    "lean coarse": ("auto", {"output_level": 1, **SMALL}),
    "lean convnext": ("auto", {"encoder": "convnext_atto", "output_level": 2, "widths": (4,) * 4}),
    "lean vit": ("auto", {"encoder": "test_vit", "encoder_size": (32, 32), "widths": (4,) * 6}),
    "split attention": ("unet", {"encoder": "resnest14d", **SMALL}),
    "blurred resnet": ("unet", {"encoder": "resnetblur18", **SMALL}),
    "bilinear": ("unet", {"up": "bilinear", "deep_supervision": True, **SMALL}),
    "stride 3": ("unet", {"up": "bilinear", "widths": (4, 6), "strides": ((3, 4),)}),
    "instance": ("unet", {"norm": "instance", "dropout": 0.1, "dropout_kind": "channel", **SMALL}),
    "reflect": ("unet3+", {"padding": "reflect", "classifier": False, **SMALL}),
    "vnet 2D": ("vnet", {"spatial_dims": 2, "padding": "reflect", "up": "bilinear", "norm": "none", **SMALL}),
    "dra bilinear": ("dra-unet", {"up": "bilinear", **SMALL}),
    "last head": ("unet++", {"deep_supervision": False, "norm": "none", **SMALL}),
}
POOL_GLOBALLY = {"instance", "efficientnet", "mobilenet", "dra bilinear", "dra-unet", "dra-unet 3D"}
POOL_GLOBALLY |= {"lean vit", "split attention"}
POOL_GLOBALLY |= {"unet3+", "unet3+ 3D", "unet3+ resnet"}  # through their classifier
POOL_GLOBALLY |= {"lean convnext"}  # it does not, but the reach of its layers is not followed


@pytest.fixture(params=CASES)
def case(request):
    return request.param


@pytest.fixture
@torch.no_grad()
def network(case):
    """As if trained: no weight at zero, and batch statistics that matter."""
    torch.manual_seed(0)
    name, settings = CASES[case]
    network = networks.create(name, 3, 2, **settings)
    for parameter in network.parameters():
        if parameter.ndim == 1 or not parameter.any():
            parameter.add_(torch.rand_like(parameter) * 0.2 + 0.1)
    for key, buffer in network.named_buffers():
        if key.endswith("running_mean"):
            buffer.normal_(0, 0.1)
        if key.endswith("running_var"):
            buffer.uniform_(0.5, 1.5)
    if network.spec.classifier:
        network.heads["classifier"].conv.bias[1] = 100  # present, or the output would be constant
    return network


def image_for(network, size, batch=1):
    return torch.randn(batch, 3, *(n + 2 * margin for n, margin in zip(size, network.margin, strict=True)))


def odd_size(network):
    return (37, 35) if network.spec.spatial_dims == 2 else (7, 9, 11)


def test_every_trainable_parameter_gets_a_gradient(network):
    size = odd_size(network)
    found = network.outputs(image_for(network, size, batch=2))
    assert {head.shape for head in found.heads} == {(2, 2, *size)}
    assert (found.presence is not None) == network.spec.classifier
    assert (found.coarse is not None) == network.spec.coarse_head
    if found.coarse is not None:
        assert found.coarse.shape[2:] == tuple(n // 2 for n in size)
    sum(x.square().mean() for x in (*found.heads, found.presence, found.coarse) if x is not None).backward()
    for key, parameter in network.named_parameters():
        frozen = network.spec.freeze_encoder and key.startswith("encoder.backbone")
        assert (parameter.grad is None) == frozen, key
        if not frozen and parameter.ndim > 1:  # a norm cancels the bias before it
            assert parameter.grad.isfinite().all() and parameter.grad.any(), key


@torch.no_grad()
def test_any_size_gives_logits_of_that_size(network):
    for size in odd_size(network), (1,) * network.spec.spatial_dims:
        logits = network.eval()(image_for(network, size))
        assert logits.shape == (1, 2, *size) and logits.isfinite().all()


@torch.no_grad()
def test_spec_and_weights_restore_the_network(network):
    spec = networks.NetworkSpec.model_validate_json(network.spec.model_dump_json())
    with torch.device("meta"):
        restored = networks.build(spec)
    restored.load_state_dict(load(save(network.state_dict())), assign=True)
    image = image_for(network, odd_size(network))
    assert torch.equal(restored.eval()(image), network.eval()(image))


@torch.no_grad()
def test_folding_removes_batch_norm_and_changes_nothing(network):
    image = image_for(network, odd_size(network), batch=2)
    layout = torch.channels_last if image.ndim == 4 else torch.channels_last_3d
    folded = fold_batch_norm(network.to(memory_format=layout))
    assert network.training
    assert not any(isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d) for layer in folded.modules())
    expected = network.eval()(image)
    assert (folded(image) - expected).norm() < 1e-5 * expected.norm()
    assert (folded.bfloat16()(image.bfloat16()) - expected).norm() < 0.05 * expected.norm()


def test_parts_hold_every_parameter_once(network):
    parts = network.parts()
    listed = [id(p) for modules in parts.values() for module in modules for p in module.parameters()]
    assert list(parts) == ["encoder", "decoder", "heads"]
    assert sorted(listed) == sorted(map(id, network.parameters()))


@torch.no_grad()
def test_a_tile_with_its_halo_equals_the_single_pass_and_no_smaller_halo_does(network, case):
    assert (network.halo is None) == (case in POOL_GLOBALLY)
    for axis, halo in enumerate(network.halo or ()):
        stride, margin = network.stride[axis], network.margin[axis]
        size = [1] * network.spec.spatial_dims
        size[axis] = 2 * halo + 6 * stride + 1
        image = image_for(network, size).double()
        whole = network.double().eval()(image)
        start, length = halo + 2 * stride, 2 * stride

        def error(context, start=start, axis=axis + 2, length=length, margin=margin, data=(image, whole)):
            tile = network(data[0].narrow(axis, start - context, length + 2 * (context + margin)))
            return (tile.narrow(axis, context, length) - data[1].narrow(axis, start, length)).abs().max()

        assert error(halo) < 1e-12
        if halo:
            assert error(halo - stride) > 1e-12
        if stride > 1:
            assert error(halo, start=start + stride // 2) > 1e-12
