"""The training step of every method that learns from its masks alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import Tensor, nn

from unetkit import losses
from unetkit.config.plan import Training
from unetkit.networks.base import Network, Outputs, probabilities
from unetkit.training.distributed import Ranks
from unetkit.training.precision import keep_small_maps_in_float32
from unetkit.training.sampling import Batch, Sampler
from unetkit.training.step.class_balance import ClassBalance
from unetkit.training.step.optimisers import Muon, make_optimisers, rate_factor
from unetkit.training.step.replicas import Map, replica, replica_threads
from unetkit.util.hardware import Machine
from unetkit.util.random_state import dropout_layers

_ALONE = Ranks()


class SupervisedStep:
    """Lowers the plan's loss on each head of the network."""

    def __init__(self, network: Network, settings: Training, machine: Machine, ranks: Ranks = _ALONE) -> None:
        self.machine = machine
        self.ranks = ranks
        self.settings = settings
        self._format = machine.memory_format(network.spec.spatial_dims)
        self.network = network.to(machine.device, memory_format=self._format)  # type: ignore[call-overload]
        self.modules = nn.ModuleDict({"network": network})
        if machine == Machine(torch.device("cpu"), torch.bfloat16):
            keep_small_maps_in_float32(network)
        for name, parameter in network.encoder.backbone.named_parameters():
            if any(fnmatchcase(name, pattern) for pattern in settings.frozen):
                parameter.requires_grad_(False)
        self.optimisers = make_optimisers(network, settings.optimiser, machine.dtype)
        self._network_optimisers = list(self.optimisers)
        self._scaler = torch.amp.GradScaler(machine.device.type, enabled=machine.dtype == torch.float16)
        terms = {
            term: weight for term, weight in settings.losses.items() if term != "classification" and weight
        }
        self._loss = losses.WeightedLoss(terms, network.spec.overlapping) if terms else None  # type: ignore[arg-type]
        self._trainable = {parameter for parameter in network.parameters() if parameter.requires_grad}
        spec = network.spec
        self._flow_planes = spec.spatial_dims * (settings.separation == "flow")
        classes = spec.out_channels - self._flow_planes - (spec.out_channels > 1 and not spec.overlapping)
        self._norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d)]
        self._balance = ClassBalance(classes).to(machine.device) if settings.weigh_rare_classes else None
        if self._balance:
            self.modules["balance"] = self._balance
        # Threads would draw dropout's random numbers in no fixed order.
        is_shared = (
            machine.device.type == "cpu"
            and ranks.count == 1
            and not (settings.adversarial or dropout_layers(network))
        )
        self._replica_count = min(settings.replicas, settings.batch) if is_shared else 1
        self._replicas: list[Network] = []
        self._map: Map = map
        self._learning: Sequence[str] = ()
        self._forward = network.outputs

    def schedule(self, progress: float, step: int) -> None:
        """Set the learning rates, and which parts learn."""
        factor = rate_factor(progress, self.settings.optimiser.warm_up)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * factor
        stages = (stage.parts for stage in self.settings.stages if progress < stage.until)
        learning = next(stages, ("encoder", "decoder", "heads"))
        if learning != self._learning or not self.network.training:
            self._let_learn(learning)
        if learning != self._learning:
            del self._forward  # the earlier wrapper must go before the next one hooks the same parameters
            self._learning, self._forward = learning, self.ranks.averaging(self.network, self.network.outputs)
            self._replicas = [replica(self.network) for _ in range(self._replica_count - 1)]
        # As the weights settle, a longer memory gives batch norm steadier statistics.
        # It never reaches back further than an eighth of the steps, or a short run would end with stale ones.
        for norm in self._norms:
            norm.momentum = max(0.1 * (1 - progress), 0.02, 8 / (step + 16))

    def _let_learn(self, learning: Sequence[str]) -> None:
        self.network.train()
        for name, modules in self.network.parts().items():
            for module in modules:
                if name not in learning:
                    module.eval()  # its BN statistics stay fixed too
                for parameter in module.parameters():
                    parameter.requires_grad_(name in learning and parameter in self._trainable)

    @contextmanager
    def threads(self) -> Iterator[None]:
        """Let each replica run on a thread of its own. The result is the same without this."""
        muons = [optimiser for optimiser in self.optimisers if isinstance(optimiser, Muon)]
        with replica_threads(self._replica_count) as threaded:
            try:
                self._map = threaded
                for muon in muons:
                    muon.map = threaded
                yield
            finally:
                self._map = map
                for muon in muons:
                    muon.map = map

    def learn(self, sampler: Sampler, rng: np.random.Generator) -> Tensor:
        """Draw a batch and take one step on it. Return the loss."""
        if not self._replicas:
            return self.step(sampler.draw(rng))
        networks = [self.network, *self._replicas]
        parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        generators = rng.spawn(len(networks))

        def one_part(index: int) -> tuple[Tensor, Tensor | None, Sequence[Tensor | None]]:
            size = len(range(index, sampler.batch, len(networks)))
            loss, counts = self._loss_and_counts(
                networks[index].outputs, sampler.draw(generators[index], size)
            )
            loss = loss * (size / sampler.batch)
            return loss.detach(), counts, torch.autograd.grad(loss, parameters, allow_unused=True)

        losses, counts, gradients = zip(*self._map(one_part, range(len(networks))), strict=True)
        for parameter, (first, *others) in zip(parameters, zip(*gradients, strict=True), strict=True):
            if first is not None:
                parameter.grad = _laid_out_like(sum(others, first), parameter)
        self._apply_gradients(self._network_optimisers)
        if self._balance:
            self._balance.update(torch.stack(counts).sum(0))
        return torch.stack(losses).sum()

    def step(self, batch: Batch) -> Tensor:
        """Take one step on a whole batch. Return the loss."""
        loss, counts = self._loss_and_counts(self._forward, batch)
        self._descend(loss, self._network_optimisers)
        self._scaler.update()
        if self._balance and counts is not None:
            self._balance.update(counts)
        return loss.detach()

    @torch.no_grad()
    def overlap(self, batch: Batch) -> Tensor:
        """Return the two terms of each target plane's Dice: twice the overlap, and the sum of the sizes."""
        with self.machine.autocast():
            logits = self.network.eval()(batch.images.contiguous(memory_format=self._format))
        predicted = (self._probabilities(logits, batch) > 0.5) * batch.valid
        wanted = (batch.targets > 0.5) * batch.valid
        axes = [0, *range(2, logits.ndim)]
        return torch.stack([2 * torch.minimum(predicted, wanted).sum(axes), (predicted + wanted).sum(axes)])

    def _loss_and_counts(
        self, forward: Callable[[Tensor], Outputs], batch: Batch
    ) -> tuple[Tensor, Tensor | None]:
        """Return the loss, and the counts that the class balance needs."""
        with self.machine.autocast():
            outputs = forward(batch.images.contiguous(memory_format=self._format))
        counts = None
        if self._balance:
            with torch.no_grad():
                # Every second voxel along each axis tells enough.
                some = (slice(None), slice(None), *[slice(None, None, 2)] * self.network.spec.spatial_dims)
                probabilities = self._probabilities(outputs.heads[-1][some], batch)
                counts = self._balance.count(probabilities, batch.targets[some], batch.valid[some])
                weights = self._balance.voxel_weights(batch.targets, self.network.spec.overlapping)
            batch = replace(batch, weights=weights if batch.weights is None else weights * batch.weights)
        if batch.flows is None:
            return self._total_loss(outputs, batch), counts
        heads, flows = zip(
            *(head.tensor_split([-self._flow_planes], 1) for head in outputs.heads), strict=True
        )
        inside = batch.targets[:, :1] * batch.valid
        loss = self._total_loss(outputs._replace(heads=list(heads)), batch)
        return sum((_flow_loss(each, batch.flows, inside) for each in flows), loss), counts

    def _total_loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        target = batch.targets
        if outputs.heads[-1].shape[1] > target.shape[1]:
            target = torch.cat([(1 - target.sum(1, keepdim=True)).clamp_(min=0), target], 1)
        total = target.new_zeros(())
        if self._loss:
            weights = self.settings.head_weights or (1.0,) * len(outputs.heads)
            for weight, logits in zip(weights, outputs.heads, strict=True):
                total = total + weight * self._loss(logits, target, batch.valid, batch.weights)
        if outputs.presence is not None:
            presence = losses.presence_loss(outputs.presence, batch.targets, batch.valid, overlapping=True)
            # An untrained classifier would gate the output at random, so it learns unless told otherwise.
            total = total + self.settings.losses.get("classification", 1.0) * presence
        return total

    def _probabilities(self, logits: Tensor, batch: Batch) -> Tensor:
        logits = logits[:, : logits.shape[1] - self._flow_planes].float()
        return probabilities(logits, softmax=logits.shape[1] > batch.targets.shape[1])

    def _descend(self, loss: Tensor, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        self._scaler.scale(loss).backward()
        self._apply_gradients(optimisers)

    def _apply_gradients(self, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        for optimiser in optimisers:
            if any(p.grad is not None for group in optimiser.param_groups for p in group["params"]):
                self._scaler.step(optimiser)
                optimiser.zero_grad()


def _laid_out_like(gradient: Tensor, parameter: Tensor) -> Tensor:
    """Fused optimisers walk a parameter and its gradient side by side, so their layouts must agree."""
    return (
        gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)
    )


def _flow_loss(logits: Tensor, flows: Tensor, inside: Tensor) -> Tensor:
    """Return the mean squared error of the flows inside the objects. A flow is 2 × sigmoid − 1."""
    errors = (logits.to(torch.float32, memory_format=torch.contiguous_format) / 2).tanh() - flows
    return (errors.square() * inside).sum() / inside.sum().clamp(min=1)
