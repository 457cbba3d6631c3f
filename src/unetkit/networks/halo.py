"""How far the edge of a tile reaches into its prediction.

It follows, through every operation, the span of each map that is the same as in a pass over the whole image.
"""

import math
from functools import lru_cache
from typing import Any

from unetkit.networks.spec import NetworkSpec
from unetkit.networks.trace import Call, trace

Span = tuple[int, int]  # first and last pixel along one axis

# Operations that never mix pixels. Any that is not known here is taken to mix them all.
_POINTWISE = {
    *("add", "sub", "mul", "div", "neg", "to", "float", "contiguous", "clone", "cat", "getitem"),
    *("relu", "relu6", "leaky_relu", "prelu", "silu", "gelu", "mish", "sigmoid", "hardswish", "hardtanh"),
    *("batch_norm", "dropout", "dropout2d", "dropout3d", "stack", "log_sigmoid", "log_softmax", "logsumexp"),
}


@lru_cache(maxsize=32)
def halo(spec: NetworkSpec) -> tuple[int, ...] | None:
    """Return the context that a tile needs on each side of each axis, or None if no context is enough."""
    if spec.encoder_size:
        return None
    if spec.padding == "valid":
        return None if spec.norm == "instance" else (0,) * spec.spatial_dims
    found = trace(spec, spec.stride, plain_form=True)
    reach = []
    for axis, stride in zip(range(-spec.spatial_dims, 0), spec.stride, strict=True):
        last = found.image.shape[axis] - 1
        spans = {id(found.image): (0, last)}
        for call in found.calls:
            firsts, lasts = zip(*(spans[id(x)] for x in call.inputs), strict=True)
            span = _through(call, axis, max(firsts), min(lasts))
            if span is None:
                return None
            spans[id(call.output)] = span
        start, end = spans[id(found.logits)]
        reach.append(math.ceil(max(start, last - end) / stride) * stride)
    return tuple(reach)


def _through(call: Call, axis: int, first: int, last: int) -> Span | None:
    def along(value: Any) -> int:
        return value if isinstance(value, int) else value[axis]

    def window(size: int, stride: Any, padding: Any) -> Span:
        step, pad = along(stride), along(padding)
        return math.ceil((first + pad) / step), (last + pad - size + 1) // step

    name = call.name.strip("_")
    if name in _POINTWISE:
        return (first, last) if call.output.shape[axis] == call.inputs[0].shape[axis] else None
    if name in ("conv2d", "conv3d") and not isinstance(call.argument(4, "padding"), str):
        size = (call.args[1].shape[axis] - 1) * along(call.argument(5, "dilation", 1)) + 1
        return window(size, call.argument(3, "stride", 1), call.argument(4, "padding", 0))
    if name.startswith(("max_pool", "avg_pool")):
        kernel = call.argument(1, "kernel_size")
        return window(along(kernel), call.argument(2, "stride") or kernel, call.argument(3, "padding", 0))
    if name == "pad":
        before = [*call.argument(1, "pad"), 0, 0, 0, 0][-2 * axis - 2]
        return first + before, last + before
    if name.startswith("conv_transpose") or name == "interpolate":
        factor = call.output.shape[axis] // call.inputs[0].shape[axis]
        blur = factor // 2 if name == "interpolate" else 0
        return first * factor + blur, (last + 1) * factor - 1 - blur
    return None
