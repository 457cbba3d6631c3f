"""The two networks on VGG-16: a U-Net with a frozen encoder, and FCN-8s (Long 2015)."""

from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.architectures.unet import UShaped
from unetkit.networks.base import Network, Outputs
from unetkit.networks.encoders.vgg import VggEncoder
from unetkit.networks.spec import NetworkSpec


class VggUNet(UShaped):
    """Each block narrows to the next finer level's width, so its up keeps the number of channels."""

    def __init__(self, spec: NetworkSpec) -> None:
        encoder = VggEncoder(spec)
        widths = spec.widths
        outputs = (widths[0], *widths[:-1])
        steps = [
            blocks.Step(
                blocks.Up(spec, level, widths[level], widths[level]),
                blocks.Join(spec, level),
                blocks.block(spec, skip_width + widths[level], widths[level], outputs[level]),
            )
            for level, skip_width in enumerate(encoder.widths)
        ]
        bottom = blocks.block(spec, encoder.widths[-1], widths[-1], outputs[-1])
        if spec.dropout and spec.dropout_in == "deepest":
            bottom.add_module("dropout", blocks.dropout(spec))
        super().__init__(spec, encoder, steps, outputs, bottom)

    def _features(self, x: Tensor) -> list[Tensor]:
        features = self.encoder(x)
        return [*features, blocks.max_pool(features[-1], self.spec.strides[-1])]


class FCN8s(Network):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec, VggEncoder(spec))
        width = spec.widths[-1]
        wide = blocks.conv(spec, self.encoder.widths[-1], width, 7, padding=3)
        units = [blocks.unit(spec, wide, width), blocks.conv_unit(spec, width, width, kernel=1)]
        if spec.dropout and spec.dropout_in == "deepest":
            for unit in units:
                unit.add_module("dropout", blocks.dropout(spec))
        self.decoder = nn.Sequential(*units)
        scored = (*self.encoder.widths[2:4], width)
        self.heads: nn.ModuleList = nn.ModuleList(blocks.conv(spec, n, spec.out_channels) for n in scored)

    def initialise(self) -> None:
        super().initialise()
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def _outputs(self, x: Tensor, side_heads: bool) -> Outputs:
        strides = self.spec.strides
        pool3, pool4, pool5 = map(blocks.max_pool, self.encoder(x)[2:], strides[2:])
        score = self.heads[2](self.decoder(pool5))
        score = blocks.enlarge(score, strides[4]) + self.heads[1](pool4)
        score = blocks.enlarge(score, strides[3]) + self.heads[0](pool3)
        return Outputs([blocks.enlarge(score, self.spec.scale(3))])
