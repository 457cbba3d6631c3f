"""What the predictor does around a network, as a graph: slices, windows and mirroring."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from unetkit.inference.tiling import BELL_SHARPNESS, WINDOW_STEP_SHARE
from unetkit.runtime.graph.nodes import FAR_END, Node, joined, op
from unetkit.runtime.interface import NetworkGeometry

Labeller = Callable[[Node], Node]
"""A function from a batch of images to their probabilities, at the same size."""


def slice_by_slice(volume: Node, neighbours: int, label: Labeller) -> Node:
    padded = op("Pad", volume, [0, 0, neighbours, 0, 0] * 2, mode="edge")
    shifted = [
        op(
            "Slice",
            padded,
            [channel, first],
            [channel + 1, first - 2 * neighbours or FAR_END],
            [1, 2],
            channels=1,
        )
        for channel in range(volume.channels)
        for first in range(2 * neighbours + 1)
    ]
    return _as_batch(joined(shifted), 2, 5, label)


def in_windows(images: Node, patch: Sequence[int], step: int | None, label: Labeller, axis: int = 2) -> Node:
    """Label images in the tiler's blended windows, one axis at a time."""
    rank = len(patch) + 2
    if axis == rank:
        return label(images)
    size = _side(images, axis)
    window = op("Min", size, patch[axis - 2])
    starts = _starts(size, window, step)
    pixels = op("Add", op("Unsqueeze", starts, [1]), _indices(window))  # (windows, their pixels)
    scores = _as_batch(
        op("Gather", images, pixels, axis=axis, channels=images.channels),
        axis,
        rank + 1,
        lambda windows: in_windows(windows, patch, step, label, axis + 1),
    )
    place = op(
        "Sub",
        op("Div", _real(op("Mul", _indices(window), 2)), _real(op("Max", op("Sub", window, 1), 1))),
        1.0,
    )
    bell = op("Exp", op("Mul", op("Mul", place, place), 0.0 if step else -float(BELL_SHARPNESS)))
    hits = _real(op("Equal", op("Unsqueeze", pixels, [2]), _indices(size)))
    weights = op("Flatten", op("Mul", hits, op("Unsqueeze", bell, [1])), axis=2)
    weights = op("Div", weights, op("ReduceSum", weights, [0]))
    others = [each for each in range(rank + 1) if each not in (axis, axis + 1)]
    rows = op("Reshape", op("Transpose", scores, perm=[*others, axis, axis + 1]), [*[0] * (rank - 1), -1])
    return op("Transpose", op("MatMul", rows, weights), perm=[*range(axis), rank - 1, *range(axis, rank - 1)])


def with_mirrored_edges(images: Node, geometry: NetworkGeometry, label: Labeller) -> Node:
    """Label images with an unpadded network, by first mirroring their edges outwards as the tiler does."""
    padded = images
    sides = zip(geometry.stride, geometry.smallest_output, geometry.margin, strict=True)
    for axis, (stride, least, margin) in enumerate(sides, start=2):
        size = _side(images, axis)
        legal = op("Add", op("Mul", _divided_up(op("Max", op("Sub", size, least), 0), stride), stride), least)
        period = op("Max", op("Sub", op("Mul", size, 2), 2), 1)
        indices = op("Mod", op("Range", -margin, op("Add", legal, margin), 1), period)
        indices = op("Min", indices, op("Sub", period, indices))
        padded = op("Gather", padded, indices, axis=axis, channels=images.channels)
    dims = len(geometry.stride)
    return op("Slice", label(padded), [0] * dims, op("Shape", images, start=2), list(range(2, dims + 2)))


def mean(nodes: Sequence[Node]) -> Node:
    total = reduce(lambda first, second: op("Add", first, second), nodes)
    return total if len(nodes) == 1 else op("Mul", total, 1 / len(nodes))


def _as_batch(images: Node, axis: int, rank: int, label: Labeller) -> Node:
    """Label each index of `axis` as an image of its own."""
    order = [0, axis, *(each for each in range(1, rank) if each != axis)]
    turned = op("Transpose", images, perm=order)
    shape = op("Concat", [-1], op("Shape", turned, start=2), axis=0)
    scores = label(op("Reshape", turned, shape, channels=images.channels))
    shape = op("Concat", op("Shape", turned, end=2), op("Shape", scores, start=1), axis=0)
    return op("Transpose", op("Reshape", scores, shape), perm=np.argsort(order).tolist())


def _starts(size: Node, window: Node, step: int | None) -> Node:
    span = op("Sub", size, window)
    if step:
        steps = op("Min", window, step)
        return op("Min", op("Mul", _indices(op("Add", _divided_up(span, steps), 1)), steps), span)
    share = WINDOW_STEP_SHARE
    gaps = _divided_up(op("Mul", span, share.denominator), op("Mul", window, share.numerator))
    exact = op("Div", _real(op("Mul", _indices(op("Add", gaps, 1)), span)), _real(op("Max", gaps, 1)))
    return op("Cast", op("Round", exact), to=TensorProto.INT64)


def _side(images: Node, axis: int) -> Node:
    return op("Gather", op("Shape", images), axis, channels=0)


def _indices(count: Node) -> Node:
    return op("Range", 0, count, 1)


def _divided_up(value: Node, divisor: Any) -> Node:
    return op("Div", op("Sub", op("Add", value, divisor), 1), divisor)


def _real(node: Node) -> Node:
    return op("Cast", node, to=TensorProto.FLOAT)
