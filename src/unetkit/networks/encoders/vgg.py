"""VGG-16's convolutions as an encoder. It is built without timm, which takes seconds to import."""

from itertools import pairwise

import torch
from safetensors import safe_open
from torch import nn

from unetkit.networks import blocks
from unetkit.networks.download import weights_file
from unetkit.networks.encoders.base import Encoder, Stages
from unetkit.networks.methods import VGG16, VGG16_WIDTHS
from unetkit.networks.spec import NetworkSpec


class VggEncoder(Encoder):
    """VGG-16's convolutions for all levels but the deepest: as on ImageNet, or else at the spec's widths."""

    def __init__(self, spec: NetworkSpec) -> None:
        widths = (VGG16_WIDTHS if spec.encoder else spec.widths)[: spec.levels - 1]
        style = spec.replace(norm="none", padding="zeros", dropout=0) if spec.encoder else spec
        stages = []
        for level, (inputs, width) in enumerate(pairwise([spec.in_channels, *widths])):
            sizes = [inputs, *[width] * (2 if level < 2 else 3)]
            stages.append(nn.Sequential(*(blocks.conv_unit(style, *pair) for pair in pairwise(sizes))))
        super().__init__(spec, Stages(stages, spec.strides), widths)

    @torch.no_grad()
    def load_pretrained(self) -> None:
        layers = [layer for layer in self.backbone.modules() if isinstance(layer, nn.Conv2d)]
        # Reads only the convolutions, a tenth of the file.
        with safe_open(weights_file(VGG16), "pt") as file:
            for layer, index in zip(layers, (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28), strict=False):
                weight, bias = (file.get_tensor(f"features.{index}.{key}") for key in ("weight", "bias"))
                if weight.shape != layer.weight.shape:  # equal channels then respond as a grey picture does
                    weight = (weight.sum(1, keepdim=True) / layer.in_channels).expand_as(layer.weight)
                layer.load_state_dict({"weight": weight, "bias": bias})
