import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torchvision.models import vgg

from unetkit import networks
from unetkit.errors import UnetkitError
from unetkit.networks import download, encoders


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


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_an_encoder_without_a_pyramid_is_refused(name):
    with pytest.raises(UnetkitError, match=name):
        networks.create("unet", 3, 1, encoder=name)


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
    monkeypatch.setattr(encoders, "weights_file", lambda _: tmp_path / "vgg")
    network = networks.create(name, channels, 1, pretrained=True)
    grey = torch.randn(1, 1, 32, 32) * 1000
    found = network.encoder(grey.expand(-1, channels, -1, -1))[-1]
    torch.testing.assert_close(found, reference[:layers](grey.expand(-1, 3, -1, -1)))


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.agents.append(self.headers["User-Agent"])
        self.send_response(self.server.status)
        for header in ("ETag", "abc"), ("X-Repo-Commit", "0" * 40), ("Content-Length", "4"):
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"data")

    def log_message(self, *_):
        pass


def test_a_download_is_announced_made_once_and_given_up_at_once(tmp_path):
    code = """
import logging
from unetkit.networks import download
logging.basicConfig()
download.log.setLevel("INFO")
print(download.weights_available("vgg16.tv_in1k"))
"""
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "no_proxy": "*",
        }

        def ask(status):
            hub.status, hub.agents = status, []
            done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
            assert not any(
                "torch" in agent for agent in hub.agents
            )  # telemetry lists the installed libraries
            return done.stdout.strip(), "Downloading the ImageNet" in done.stderr, len(hub.agents)

        assert ask(503) == ("False", False, 1)
        assert ask(200)[:2] == ("True", True)
        assert ask(503) == ("True", False, 0)
        hub.shutdown()
