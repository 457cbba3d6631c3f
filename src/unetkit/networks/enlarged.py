"""A 3×3 convolution of a bilinearly enlarged map, computed without enlarging the wide map.

Channel mixing commutes with enlargement. So each tap of the kernel mixes channels at low resolution,
and one banded matrix per axis then enlarges the taps, shifts each into place and adds them up.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unetkit.networks import blocks
from unetkit.networks.spec import NetworkSpec

_BLOCK = 16  # low-resolution pixels per product; one dense matrix would make the cost per pixel grow


class EnlargedConv(nn.Module):
    def __init__(self, spec: NetworkSpec, inputs: int, outputs: int, factor: Sequence[int]) -> None:
        super().__init__()
        self.conv: Any = blocks.padded_conv(spec, inputs, outputs)
        self.factor = factor
        self.plain = False

    def forward(self, x: Tensor) -> Tensor:
        if self.plain or blocks.being_exported():  # a graph would keep our loops, and so one size
            return self.conv(blocks.enlarge(x, self.factor))
        dims = x.ndim - 2
        y = self._taps(x)
        for axis in range(dims, 0, -1):
            y = y.movedim(dims + 1, axis + 1)  # this axis' three taps, next to the axis itself
            band = _band(y.shape[axis], self.factor[axis - 1], self.conv.padding_mode, y.dtype, y.device)
            rest = y.shape[axis + 2 :]
            y = _BandProduct.apply(y.contiguous().flatten(axis + 2).flatten(axis, axis + 1), band)
            y = y.unflatten(-1, rest)
        return y.movedim(-1, 1)

    def _taps(self, x: Tensor) -> Tensor:
        """(N, *size, last axis' tap, ..., first axis' tap, C)."""
        dims, width = x.ndim - 2, self.conv.out_channels
        weight = self.conv.weight.permute(*range(dims + 1, 1, -1), 0, 1).flatten(0, -2)
        # The centre tap never reads padding, so it can carry the bias.
        bias = F.pad(self.conv.bias, [3**dims // 2 * width] * 2)
        return F.linear(x.movedim(1, -1), weight, bias).unflatten(-1, (*[3] * dims, width))


def use_plain_form(network: nn.Module) -> None:
    """Compute UNet 3+ as the paper writes it, with no short cut. The results are the same, and slower."""
    for layer in network.modules():
        if isinstance(layer, EnlargedConv):
            layer.plain = True


class _Block(NamedTuple):
    rows: slice
    columns: slice
    matrix: Tensor


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # what is cached during validation must be usable in training
def _band(size: int, factor: int, padding: str, dtype: torch.dtype, device: torch.device) -> list[_Block]:
    """The non-zero blocks of `_matrix(size, ...)`. A block's pixels read one neighbour on each side."""
    band = []
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        first, last = max(start - 1, 0), min(stop + 1, size)
        matrix = _matrix(last - first, factor, padding)[(start - first) * factor : (stop - first) * factor]
        rows, columns = slice(start * factor, stop * factor), slice(3 * first, 3 * last)
        band.append(_Block(rows, columns, matrix.to(device, dtype)))
    return band


def _matrix(size: int, factor: int, padding: str) -> Tensor:
    """Row Y, column 3y + k: what tap k of pixel y adds to the enlarged pixel Y."""
    pixels = torch.eye(size, dtype=torch.float64, device="cpu")[None]
    enlarged = F.interpolate(pixels, size * factor, mode="linear")
    padded = F.pad(enlarged, (1, 1), "constant" if padding == "zeros" else padding)[0]
    return padded.unfold(1, 3, 1).transpose(0, 1).flatten(1)


class _BandProduct(torch.autograd.Function):
    """`band @ x`. Autograd's own backward would make one full-size gradient for every block."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, band: list[_Block]) -> Tensor:
        ctx.band, ctx.shape = band, x.shape
        parts = [block.matrix @ x[..., block.columns, :] for block in band]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if len(ctx.band) == 1:
            return ctx.band[0].matrix.T @ gradient, None
        total = gradient.new_zeros(ctx.shape)
        for block in ctx.band:
            total[..., block.columns, :] += block.matrix.T @ gradient[..., block.rows, :]
        return total, None
