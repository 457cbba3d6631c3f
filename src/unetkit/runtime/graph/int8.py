"""A graph whose convolutions multiply 8-bit integers.

A map is rounded once, by the layer that makes it, and is pooled and joined as whole numbers. What 1 stands
for in each channel goes into the weights that read it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from unetkit.runtime.graph.nodes import Node, in_order, op, with_sources
from unetkit.runtime.int8_weights import rounded

# Without VNNI, an x86 processor adds two products in 16 bits, which weights of seven bits cannot overflow.
_LARGEST_WEIGHT = 63

Ranges = Mapping[str, np.ndarray]
"""For each layer that is to be int8: the least and the greatest input, as (2, channels)."""


def has_int8_form(node: Node) -> bool:
    return node.op in ("Conv", "ConvTranspose") and node.attributes.get("group", 1) == 1


def output_axis(conv: Node) -> int:
    """Of its weights."""
    return int(conv.op == "ConvTranspose")


def quantised(output: Node, ranges: Ranges) -> Node:
    nodes = in_order(output)
    limits = {node: ranges[node.layer] for node in nodes if node.layer in ranges and has_int8_form(node)}
    peaks, signed = _peaks_and_signs(limits)
    real: dict[Node, Node] = {}
    whole: dict[Node, Node] = {}
    steps: dict[Node, np.ndarray] = {}
    for node in nodes:
        if node in limits:
            source = whole[node.source]
            if node.op == "ConvTranspose" and node.source in signed and limits[node].min() >= 0:
                # Its fast kernel takes only unsigned numbers. Abs changes none, but keeps the channels last.
                source = _whole_numbers(op("Abs", source), np.float32(1), signed=False)
            real[node] = _integer_conv(node, source, steps[node.source])
        else:
            real[node] = with_sources(node, real)
        if node in peaks:
            step = np.float32(peaks[node] / (127 if node in signed else 255))
            whole[node] = _whole_numbers(real[node], step, node in signed)
            steps[node] = np.full(node.channels, step)
            # With no reader left for the exact map, the rounding fuses into its layer.
            real[node] = op("Mul", whole[node], step)
        elif _only_moves(node) and all(source in whole for source in node.sources):
            whole[node] = with_sources(node, whole)
            steps[node] = np.concatenate([steps[source] for source in node.sources])
    return real[output]


def _peaks_and_signs(limits: Mapping[Node, np.ndarray]) -> tuple[dict[Node, float], set[Node]]:
    """Of the maps to round. Those that one layer reads together are all signed, or none is."""
    peaks: dict[Node, float] = defaultdict(lambda: 1e-6)
    signed: set[Node] = set()
    groups = [list(_origins(conv.source, values)) for conv, values in limits.items()]
    for node, values in (origin for group in groups for origin in group):
        peaks[node] = max(peaks[node], float(np.abs(values).max()))
        if values.min() < 0:
            signed.add(node)
    together = [{node for node, _ in group} for group in groups]
    while mixed := [group for group in together if group & signed and group - signed]:
        signed.update(*mixed)
    return dict(peaks), signed


def _only_moves(node: Node) -> bool:
    pads_with_own_values = node.op == "Pad" and len(node.inputs) == 2
    return node.op in ("Concat", "MaxPool") or pads_with_own_values


def _origins(node: Node, limits: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
    if not _only_moves(node):
        yield node, limits
        return
    ends = np.cumsum([source.channels for source in node.sources])
    for source, part in zip(node.sources, np.split(limits, ends[:-1], axis=1), strict=True):
        yield from _origins(source, part)


def _whole_numbers(node: Node, step: np.float32, signed: bool) -> Node:
    zero = np.zeros((), np.int8 if signed else np.uint8)
    return op("DequantizeLinear", op("QuantizeLinear", node, step, zero), 1.0, zero)


def _integer_conv(conv: Node, source: Node, steps: np.ndarray) -> Node:
    outputs = output_axis(conv)
    weight = np.moveaxis(np.moveaxis(conv.weight, 1 - outputs, -1) * steps, -1, 1 - outputs)
    values, scale = rounded(weight, outputs, _LARGEST_WEIGHT)
    kernel = op("DequantizeLinear", values, scale.ravel(), np.zeros(scale.size, np.int8), axis=outputs)
    return replace(conv, inputs=(source, kernel, conv.bias))
