"""A 3×3 convolution of a bilinearly enlarged map, computed without enlarging the wide map.

Channel mixing commutes with enlargement. So each tap of the kernel mixes channels at low resolution,
and one small matrix per axis then enlarges the taps, shifts each into place and adds them up.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unetkit.networks import blocks
from unetkit.networks.spec import NetworkSpec


class EnlargedConv(nn.Module):
    def __init__(self, spec: NetworkSpec, inputs: int, outputs: int, factor: Sequence[int]) -> None:
        super().__init__()
        self.conv: Any = blocks.padded_conv(spec, inputs, outputs)
        self.factor = factor
        self.low_resolution = True

    def forward(self, x: Tensor) -> Tensor:
        if not self.low_resolution:
            return self.conv(blocks.enlarge(x, self.factor))
        batch, _, *size = x.shape
        dims, width = len(size), self.conv.out_channels
        weight = self.conv.weight.flatten(2).permute(2, 0, 1).flatten(0, 1)
        taps = F.linear(x.movedim(1, -1), weight).view(batch, *size, *[3] * dims, width)
        paired = [axis for i in range(1, dims + 1) for axis in (i, i + dims)]
        y = taps.permute(0, *paired, -1).flatten(1 + 2 * 0, 2).contiguous()
        y = y.view(batch, *[3 * n for n in size], width)
        for axis, (n, factor) in enumerate(zip(size, self.factor, strict=True), start=1):
            matrix = _matrix(n, factor, self.conv.padding_mode).to(y)
            y = (matrix @ y.flatten(axis + 1)).unflatten(-1, y.shape[axis + 1 :])
        return y.add_(self.conv.bias.to(y.dtype)).movedim(-1, 1)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _matrix(size: int, factor: int, padding: str) -> Tensor:
    enlarged = F.interpolate(torch.eye(size, dtype=torch.float64)[None], scale_factor=factor, mode="linear")
    padded = F.pad(enlarged, (1, 1), "constant" if padding == "zeros" else padding)[0]
    return padded.unfold(1, 3, 1).transpose(0, 1).flatten(1)


def use_plain_form(network: nn.Module) -> None:
    """Enlarge, then convolve, as the paper does. The results are the same, and slower."""
    for layer in network.modules():
        if isinstance(layer, EnlargedConv):
            layer.low_resolution = False
