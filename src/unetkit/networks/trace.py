"""A dry run that lists a network's operations, timm's included. Cost, halo and folding are read from it.

No value is computed, so a run takes a fraction of a second and next to no memory.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unetkit.networks.enlarged import use_plain_form
from unetkit.networks.spec import NetworkSpec


@dataclass(frozen=True)
class Call:
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Tensor]  # the arguments that derive from the image
    output: Tensor

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


@dataclass(frozen=True)
class Trace:
    network: Any  # a `Network`, whose module imports this one
    image: Tensor
    calls: list[Call]
    logits: Tensor


class _Recorder(TorchFunctionMode):
    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.derived = {id(image)}  # the calls keep these tensors alive, so no id is used twice

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        args = tuple(each.copy() if type(each) is list else each for each in args)  # DenseNet adds to its own
        inputs = [x for x in _tensors([args, list(kwargs.values())]) if id(x) in self.derived]
        for output in _tensors(result) if inputs else ():
            self.derived.add(id(output))
            self.calls.append(Call(func.__name__, args, kwargs, inputs, output))
        return result


class _NoInitialisation(TorchFunctionMode):
    """Draws no weights. On the meta device, PyTorch 2.6 would import sympy to draw them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def elements(x: Tensor) -> int:
    """Return the number of elements that a tensor of a trace has for one image."""
    return x.numel() or math.prod(x.shape[1:])


def trace(spec: NetworkSpec, size: Sequence[int], plain_form: bool = False) -> Trace:
    """List the operations of a prediction for an input of `size`, which is rounded up to a valid one."""
    # An empty batch is the quickest. But attention folds its windows into the batch, and some layers
    # cannot reshape an empty one. Those get one image on the meta device, which is slow to import.
    if not spec.encoder_size:
        with suppress(RuntimeError):
            return _traced(_with_untouched_weights(_on_meta_device(spec)), 0, size, plain_form)
    return _traced(_on_meta_device(spec), 1, size, plain_form)


def _traced(network: Any, batch: int, size: Sequence[int], plain_form: bool) -> Trace:
    if plain_form:
        use_plain_form(network)
    with torch.device("meta" if batch else "cpu"):
        image = torch.empty(batch, network.spec.in_channels, *network.valid_input(size))
        with torch.no_grad(), torch.autocast("cpu", enabled=False), _Recorder(image) as recorder:
            logits = network(image)
    return Trace(network, image, recorder.calls, logits)


def _on_meta_device(spec: NetworkSpec) -> nn.Module:
    with torch.device("meta"), _NoInitialisation():
        return spec.network_class()(spec).to("meta").eval()


def _with_untouched_weights(network: nn.Module) -> nn.Module:
    # Pages that are never touched are never mapped. Module.to_empty would import sympy, half a second.
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(torch.empty(parameter.shape, device="cpu")))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.zeros(buffer.shape, dtype=buffer.dtype, device="cpu"))
    return network
