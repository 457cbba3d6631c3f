"""Converting a network to a graph with `torch.onnx.export`."""

import io
import threading
import warnings

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from unetkit.networks.base import Network, probabilities
from unetkit.networks.fold import fold_batch_norm
from unetkit.networks.spec import NetworkSpec
from unetkit.runtime.graph import ConversionError
from unetkit.runtime.graph.nodes import OPSET, Node
from unetkit.runtime.graph.onnx_file import from_onnx

_KEPT_GRAPHS = 8
# The exporter has global state, so threads take turns.
_exporting = threading.Lock()
# These graphs hold no weights, so the members of an ensemble and the candidates of `optimize` share one.
_graphs: dict[tuple[NetworkSpec, bool, bool], onnx.GraphProto] = {}


class _Probabilities(nn.Module):
    def __init__(self, network: Network, softmax: bool, pads: bool) -> None:
        super().__init__()
        self.network, self.softmax, self.pads = network, softmax, pads

    def forward(self, images: Tensor) -> Tensor:
        return probabilities(self.network(images) if self.pads else self.network.logits(images), self.softmax)


def network_graph(network: Network, images: Node, softmax: bool, pads: bool = False) -> Node:
    """Return the graph that gives the foreground probabilities of `images`, for any batch.

    It takes the sizes of `network.valid_input`, or any size if it `pads`, which is slower.
    Raises `ConversionError` if the exporter cannot convert the network.
    """
    module = _Probabilities(fold_batch_norm(network), softmax, pads).eval()
    key = (network.spec, softmax, pads)
    with _exporting:
        if key not in _graphs:
            if len(_graphs) >= _KEPT_GRAPHS:
                del _graphs[next(iter(_graphs))]
            _graphs[key] = _graph_for_any_size(module, network.spec)
        graph = _graphs[key]
    weights = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    return from_onnx(graph, images, weights, layer_prefix="network.")


def _graph_for_any_size(module: nn.Module, spec: NetworkSpec) -> onnx.GraphProto:
    """The tracer warns where Python code reads a size. A second trace then shows whether that mattered."""
    graph, read_a_size = _exported(module, spec, batch=1, strides=(1, 1, 1))
    if read_a_size and _operations(graph) != _operations(_exported(module, spec, 2, (1, 2, 1))[0]):
        raise ConversionError("its operations depend on the size of the input")
    return graph


def _exported(
    module: nn.Module, spec: NetworkSpec, batch: int, strides: tuple[int, ...]
) -> tuple[onnx.GraphProto, bool]:
    dims, file = spec.spatial_dims, io.BytesIO()
    size = spec.valid_input(np.multiply(spec.stride, strides[-dims:]).tolist())
    try:
        with warnings.catch_warnings(record=True) as raised, torch.no_grad():
            warnings.simplefilter("always")
            # The exporter that is built on `torch.export` would take three times as long.
            torch.onnx.export(
                module,
                (torch.zeros(batch, spec.in_channels, *size, device="cpu"),),
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                export_params=False,  # the weights become inputs that keep their names
                do_constant_folding=False,
                input_names=["images"],
                dynamic_axes={"images": {axis: f"axis_{axis}" for axis in (0, *range(2, dims + 2))}},
            )
    except Exception as error:  # an encoder's code can raise anything under the tracer
        cause = str(error).strip().partition("\n")[0][:200]
        raise ConversionError(f"PyTorch cannot export it to ONNX ({cause})") from error
    model = onnx.shape_inference.infer_shapes(file.getvalue())
    return model.graph, any(issubclass(each.category, torch.jit.TracerWarning) for each in raised)


def _operations(graph: onnx.GraphProto) -> list[tuple[str, list[onnx.AttributeProto]]]:
    return [(node.op_type, list(node.attribute)) for node in graph.node]
