"""The published sizes, and each method's wiring against a transcription of its equations."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from unetkit import networks
from unetkit.errors import UnetkitError
from unetkit.networks.architectures.discriminator import Discriminator
from unetkit.networks.architectures.dra import DeepResidual, DualAttention
from unetkit.networks.fold import fold_batch_norm

ONE_HEAD = {"deep_supervision": False}


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def paper(name, channels=1, classes=1, **settings):
    with torch.device("meta"):
        return networks.create(name, channels, classes, preset="paper", **settings)


def bilinear(x, factor):
    return F.interpolate(x, scale_factor=factor, mode="bilinear")


@pytest.mark.parametrize(
    ("name", "channels", "classes", "settings", "expected"),
    [
        ("unet-original", 1, 2, {}, 31_030_658),
        ("unet", 1, 1, {}, 7_759_521),
        ("unet", 1, 1, {"norm": "batch"}, 7_765_409),
        ("wide-unet", 1, 1, {}, 9_282_246),
        ("unet++", 1, 1, ONE_HEAD, 9_041_601),
        ("unet++", 1, 1, {}, 9_041_700),
        ("unet++", 1, 1, {"widths": (32, 64), **ONE_HEAD}, 100_961),
        ("unet++", 1, 1, {"widths": (32, 64, 128), **ONE_HEAD}, 511_105),
        ("unet++", 1, 1, {"widths": (32, 64, 128, 256), **ONE_HEAD}, 2_204_961),
        ("unet3+", 3, 1, {"classifier": False, **ONE_HEAD}, 26_971_777),
        ("unet3+", 3, 1, {"classifier": False}, 26_989_637),
        ("unet3+", 3, 1, {}, 26_991_687),
        ("dra-unet", 1, 1, {}, 30_663_852),
        ("u3+gan", 3, 1, {}, 26_974_658),
        ("attention-unet", 1, 1, {}, 8_369_764),
        ("vnet", 1, 2, {}, 61_982_682),
        ("fcn8s", 3, 21, {}, 134_362_751),
        ("vgg-unet", 3, 2, {}, 26_321_218),
    ],
)
def test_parameter_counts(name, channels, classes, settings, expected):
    assert count(paper(name, channels, classes, **settings)) == expected


def test_other_published_counts():
    assert count(Discriminator(4)) == 397_313
    assert sum(p.numel() for p in paper("vgg-unet", 3, 2).parameters() if not p.requires_grad) == 7_635_264
    common = paper("unet++", 3, norm="batch", up="bilinear", widths=(64, 128, 256, 512, 1024))
    assert round(count(common) / 1e6, 1) == 36.6


def test_the_original_unet_maps_572_to_388():
    network = networks.create("unet-original", 1, 2, preset="paper", widths=(2,) * 5).eval()
    assert network(torch.randn(1, 1, 572, 188)).shape == (1, 2, 388, 4)
    assert network.margin == (92, 92) and network.stride == (16, 16)
    assert {network.valid_input((n, n))[0] for n in range(1, 600)} == set(range(188, 605, 16))
    with pytest.raises(UnetkitError, match="Mirror"):
        network(torch.randn(1, 1, 184, 200))


@pytest.mark.parametrize(
    ("name", "layers"), [("unet-original", 2), ("unet++", 30), ("fcn8s", 2), ("unet", 0)]
)
def test_dropout_is_where_the_paper_has_it(name, layers):
    assert sum(isinstance(layer, nn.Dropout) for layer in paper(name).modules()) == layers


def test_nested_skips():
    network = networks.create("unet++", 1, 1, widths=(4, 6, 8)).eval()
    image = torch.randn(1, 1, 8, 8)

    def node(name, deeper, *skips):
        return network.decoder[name].body(torch.cat([*skips, network.decoder[name].up.conv(deeper)], 1))

    x00 = network.encoder.backbone[0](image)
    x10 = network.encoder.backbone[1](F.max_pool2d(x00, 2))
    x20 = network.encoder.backbone[2](F.max_pool2d(x10, 2))
    x01 = node("x01", x10, x00)
    x02 = node("x02", node("x11", x20, x10), x00, x01)
    torch.testing.assert_close(
        network.outputs(image).heads, [network.heads["1"](x01), network.heads["2"](x02)]
    )


@pytest.mark.parametrize(("classes", "overlapping"), [(1, False), (3, False), (3, True)])
def test_accurate_mode_averages_probabilities(classes, overlapping):
    network = networks.create("unet++", 1, classes, widths=(4,) * 4, overlapping=overlapping).eval()
    image = torch.randn(2, 1, 19, 21)
    activate = nn.Sigmoid() if classes == 1 or overlapping else nn.Softmax(1)
    heads = [activate(head) for head in network.outputs(image).heads]
    torch.testing.assert_close(activate(network(image)), sum(heads) / 3)
    torch.testing.assert_close(activate(network.at_level(2, mean=True)(image)), sum(heads[:2]) / 2)
    assert network(image * 1e4).isfinite().all()


@pytest.mark.parametrize("settings", [{}, {"encoder": "resnet18"}, {"spatial_dims": 3}])
def test_level_k_equals_head_k(settings):
    network = networks.create("unet++", 1, 2, widths=(4,) * 4, **settings).eval()
    image = torch.randn(1, 1, *[17] * network.spec.spatial_dims)
    pruned = [network.at_level(level) for level in (1, 2, 3)]
    torch.testing.assert_close([level(image) for level in pruned], network.outputs(image).heads)
    assert count(pruned[0]) < count(pruned[1]) < count(pruned[2]) == count(network)


def test_impossible_levels_are_refused():
    nested = networks.create("unet++", 1, 1, widths=(4,) * 3)
    for network, level, reason in [
        (nested, 0, "levels 1 to 2"),
        (nested, 3, "levels 1 to 2"),
        (fold_batch_norm(nested), 1, "folded"),
        (networks.create("unet++", 1, 1, widths=(4,) * 3, **ONE_HEAD), 1, "deep supervision"),
        (networks.create("unet", 1, 1, widths=(4,) * 3), 1, "Only unet"),
    ]:
        with pytest.raises(UnetkitError, match=reason):
            network.at_level(level)


def test_full_scale_skips():
    network = networks.create("unet3+", 1, 1, widths=(2, 3, 4, 5, 6)).eval()
    image = torch.randn(1, 1, 32, 48)
    encoded = network.encoder(image)
    decoded = {4: encoded[4]}
    for i in 3, 2, 1, 0:
        branches = network.decoder[i].branches
        maps = [branches[j](F.max_pool2d(encoded[j], 2 ** (i - j))) for j in range(i + 1)]
        for j in range(i + 1, 5):
            convolved = branches[j].conv.conv(bilinear(decoded[j], 2 ** (j - i)))
            maps.append(branches[j].norm(convolved).relu())
        decoded[i] = network.decoder[i].fuse(torch.cat(maps, 1))
    heads = [bilinear(network.heads[str(i)](x), 2**i) for i, x in decoded.items()]
    torch.testing.assert_close(network.outputs(image).heads, heads, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("classes", "overlapping"), [(1, False), (3, False), (3, True)])
def test_the_classifier_gates_each_image_and_only_in_prediction(classes, overlapping):
    network = networks.create("unet3+", 1, classes, widths=(4, 4), overlapping=overlapping)
    network.heads["classifier"].register_forward_hook(lambda *_: torch.tensor([[1.0, 0.0], [0.0, 1.0]]))
    image = torch.randn(2, 1, 8, 8)
    assert torch.equal(network(image), network.outputs(image).heads[-1])
    absent, present = network.eval()(image)
    assert torch.equal(present, network.outputs(image).heads[-1][1])
    foreground = absent.sigmoid() if classes == 1 or overlapping else absent.softmax(0)[1:]
    assert foreground.max() < 1e-8


def test_the_generator_s_logits_give_the_probability_of_its_tanh():
    network = networks.create("u3+gan", 1, 1, widths=(4, 4)).eval()
    raw = {}
    for name, head in network.heads.items():
        head.register_forward_hook(lambda _, inputs, output, name=name: raw.update({name: output}))
    found = network.outputs(torch.randn(1, 1, 8, 8))
    torch.testing.assert_close(found.heads[0].sigmoid(), (raw["0"].tanh() + 1) / 2)
    torch.testing.assert_close(found.coarse.sigmoid(), (raw["coarse"].tanh() + 1) / 2)


def test_the_discriminator_scores_every_pixel():
    judge = Discriminator(4, width=6)
    scores, features = judge(torch.randn(2, 4, 32, 16))
    assert [x.shape[1:3] for x in features] == [(6, n) for n in (16, 8, 4, 8, 16, 32)]
    padded = F.pad(features[-1], (1, 2, 1, 2))
    torch.testing.assert_close(scores, F.conv2d(padded, judge.head.weight, judge.head.bias))
    assert judge(torch.randn(1, 4, 21, 5))[0].shape == (1, 1, 21, 5)


def test_attention_gate():
    gate = networks.create("attention-unet", 1, 1, widths=(4, 6, 8)).eval().decoder[1]
    skip, deeper = torch.randn(1, 6, 8, 8), torch.randn(1, 8, 4, 4)
    alpha = gate.psi(F.relu(F.conv2d(skip, gate.theta.weight, stride=2) + gate.phi(deeper))).sigmoid()
    torch.testing.assert_close(gate(skip, deeper), gate.step(gate.mix(bilinear(alpha, 2) * skip), deeper))


def test_deep_residual_block_and_dual_attention():
    spec = networks.paper_spec("dra-unet", 1, 1, 2)
    block, attention = DeepResidual(spec, 8, 16).eval(), DualAttention(spec, 8)
    e, d = torch.randn(2, 2, 8, 9, 7)

    def excite(layer, x):
        return x * layer.gate[2](layer.gate[0](x.mean((2, 3))).relu()).sigmoid()[..., None, None]

    a = block.first(e)
    torch.testing.assert_close(
        block(e), F.relu(excite(block.excite, a + block.second(a)) + block.shortcut(e))
    )
    where = attention.spatial(torch.stack([e.amax(1), e.mean(1)], 1)).sigmoid()
    expected = torch.cat([d * where, excite(attention.excite, e) * d.sigmoid()], 1)
    torch.testing.assert_close(attention(e, d), expected)


def test_fcn8s_starts_with_zero_scores():
    assert not networks.create("fcn8s", 3, 2, widths=(4,) * 6)(torch.randn(2, 3, 32, 32)).any()
