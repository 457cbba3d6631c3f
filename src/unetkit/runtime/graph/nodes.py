"""The graph itself. A node stands for its result, so a graph is named by its last node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

FAR_END = 2**31 - 1  # of a slice, whatever the size
OPSET = 17
_IR_VERSION = 8  # the oldest that has this opset, so that older runtimes open the file


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    inputs: tuple["Node | np.ndarray | None", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    channels: int = 0
    layer: str = ""  # of a convolution: the name of its module in the network
    grain: int = 1  # of a convolution: a power of two that divides each side, whatever the image's size

    @property
    def source(self) -> "Node":
        return self.sources[0]

    @property
    def weight(self) -> np.ndarray:
        return np.asarray(self.inputs[1])

    @property
    def bias(self) -> np.ndarray:
        return np.asarray(self.inputs[2])

    @property
    def sources(self) -> list["Node"]:
        return [each for each in self.inputs if isinstance(each, Node)]


def op(name: str, /, *inputs: Any, channels: int | None = None, layer: str = "", **attributes: Any) -> Node:
    """Python's floats become float32 constants, and its integers int64 ones."""
    values = tuple(each if each is None or isinstance(each, Node) else _constant(each) for each in inputs)
    if channels is None:
        channels = max((each.channels for each in values if isinstance(each, Node)), default=0)
    return Node(name, values, attributes, channels, layer)


def joined(nodes: Sequence[Node]) -> Node:
    channels = sum(node.channels for node in nodes)
    return op("Concat", *nodes, axis=1, channels=channels) if len(nodes) > 1 else nodes[0]


def enlarged(node: Node, factors: Sequence[int]) -> Node:
    scales = np.array([1, 1, *factors], np.float32)
    return op("Resize", node, None, scales, mode="linear", coordinate_transformation_mode="half_pixel")


def _constant(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def in_order(*outputs: Node) -> list[Node]:
    """Every node once, after those that it reads."""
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
    """A copy in which `rule` may replace each node. It sees them with their inputs already rewritten."""
    new: dict[Node, Node] = {}
    for node in in_order(output):
        copy = with_sources(node, new)
        new[node] = rule(copy) or copy
    return new[output]


Axes = Sequence[int | str | None]


def to_onnx(image: Node, input_axes: Axes, outputs: Mapping[str, tuple[Node, Axes]]) -> onnx.ModelProto:
    """An axis is a size, or a name or None if it is free."""
    names: dict[int, str] = {id(node): name for name, (node, _) in outputs.items()} | {id(image): "image"}
    model = helper.make_model(
        helper.make_graph([], "unetkit", [_port("image", input_axes)], []),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="unetkit",
    )
    model.graph.output.extend(_port(name, axes) for name, (_, axes) in outputs.items())
    for node in in_order(*(node for node, _ in outputs.values())):
        if node is image:
            continue
        for each in node.inputs:
            if isinstance(each, np.ndarray) and id(each) not in names:
                names[id(each)] = f"constant_{len(names)}"
                model.graph.initializer.append(numpy_helper.from_array(each, names[id(each)]))
        name = names.setdefault(id(node), f"{node.layer or node.op}_{len(names)}")
        inputs = ["" if each is None else names[id(each)] for each in node.inputs]
        model.graph.node.append(helper.make_node(node.op, inputs, [name], name, **node.attributes))
    return model


def _port(name: str, axes: Axes) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, axes)
