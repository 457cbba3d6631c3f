"""UNet 3+ (Huang 2020): every decoder level reads all scales. Also the generator of U3+GAN."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.base import Network, Outputs
from unetkit.networks.encoders.timm_encoder import unet_encoder
from unetkit.networks.enlarged import EnlargedConv
from unetkit.networks.spec import NetworkSpec

_ABSENT_LOGIT = -200.0  # a probability of 0 in float32. An infinite logit would give NaN in a loss.


class FullScale(nn.Module):
    """One branch per scale. Finer maps come already pooled to this level; deeper ones are enlarged."""

    def __init__(self, spec: NetworkSpec, level: int, widths: Sequence[int]) -> None:
        super().__init__()
        width = spec.widths[0]
        self.branches = nn.ModuleList(
            blocks.unit(spec, EnlargedConv(spec, inputs, width, spec.scale(source, level)), width)
            if source > level
            else blocks.conv_unit(spec, inputs, width)
            for source, inputs in enumerate(widths)
        )
        total = width * spec.levels
        self.fuse = blocks.conv_unit(spec, total, total)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return self.fuse(torch.cat([branch(x) for branch, x in zip(self.branches, maps, strict=True)], dim=1))


class Classifier(nn.Module):
    """Logits for "the image has no foreground" and "it has some"."""

    def __init__(self, spec: NetworkSpec, width: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.5)
        self.conv = blocks.conv(spec, width, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.dropout(x)).flatten(2).amax(2)


class UNet3Plus(Network):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec, unet_encoder(spec))
        encoded = self.encoder.widths
        decoded = [spec.widths[0] * spec.levels] * (spec.levels - 1) + [encoded[-1]]
        self.decoder: nn.ModuleList = nn.ModuleList(
            FullScale(spec, level, [*encoded[: level + 1], *decoded[level + 1 :]])
            for level in range(spec.levels - 1)
        )
        self.heads: nn.ModuleDict = nn.ModuleDict()
        for level in range(spec.levels if spec.deep_supervision else 1):
            self.heads[str(level)] = blocks.padded_conv(spec, decoded[level], spec.out_channels)
        if spec.coarse_head:
            self.heads["coarse"] = blocks.padded_conv(spec, decoded[0], spec.out_channels)
        if spec.classifier:
            self.heads["classifier"] = Classifier(spec, encoded[-1])

    def _decode(self, x: Tensor) -> list[Tensor]:
        *skips, deepest = self.encoder(x)
        pooled = [skips[:1]]  # per level: the encoder's maps down to it, pooled to its size
        for skip, stride in zip(skips[1:], self.spec.strides, strict=False):
            pooled.append([*(blocks.max_pool(finer, stride) for finer in pooled[-1]), skip])
        decoded = [deepest]
        for level in reversed(range(len(skips))):
            decoded.insert(0, self.decoder[level]([*pooled.pop(), *decoded]))
        return decoded

    def _head(self, name: int | str, x: Tensor) -> Tensor:
        logits = self.heads[str(name)](x)
        return 2 * logits if self.spec.coarse_head else logits  # (tanh(z) + 1) / 2 = sigmoid(2z)

    def _outputs(self, x: Tensor, side_heads: bool) -> Outputs:
        spec, decoded = self.spec, self._decode(x)
        levels = range(spec.levels if side_heads and spec.deep_supervision else 1)
        heads = [blocks.enlarge(self._head(i, decoded[i]), spec.scale(i)) for i in reversed(levels)]
        presence = self.heads["classifier"](decoded[-1]) if spec.classifier else None
        if not (side_heads and spec.coarse_head):
            return Outputs(heads, presence)
        halved = blocks.max_pool(decoded[0], [2] * spec.spatial_dims)
        return Outputs(heads, presence, self._head("coarse", halved))

    def logits(self, x: Tensor) -> Tensor:
        found = self._outputs(x, side_heads=False)
        logits = found.heads[-1]
        if self.training or found.presence is None:
            return logits
        ones = [1] * self.spec.spatial_dims
        nothing = logits.new_full((self.spec.out_channels, *ones), _ABSENT_LOGIT)
        if self.spec.out_channels > 1 and not self.spec.overlapping:
            nothing[0] = 0  # the background takes all the probability
        return logits.where(found.presence.argmax(1).view(-1, 1, *ones) == 1, nothing)
