"""From a network to its graph, through the trace of a dry run."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np
from torch import Tensor

from unetkit.networks.base import Network
from unetkit.networks.enlarged import use_plain_form
from unetkit.networks.fold import fold_batch_norm
from unetkit.networks.trace import Call, record
from unetkit.runtime.graph import Untranslatable
from unetkit.runtime.graph.maps import Map
from unetkit.runtime.graph.nodes import Node, in_order, op
from unetkit.runtime.graph.operators import OPERATORS


def probabilities(network: Network, image: Node, softmax: bool) -> Node:
    """Of the foreground planes, for an `image` of a size that the network takes without padding."""
    network = fold_batch_norm(network)
    use_plain_form(network)
    # Odd multiples of the stride, so that a power of two that divides a map here does so at every size.
    sizes = [np.multiply(network.stride, odd) + np.multiply(network.margin, 2) for odd in (3, 5)]
    small, large = (_probabilities(network, image, softmax, size) for size in sizes)
    if not _alike(small, large):
        raise Untranslatable("its operations depend on the input's size")
    return small


def mean(nodes: Sequence[Node]) -> Node:
    total = reduce(lambda first, second: op("Add", first, second), nodes)
    return total if len(nodes) == 1 else op("Mul", total, 1 / len(nodes))


def _probabilities(network: Network, image: Node, softmax: bool, size: np.ndarray) -> Node:
    spec = network.spec
    example, calls, outputs = record(network, size.tolist(), lambda x: network.outputs(x, spec.mean_of_heads))
    maps = {id(example): replace(Map.plain(image, example.ndim), shape=tuple(example.shape))}
    layers = {id(weight): name.removesuffix(".weight") for name, weight in network.named_parameters()}
    for _, group in groupby(calls, key=lambda call: id(call.args)):  # a call for each result of an operation
        parts = list(group)
        # Where there is one map too few, the indices of a maximum are left without one.
        for call, found in zip(parts, _translated(parts[0], maps), strict=False):
            if call.name.startswith(("conv", "linear")):
                found = replace(found, node=_as_layer(found.node, call, layers, any(network.margin)))
            maps[id(call.output)] = replace(found, shape=tuple(call.output.shape))
    heads = [maps[id(head)].upright for head in outputs.heads]
    scores = mean([_foreground(head) if softmax else op("Sigmoid", head) for head in heads])
    if outputs.presence is None:
        return scores
    return op("Mul", scores, _is_present(maps[id(outputs.presence)].node))


def _translated(call: Call, maps: dict[int, Map]) -> list[Map]:
    derived = {id(each) for each in call.inputs}

    def converted(value: Any) -> Any:
        if isinstance(value, Tensor):
            return maps[id(value)] if id(value) in derived else value.numpy(force=True)
        return type(value)(map(converted, value)) if type(value) in (list, tuple) else value

    name = call.name.strip("_")
    try:
        found = OPERATORS[name](*converted(call.args), **{k: converted(v) for k, v in call.kwargs.items()})
    except (LookupError, TypeError, ValueError, AttributeError, Untranslatable) as error:
        raise Untranslatable(f"it uses {name}{' in an unusual way' * (name in OPERATORS)}") from error
    return [found] if isinstance(found, Map) else found


def _as_layer(node: Node, call: Call, names: dict[int, str], unpadded: bool) -> Node:
    if not isinstance(node.inputs[1], np.ndarray):
        raise Untranslatable("it computes a kernel from its input")
    sides = 1 if unpadded or call.name == "linear" else math.gcd(*call.output.shape[2:])
    return replace(node, layer=names.get(id(call.args[1]), ""), grain=sides & -sides)


def _channels(node: Node, start: int, stop: int) -> Node:
    return op("Slice", node, [start], [stop], [1], channels=stop - start)


def _foreground(logits: Node) -> Node:
    return _channels(op("Softmax", logits, axis=1), 1, logits.channels)


def _is_present(logits: Node) -> Node:
    return op("Relu", op("Sign", op("Sub", _channels(logits, 1, 2), _channels(logits, 0, 1))))


def _alike(first: Node, second: Node) -> bool:
    def facts(node: Node) -> object:
        settings = [each.tolist() for each in node.inputs if isinstance(each, np.ndarray) and each.size < 16]
        return node.op, node.attributes, settings

    return list(map(facts, in_order(first))) == list(map(facts, in_order(second)))
