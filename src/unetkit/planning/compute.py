"""How much computing a budget buys, counted in seconds of the reference machine (see `util.hardware`)."""

from dataclasses import dataclass
from typing import Self

from unetkit.networks.cost import Cost
from unetkit.planning.time_budget import TimeBudget
from unetkit.util.hardware import Machine

_BASE_SECONDS = 60.0
_BASE_STEP_SECONDS = 0.06
# Fitted to training steps of the reference machine.
_FLOPS_PER_SECOND = 230e9
_ACTIVATIONS_PER_SECOND = 1100e6
_PARAMETERS_PER_SECOND = 250e6
_OVERHEAD_SECONDS = 0.01
_AMPLE_MINUTES = 100.0
_MOST_MINUTES = 20_000.0


@dataclass(frozen=True)
class ComputeBudget:
    compute_minutes: float  # 1 for a minute on the reference machine
    description: str
    ranks: int = 1  # that share each step

    @classmethod
    def of(cls, budget: TimeBudget, machine: Machine, folds: int = 1, ranks: int = 1) -> Self:
        if budget.steps:
            # The inverse of `step_seconds`: a longer run takes both more steps and larger ones.
            steps = budget.steps / folds
            return cls._bounded((steps * _BASE_STEP_SECONDS / _BASE_SECONDS) ** 2, f"{steps:.0f} steps")
        assert budget.seconds
        seconds = budget.seconds / folds
        where = f"{ranks} ranks of {machine}" if ranks > 1 else machine
        return cls._bounded(
            seconds * ranks * machine.speed() / _BASE_SECONDS, f"{seconds:.0f} s on {where}", ranks
        )

    @classmethod
    def _bounded(cls, compute_minutes: float, description: str, ranks: int = 1) -> Self:
        return cls(min(max(compute_minutes, 0.5), _MOST_MINUTES), description, ranks)

    @property
    def is_ample(self) -> bool:
        """Whether there is time for a network like nnU-Net's."""
        return self.compute_minutes >= _AMPLE_MINUTES

    @property
    def step_seconds(self) -> float:
        return _BASE_STEP_SECONDS * self.compute_minutes**0.5 / self.ranks


def step_seconds(cost: Cost, batch: int) -> float:
    per_patch = cost.flops / _FLOPS_PER_SECOND + cost.activations / _ACTIVATIONS_PER_SECOND
    return batch * per_patch + cost.parameters / _PARAMETERS_PER_SECOND + _OVERHEAD_SECONDS


def step_bytes(cost: Cost, batch: int, machine: Machine) -> int:
    """Return the memory of a step: activations, weights, their gradients and two optimiser moments."""
    return int(1.5 * batch * cost.activations * machine.dtype.itemsize + 16 * cost.parameters)
