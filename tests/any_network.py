"""A model around any untrained network, with weights under which every layer matters."""

import models
import numpy as np
import torch

import unetkit
from unetkit import networks
from unetkit.runtime.torch_runtime import weights_of

SMALL = {"widths": (4, 6, 8)}
# Each is a name, its dimensions, its classes and its settings.
NETWORKS = {
    "unet": ("unet", 2, 1, SMALL),
    "auto": ("auto", 2, 1, SMALL),
    "auto-3d": ("auto", 3, 2, SMALL),
    "unet-original": ("unet-original", 2, 2, SMALL),
    "unet-3d": ("unet", 3, 2, {"widths": (4, 6, 8), "strides": ((1, 2, 2), (2, 2, 2))}),
    "unet-reflect": ("unet", 2, 1, SMALL | {"norm": "instance", "padding": "reflect", "up": "bilinear"}),
    "attention-unet": ("attention-unet", 2, 1, SMALL),
    "unet++": ("unet++", 2, 1, SMALL),
    "unet++-softmax": ("unet++", 2, 2, SMALL),
    "unet3+": ("unet3+", 2, 2, {"widths": (4, 6, 80)}),
    "unet3+-3d": ("unet3+", 3, 1, {"widths": (4, 40), "classifier": False}),
    "u3+gan": ("u3+gan", 2, 1, {"widths": (4, 4, 4, 4)}),
    "dra-unet": ("dra-unet", 2, 2, SMALL),
    "dra-unet-3d": ("dra-unet", 3, 1, {"widths": (4, 6, 8)}),
    "vnet": ("vnet", 3, 1, {"widths": (2, 4)}),
    "vgg-unet": ("vgg-unet", 2, 1, SMALL | {"encoder": None, "freeze_encoder": False}),
    "fcn8s": ("fcn8s", 2, 2, {"widths": (4,) * 6}),
    "resnet": ("unet", 2, 1, {"widths": (4, 4, 4), "encoder": "resnet18.a1_in1k"}),
    "densenet": ("unet", 2, 1, {"widths": (4, 4, 4), "encoder": "densenet121"}),
    "efficientnet": ("unet", 2, 1, {"widths": (4, 4, 4), "encoder": "efficientnet_b0.ra_in1k"}),
    "mobilenet": ("unet++", 2, 1, {"widths": (4, 4, 4, 4), "encoder": "mobilenetv3_large_100.ra_in1k"}),
    "convnext-v1": ("auto", 2, 1, {"widths": (4,) * 4, "encoder": "convnext_atto", "output_level": 2}),
    "vit": ("auto", 2, 1, {"widths": (4,) * 4, "encoder": "test_vit", "encoder_size": (32, 32)}),
    "swin": (
        "auto",
        2,
        1,
        {"widths": (4,) * 3, "encoder": "swin_tiny_patch4_window7_224", "encoder_size": (32, 32)},
    ),
    "convnext": ("auto", 2, 1, {"widths": (4,) * 4, "encoder": "convnextv2_atto", "output_level": 2}),
}


def model_of(name, dims, classes, settings, seed=0, image_dims=None, **options):
    card = models.untrained(image_dims or dims, dims, classes, **options).card
    torch.manual_seed(seed)
    channels = card.preprocessing.network_channels
    network = networks.create(name, channels, card.targets.out_channels, dims, **settings)
    _enliven(network, torch.randn(2, channels, *network.valid_input((24,) * dims)))
    patch = network.valid_input((16,) * dims)
    card = card.model_copy(update={"model": name, "network": network.spec, "patch": patch})
    return unetkit.Model(card, [weights_of(network.state_dict())])


def plain_probabilities(model, images):
    with torch.no_grad():
        logits = model.network(torch.from_numpy(images))
    return (logits.softmax(1)[:, 1:] if model.card.softmax else logits.sigmoid()).numpy()


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@torch.no_grad()
def _enliven(network, images):
    """Fresh biases are zero, and fresh statistics leave a map as it is."""
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1 or not parameter.any():
            parameter.add_(0.2 * torch.randn_like(parameter))
        if name.startswith("heads.") and parameter.ndim > 1:
            parameter.mul_(0.5)
        if name == "heads.classifier.conv.bias":
            parameter[1] += 10
    for module in network.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1.0
    network.train()(images)
    network.eval()
