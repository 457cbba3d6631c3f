"""A wide 3×3 convolution with half the multiplications: Winograd's F(4, 3) down the rows.

Six mixtures of six input rows each meet their own 1×3 kernel, and four output rows are mixed from the
results. cuDNN does the like by itself. On a CPU it pays for UNet 3+'s 320-channel fusion layers.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Where the polynomials are evaluated, besides infinity. These round less in bf16 than 0, ±1, ±2.
_POINTS = (0.0, 0.75, -0.75, 1.5, -1.5)
_STRIP = 32  # rows at a time
_LEAST_CHANNELS, _LEAST_COLUMNS = 224, 64  # below these, the mixing costs what it saves


class WinogradConv(nn.Conv2d):
    """An ordinary zero-padded 3×3 convolution that takes the short cut where it pays."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        self.plain = False

    def forward(self, x: Tensor) -> Tensor:
        pays = x.is_cpu and len(x) and x.shape[1] >= _LEAST_CHANNELS and x.shape[3] >= _LEAST_COLUMNS
        if self.plain or not pays or being_exported():
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            weight = self.weight.to(torch.promote_types(self.weight.dtype, torch.float32))
            mixed = _transforms()[1].to(weight.dtype) @ weight.permute(2, 0, 3, 1).flatten(1)
            kernels = mixed.view(6, self.out_channels, 1, 3, self.in_channels).movedim(-1, 2)
            return _Winograd.apply(x, kernels, self.bias)


def being_exported() -> bool:
    """A captured graph would keep our loops, and with them the size of the example."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


class _Winograd(torch.autograd.Function):
    """Strip by strip. Autograd's own backward would make one full-size gradient for every strip."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Tensor, bias: Tensor) -> Tensor:
        kernels = kernels.to(x.dtype)
        ctx.save_for_backward(x, kernels)
        batch, _, height, width = x.shape
        result = x.new_empty(batch, height, width, len(bias)).movedim(-1, 1)
        bias = bias.to(x.dtype).repeat(width)
        for image, output in zip(_rows(x), _rows(result), strict=True):
            for read, written, before, after in _strips(height, x.dtype):
                pairs = zip(_mixtures(before, image[read], width), kernels, strict=True)
                parts = [F.conv2d(mixture, kernel, padding=(0, 1)) for mixture, kernel in pairs]
                torch.addmm(bias, after, _stacked_rows(parts), out=output[written])
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, kernels = ctx.saved_tensors
        height, width = x.shape[2:]
        by_input = torch.zeros_like(x, memory_format=torch.channels_last)
        by_kernels = torch.zeros_like(kernels, dtype=torch.promote_types(x.dtype, torch.float32))
        for image, incoming, outgoing in zip(_rows(x), _rows(gradient), _rows(by_input), strict=True):
            for read, written, before, after in _strips(height, x.dtype):
                mixtures = _mixtures(after.T, incoming[written], width), _mixtures(before, image[read], width)
                by_mixture, by_kernel = zip(*map(_conv_gradients, *mixtures, kernels), strict=True)
                outgoing[read].addmm_(before.T, _stacked_rows(by_mixture))
                for total, part in zip(by_kernels, by_kernel, strict=True):
                    total += part
        return by_input, by_kernels, gradient.sum((0, 2, 3))


def _conv_gradients(gradient: Tensor, x: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
    geometry = (
        [1, 1],
        [0, 1],
        [1, 1],
        False,
        [0, 0],
        1,
    )  # stride, padding, dilation; not transposed or grouped
    return torch.ops.aten.convolution_backward(gradient, x, kernel, None, *geometry, [True, True, False])[:2]


def _rows(x: Tensor) -> Tensor:
    """(N, H, W·C): a view if `x` is channels-last."""
    return x.movedim(1, -1).flatten(2)


def _stacked_rows(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([_rows(x)[0] for x in maps])


def _mixtures(matrix: Tensor, rows: Tensor, width: int) -> Tensor:
    """Six channels-last maps of (1, C, tiles, W)."""
    return (matrix @ rows).view(6, 1, len(matrix) // 6, width, -1).movedim(-1, 2)


def _strips(height: int, dtype: torch.dtype) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """The rows that each strip reads and writes, and the matrices that mix them."""
    for start in range(0, height, _STRIP):
        stop = min(start + _STRIP, height)
        first, last = max(start - 1, 0), min(stop + 1, height)  # rows beyond the image are zero
        before, after = _strip_transforms(stop - start, dtype)
        yield slice(first, last), slice(start, stop), before[:, first - start + 1 : last - start + 1], after


@lru_cache
@torch.inference_mode(False)
def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's matrices for the input (6×6), the kernel (6×3) and the output (4×6)."""

    def powers(count: int) -> Tensor:
        rows = [[point**power for power in range(count)] for point in _POINTS] + [[0] * (count - 1) + [1]]
        return torch.tensor(rows, dtype=torch.float64, device="cpu")

    # Moving each row's divisor to the kernel leaves the input's matrix exact in bf16.
    divisors = [math.prod(p - q for q in _POINTS if q != p) for p in _POINTS] + [1]
    scale = powers(1).new_tensor(divisors)[:, None]
    return powers(6).inverse().T * scale, powers(3) / scale, powers(4).T


@lru_cache
def _strip_transforms(rows: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The input's and the output's matrix for all tiles of a strip, grouped by mixture."""
    into, _, out_of = _transforms()
    tiles = math.ceil(rows / 4)
    before, after = into.new_zeros(6, tiles, 4 * tiles + 2), into.new_zeros(tiles, 4, 6, tiles)
    for tile in range(tiles):
        before[:, tile, 4 * tile : 4 * tile + 6] = into
        after[tile, :, :, tile] = out_of
    return before.flatten(0, 1).to(dtype), after.view(4 * tiles, -1)[:rows].to(dtype)
