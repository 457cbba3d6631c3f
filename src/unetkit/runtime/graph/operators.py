"""PyTorch's layers as ONNX operators. Each takes the arguments of its namesake."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unetkit.runtime.graph.maps import TENSOR_OPERATORS, Map, Sides, require
from unetkit.runtime.graph.nodes import enlarged, op


def _conv(
    x: Map,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Map:
    require(not isinstance(padding, str))
    window: dict[str, Any] = {
        "strides": x.per_axis(stride),
        "pads": x.per_axis(padding) * 2,
        "dilations": x.per_axis(dilation),
    }
    bias = np.zeros(len(weight), np.float32) if bias is None else bias
    return replace(x, node=op("Conv", x.upright, weight, bias, channels=len(weight), group=groups, **window))


def _transposed(
    x: Map,
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Map:
    require(not any((*padding, *output_padding)) and groups == max(dilation) == 1)
    bias = np.zeros(weight.shape[1], np.float32) if bias is None else bias
    return replace(x, node=op("ConvTranspose", x.upright, weight, bias, channels=len(bias), strides=stride))


def _linear(x: Map, weight: np.ndarray, bias: np.ndarray | None = None) -> Map:
    require(x.axis(-1) == 1)
    kernel = weight.reshape(*weight.shape, *[1] * (x.rank - 2))
    return replace(x, node=_conv(Map.plain(x.node, x.rank), kernel, bias).node)


def _pool(
    name: str, x: Map, kernel: Sides, stride: Sides | None, padding: Sides, ceil_mode: bool, **attributes: Any
) -> Map:
    window: dict[str, Any] = {"strides": x.per_axis(stride or kernel), "pads": x.per_axis(padding) * 2}
    node = op(
        name, x.upright, kernel_shape=x.per_axis(kernel), ceil_mode=int(ceil_mode), **window, **attributes
    )
    return replace(x, node=node)


def _max_pool(
    x: Map,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Map:
    require(max(x.per_axis(dilation)) == 1)
    return _pool("MaxPool", x, kernel_size, stride, padding, ceil_mode)


def _avg_pool(
    x: Map,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Map:
    require(divisor is None)
    return _pool(
        "AveragePool", x, kernel_size, stride, padding, ceil_mode, count_include_pad=int(count_include_pad)
    )


def _adaptive_avg_pool(x: Map, output_size: Sides) -> Map:
    require(set(x.per_axis(output_size)) == {1})
    return replace(x, node=op("ReduceMean", x.upright, axes=list(range(2, x.rank))))


def _interpolate(
    x: Map,
    size: Sides,
    mode: str,
    align_corners: bool | None,
    scale_factor: Any = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Map:
    require(size is not None and mode.endswith("linear") and not align_corners and not antialias)
    factors, rests = np.divmod(x.per_axis(size), x.shape[2:])
    require(not rests.any())
    return replace(x, node=enlarged(x.upright, factors.tolist()))


def _pad(x: Map, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Map:
    require(mode != "circular" and min(pad) >= 0)
    before, after = ([0] * (x.rank - len(pad) // 2) + list(pad[side::2])[::-1] for side in (0, 1))
    require(not before[1] and not after[1])
    fill = [float(value)] if value else []
    return replace(
        x, node=op("Pad", x.upright, before + after, *fill, mode=mode.replace("replicate", "edge"))
    )


def _affine(x: Map, weight: np.ndarray | None, bias: np.ndarray | None) -> Map:
    scaled = x if weight is None else x.then("Mul", x.per_channel(weight))
    return scaled if bias is None else scaled.then("Add", x.per_channel(bias))


def _batch_norm(
    x: Map,
    mean: np.ndarray,
    variance: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    training: bool,
    momentum: float,
    eps: float,
) -> Map:
    require(not training and x.axis(1) == 1)
    scale = weight / np.sqrt(variance + eps)
    return _affine(x, scale, bias - mean * scale)


def _group_norm(x: Map, groups: int, weight: np.ndarray, bias: np.ndarray | None, eps: float) -> Map:
    if groups == x.upright.channels:
        return x.then("InstanceNormalization", weight, bias, epsilon=eps)
    grouped = x.then("Reshape", [0, groups, -1])
    normalised = grouped.then("InstanceNormalization", np.ones(groups), np.zeros(groups), epsilon=eps)
    return _affine(normalised.then("Reshape", op("Shape", x.node)), weight, bias)


def _layer_norm(x: Map, shape: Sequence[int], weight: np.ndarray, bias: np.ndarray | None, eps: float) -> Map:
    require(len(shape) == 1 and x.axis(-1) == 1)
    centred = x.then("Sub", op("ReduceMean", x.node, axes=[1]))
    deviation = centred.then("Pow", 2.0).then("ReduceMean", axes=[1]).then("Add", eps).then("Sqrt")
    return _affine(centred.then("Div", deviation.node), weight, bias)


def _gelu(x: Map, approximate: str = "none") -> Map:
    require(approximate == "none")
    return x.then("Mul", x.then("Div", math.sqrt(2)).then("Erf").then("Add", 1.0).node).then("Mul", 0.5)


def _dropout(x: Map, p: float, training: bool, inplace: bool) -> Map:
    require(not training)
    return x


OPERATORS: dict[str, Callable[..., Map | list[Map]]] = {
    **TENSOR_OPERATORS,
    **dict.fromkeys(("conv2d", "conv3d"), _conv),
    **dict.fromkeys(("conv_transpose2d", "conv_transpose3d"), _transposed),
    **dict.fromkeys(("max_pool2d", "max_pool3d", "max_pool3d_with_indices"), _max_pool),
    **dict.fromkeys(("dropout", "dropout2d", "dropout3d"), _dropout),
    **dict.fromkeys(("to", "float", "contiguous", "clone"), lambda x, *_, **__: x),
    "linear": _linear,
    "avg_pool2d": _avg_pool,
    "adaptive_avg_pool2d": _adaptive_avg_pool,
    "interpolate": _interpolate,
    "pad": _pad,
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "relu": lambda x, inplace=False: x.then("Relu"),
    "relu6": lambda x, inplace=False: x.then("Clip", 0.0, 6.0),
    "hardtanh": lambda x, min_val, max_val, inplace=False: x.then("Clip", float(min_val), float(max_val)),
    "leaky_relu": lambda x, negative_slope, inplace=False: x.then("LeakyRelu", alpha=negative_slope),
    "prelu": lambda x, weight: replace(x, node=op("PRelu", x.upright, x.per_channel(weight))),
    "sigmoid": lambda x: x.then("Sigmoid"),
    "silu": lambda x, inplace=False: x.then("Mul", op("Sigmoid", x.node)),
    "hardswish": lambda x, inplace=False: x.then("HardSwish"),
    "hardsigmoid": lambda x, inplace=False: x.then("HardSigmoid", alpha=1 / 6),
    "gelu": _gelu,
}
