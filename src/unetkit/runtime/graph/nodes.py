"""The graph itself. A node stands for its result, so a graph is named by its last node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

FAR_END = 2**31 - 1  # the end of a slice that reaches the edge at any size
OPSET = 17
RESULT = "Result"  # the `op` of a node that picks one result of an operator that has several


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    inputs: tuple["Node | np.ndarray | None", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    channels: int = 0  # the length of axis 1, or 0 if it is not known
    layer: str = ""  # the name of the module whose weights a convolution or a linear layer has
    results: int = 1

    @property
    def source(self) -> "Node":
        return self.sources[0]

    @property
    def weight(self) -> np.ndarray:
        return np.asarray(self.inputs[1])

    @property
    def sources(self) -> list["Node"]:
        return [each for each in self.inputs if isinstance(each, Node)]


def op(name: str, /, *inputs: Any, channels: int | None = None, **attributes: Any) -> Node:
    """Return a node of the operator `name`. Python's floats become float32, and its integers int64."""
    values = tuple(each if each is None or isinstance(each, Node) else _constant(each) for each in inputs)
    if channels is None:
        channels = max((each.channels for each in values if isinstance(each, Node)), default=0)
    return Node(name, values, attributes, channels)


def joined(nodes: Sequence[Node]) -> Node:
    channels = sum(node.channels for node in nodes)
    return op("Concat", *nodes, axis=1, channels=channels) if len(nodes) > 1 else nodes[0]


def _constant(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def in_order(*outputs: Node) -> list[Node]:
    """Return every node once, after those that it reads."""
    done: dict[Node, None] = {}
    stack = list(reversed(outputs))
    while stack:
        if waiting := [source for source in stack[-1].sources if source not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def with_sources(node: Node, new: Mapping[Node, Node]) -> Node:
    inputs = tuple(new[each] if isinstance(each, Node) else each for each in node.inputs)
    return replace(node, inputs=inputs) if node.sources else node


def rewritten(output: Node, rule: Callable[[Node], Node | None]) -> Node:
    """Return a copy in which `rule` may replace each node. It sees a node after the node's inputs."""
    new: dict[Node, Node] = {}
    for node in in_order(output):
        copy = with_sources(node, new)
        new[node] = rule(copy) or copy
    return new[output]
