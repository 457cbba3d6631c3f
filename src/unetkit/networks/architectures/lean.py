"""The network of `auto`: a U-Net with about half the work, since it spares the large maps."""

from itertools import pairwise

from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.architectures.unet import UShaped
from unetkit.networks.encoders.base import Encoder, staged_encoder
from unetkit.networks.encoders.timm_encoder import TimmEncoder
from unetkit.networks.spec import NetworkSpec


class LeanUNet(UShaped):
    """Skips are added, and the finest encoder level and each decoder level have one unit in place of two."""

    def __init__(self, spec: NetworkSpec) -> None:
        encoder = _encoder(spec)
        deeper = [*spec.widths[1:-1], encoder.widths[-1]]
        steps = [
            blocks.Step(
                _up(spec, level, deeper[level]),
                Add(spec, encoder.widths[level], spec.widths[level]),
                _unit(spec, spec.widths[level], spec.widths[level]),
            )
            for level in range(spec.output_level, spec.levels - 1)
        ]
        super().__init__(spec, encoder, steps, spec.widths[spec.output_level :])


class Add(nn.Module):
    """A pretrained encoder's maps are first brought to the decoder's width and scale."""

    def __init__(self, spec: NetworkSpec, skip_width: int, width: int) -> None:
        super().__init__()
        self.fit = _unit(spec, skip_width, width, kernel=1) if spec.encoder else nn.Identity()

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        return self.fit(skip) + x


def _encoder(spec: NetworkSpec) -> Encoder:
    if spec.encoder:
        return TimmEncoder(spec, spec.encoder)
    first, *deeper = pairwise([spec.in_channels, *spec.widths])
    stages = [
        nn.Sequential(_unit(spec, inputs, width), _unit(spec, width, width)) for inputs, width in deeper
    ]
    return staged_encoder(spec, [nn.Sequential(_unit(spec, *first)), *stages])


def _up(spec: NetworkSpec, level: int, inputs: int) -> nn.Module:
    width = spec.widths[level]
    if spec.up == "bilinear":
        return nn.Sequential(
            blocks.conv(spec, inputs, width, bias=False), blocks.Up(spec, level, width, width)
        )
    # On a CPU, the gradient of this layer's bias would cost five times that of its weights.
    return blocks.Up(spec, level, inputs, width, bias=False)


def _unit(spec: NetworkSpec, inputs: int, outputs: int, kernel: int = 3) -> nn.Module:
    return blocks.unit(
        spec, blocks.padded_conv(spec, inputs, outputs, kernel, bias=spec.norm == "none"), outputs
    )
