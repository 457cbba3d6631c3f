"""What a network costs, found without running it on data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from unetkit.networks.spec import NetworkSpec
from unetkit.networks.trace import Call, trace


@dataclass(frozen=True)
class Cost:
    parameters: int
    flops: int  # of one prediction; a multiply-add counts as two
    activations: int  # elements written by it; views and in-place operations write none


def cost(spec: NetworkSpec, patch: Sequence[int]) -> Cost:
    """For one input of size `patch`."""
    found = trace(spec, patch)
    return Cost(
        parameters=sum(parameter.numel() for parameter in found.network.parameters()),
        flops=2 * sum(map(_multiply_adds, found.calls)),
        activations=sum(_elements(call.output) for call in found.calls if _allocates(call)),
    )


def _elements(x: Tensor) -> int:
    return math.prod(x.shape[1:])


def _allocates(call: Call) -> bool:
    storage = call.output.untyped_storage()
    return call.output.is_floating_point() and all(x.untyped_storage() is not storage for x in call.inputs)


def _multiply_adds(call: Call) -> int:
    if call.name in ("conv2d", "conv3d", "linear"):
        return _elements(call.output) * _elements(call.argument(1, "weight"))
    if call.name in ("conv_transpose2d", "conv_transpose3d"):
        return _elements(call.inputs[0]) * _elements(call.argument(1, "weight"))
    if call.name in ("matmul", "__matmul__"):
        return _elements(call.output) * call.args[0].shape[-1]
    return 0
