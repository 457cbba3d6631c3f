"""What a network costs, found without running it on data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from unetkit.networks.spec import NetworkSpec
from unetkit.networks.trace import Call, elements, trace


@dataclass(frozen=True)
class Cost:
    parameters: int
    flops: int  # of one prediction; a multiply-add counts as two
    activations: int  # elements written by it; views and in-place operations write none


def cost(spec: NetworkSpec, patch: Sequence[int]) -> Cost:
    """Return the cost of predicting one input of size `patch`, such as `cost(net.spec, (256, 256))`."""
    return _cost(spec, tuple(patch))


@lru_cache(maxsize=32)
def _cost(spec: NetworkSpec, patch: tuple[int, ...]) -> Cost:
    found = trace(spec, patch)
    return Cost(
        parameters=sum(parameter.numel() for parameter in found.network.parameters()),
        flops=2 * sum(map(_multiply_adds, found.calls)),
        activations=sum(elements(call.output) for call in found.calls if _allocates(call)),
    )


def _allocates(call: Call) -> bool:
    storage = call.output.untyped_storage()
    return call.output.is_floating_point() and all(x.untyped_storage() is not storage for x in call.inputs)


def _multiply_adds(call: Call) -> int:
    if call.name in ("conv2d", "conv3d", "linear"):
        return elements(call.output) * math.prod(call.argument(1, "weight").shape[1:])
    if call.name in ("conv_transpose2d", "conv_transpose3d"):
        return elements(call.inputs[0]) * math.prod(call.argument(1, "weight").shape[1:])
    if call.name in ("matmul", "__matmul__", "bmm"):
        return elements(call.output) * call.args[0].shape[-1]
    if call.name == "scaled_dot_product_attention":
        query, keys = call.argument(0, "query"), call.argument(1, "key").shape[-2]
        return (elements(query) + elements(call.output)) * keys
    return 0
