"""The state of a run, and the checkpoint from which it can resume."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel, Field

from unetkit.config.migrations import FORMAT, migrate
from unetkit.config.plan import Plan
from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding, option
from unetkit.planning.time_budget import TimeBudget
from unetkit.runtime.torch_runtime import weights_of
from unetkit.settings import Settings
from unetkit.training.step.supervised import SupervisedStep
from unetkit.util.tensor_file import UNREADABLE, Weights, in_number_order, numbered, read_groups, write_groups


class TrainOptions(Settings):
    """The options that the user gave. None stands for an option that was left out."""

    model: str | None = None
    preset: str | None = None
    seed: int | None = None
    folds: int | None = None
    config: dict[str, Any] | None = None


class LogRow(Settings):
    """One row of the training log."""

    fold: int
    step: int  # over all folds
    seconds: float
    loss: float
    validation_dice: float | None  # on fixed patches of the validation cases


class Position(BaseModel):
    """How far the current fold has come."""

    step: int = 0
    progress: float = 0.0
    best_dice: float = -1.0


class State(BaseModel):
    """What a run was asked to do and how far it has come. A finished run keeps it as run.json."""

    format: int = FORMAT
    options: TrainOptions
    budget: TimeBudget
    plan: Plan
    data_digest: str
    # Runs of formats 1 and 2 did not store these three.
    label_kind: str | None = None
    class_names: tuple[str, ...] | None = None
    init_digest: str | None = None
    inherited: tuple[str, ...] = ()  # content hashes of the cases that the `init` model learned from
    seconds: float = 0.0
    steps: int = 0  # over all folds
    most_ranks: int = 1
    position: Position = Field(default_factory=Position)
    log: list[LogRow] = Field(default_factory=list)
    # The names of each fold's training and validation cases. A resumed run reads them from its split.json.
    stored_split: list[tuple[list[str], list[str]]] = Field(default_factory=list, exclude=True)

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        """Return the state that JSON of any format holds. Damaged text raises one of `UNREADABLE`."""
        return cls.model_validate(migrate("checkpoint", json.loads(text)))


@dataclass
class Checkpoint:
    """A run's state, with the weights that it needs to go on."""

    state: State
    members: list[Weights] = field(default_factory=list)  # the networks of the finished folds
    current: Weights = field(default_factory=dict)  # the networks and optimisers of the current fold
    best: Weights = field(default_factory=dict)  # the current fold's best network, if the plan keeps that

    def write(self, path: Path) -> None:
        groups = {"recipe": self.current, "best": self.best, **numbered(self.members)}
        write_groups(path, groups, "state", self.state.model_dump_json())

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            groups, text = read_groups(path, "state")
            current, best = groups.pop("recipe", {}), groups.pop("best", {})
            with naming(path):
                return cls(State.parse(text), in_number_order(groups), current, best)
        except UNREADABLE as error:
            raise damaged(path) from error


def damaged(path: Path) -> UnetkitError:
    """Return the error for a file of a run that cannot be read."""
    return UnetkitError(
        Finding(
            "damaged_run",
            f"{path} is damaged, so this run cannot resume.",
            f"Restore the file, or give {option('out')} a new folder.",
            [path],
        )
    )


def snapshot(step: SupervisedStep) -> Weights:
    """Return the weights of the step's networks and the moments of its optimisers."""
    tensors = dict(step.modules.state_dict())
    for number, optimiser in enumerate(step.optimisers):
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= {json.dumps([number, index, key]): v for key, v in moments.items() if v is not None}
    return weights_of(tensors)


def restore(step: SupervisedStep, saved: Weights) -> None:
    """Load what `snapshot` returned into the step's networks and optimisers."""
    tensors = {name: torch.tensor(array) for name, array in saved.items()}
    step.modules.load_state_dict({name: tensors.pop(name) for name in step.modules.state_dict()})
    states: list[dict[int, dict[str, torch.Tensor]]] = [{} for _ in step.optimisers]
    for name, tensor in tensors.items():
        number, index, key = json.loads(name)
        parameter = [p for group in step.optimisers[number].param_groups for p in group["params"]][index]
        # Fused optimisers read a parameter and its moments side by side, so their layouts must agree.
        moment = torch.empty_like(parameter).copy_(tensor) if tensor.shape == parameter.shape else tensor
        states[number].setdefault(index, {})[key] = moment
    for optimiser, state in zip(step.optimisers, states, strict=True):
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
