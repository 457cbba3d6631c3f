"""Reading a graph from ONNX, and writing it as ONNX."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unetkit.runtime.graph import ConversionError
from unetkit.runtime.graph.nodes import OPSET, RESULT, Node, in_order

Axes = Sequence[int | str | None]
"""For each axis of a tensor: its size, or else a name or None if the size is free."""

_IR_VERSION = 8  # the oldest that has the opset, so that older runtimes open the file
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def from_onnx(
    graph: onnx.GraphProto, image: Node, weights: Mapping[str, np.ndarray], layer_prefix: str
) -> Node:
    """Return the output of an exported graph. Its first input becomes `image`, and the others `weights`."""
    values: dict[str, Any] = {**weights, "": None, graph.input[0].name: image}
    layers = {name: name.removeprefix(layer_prefix).removesuffix(".weight") for name in weights}
    shapes = {each.name: each.type.tensor_type.shape.dim for each in graph.value_info}
    for proto in graph.node:
        if any(each.type == onnx.AttributeProto.GRAPH for each in proto.attribute):
            raise ConversionError("it branches or loops while it runs")
        inputs, first = tuple(values[name] for name in proto.input), proto.output[0]
        attributes = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
        if proto.op_type == "Constant":
            values[first] = numpy_helper.to_array(attributes["value"])
        elif proto.op_type == "Transpose" and proto.input[0] in weights:  # the weights of a linear layer
            values[first], layers[first] = inputs[0].transpose(attributes["perm"]), layers[proto.input[0]]
        elif proto.op_type == "Concat" and all(np.ndim(each) == 1 for each in inputs):  # factors of a Resize
            values[first] = np.concatenate(inputs)
        else:
            shape = shapes.get(first, ())
            layer = layers.get(proto.input[1], "") if proto.op_type in _LAYERS else ""
            node = Node(proto.op_type, inputs, attributes, shape[1].dim_value if len(shape) > 1 else 0, layer)
            if len(proto.output) == 1:
                values[first] = node
                continue
            node = replace(node, results=len(proto.output))
            values |= {name: Node(RESULT, (node,), {"index": i}) for i, name in enumerate(proto.output)}
    return values[graph.output[0].name]


def to_onnx(image: Node, input_axes: Axes, outputs: Mapping[str, tuple[Node, Axes]]) -> onnx.ModelProto:
    """Return a model with one input, named "image", and the named `outputs`."""
    names: dict[int, str] = {id(node): name for name, (node, _) in outputs.items()} | {id(image): "image"}
    model = helper.make_model(
        helper.make_graph([], "unetkit", [_port("image", input_axes)], []),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="unetkit",
    )
    model.graph.output.extend(_port(name, axes) for name, (_, axes) in outputs.items())
    for node in in_order(*(node for node, _ in outputs.values())):
        if node.op == RESULT:
            names[id(node)] = f"{names[id(node.source)]}_{node.attributes['index']}"
        if node is image or node.op == RESULT:
            continue
        for each in node.inputs:
            if isinstance(each, np.ndarray) and id(each) not in names:
                names[id(each)] = f"constant_{len(names)}"
                model.graph.initializer.append(numpy_helper.from_array(each, names[id(each)]))
        name = names.setdefault(id(node), f"{node.layer or node.op}_{len(names)}")
        inputs = ["" if each is None else names[id(each)] for each in node.inputs]
        results = [name] if node.results == 1 else [f"{name}_{index}" for index in range(node.results)]
        model.graph.node.append(helper.make_node(node.op, inputs, results, name, **node.attributes))
    return model


def _port(name: str, axes: Axes) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, axes)
