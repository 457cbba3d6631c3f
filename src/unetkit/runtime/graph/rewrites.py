"""Two rewrites that give the same results in less time: one for UNet 3+, and one for ConvNeXt."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from unetkit.runtime.graph.nodes import Node, op, rewritten

_LANES = 16  # a convolution computes this many output channels at once, even if it has fewer
_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]  # the permutations that move the channels
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Erf")


def faster(output: Node) -> Node:
    """Return a graph that gives the same results in less time."""
    return rewritten(rewritten(output, _low_resolution), _channels_first)


def _low_resolution(conv: Node) -> Node | None:
    """Run each row of the kernel before the rows of the map are enlarged.

    A second convolution, of ones and zeros, then shifts each row's result into place and adds them up.
    """
    if not (_keeps_the_size(conv) and _enlarges_linearly(resize := conv.source)):
        return None
    factor, *others = np.asarray(resize.inputs[2])[2:]
    outputs, inputs, rows, *rest = conv.weight.shape
    saved, added = math.prod(rest) * inputs * (1 - 1 / factor), rows * max(outputs, _LANES)
    if rows == 1 or saved < 2 * added:
        return None
    weight = np.moveaxis(conv.weight, 2, 0).reshape(rows * outputs, inputs, 1, *rest)
    taps = _conv(conv, _resize(resize, resize.source, [1, *others]), weight)
    shifts = np.eye(rows * outputs, dtype=np.float32).reshape(rows, outputs, -1, *[1] * len(rest))
    enlarged = _resize(resize, taps, [factor, *[1] * len(rest)])
    return replace(_conv(conv, enlarged, np.moveaxis(shifts, 0, 2), *conv.inputs[2:]), layer="")


def _keeps_the_size(node: Node) -> bool:
    """Return whether the node is a plain convolution that keeps the size by padding with zeros."""
    if node.op != "Conv" or not node.layer:
        return False
    settings, kernel = node.attributes, node.weight.shape[2:]
    simple = {settings["group"], *settings["strides"], *settings["dilations"]} == {1}
    return simple and [2 * pad + 1 for pad in settings.get("pads", ())] == [*kernel, *kernel]


def _enlarges_linearly(node: Node) -> bool:
    by_fixed_factors = node.op == "Resize" and isinstance(node.inputs[2], np.ndarray)
    return by_fixed_factors and node.attributes["mode"] == b"linear"


def _conv(like: Node, source: Node, weight: np.ndarray, *bias: Node | np.ndarray | None) -> Node:
    kernel = weight.shape[2:]
    attributes = {**like.attributes, "kernel_shape": kernel, "pads": [side // 2 for side in kernel] * 2}
    return replace(like, inputs=(source, weight, *bias), attributes=attributes, channels=len(weight))


def _resize(like: Node, source: Node, factors: list[float]) -> Node:
    scales = np.array([1, 1, *factors], np.float32)
    return replace(like, inputs=(source, None, scales), channels=source.channels)


def _channels_first(node: Node) -> Node | None:
    """Run an operation before the channels are moved last, so that the move and the move back cancel.

    OpenVINO holds the channels last in memory anyway, and would copy each map for each move.
    """
    if not node.sources or not all(_permutes(source, _TO_LAST) for source in node.sources):
        return None
    first = node.source.source
    if _permutes(node, _TO_FIRST):
        return first
    if node.op == "MatMul" and node.layer:
        kernel = np.ascontiguousarray(node.weight.T)[..., None, None]
        moved = replace(op("Conv", first, kernel, channels=len(kernel)), layer=node.layer)
    elif node.op == "LayerNormalization" and node.attributes["axis"] == -1 and len(node.sources) == 1:
        moved = _layer_norm(first, node.attributes["epsilon"], *node.inputs[1:])
    elif node.op in _ELEMENTWISE and all(isinstance(x, Node) or np.ndim(x) <= 1 for x in node.inputs):  # type: ignore[arg-type]
        moved = op(node.op, *(x.source if isinstance(x, Node) else _per_channel(x) for x in node.inputs))
    else:
        return None
    return op("Transpose", moved, perm=_TO_LAST, channels=0)


def _permutes(node: Node, order: list[int]) -> bool:
    return node.op == "Transpose" and node.attributes["perm"] == order


def _per_channel(values: Any) -> np.ndarray:
    return values.reshape(1, -1, 1, 1)


def _layer_norm(x: Node, epsilon: float, weight: Any, bias: Any = None) -> Node:
    centred = op("Sub", x, op("ReduceMean", x, axes=[1]))
    deviation = op("Sqrt", op("Add", op("ReduceMean", op("Pow", centred, 2.0), axes=[1]), epsilon))
    scaled = op("Mul", op("Div", centred, deviation), _per_channel(weight))
    return scaled if bias is None else op("Add", scaled, _per_channel(bias))
