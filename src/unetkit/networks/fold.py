"""Batch norm is a fixed scale and shift at prediction time, so the convolution before it can do its work."""

import copy
from collections import Counter
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from unetkit.networks.base import Network
from unetkit.networks.blocks import CONVOLUTIONS
from unetkit.networks.spec import NetworkSpec
from unetkit.networks.trace import trace

_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


@torch.no_grad()
def fold_batch_norm(network: Network) -> Network:
    """Return a faster copy of `network` for prediction only, on the same device: `fold_batch_norm(net)`."""
    folded = copy.deepcopy(network).eval()
    has_batch_norm = any(isinstance(layer, _NORMS) for layer in folded.modules())
    for conv_name, norm_name in _foldable(network.spec) if has_batch_norm else ():
        norm = folded.get_submodule(norm_name)
        if isinstance(norm, _NORMS):  # not if it was folded before
            _absorb(folded.get_submodule(conv_name), norm)
            folded.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))  # timm's hold their ReLU
    return folded.eval().requires_grad_(False)


@lru_cache(maxsize=8)
def _foldable(spec: NetworkSpec) -> list[tuple[str, str]]:
    """Return the names of each convolution and the batch norm that alone reads it."""
    found = trace(spec, spec.stride, plain_form=True)
    # Keyed by weight, which leaves out convolutions that transform theirs before use.
    owners = {
        id(layer.weight): name
        for name, layer in found.network.named_modules()
        if isinstance(layer, (*CONVOLUTIONS, *_NORMS))
    }
    readers = Counter(id(x) for call in found.calls for x in call.inputs)
    convolved = {id(c.output): owners.get(id(c.args[1])) for c in found.calls if c.name.startswith("conv")}
    pairs = []
    for call in found.calls:
        if call.name == "batch_norm" and readers[source := id(call.inputs[0])] == 1:
            conv_name, norm_name = convolved.get(source), owners.get(id(call.argument(3, "weight")))
            if conv_name and norm_name:
                pairs.append((conv_name, norm_name))
    return pairs


def _absorb(conv: Any, norm: Any) -> None:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    conv.weight.movedim(1 if conv.transposed else 0, -1).mul_(scale)
    bias = 0 if conv.bias is None else conv.bias
    conv.bias = nn.Parameter((bias - norm.running_mean) * scale + norm.bias)
