"""A dry run that lists a network's operations, timm's included. Cost, halo and folding are read from it.

The weights are never written to and the batch is empty, so a run takes milliseconds and next to no memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unetkit.networks.enlarged import use_plain_form
from unetkit.networks.spec import NetworkSpec

T = TypeVar("T")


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


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _skeleton(spec: NetworkSpec) -> nn.Module:
    with torch.device("meta"):
        network = spec.network_class()(spec)
    # Pages that are never touched are never mapped. Module.to_empty would import sympy, half a second.
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(torch.empty(parameter.shape, device="cpu")))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.zeros(buffer.shape, dtype=buffer.dtype, device="cpu"))
    return network.eval()


def trace(spec: NetworkSpec, size: Sequence[int], plain_form: bool = False) -> Trace:
    """Predict no images of `size`, rounded up to a legal one."""
    network = _skeleton(spec)
    if plain_form:
        use_plain_form(network)
    return Trace(network, *record(network, size, network))


def record(network: Any, size: Sequence[int], run: Callable[[Tensor], T]) -> tuple[Tensor, list[Call], T]:
    """The empty batch that `run` was given, what it did and what it returned."""
    image = torch.empty(0, network.spec.in_channels, *network.valid_input(size), device="cpu")
    with torch.no_grad(), torch.autocast("cpu", enabled=False), _Recorder(image) as recorder:
        result = run(image)
    return image, recorder.calls, result
