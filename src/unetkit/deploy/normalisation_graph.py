"""`preprocessing.normalisation` in ONNX operators. Each export is checked against the original."""

from typing import Any

import numpy as np
from onnx import TensorProto

from unetkit.preprocessing import normalisation as rules
from unetkit.preprocessing.normalisation import RobustZScore, Window
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.runtime.graph.nodes import Node, joined, op

_TINY = 1e-30


def normalised(image: Node, settings: Preprocessing) -> Node:
    """Return the working channels of a batch of images that are already on the working grid."""
    space, channels = list(range(2, settings.image_dims + 2)), []
    for source, each in settings.working_normalisation:
        channel = op("Slice", image, [source], [source + 1], [1], channels=1)
        if isinstance(each, Window):
            channels.append(
                op(
                    "Div",
                    op("Sub", op("Clip", channel, each.low, each.high), each.mean),
                    each.std,
                )
            )
            continue
        # A long sum in float32 drifts, and the mean of what is left takes the drift out.
        rough = op("ReduceMean", channel, axes=space)
        centred = op("Sub", channel, rough)
        if isinstance(each, RobustZScore):
            mean, variance = _Cells(centred, space).mean_and_variance()
        else:
            mean = op("ReduceMean", centred, axes=space)
            variance = op("ReduceMean", _square(op("Sub", centred, mean)), axes=space)
        std = op("Sqrt", variance)
        varies = op("Greater", std, op("Mul", op("Abs", rough), 1e-5))
        scaled = op(
            "Mul",
            op("Sub", centred, mean),
            op("Where", varies, op("Div", 1.0, std), 0.0),
        )
        if isinstance(each, RobustZScore):
            scaled = op("Clip", scaled, -rules.LARGEST_DEVIATION, rules.LARGEST_DEVIATION)
        channels.append(scaled)
    return joined(channels)


class _Cells:
    """The cells of a robust z-score. A graph cannot drop cells, so it gives them the weight 0."""

    def __init__(self, channel: Node, space: list[int]) -> None:
        side = rules.CELL_SIDE[len(space)]
        for axis in space:
            size = op("Gather", op("Shape", channel), axis)
            whole_cells = op("Mul", op("Div", op("Add", size, side - 1), side), side)
            indices = op("Min", op("Range", 0, whole_cells, 1), op("Sub", size, 1))
            channel = op("Gather", channel, indices, axis=axis)
        cell: dict[str, Any] = {"kernel_shape": [side] * len(space), "strides": [side] * len(space)}
        self._space, self._means = space, op("AveragePool", channel, **cell)
        self._variances = op(
            "Relu",
            op("Sub", op("AveragePool", _square(channel), **cell), _square(self._means)),
        )

    def mean_and_variance(self) -> tuple[Node, Node]:
        kept = op("Add", op("Mul", self._means, 0.0), 1.0)
        for _ in range(rules.SPECK_ROUNDS):
            kept = self._without_specks(kept)
        return self._pooled(op("Mul", kept, op("Sub", 1.0, self._emptiness(kept))))

    def _mean(self, values: Node, weights: Node) -> Node:
        total = op("Max", op("ReduceSum", weights, self._space), _TINY)
        return op("Div", op("ReduceSum", op("Mul", values, weights), self._space), total)

    def _energies(self, mean: Node) -> Node:
        return op("Add", self._variances, _square(op("Sub", self._means, mean)))

    def _pooled(self, weights: Node) -> tuple[Node, Node]:
        mean = self._mean(self._means, weights)
        return mean, self._mean(self._energies(mean), weights)

    def _without_specks(self, kept: Node) -> Node:
        mean, variance = self._pooled(kept)
        is_strong = op("Greater", self._energies(mean), op("Mul", variance, rules.SPECK_ENERGY))
        is_speck = op("And", op("Greater", self._means, mean), is_strong)
        rest = op("Mul", kept, op("Cast", op("Not", is_speck), to=TensorProto.FLOAT))
        arithmetic = op("Log", op("Add", self._mean(self._variances, rest), _TINY))
        geometric = self._mean(op("Log", op("Add", self._variances, _TINY)), rest)
        has_edges = op("Greater", op("Sub", arithmetic, geometric), np.log(rules.EDGE_CONTRAST))
        return op("Where", has_edges, rest, kept)

    def _emptiness(self, kept: Node) -> Node:
        lowest = op("ReduceMin", self._means, axes=self._space)  # no speck is the darkest cell
        above = op("Sub", self._means, lowest)
        span = op("ReduceMax", op("Mul", above, kept), axes=self._space)
        typical = self._mean(self._variances, op("Mul", self._variances, kept))
        flat = _fading(self._variances, op("Mul", typical, rules.FLAT_VARIANCE))
        extreme = _fading(
            op("Min", above, op("Sub", span, above)),
            op("Mul", span, rules.EXTREME_RANGE),
        )
        return op(
            "Where",
            op("Greater", op("Min", typical, span), 0.0),
            op("Mul", flat, extreme),
            0.0,
        )


def _fading(values: Node, limit: Node) -> Node:
    return op("Clip", op("Sub", 2.0, op("Div", values, op("Max", limit, _TINY))), 0.0, 1.0)


def _square(values: Node) -> Node:
    return op("Mul", values, values)
