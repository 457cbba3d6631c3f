"""The optimisers of a plan, and the schedule that they follow."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from unetkit.config.plan import Optimiser
from unetkit.networks.base import Network
from unetkit.training.step.replicas import Map

# Coefficients of the quintic that drives singular values towards 1 (Jordan et al. 2024).
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_FEWEST_CHANNELS = 8


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each kernel's update made orthogonal. torch's own takes matrices only."""

    def __init__(self, kernels: Iterable[Tensor], settings: Optimiser, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": settings.muon_rate})
        self._settings = settings
        self.map: Map = map  # the kernels are independent, so threads can share them
        self._dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32

    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        kernels = [kernel for kernel in self.param_groups[0]["params"] if kernel.grad is not None]
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["velocity"] = torch.zeros_like(kernel)
        list(self.map(self._update, sorted(kernels, key=Tensor.numel, reverse=True)))

    @torch.no_grad()
    def _update(self, kernel: Tensor) -> None:
        assert kernel.grad is not None
        rate, momentum = self.param_groups[0]["lr"], self._settings.momentum
        velocity = self.state[kernel]["velocity"].mul_(momentum).add_(kernel.grad)
        # Channels go last, as they lie in memory.
        update = kernel.grad.add(velocity, alpha=momentum).movedim(1, -1)
        matrix = orthogonalised(update.reshape(len(update), -1).to(self._dtype))
        if self._settings.weight_decay:
            kernel.mul_(1 - rate * self._settings.weight_decay)
        kernel.add_(matrix.reshape(update.shape).movedim(-1, 1), alpha=-rate)


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def make_optimisers(network: Network, settings: Optimiser, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    parts = {name: set(nn.ModuleList(modules).parameters()) for name, modules in network.parts().items()}
    slow = parts["encoder"] if network.spec.encoder and settings.encoder_rate else set()
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    hidden = [
        p for p in trainable if settings.kind == "muon" and _is_hidden(p) and p not in slow | parts["heads"]
    ]
    rest = set(trainable) - set(hidden)
    groups = [
        {
            "params": [p for p in trainable if p in rest and (p in slow, p.ndim > 1) == (is_slow, is_kernel)],
            "lr": settings.encoder_rate if is_slow else settings.rate,
            "weight_decay": settings.weight_decay * is_kernel,
        }
        for is_slow in (False, True)
        for is_kernel in (False, True)
    ]
    groups = [group for group in groups if group["params"]]
    if settings.kind == "sgd":
        sgd = torch.optim.SGD(groups, momentum=settings.momentum, fused=dtype == torch.float16)
        for parameter in trainable if dtype == torch.float16 and settings.momentum else ():
            # After an overflow in its first step, the fused kernel would keep a buffer that it never filled.
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return [sgd]
    if settings.kind == "adam":
        return [torch.optim.Adam(groups, betas=(settings.momentum, 0.999), fused=True)]
    adam = torch.optim.AdamW(groups, betas=(settings.momentum, 0.99), fused=True)
    return [adam, Muon(hidden, settings, dtype)] if hidden else [adam]


def rate_factor(progress: float, warm_up: float) -> float:
    """Return the factor of the learning rate. It rises over the warm-up, and then falls linearly to zero."""
    return min((progress + 1e-3) / (warm_up + 1e-3), 1.0) * max(1 - progress, 0.0)


def _is_hidden(parameter: Tensor) -> bool:
    return parameter.ndim > 2 and min(parameter.shape[:2]) >= _FEWEST_CHANNELS
