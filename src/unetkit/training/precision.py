"""A way around wrong gradients in the CPU's bf16 convolutions.

Where a map is smaller than the kernel, oneDNN (torch 2.14) gives a wrong weight gradient, at times NaN.
Its float32 is right, and such maps are cheap.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn


def keep_small_maps_in_float32(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d) and max(layer.kernel_size) > 1:
            layer.forward = partial(_convolve, layer.forward, layer.kernel_size)  # type: ignore[method-assign]


def _convolve(forward: Callable[[Tensor], Tensor], kernel: tuple[int, ...], x: Tensor) -> Tensor:
    if all(side >= size for side, size in zip(x.shape[2:], kernel, strict=True)):
        return forward(x)
    with torch.autocast("cpu", enabled=False):
        return forward(x.float()).to(x.dtype)
