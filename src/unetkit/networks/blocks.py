"""The layers that all networks share, in 2D and 3D."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unetkit.networks.spec import NetworkSpec

CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def initialise(*modules: nn.Module) -> None:
    """Give the convolutions and linear layers He-normal weights and zero biases."""
    for layer in (layer for module in modules for layer in module.modules()):
        # A meta tensor has no values to draw, and trying would import sympy.
        if isinstance(layer, (*CONVOLUTIONS, nn.Linear)) and not layer.weight.is_meta:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def being_exported() -> bool:
    """Return whether a graph is being captured. A graph runs best in the plainest form of each layer."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def enlarge(x: Tensor, factor: Sequence[int]) -> Tensor:
    if max(factor) == 1:
        return x
    mode = "bilinear" if x.ndim == 4 else "trilinear"
    return F.interpolate(x, scale_factor=[float(each) for each in factor], mode=mode, align_corners=False)


def max_pool(x: Tensor, stride: Sequence[int]) -> Tensor:
    if x.ndim == 4:
        return F.max_pool2d(x, list(stride))
    if being_exported():
        return F.max_pool3d(x, list(stride))
    # Asking for the indices, which are computed anyway, avoids CPU autocast's detour through float32.
    return F.max_pool3d(x, list(stride), return_indices=True)[0]


def conv(spec: NetworkSpec, inputs: int, outputs: int, kernel: Any = 1, **options: Any) -> nn.Module:
    """Return a convolution with no padding unless `options` ask for it."""
    return (nn.Conv2d if spec.spatial_dims == 2 else nn.Conv3d)(inputs, outputs, kernel, **options)


def padded_conv(
    spec: NetworkSpec, inputs: int, outputs: int, kernel: int = 3, bias: bool = True
) -> nn.Module:
    """Return a convolution that is padded as the spec says."""
    if kernel == 1 or spec.padding == "valid":
        return conv(spec, inputs, outputs, kernel, bias=bias)
    return conv(spec, inputs, outputs, kernel, padding=kernel // 2, padding_mode=spec.padding, bias=bias)


class InstanceNorm(nn.GroupNorm):
    """Group norm with one group for each channel. Unlike PyTorch's instance norm, it keeps channels-last."""

    def forward(self, x: Tensor) -> Tensor:
        if being_exported():
            return torch.instance_norm(x, self.weight, self.bias, None, None, True, 0.0, self.eps, False)
        return super().forward(x)


def norm(spec: NetworkSpec, width: int) -> nn.Module:
    if spec.norm == "batch":
        return (nn.BatchNorm2d if spec.spatial_dims == 2 else nn.BatchNorm3d)(width)
    if spec.norm == "instance":
        return InstanceNorm(width, width)
    return nn.Identity()


def dropout(spec: NetworkSpec) -> nn.Module:
    if spec.dropout_kind == "element":
        return nn.Dropout(spec.dropout)
    return (nn.Dropout2d if spec.spatial_dims == 2 else nn.Dropout3d)(spec.dropout)


def unit(
    spec: NetworkSpec, layer: nn.Module, width: int, activation: nn.Module | None = None
) -> nn.Sequential:
    """Return `layer`, norm, ReLU and dropout. The parts have names, so dropout changes no weight's key."""
    parts = OrderedDict(conv=layer, norm=norm(spec, width), activation=activation or nn.ReLU(inplace=True))
    if spec.dropout and spec.dropout_in == "all":
        parts["dropout"] = dropout(spec)
    return nn.Sequential(parts)


def conv_unit(spec: NetworkSpec, inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return unit(spec, padded_conv(spec, inputs, outputs, kernel), outputs)


def block(spec: NetworkSpec, inputs: int, width: int, outputs: int | None = None) -> nn.Sequential:
    """Return U-Net's pair of 3×3 units."""
    return nn.Sequential(conv_unit(spec, inputs, width), conv_unit(spec, width, outputs or width))


class Up(nn.Module):
    """Enlarges a map from `level + 1` to `level`. Bilinear enlargement keeps the number of channels."""

    def __init__(self, spec: NetworkSpec, level: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.factor = spec.strides[level]
        self.width = outputs if spec.up == "transposed" else inputs
        layer: Any = nn.ConvTranspose2d if spec.spatial_dims == 2 else nn.ConvTranspose3d
        self.conv = (
            layer(inputs, outputs, self.factor, self.factor, bias=bias) if spec.up == "transposed" else None
        )

    def forward(self, x: Tensor) -> Tensor:
        return enlarge(x, self.factor) if self.conv is None else self.conv(x)


class Join(nn.Module):
    """Concatenates a skip, cropped to the centre if unpadded convolutions have shrunk the decoder's map."""

    def __init__(self, spec: NetworkSpec, level: int) -> None:
        super().__init__()
        self.crop = [0] * spec.spatial_dims
        if spec.padding == "valid":  # a block loses two pixels on each side, at the scale of its level
            for deeper in range(level + 1, spec.levels):
                lost = 2 if deeper == spec.levels - 1 else 4
                self.crop = [n + lost * f for n, f in zip(self.crop, spec.scale(deeper, level), strict=True)]

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        if any(self.crop):
            skip = skip[slice(None), slice(None), *(slice(n, -n) for n in self.crop)]
        return torch.cat([skip, x], dim=1)


class Step(nn.Module):
    """One decoder step: up, join the skip, then `body`."""

    def __init__(self, up: nn.Module, join: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.up, self.join, self.body = up, join, body

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        return self.body(self.join(skip, self.up(x)))
