"""Random numbers for one training. PyTorch's own generator is shared by all threads of a process."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_TAKE_A_GENERATOR = {
    *(Tensor.uniform_, Tensor.normal_, Tensor.bernoulli_, Tensor.random_, Tensor.exponential_),
    *(torch.rand, torch.randn, torch.randint, torch.randperm, torch.normal, torch.bernoulli),
    *(nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_),
}
_DROPS_CHANNELS = {F.dropout: False, F.dropout1d: True, F.dropout2d: True, F.dropout3d: True}
_DROPOUT_LAYERS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)


def dropout_layers(network: nn.Module) -> list[nn.Module]:
    """Return the layers that draw random numbers while the network trains: dropout, and timm's drop path."""
    return [
        layer
        for layer in network.modules()
        if (layer.p if isinstance(layer, _DROPOUT_LAYERS) else getattr(layer, "drop_prob", 0))
    ]


class RandomState(TorchFunctionMode):
    """Inside its `with` block, this thread's weight initialisation and dropout use private generators.

    >>> with RandomState(seed=0):
    ...     layer = nn.Conv2d(1, 8, 3)  # the same weights each time, whatever other threads do
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def seed(self, seed: int) -> None:
        """Start again from `seed`, on every device."""
        self._seed = seed
        for generator in self._generators.values():
            generator.manual_seed(seed)

    def serve_dropout(self, network: nn.Module) -> None:
        """Let the dropout and drop-path layers of `network` use this state, also outside a `with` block.

        This costs less than a block around the whole forward pass, which would see every operation.
        """
        for layer in dropout_layers(network):
            layer.forward = partial(self._inside, layer.forward)

    def __deepcopy__(self, memo: object) -> "RandomState":
        """A copy of a network goes on drawing from the same state."""
        return self

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _DROPS_CHANNELS and kwargs["training"] and 0 < kwargs["p"] < 1:
            return self._dropout(args[0], kwargs["p"], _DROPS_CHANNELS[function])
        if function in _TAKE_A_GENERATOR and kwargs.get("generator") is None:
            tensor = next((each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)), None)
            device = kwargs.get("device") or torch.get_default_device() if tensor is None else tensor.device
            kwargs = kwargs | {"generator": self._generator(torch.device(device))}
        return function(*args, **kwargs)

    def _inside(self, forward: Callable[..., Tensor], *arguments: Any) -> Tensor:
        with self:
            return forward(*arguments)

    def _dropout(self, x: Tensor, probability: float, drops_channels: bool) -> Tensor:
        """PyTorch's dropout takes no generator."""
        kept = x.new_empty((*x.shape[:2], *[1] * (x.ndim - 2))) if drops_channels else torch.empty_like(x)
        kept.bernoulli_(1 - probability, generator=self._generator(x.device))
        return x * kept.div_(1 - probability)

    def _generator(self, device: torch.device) -> torch.Generator | None:
        if device.type != "meta" and device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators.get(device)
