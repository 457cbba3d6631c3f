"""One run from its checkpoint to its model: prepare the data, train each fold, validate."""

import logging
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from unetkit import networks, progress
from unetkit.analysis.scores import Scores
from unetkit.data.augment import Augmentation
from unetkit.data.cases import CaseInfo
from unetkit.data.domain import Domain
from unetkit.data.sampling import Sampler
from unetkit.data.shelf import Shelf
from unetkit.data.split import Split
from unetkit.data.store import Store
from unetkit.data.survey import Survey
from unetkit.data.targets import Targets
from unetkit.errors import UnetkitError
from unetkit.inference.model import Model
from unetkit.inference.model_file import Card
from unetkit.inference.tensor_file import Weights
from unetkit.inference.torch_runtime import weights_of
from unetkit.networks.base import Network
from unetkit.planning.budget import Clock
from unetkit.planning.host import host_memory_bytes
from unetkit.planning.machine import Machine
from unetkit.planning.plan_file import write_plan
from unetkit.training.loop import Loop, seed_torch
from unetkit.training.pace import Pace
from unetkit.training.ranks import Ranks
from unetkit.training.recipes import Supervised, make_recipe
from unetkit.training.run_folder import RunFolder
from unetkit.training.setup import splits
from unetkit.training.state import Checkpoint, Position, State, restore, snapshot
from unetkit.training.validation import Validation, expected_seconds

log = logging.getLogger(__name__)

_SHELF_MEMORY_SHARE = 0.25


@dataclass
class Outcome:
    model: Model
    state: State
    splits: list[Split]
    validation: Validation | None = None
    scores: Scores | None = None
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


class Session:
    def __init__(
        self,
        survey: Survey,
        checkpoint: Checkpoint,
        folder: RunFolder,
        machine: Machine,
        ranks: Ranks,
        clock: Clock,
    ) -> None:
        self.survey, self.checkpoint, self.folder = survey, checkpoint, folder
        self.machine, self.ranks, self.clock = machine, ranks, clock
        self.state, self.plan = checkpoint.state, checkpoint.state.plan
        self.seed, training = self.state.order.seed or 0, self.plan.training
        self.state.most_ranks = max(self.state.most_ranks, ranks.count)
        self.splits = splits(survey, self.state)
        voxels = [sum(counts) for counts in zip(*(case.class_voxels for case in survey.cases), strict=True)]
        shares = tuple(count / sum(voxels) for count in voxels)
        targets = Targets(survey.scheme, training.separation, training.weight_map, shares)
        shelf = Shelf(
            folder.cache(ranks.number), int(_SHELF_MEMORY_SHARE * host_memory_bytes() / ranks.local_count)
        )
        self.store = Store(self.plan.preprocessing, targets, shelf)

    def prepare(self) -> None:
        if self.ranks.leads:
            self.folder.write_split(self.splits)
            write_plan(self.folder.plan, self.plan)
        self.store.fill(self.survey, self.plan.training.planes)
        self.ranks.wait_for_all()

    def train(self, init: Model | None, stop: threading.Event) -> None:
        checkpoint = self.checkpoint
        with progress.task("Training") as show, torch.random.fork_rng(devices=[]), self.machine.tuned():
            for fold in range(len(checkpoint.members), len(self.splits)):
                loop = self._loop(fold, init)
                loop.run(stop, show)
                checkpoint.members.append(self._weights(loop.recipe))
                checkpoint.recipe, checkpoint.best, self.state.position = {}, {}, Position()
                self._save(None)

    def validate(self) -> Outcome:
        outcome = Outcome(self._model(self.checkpoint.members), self.state, self.splits)
        held_out = [validation for _, validation in self.splits]
        if not all(held_out):
            log.warning("No case was held out, so the model has no score. That needs two independent cases.")
            return outcome
        run = Validation(outcome.model, held_out, self.survey, self.store.shelf, str(self.machine.device))
        outcome.tables = run.fit(self.store, self.splits[0][0])
        if rows := run.level_rows():
            outcome.tables["Pruning levels"] = rows
        outcome.validation, outcome.scores = run, run.scores()
        dice = {name: scores["dice"] for name, scores in outcome.scores.classes.items()}
        card = outcome.model.card.model_copy(update={"prediction": run.prediction, "validation_dice": dice})
        outcome.model = Model(card, outcome.model.members)
        return outcome

    def _loop(self, fold: int, init: Model | None) -> Loop:
        seed_torch(self.seed * 1000 + fold, self.machine.device)
        recipe = make_recipe(
            self._network(init), self.plan.training, self.machine, self.ranks, self.store.targets.planes
        )
        if self.checkpoint.recipe:
            restore(recipe, self.checkpoint.recipe)
        training, validation = self.splits[fold]
        held_out = [case for _, cases in self.splits for case in cases]
        reserve = partial(expected_seconds, self.plan, held_out, recipe.network.halo is None)
        return Loop(
            recipe,
            self._sampler(training, self.plan.training.augmentation),
            self._sampler(validation, Augmentation()) if validation and self.ranks.leads else None,
            Pace(self.state.budget, self.clock, fold, len(self.splits), self.state.position, reserve(0.0)),
            self.checkpoint,
            self.seed,
            partial(self._save, recipe),
            reserve,
        )

    def _network(self, init: Model | None) -> Network:
        fresh = not self.checkpoint.recipe and self.ranks.leads  # the other ranks are sent its weights
        network = networks.build(self.plan.network, pretrained=self.plan.training.pretrained and fresh)
        if init and fresh:
            _start_from(network, init, same_classes=init.card.labels.names == self.survey.scheme.names)
        return network

    def _sampler(self, cases: list[CaseInfo], augmentation: Augmentation) -> Sampler:
        training = self.plan.training
        return Sampler(
            self.store,
            self.store.samples(cases),
            training.patch,
            training.batch,
            training.foreground_share,
            augmentation,
            self.machine.device,
            self.plan.network.margin,
            training.origin_step,
        )

    def _weights(self, recipe: Supervised) -> Weights:
        return self.checkpoint.best or weights_of(recipe.network.state_dict())

    def _save(self, recipe: Supervised | None) -> None:
        """The checkpoint, then a model that can be used as it is."""
        if not self.ranks.leads:
            return
        self.state.seconds = self.clock.spent
        members = self.checkpoint.members
        if recipe:
            self.checkpoint.recipe = snapshot(recipe)
            members = members or [self._weights(recipe)]
        self.checkpoint.write(self.folder.checkpoint)
        self._model(members).save(self.folder.model)
        self.folder.write_log(self.state.log, time.time() - self.clock.spent)

    def _model(self, members: list[Weights]) -> Model:
        plan = self.plan
        learned = {case.digest for training, _ in self.splits for case in training}
        card = Card(
            model=plan.model,
            network=plan.network,
            preprocessing=plan.preprocessing,
            labels=self.survey.scheme,
            separation=plan.training.separation,
            prediction=plan.prediction,
            patch=plan.training.patch,
            flip_axes=plan.training.augmentation.flip_axes,
            files_per_case=self.survey.files_per_case,
            field_of_view=any(self.survey.files(case).roi for case in self.survey.cases),
            domain=Domain.spanning(self.store.domains),
            learned_from=tuple(sorted(learned | set(self.state.inherited))),
            steps=self.state.steps,
        )
        return Model(card, members)


def _start_from(network: Network, init: Model, same_classes: bool) -> None:
    """Take the model's weights, all but heads that were for other classes."""
    own, saved = network.state_dict(), init.network.state_dict()
    heads = [name for name in own if name.startswith("heads.")]
    if not same_classes or any(name not in saved or saved[name].shape != own[name].shape for name in heads):
        saved = {name: tensor for name, tensor in saved.items() if not name.startswith("heads.")}
        saved |= {name: own[name] for name in heads}
    try:
        network.load_state_dict(saved)
    except RuntimeError as error:
        raise UnetkitError(
            "The plan changes the --init model's network. Delete its `network` section."
        ) from error
