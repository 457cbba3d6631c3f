"""Untrained models of any shape, and images on which their masks have many parts."""

import numpy as np
import torch
from scipy import ndimage

import unetkit
from unetkit import networks
from unetkit.config.model_metadata import ModelMetadata
from unetkit.config.plan import PredictionSettings
from unetkit.labels.scheme import LabelScheme
from unetkit.preprocessing.normalisation import ZScore
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.preprocessing.targets import Targets
from unetkit.preprocessing.training_ranges import TrainingRanges
from unetkit.runtime.torch_runtime import weights_of


def blobs(shape, seed=0):
    """Smooth noise on a slope, so that no part has the mean of the whole."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape).astype(np.float32), 2.5)
    return (noise / noise.std() * 25 + np.linspace(100, 130, shape[-1])).clip(0, 255).astype(np.uint8)


def untrained(
    dims=2,
    network_dims=None,
    classes=1,
    labels=None,
    separation=None,
    grid=None,
    prediction=None,
    seed=0,
    widths=(4, 4),
    patch=16,
):
    scheme = LabelScheme(names=tuple(f"class {number}" for number in range(classes)), **labels or {})
    settings = Preprocessing(**{"image_dims": dims, "normalisation": (ZScore(),)} | (grid or {}))
    targets, network_dims = Targets(scheme, separation, dims=dims), network_dims or dims
    torch.manual_seed(seed)
    network = networks.create(
        "unet",
        settings.network_channels,
        targets.out_channels,
        network_dims,
        widths=widths,
        overlapping=targets.independent,
    )
    _balance(network, settings.network_channels, network_dims)
    card = ModelMetadata(
        model="unet",
        network=network.spec,
        preprocessing=settings,
        labels=scheme,
        separation=separation,
        prediction=PredictionSettings(**prediction or {}),
        patch=(patch,) * network_dims,
        flip_axes=(0, 1),
        files_per_case=1,
        field_of_view=False,
        domain=TrainingRanges.of(unetkit.Image(blobs((32,) * dims), "zyx"[-dims:]), settings.channels),
        learned_from=(),
        steps=0,
    )
    return unetkit.Model(card, [weights_of(network.state_dict())])


@torch.no_grad()
def _balance(network, channels, dims):
    """Give every output a share of the image."""
    sample = torch.tensor(blobs((channels, *[32] * dims)), dtype=torch.float32)[None]
    logits = network.eval()((sample - sample.mean()) / sample.std())[0].flatten(1)
    head = [module for module in network.modules() if isinstance(module, torch.nn.modules.conv._ConvNd)][-1]
    gain = 3 / logits.std(1)
    head.bias.copy_((head.bias - logits.mean(1)) * gain - 1)
    head.weight.mul_(gain.reshape(-1, *[1] * (dims + 1)))
