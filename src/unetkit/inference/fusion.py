"""On a CPU, oneDNN can apply a ReLU while a convolution's result is still in registers."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class _ConvRelu(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.Conv3d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        # The operator that torch.compile emits for this pair, without the wait for a compiler.
        return torch.ops.mkldnn._convolution_pointwise(
            x, conv.weight, conv.bias, conv.padding, conv.stride, conv.dilation, conv.groups, "relu", [], ""
        )


def fuse_relus(network: nn.Module) -> None:
    """In place, on a network whose batch norm is folded."""
    for sequence in [module for module in network.modules() if type(module) is nn.Sequential]:
        active = [index for index, layer in enumerate(sequence) if type(layer) is not nn.Identity]
        for first, second in pairwise(active):
            conv = sequence[first]
            plain = type(conv) in (nn.Conv2d, nn.Conv3d) and conv.padding_mode == "zeros"
            if plain and type(sequence[second]) is nn.ReLU and not isinstance(conv.padding, str):
                sequence[first], sequence[second] = _ConvRelu(conv), nn.Identity()  # type: ignore[arg-type]
