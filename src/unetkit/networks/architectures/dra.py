"""DRA-UNet (Chen 2023): deep residual blocks, and dual-effect attention on the skips."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.architectures.unet import UShaped
from unetkit.networks.encoders.base import staged_encoder
from unetkit.networks.spec import NetworkSpec


class SqueezeExcite(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(width // 16, 4)
        self.gate = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        if blocks.being_exported():
            means = x.mean(tuple(range(2, x.ndim)))
        else:  # this form keeps the gradient channels-last
            means = x.movedim(1, -1).flatten(1, -2).mean(1)
        return x * self.gate(means)[..., *[None] * (x.ndim - 2)]


class DeepResidual(nn.Module):
    def __init__(self, spec: NetworkSpec, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(blocks.conv_unit(spec, n, width, kernel=1), blocks.conv_unit(spec, width, width))
            for n in (inputs, width)
        )
        self.excite = SqueezeExcite(width)
        self.shortcut = nn.Sequential(blocks.conv(spec, inputs, width), blocks.norm(spec, width))

    def forward(self, x: Tensor) -> Tensor:
        a = self.first(x)
        return (self.excite(a + self.second(a)) + self.shortcut(x)).relu_()


class DualAttention(nn.Module):
    """The skip says where the decoder's map matters, and the decoder's map gates the skip."""

    def __init__(self, spec: NetworkSpec, width: int) -> None:
        super().__init__()
        self.spatial = blocks.conv(spec, 2, 1, 7, padding=3)
        self.excite = SqueezeExcite(width)

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        if blocks.being_exported():
            summary = torch.cat([skip.amax(1, keepdim=True), skip.mean(1, keepdim=True)], dim=1)
        else:  # this form keeps the gradient channels-last
            last = skip.movedim(1, -1)
            summary = torch.stack([last.max(-1).values, last.mean(-1)], dim=-1).movedim(-1, 1)
        return torch.cat([x * self.spatial(summary).sigmoid(), self.excite(skip) * x.sigmoid()], dim=1)


class DraUNet(UShaped):
    def __init__(self, spec: NetworkSpec) -> None:
        widths = spec.widths
        stages = [
            nn.Sequential(blocks.conv_unit(spec, spec.in_channels, widths[0])),
            *(nn.Sequential(DeepResidual(spec, *pair)) for pair in pairwise(widths[:-1])),
            nn.Sequential(blocks.conv_unit(spec, widths[-2], widths[-1])),
        ]
        steps = [self._step(spec, level) for level in range(spec.levels - 1)]
        bottom = blocks.conv_unit(spec, widths[-1], widths[-1])
        super().__init__(spec, staged_encoder(spec, stages), steps, widths, bottom)

    @staticmethod
    def _step(spec: NetworkSpec, level: int) -> nn.Module:
        width, deeper_width = spec.widths[level : level + 2]
        up: nn.Module = blocks.Up(spec, level, deeper_width, width)
        if spec.up == "bilinear":  # the attention multiplies the two maps, so their widths must agree
            up = nn.Sequential(blocks.conv(spec, deeper_width, width), up)
        body = nn.Sequential(blocks.conv_unit(spec, 2 * width, width))
        if level:
            body.append(blocks.conv_unit(spec, width, width, kernel=1))
        return blocks.Step(up, DualAttention(spec, width), body)

    def _head(self, width: int) -> nn.Module:
        return blocks.padded_conv(self.spec, width, self.spec.out_channels)
