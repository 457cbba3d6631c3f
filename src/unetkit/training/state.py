"""Where a run stands, and the checkpoint that lets it go on from there."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, Field

from unetkit.config.plan import Plan
from unetkit.errors import UnetkitError
from unetkit.planning.time_budget import TimeBudget
from unetkit.runtime.torch_runtime import weights_of
from unetkit.settings import Settings
from unetkit.training.steps import SupervisedStep
from unetkit.util.tensor_file import UNREADABLE, Weights, in_number_order, numbered, read_groups, write_groups


class TrainOptions(Settings):
    """What the user asked for. None stands for an option that was left out."""

    model: str | None = None
    preset: str | None = None
    seed: int | None = None
    folds: int | None = None
    config: dict[str, Any] | None = None


class LogRow(Settings):
    fold: int
    step: int  # over all folds
    seconds: float
    loss: float
    validation_dice: float | None  # on fixed patches of the validation cases


class Position(BaseModel):
    """Within one fold."""

    step: int = 0
    progress: float = 0.0
    best_dice: float = -1.0


class State(BaseModel):
    format: Literal[1, 2] = 2
    order: TrainOptions
    budget: TimeBudget
    plan: Plan
    data_digest: str
    inherited: tuple[str, ...] = ()  # content hashes that an --init model learned from
    seconds: float = 0.0
    steps: int = 0  # over all folds
    most_ranks: int = 1
    position: Position = Field(default_factory=Position)
    log: list[LogRow] = Field(default_factory=list)


@dataclass
class Checkpoint:
    state: State
    members: list[Weights] = field(default_factory=list)  # of the finished folds
    recipe: Weights = field(default_factory=dict)  # of the fold under way
    best: Weights = field(default_factory=dict)

    def write(self, path: Path) -> None:
        groups = {"recipe": self.recipe, "best": self.best, **numbered(self.members)}
        write_groups(path, groups, "state", self.state.model_dump_json())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            groups, text = read_groups(path, "state")
            recipe, best = groups.pop("recipe", {}), groups.pop("best", {})
            return cls(State.model_validate_json(text), in_number_order(groups), recipe, best)
        except UNREADABLE as error:
            raise UnetkitError(
                f"{path} is damaged, or comes from a newer unetkit. Upgrade, or delete it to start afresh."
            ) from error


def snapshot(recipe: SupervisedStep) -> Weights:
    """The networks' weights and the optimisers' moments."""
    tensors = dict(recipe.modules.state_dict())
    for number, optimiser in enumerate(recipe.optimisers):
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= {json.dumps([number, index, key]): v for key, v in moments.items() if v is not None}
    return weights_of(tensors)


def restore(recipe: SupervisedStep, saved: Weights) -> None:
    tensors = {name: torch.tensor(array) for name, array in saved.items()}
    recipe.modules.load_state_dict({name: tensors.pop(name) for name in recipe.modules.state_dict()})
    states: list[dict[int, dict[str, torch.Tensor]]] = [{} for _ in recipe.optimisers]
    for name, tensor in tensors.items():
        number, index, key = json.loads(name)
        parameter = [p for group in recipe.optimisers[number].param_groups for p in group["params"]][index]
        # Fused optimisers walk a parameter and its moments side by side, so their layouts must agree.
        moment = torch.empty_like(parameter).copy_(tensor) if tensor.shape == parameter.shape else tensor
        states[number].setdefault(index, {})[key] = moment
    for optimiser, state in zip(recipe.optimisers, states, strict=True):
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
