import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torchvision.models import vgg
from torchvision.transforms.functional import normalize

from unetkit import networks
from unetkit.errors import UnetkitError
from unetkit.networks import download
from unetkit.networks.encoders import vgg as vgg_encoder
from unetkit.networks.encoders.record import encoder_family, encoder_record


@pytest.mark.parametrize(
    "name",
    [
        "hf-hub:timm/resnet18",
        "hf_hub:x",
        "local-dir:.",
        "../resnet18",
        "resnet18\n",
        "",
        "nonet",
        "resnet18.no",
    ],
)
def test_only_registered_names_reach_timm(name, monkeypatch):
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: pytest.fail("timm was asked to build it"))
    monkeypatch.setattr(download, "_fetch", lambda *_: pytest.fail("the hub was asked for it"))
    with pytest.raises(UnetkitError, match="a1_in1k"):
        networks.create("unet", 3, 1, encoder=name)
    with pytest.raises(UnetkitError, match="a1_in1k"):
        download.weights_available(name)


@pytest.mark.parametrize(
    ("name", "widths", "reason"),
    [
        ("swin_tiny_patch4_window7_224", (4, 4), "at least 3 widths"),
        ("tnt_s_patch16_224", (4,) * 5, None),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_with_the_reason(name, widths, reason, monkeypatch):
    if reason is None:
        monkeypatch.setattr(timm, "create_model", lambda *_, **__: [][0])
    with pytest.raises(UnetkitError, match=f"{name}.*{reason or 'out of range'}"):
        networks.create("unet", 3, 1, encoder=name, widths=widths)


@pytest.mark.parametrize(
    ("name", "rate", "strides"),
    [("test_resnet", 1e-3, (2, 4, 8, 16, 32)), ("pvt_v2_b0", 1e-4, (4, 8, 16, 32))],
)
def test_the_record_follows_the_encoder_s_layers_not_its_name(name, rate, strides):
    assert (encoder_family(name).rate, encoder_record(name).strides) == (rate, strides)


@torch.no_grad()
def test_a_transformer_sees_each_window_as_an_image_of_its_own():
    settings = {"encoder": "test_vit", "encoder_size": (32, 48), "widths": (4,) * 5}
    encoder, images = networks.create("auto", 1, 1, **settings).eval().encoder, torch.randn(2, 1, 64, 96)
    alone = encoder(images[1:, :, 32:, :48])[-1]
    torch.testing.assert_close(encoder(images)[-1][1:, :, 2:, :3], alone, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_encoder_gets_its_own_normalisation_and_weights(tmp_path, monkeypatch):
    """The oracle is timm's classifier, given pixels that are scaled as its configuration states."""
    published = timm.create_model("test_vit.r160_in1k").eval()
    save_file(published.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(download, "_fetch", lambda *_: tmp_path / "model.safetensors")
    settings = {"encoder": "test_vit.r160_in1k", "encoder_size": (160, 160), "widths": (4,) * 5}
    network, seen = networks.create("auto", 3, 1, pretrained=True, **settings).eval(), []
    network.encoder.backbone.register_forward_hook(lambda _, inputs, maps: seen.append(maps[-1]))
    pixels, stated = torch.rand(1, 3, 160, 160), published.pretrained_cfg
    assert stated["mean"] != timm.data.IMAGENET_DEFAULT_MEAN
    network(normalize(pixels, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD))
    own = normalize(pixels, stated["mean"], stated["std"])
    (expected,) = published.forward_intermediates(own, 1, intermediates_only=True)
    torch.testing.assert_close(seen[0], expected, atol=1e-4, rtol=1e-4)
    assert network.spec.encoder_licence == stated["license"]


@pytest.mark.parametrize("encoder", ["test_vit", "test_convnext"])
@torch.no_grad()
def test_a_unet_plus_plus_can_be_pruned_above_its_encoder_s_first_map(encoder):
    network = networks.create("unet++", 1, 1, encoder=encoder, widths=(4,) * 4, encoder_size=(32, 32)).eval()
    image = torch.randn(1, 1, 29, 31)
    torch.testing.assert_close(network.at_level(1)(image), network.outputs(image).heads[0])


def test_levels_that_the_encoder_lacks_are_fresh_decoder_layers():
    network = networks.create("unet", 1, 1, encoder="convnext_atto", widths=(4, 6, 8, 8))
    assert [x.shape[1:3] for x in network.encoder(torch.zeros(1, 1, 32, 32))] == [
        (4, 32),
        (6, 16),
        (40, 8),
        (80, 4),
    ]
    assert network.encoder.stem in network.parts()["decoder"]


def test_a_frozen_encoder_keeps_its_statistics():
    network = networks.create("unet", 3, 1, encoder="resnet18", widths=(4, 4), freeze_encoder=True).train()
    network(torch.randn(2, 3, 8, 8))
    assert not network.encoder.backbone.bn1.running_mean.any()
    assert network.encoder.stem[0].norm.running_mean.any()


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k"])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_imagenet_weights_arrive(name, channels):
    if not download.weights_available(name):
        pytest.skip(f"the weights of {name} are not cached and cannot be downloaded")
    network = networks.create("unet", channels, 1, pretrained=True, encoder=name, widths=(4, 4, 4))
    published = load_file(download.weights_file(name))
    (first_key, first), *rest = network.encoder.backbone.state_dict().items()
    assert all(torch.equal(value, published[key]) for key, value in rest)
    assert first.shape[1] == channels
    if channels != 5:
        torch.testing.assert_close(first.sum(1), published[first_key].sum(1))


@pytest.mark.parametrize(
    ("name", "channels", "layers"), [("vgg-unet", 3, 23), ("fcn8s", 1, 30), ("fcn8s", 2, 30)]
)
@torch.no_grad()
def test_the_vgg_encoder_equals_torchvision_s(name, channels, layers, tmp_path, monkeypatch):
    """On a file of the published layout, since the real one is 553 MB."""
    torch.manual_seed(0)
    reference = vgg.make_layers(vgg.cfgs["D"]).double()
    save_file(reference.float().state_dict(prefix="features."), tmp_path / "vgg")
    monkeypatch.setattr(vgg_encoder, "weights_file", lambda _: tmp_path / "vgg")
    network = networks.create(name, channels, 1, pretrained=True)
    grey = torch.randn(1, 1, 32, 32) * 1000
    found = network.encoder(grey.expand(-1, channels, -1, -1))[-1]
    torch.testing.assert_close(found, reference[:layers](grey.expand(-1, 3, -1, -1)))
