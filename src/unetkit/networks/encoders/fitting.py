"""Completing a network's settings from its encoder's record, and trying the encoder before it is trained."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from unetkit.errors import UnetkitError
from unetkit.networks.download import licence
from unetkit.networks.encoders.record import encoder_record, unusable_encoder
from unetkit.networks.methods import ARCHITECTURES
from unetkit.networks.spec import NetworkSpec
from unetkit.networks.trace import trace

_ATTENTION = {"scaled_dot_product_attention", "matmul", "__matmul__", "bmm", "einsum"}


def with_encoder_settings(spec: NetworkSpec, patch: Sequence[int], pretrained: bool) -> NetworkSpec:
    """Return the spec with its encoder's input size and, if `pretrained`, its normalisation and licence.

    An `encoder_size` that is set already is kept. An encoder that cannot run raises `UnetkitError`.
    """
    changes: dict[str, Any] = dict.fromkeys(
        ("encoder_size", "encoder_mean", "encoder_std", "encoder_licence")
    )
    if spec.encoder and pretrained:
        changes["encoder_licence"] = licence(spec.encoder)
    if spec.encoder and ARCHITECTURES[spec.architecture].encoders == "timm":
        record = encoder_record(spec.encoder)
        if pretrained:
            changes |= {"encoder_mean": record.mean, "encoder_std": record.std}
        changes["encoder_size"] = _input_size(spec.encoder, spec.levels, spec.encoder_size, tuple(patch))
    return spec.replace(**changes)


@lru_cache(maxsize=32)
def _input_size(
    name: str, levels: int, given: tuple[int, ...] | None, patch: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Return None if the encoder is convolutional and takes any size, and else the first size that works.

    Attention is bound to one size even where it could run at others. Its graph then needs no free sizes
    inside, so that every such encoder compiles and exports.
    """
    record, stride = encoder_record(name), 2 ** (levels - 1)
    small = NetworkSpec.checked(
        in_channels=3, out_channels=1, widths=(4,) * levels, strides=((2, 2),) * (levels - 1), encoder=name
    )
    if not (given or record.has_fixed_size or record.has_one_scale) and _takes_any_size(small):
        return None
    sizes = [_rounded_up(patch, 32), _rounded_up([max(patch)] * 2, 64), _rounded_up(record.native_size, 32)]
    if record.has_fixed_size and not record.family.resizable:
        sizes = [_rounded_up(record.native_size, stride)]
    for size in [given] if given else sizes:
        try:
            trace(small.replace(encoder_size=size), size)
        except Exception as error:  # each of timm's models has its own checks
            cause = error
        else:
            return size
    if isinstance(cause, UnetkitError):
        raise cause
    raise unusable_encoder(name, f"it does not run at {size[0]}×{size[1]} pixels ({cause})") from cause


def _takes_any_size(spec: NetworkSpec) -> bool:
    stride = spec.stride[0]
    try:
        traces = [trace(spec, size) for size in ((stride, stride), (3 * stride, 2 * stride))]
    except Exception:  # the trial at one size will give the cause, if it fails too
        return False
    return not any(call.name in _ATTENTION for call in traces[0].calls)


def _rounded_up(size: Sequence[int], step: int) -> tuple[int, ...]:
    return tuple(math.ceil(side / step) * step for side in size)
