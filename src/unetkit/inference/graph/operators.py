"""PyTorch's functions as ONNX operators. Each takes the arguments of its namesake.

A map in the graph is always (batch, channels, *space), since runtimes choose their own layout. Where the
network moves, joins or drops axes, only the `Map` that describes the node changes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unetkit.inference.graph import Untranslatable
from unetkit.inference.graph.nodes import Node, op

_FAR_END = 2**31 - 1


@dataclass(frozen=True)
class Map:
    node: Node
    rank: int
    axes: tuple[tuple[int, ...], ...]  # for each axis of the tensor, those of the node that it holds
    shape: tuple[int, ...] = ()  # of the traced tensor

    @classmethod
    def plain(cls, node: Node, rank: int) -> "Map":
        return cls(node, rank, tuple((axis,) for axis in range(rank)))

    @property
    def upright(self) -> Node:
        require(self.axes == Map.plain(self.node, self.rank).axes)
        return self.node

    def then(self, name: str, /, *inputs: Any, **attributes: Any) -> "Map":
        return replace(self, node=op(name, self.node, *inputs, **attributes))

    def axis(self, dim: int) -> int:
        require(len(self.axes[dim]) == 1)
        return self.axes[dim][0]

    def per_axis(self, value: Any) -> list[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * (self.rank - 2) if len(values) == 1 else values

    def per_channel(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(1, -1, *[1] * (self.rank - 2))


def require(condition: object) -> None:
    if not condition:
        raise Untranslatable


def _conv(x: Map, weight, bias=None, stride=1, padding=0, dilation=1, groups=1) -> Map:
    require(not isinstance(padding, str))
    window = {
        "strides": x.per_axis(stride),
        "pads": x.per_axis(padding) * 2,
        "dilations": x.per_axis(dilation),
    }
    bias = np.zeros(len(weight), np.float32) if bias is None else bias
    return replace(x, node=op("Conv", x.upright, weight, bias, channels=len(weight), group=groups, **window))


def _transposed(x: Map, weight, bias, stride, padding, output_padding, groups, dilation) -> Map:
    require(not any((*padding, *output_padding)) and groups == max(dilation) == 1)
    bias = np.zeros(weight.shape[1], np.float32) if bias is None else bias
    return replace(x, node=op("ConvTranspose", x.upright, weight, bias, channels=len(bias), strides=stride))


def _linear(x: Map, weight, bias=None) -> Map:
    require(x.axis(-1) == 1)
    kernel = weight.reshape(*weight.shape, *[1] * (x.rank - 2))
    return replace(x, node=_conv(Map.plain(x.node, x.rank), kernel, bias).node)


def _pool(name: str, x: Map, kernel, stride, padding, ceil_mode, **attributes: Any) -> Map:
    window = {"strides": x.per_axis(stride or kernel), "pads": x.per_axis(padding) * 2}
    node = op(
        name, x.upright, kernel_shape=x.per_axis(kernel), ceil_mode=int(ceil_mode), **window, **attributes
    )
    return replace(x, node=node)


def _max_pool(
    x: Map, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False
) -> Map:
    require(max(x.per_axis(dilation)) == 1)
    return _pool("MaxPool", x, kernel_size, stride, padding, ceil_mode)


def _avg_pool(
    x: Map, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor=None
) -> Map:
    require(divisor is None)
    return _pool(
        "AveragePool", x, kernel_size, stride, padding, ceil_mode, count_include_pad=int(count_include_pad)
    )


def _adaptive_avg_pool(x: Map, output_size) -> Map:
    require(set(x.per_axis(output_size)) == {1})
    return _reduce("ReduceMean", x, range(2, x.rank), keepdim=True)


def enlarged(node: Node, factors: Sequence[int]) -> Node:
    scales = np.array([1, 1, *factors], np.float32)
    return op("Resize", node, None, scales, mode="linear", coordinate_transformation_mode="half_pixel")


def _interpolate(
    x: Map, size, mode, align_corners, scale_factor=None, recompute_scale_factor=None, antialias=False
) -> Map:
    require(size and mode.endswith("linear") and not align_corners and not antialias)
    factors, rests = np.divmod(x.per_axis(size), x.shape[2:])
    require(not rests.any())
    return replace(x, node=enlarged(x.upright, factors))


def _pad(x: Map, pad, mode="constant", value=None) -> Map:
    require(mode != "circular" and min(pad) >= 0)
    before, after = ([0] * (x.rank - len(pad) // 2) + list(pad[side::2])[::-1] for side in (0, 1))
    require(not before[1] and not after[1])
    fill = [float(value)] if value else []
    return replace(
        x, node=op("Pad", x.upright, before + after, *fill, mode=mode.replace("replicate", "edge"))
    )


def _affine(x: Map, weight, bias) -> Map:
    scaled = x if weight is None else x.then("Mul", x.per_channel(weight))
    return scaled if bias is None else scaled.then("Add", x.per_channel(bias))


def _batch_norm(x: Map, mean, variance, weight, bias, training, momentum, eps) -> Map:
    require(not training and x.axis(1) == 1)
    scale = weight / np.sqrt(variance + eps)
    return _affine(x, scale, bias - mean * scale)


def _group_norm(x: Map, groups, weight, bias, eps) -> Map:
    if groups == x.upright.channels:
        return x.then("InstanceNormalization", weight, bias, epsilon=eps)
    grouped = x.then("Reshape", [0, groups, -1])
    normalised = grouped.then("InstanceNormalization", np.ones(groups), np.zeros(groups), epsilon=eps)
    return _affine(normalised.then("Reshape", op("Shape", x.node)), weight, bias)


def _layer_norm(x: Map, shape, weight, bias, eps) -> Map:
    require(len(shape) == 1 and x.axis(-1) == 1)
    centred = x.then("Sub", op("ReduceMean", x.node, axes=[1]))
    deviation = centred.then("Pow", 2.0).then("ReduceMean", axes=[1]).then("Add", eps).then("Sqrt")
    return _affine(centred.then("Div", deviation.node), weight, bias)


def _arithmetic(name: str, first: Any, second: Any) -> Map:
    x = first if isinstance(first, Map) else second

    def operand(value: Any) -> Any:
        if isinstance(value, Map):
            require(value.axes == x.axes)
            return value.node
        array = np.asarray(value, np.float32)
        sides = (1,) * (len(x.axes) - array.ndim) + array.shape
        require(all(side == 1 or axes == (1,) for side, axes in zip(sides, x.axes, strict=True)))
        return x.per_channel(array)

    return replace(x, node=op(name, operand(first), operand(second)))


def _reduce(name: str, x: Map, dim, keepdim=False) -> Map:
    dims = [each % len(x.axes) for each in np.atleast_1d(dim)]
    axes = sorted(axis for each in dims for axis in x.axes[each])
    require(0 not in axes)
    kept = tuple(group for index, group in enumerate(x.axes) if keepdim or index not in dims)
    return replace(x.then(name, axes=axes, channels=1 if 1 in axes else None), axes=kept)


def _norm(x: Map, p, dim, keepdim, dtype=None, out=None) -> Map:
    require(p == 2)
    return _reduce("ReduceL2", x, dim, keepdim)


def _permute(x: Map, *dims: Any) -> Map:
    return replace(x, axes=tuple(x.axes[dim] for dim in np.ravel(dims)))


def _movedim(x: Map, source: int, destination: int) -> Map:
    order = list(range(len(x.axes)))
    order.insert(destination % len(order), order.pop(source))
    return _permute(x, order)


def _flatten(x: Map, start_dim=0, end_dim=-1) -> Map:
    stop = end_dim % len(x.axes) + 1
    return replace(x, axes=(*x.axes[:start_dim], sum(x.axes[start_dim:stop], ()), *x.axes[stop:]))


def _view(x: Map, *shape: Any) -> Map:
    """Only to give a value for each channel its spatial axes back."""
    require(x.axes == ((0,), (1,)) and np.ravel(shape)[1:].tolist() == [x.shape[1], *[1] * (x.rank - 2)])
    return Map.plain(x.node, x.rank)


def joined(nodes: Sequence[Node]) -> Node:
    channels = sum(node.channels for node in nodes)
    return op("Concat", *nodes, axis=1, channels=channels) if len(nodes) > 1 else nodes[0]


def _cat(maps: Sequence[Map], dim=0) -> Map:
    require(all(isinstance(x, Map) and x.axes == maps[0].axes and x.axis(dim) == 1 for x in maps))
    return replace(maps[0], node=joined([x.node for x in maps]))


def _stack(maps: Sequence[Map], dim=0) -> Map:
    """Only to give maps that have lost their channels new ones."""
    axes = list(maps[0].axes)
    require((1,) not in axes and all(x.axes == maps[0].axes and x.node.channels == 1 for x in maps))
    axes.insert(dim % (len(axes) + 1), (1,))
    return Map(joined([x.node for x in maps]), maps[0].rank, tuple(axes))


def _narrow(x: Map, dim: int, start: int, length: int) -> Map:
    stop = start + length - x.shape[dim] or _FAR_END  # counted from the far end, so that the size stays free
    return x.then("Slice", [start], [stop], [x.axis(dim)], channels=length if x.axis(dim) == 1 else None)


def _split(x: Map, size: int, dim=0) -> list[Map]:
    require(isinstance(size, int) and x.axis(dim) == 1)
    total = x.shape[dim]
    return [_narrow(x, dim, start, min(size, total - start)) for start in range(0, total, size)]


def _getitem(x: Map, index: Any) -> Map:
    require(isinstance(index, tuple) and len(index) == 2 and index[0] == slice(None) and x.axis(1) == 1)
    chosen = np.arange(x.shape[1])[index[1]]
    require(chosen.ndim == 1)
    return x.then("Gather", chosen.astype(np.int64), axis=1, channels=len(chosen))


def _gelu(x: Map, approximate="none") -> Map:
    require(approximate == "none")
    return x.then("Mul", x.then("Div", math.sqrt(2)).then("Erf").then("Add", 1.0).node).then("Mul", 0.5)


def _dropout(x: Map, p, training, inplace) -> Map:
    require(not training)
    return x


OPERATORS: dict[str, Callable[..., Map | list[Map]]] = {
    **dict.fromkeys(("conv2d", "conv3d"), _conv),
    **dict.fromkeys(("conv_transpose2d", "conv_transpose3d"), _transposed),
    **dict.fromkeys(("max_pool2d", "max_pool3d", "max_pool3d_with_indices"), _max_pool),
    **dict.fromkeys(("dropout", "dropout2d", "dropout3d"), _dropout),
    **dict.fromkeys(("to", "float", "contiguous", "clone"), lambda x, *_, **__: x),
    **{name.lower(): partial(_arithmetic, name) for name in ("Add", "Sub", "Mul", "Div")},
    "addcmul": lambda term, first, second: _arithmetic("Add", _arithmetic("Mul", first, second), term),
    "linear": _linear,
    "avg_pool2d": _avg_pool,
    "adaptive_avg_pool2d": _adaptive_avg_pool,
    "interpolate": _interpolate,
    "pad": _pad,
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "mean": partial(_reduce, "ReduceMean"),
    "amax": partial(_reduce, "ReduceMax"),
    "max": partial(_reduce, "ReduceMax"),
    "norm": _norm,
    "permute": _permute,
    "movedim": _movedim,
    "flatten": _flatten,
    "view": _view,
    "cat": _cat,
    "stack": _stack,
    "narrow": _narrow,
    "split": _split,
    "getitem": _getitem,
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
