"""U-Net, and the decoder loop of every network with one skip a level."""

from collections.abc import Sequence

from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.base import Network, Outputs
from unetkit.networks.encoders.base import Encoder
from unetkit.networks.encoders.timm_encoder import unet_encoder
from unetkit.networks.spec import NetworkSpec


class UShaped(Network):
    """`steps[i](skip, deeper map)` gives a map of `widths[i]` channels, at level `spec.output_level + i`."""

    def __init__(
        self,
        spec: NetworkSpec,
        encoder: Encoder,
        steps: Sequence[nn.Module],
        widths: Sequence[int],
        bottom: nn.Module | None = None,
    ) -> None:
        super().__init__(spec, encoder)
        self.decoder: nn.ModuleList = nn.ModuleList([*steps, bottom or nn.Identity()])
        supervised = widths[: len(steps) if spec.deep_supervision else 1]
        self.heads: nn.ModuleList = nn.ModuleList(map(self._head, supervised))

    def _head(self, width: int) -> nn.Module:
        return blocks.conv(self.spec, width, self.spec.out_channels)

    def _outputs(self, x: Tensor, side_heads: bool) -> Outputs:
        skips = self._features(x)
        x = self.decoder[-1](skips.pop())
        heads = []
        for index in reversed(range(len(self.decoder) - 1)):
            x = self.decoder[index](skips.pop(), x)  # popping frees each skip as soon as it is used
            if index < (len(self.heads) if side_heads else 1):
                scale = self.spec.scale(self.spec.output_level + index)
                heads.append(blocks.enlarge(self.heads[index](x), scale))
        return Outputs(heads)

    def _features(self, x: Tensor) -> list[Tensor]:
        return self.encoder(x)


class UNet(UShaped):
    def __init__(self, spec: NetworkSpec) -> None:
        encoder = unet_encoder(spec)
        deeper = [*spec.widths[1:-1], encoder.widths[-1]]
        steps = [self._step(spec, level, encoder.widths[level], width) for level, width in enumerate(deeper)]
        super().__init__(spec, encoder, steps, spec.widths)

    @staticmethod
    def _step(spec: NetworkSpec, level: int, skip_width: int, deeper_width: int) -> nn.Module:
        up = blocks.Up(spec, level, deeper_width, spec.widths[level])
        return blocks.Step(
            up, blocks.Join(spec, level), blocks.block(spec, skip_width + up.width, spec.widths[level])
        )
