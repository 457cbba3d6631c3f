"""V-Net (Milletari 2016), as its authors released it: residual stages of 5×5×5 convolutions."""

from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.architectures.unet import UShaped
from unetkit.networks.encoders.base import staged_encoder
from unetkit.networks.spec import NetworkSpec


def _activated(spec: NetworkSpec, layer: nn.Module, width: int) -> nn.Sequential:
    return blocks.unit(spec, layer, width, nn.PReLU(width))


class ResidualStage(nn.Module):
    def __init__(self, spec: NetworkSpec, level: int, inputs: int, width: int) -> None:
        super().__init__()
        count = min(max(level, 1), 3)
        *first, last = (blocks.padded_conv(spec, width if i else inputs, width, 5) for i in range(count))
        self.body = nn.Sequential(
            *(_activated(spec, layer, width) for layer in first), last, blocks.norm(spec, width)
        )
        self.activation = nn.PReLU(width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        if x.shape[1] not in (1, y.shape[1]):  # the image's channels, repeated to the stage's width
            x = x[:, [channel % x.shape[1] for channel in range(y.shape[1])]]
        return self.activation(y + x.to(y.dtype))


class VNet(UShaped):
    def __init__(self, spec: NetworkSpec) -> None:
        widths = spec.widths
        stages = [nn.Sequential(ResidualStage(spec, 0, spec.in_channels, widths[0]))]
        for level, stride in enumerate(spec.strides, start=1):
            width = widths[level]
            down = blocks.conv(spec, widths[level - 1], width, stride, stride=stride)
            stages.append(
                nn.Sequential(_activated(spec, down, width), ResidualStage(spec, level, width, width))
            )
        steps: list[nn.Module] = []
        outputs = [widths[-1]]
        for level in reversed(range(spec.levels - 1)):
            up = blocks.Up(spec, level, outputs[0], widths[level])
            outputs.insert(0, widths[level] + up.width)
            stage = ResidualStage(spec, level, outputs[0], outputs[0])
            steps.insert(0, blocks.Step(_activated(spec, up, up.width), blocks.Join(spec, level), stage))
        super().__init__(spec, staged_encoder(spec, stages, pool=False), steps, outputs)

    def _head(self, width: int) -> nn.Module:
        classes = self.spec.out_channels
        wide = blocks.padded_conv(self.spec, width, classes, 5)
        return nn.Sequential(wide, nn.PReLU(classes), blocks.conv(self.spec, classes, classes))
