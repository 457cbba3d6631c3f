"""Quantising a graph, so that its convolutions and linear layers multiply 8-bit integers.

A map is rounded once, by the layer that makes it, and is then pooled and concatenated as integers. The size
of one integer step in each channel is multiplied into the weights that read the map.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from unetkit.runtime.graph.nodes import Node, in_order, op, with_sources
from unetkit.runtime.int8_weights import rounded

# Without VNNI, an x86 processor adds two products in 16 bits, which weights of seven bits cannot overflow.
_LARGEST_WEIGHT = 63

Ranges = Mapping[str, np.ndarray]
"""For each layer that is to run in int8: the least and the greatest input, as (2, channels)."""


def has_int8_form(node: Node) -> bool:
    """Return whether the node is a layer that can run in int8."""
    is_dense = node.op in ("Conv", "ConvTranspose", "MatMul") and node.attributes.get("group", 1) == 1
    return is_dense and bool(node.layer) and node.weight.ndim >= 2


def quantised(output: Node, ranges: Ranges) -> Node:
    """Return a graph in which the layers named in `ranges` run in int8."""
    nodes = in_order(output)
    limits = {node: ranges[node.layer] for node in nodes if node.layer in ranges and has_int8_form(node)}
    peaks, signed = _peaks_and_signs(limits)
    real: dict[Node, Node] = {}
    integers: dict[Node, Node] = {}
    steps: dict[Node, np.ndarray] = {}  # one value for all channels, or one for each
    for node in nodes:
        if node in limits:
            source = integers[node.source]
            if node.op == "ConvTranspose" and node.source in signed and limits[node].min() >= 0:
                # Its fast kernel takes only unsigned numbers. Abs changes none, but keeps the channels last.
                source = _integers(op("Abs", source), np.float32(1), signed=False)
            real[node] = _integer_layer(node, source, steps[node.source])
        else:
            real[node] = with_sources(node, real)
        if node in peaks:
            step = np.float32(peaks[node] / (127 if node in signed else 255))
            integers[node], steps[node] = _integers(real[node], step, node in signed), np.full(1, step)
            # With no reader left for the exact map, the rounding fuses into its layer.
            real[node] = op("Mul", integers[node], step)
        elif (moved := _moved_maps(node)) and all(source in integers for source in moved):
            integers[node] = with_sources(node, ChainMap(integers, real))
            parts = [np.broadcast_to(steps[source], source.channels) for source in moved]
            steps[node] = np.concatenate(parts)
    return real[output]


def _peaks_and_signs(limits: Mapping[Node, np.ndarray]) -> tuple[dict[Node, float], set[Node]]:
    """Return the largest magnitude of each map that is to be rounded, and the maps that need a sign.

    The maps that one layer reads together are all signed, or none is.
    """
    peaks: dict[Node, float] = defaultdict(lambda: 1e-6)
    signed: set[Node] = set()
    groups = [list(_origins(layer.source, values)) for layer, values in limits.items()]
    for node, values in (origin for group in groups for origin in group):
        peaks[node] = max(peaks[node], float(np.abs(values).max()))
        if values.min() < 0:
            signed.add(node)
    together = [{node for node, _ in group} for group in groups]
    while mixed := [group for group in together if group & signed and group - signed]:
        signed.update(*mixed)
    return dict(peaks), signed


def _moved_maps(node: Node) -> list[Node]:
    """Return the maps whose values the node passes on unchanged, in the order of their channels."""
    maps = []
    if node.op == "Concat" and node.attributes["axis"] == 1 and len(node.sources) == len(node.inputs):
        maps = node.sources
    elif node.op == "MaxPool" or (node.op == "Pad" and node.attributes["mode"] != b"constant"):
        maps = [node.source]
    return maps if all(each.channels for each in maps) else []


def _origins(node: Node, limits: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
    """Yield each map that a layer's input was pooled or concatenated from, with its part of `limits`."""
    if not (moved := _moved_maps(node)):
        yield node, limits
        return
    ends = np.cumsum([source.channels for source in moved])
    for source, part in zip(moved, np.split(limits, ends[:-1], axis=1), strict=True):
        yield from _origins(source, part)


def _integers(node: Node, step: np.float32, signed: bool) -> Node:
    zero = np.zeros((), np.int8 if signed else np.uint8)
    return op("DequantizeLinear", op("QuantizeLinear", node, step, zero), 1.0, zero)


def _integer_layer(layer: Node, source: Node, steps: np.ndarray) -> Node:
    outputs = int(layer.op != "Conv")  # the axis of the weights that runs over the output channels
    weight = np.moveaxis(np.moveaxis(layer.weight, 1 - outputs, -1) * steps, -1, 1 - outputs)
    values, scale = rounded(weight, outputs, _LARGEST_WEIGHT)
    kernel = op("DequantizeLinear", values, scale.ravel(), np.zeros(scale.size, np.int8), axis=outputs)
    return replace(layer, inputs=(source, kernel, *layer.inputs[2:]))
