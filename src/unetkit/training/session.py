"""One run from its checkpoint to its model: prepare the data, train each fold, validate."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from unetkit import networks, notes, progress
from unetkit.config.augmentation import Augmentation
from unetkit.config.model_metadata import ModelMetadata
from unetkit.config.plan_file import write_plan
from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.record.writing import write_record
from unetkit.dataset.splitting.split import Split
from unetkit.errors import UnetkitError
from unetkit.evaluation.scores import Scores
from unetkit.findings import Finding, option
from unetkit.inference.model import Model
from unetkit.networks.base import Network
from unetkit.planning.time_budget import Clock
from unetkit.preprocessing.targets import Targets
from unetkit.preprocessing.training_ranges import TrainingRanges
from unetkit.runtime.torch_runtime import weights_of
from unetkit.training.distributed import Ranks
from unetkit.training.fine_tuning import start_from
from unetkit.training.loop import Loop
from unetkit.training.postprocess_search import clean_ups_to_try
from unetkit.training.prepare import splits
from unetkit.training.sampling import Sampler
from unetkit.training.schedule import ProgressSchedule
from unetkit.training.step.adversarial import AdversarialStep
from unetkit.training.step.supervised import SupervisedStep
from unetkit.training.storage.checkpoint import Checkpoint, Position, State, restore, snapshot
from unetkit.training.storage.logs import TrainingLog
from unetkit.training.storage.run_folder import RunFolder
from unetkit.training.store import PreprocessedCases
from unetkit.training.validation import Validation, expected_seconds
from unetkit.util.hardware import Machine
from unetkit.util.host import host_memory_bytes
from unetkit.util.random_state import RandomState
from unetkit.util.spill_cache import SpillCache
from unetkit.util.tensor_file import Weights
from unetkit.util.text import counted

_CACHE_MEMORY_FRACTION = 0.25
_UNLEARNED_DICE = 0.2


@dataclass
class TrainingResult:
    """A trained model with its scores. Without held-out cases, it has no validation and no scores."""

    model: Model
    state: State
    splits: list[Split]
    validation: Validation | None = None
    scores: Scores | None = None
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)


class Session:
    """The work of one rank on one run. Call `prepare`, `train` and `validate`, in this order."""

    def __init__(
        self,
        dataset: Dataset,
        checkpoint: Checkpoint,
        folder: RunFolder,
        machine: Machine,
        ranks: Ranks,
        clock: Clock,
    ) -> None:
        self.dataset, self.checkpoint, self.folder = dataset, checkpoint, folder
        self.machine, self.ranks, self.clock = machine, ranks, clock
        self.state, self.plan = checkpoint.state, checkpoint.state.plan
        self.seed, training = self.state.options.seed or 0, self.plan.training
        self.state.most_ranks = max(self.state.most_ranks, ranks.count)
        self.splits = splits(dataset, self.state)
        used = {case.name for split in self.splits for part in split for case in part}
        cases = [case for case in (*dataset.cases, *dataset.withheld) if case.name in used]
        self.dataset = dataset = replace(dataset, cases=cases)
        voxels = [sum(counts) for counts in zip(*(case.class_voxels for case in dataset.cases), strict=True)]
        shares = tuple(count / sum(voxels) for count in voxels)
        targets = Targets(
            dataset.scheme, training.separation, training.weight_map, shares, dataset.spatial_dims
        )
        spill_cache = SpillCache(
            folder.cache / str(ranks.number),
            int(_CACHE_MEMORY_FRACTION * host_memory_bytes() / ranks.local_count),
        )
        self.store = PreprocessedCases(self.plan.preprocessing, targets, spill_cache)
        self._log = TrainingLog(folder, len(self.state.log))

    def prepare(self) -> None:
        """Write the split, the plan and the record, and bring every case to the working grid."""
        if self.ranks.leads:
            self.folder.write_split(self.splits)
            write_plan(self.folder.plan, self.plan)
            if self.dataset.record and self.dataset.record.has_files and not self.folder.record.exists():
                held_out = self.splits[0][1] if len(self.splits) == 1 else []
                write_record(
                    self.folder.record,
                    self.dataset.record.validating_on({self.dataset.files(c).listed_name for c in held_out}),
                )
        self.store.fill(self.dataset, self.plan.training.planes)
        self.ranks.wait_for_all()

    def train(self, init: Model | None, stop: threading.Event) -> None:
        """Train each fold that is not finished. A fold starts from the weights of `init`, if it is given."""
        checkpoint = self.checkpoint
        with progress.task("Training") as show, self.machine.tuned():
            for fold in range(len(checkpoint.members), len(self.splits)):
                loop = self._loop(fold, init)
                with loop.recipe.threads():
                    loop.run(stop, show)
                checkpoint.members.append(self._weights(loop.recipe))
                checkpoint.current, checkpoint.best, self.state.position = {}, {}, Position()
                self._save(None)

    def validate(self) -> TrainingResult:
        """Choose the prediction settings on the held-out cases, and score the model with them."""
        model = self._model(self.checkpoint.members)
        if not all(held_out for _, held_out in self.splits):
            finding = "No case was held out, so the model has no score."
            notes.tell(Finding("no_validation", finding, "A score needs two independent cases."))
            if self.plan.prediction.is_clean_up_open:
                guess = {"clean_up": clean_ups_to_try(self.store, self.splits[0][0])[0]}
                model = model.with_prediction(self.plan.prediction.model_copy(update=guess))
            return TrainingResult(model, self.state, self.splits)
        validation = self._validation(model)
        tables = validation.fit(self.store, self.splits[0][0])
        if rows := validation.level_rows():
            tables["Pruning levels"] = rows
        scores = validation.scores()
        dice = {name: each["dice"] for name, each in scores.classes.items()}
        _note_unlearned_classes(dice, self.dataset.scheme.names, self.splits)
        card = model.card.model_copy(update={"prediction": validation.prediction, "validation_dice": dice})
        return TrainingResult(Model(card, model.members), self.state, self.splits, validation, scores, tables)

    def score(self, model: Model) -> TrainingResult:
        """Score the model of a finished run on its held-out cases, with the settings that it has."""
        validation = self._validation(model)
        return TrainingResult(model, self.state, self.splits, validation, validation.scores())

    def write_log(self) -> None:
        self._log.write(self.state.log, time.time() - self.clock.spent)

    def _validation(self, model: Model) -> Validation:
        held_out = [cases for _, cases in self.splits]
        return Validation(model, held_out, self.dataset, self.store.spill_cache, str(self.machine.device))

    def _loop(self, fold: int, init: Model | None) -> Loop:
        with RandomState(self.seed * 1000 + fold) as random_state:
            recipe = self._step(self._network(init))
        random_state.serve_dropout(recipe.modules)
        if self.checkpoint.current:
            restore(recipe, self.checkpoint.current)
        training, validation = self.splits[fold]
        held_out = [case for _, cases in self.splits for case in cases]
        reserve = partial(expected_seconds, self.plan, held_out, recipe.network.halo is None)
        return Loop(
            recipe,
            self._sampler(training, self.plan.training.augmentation),
            self._sampler(validation, Augmentation()) if validation and self.ranks.leads else None,
            ProgressSchedule(
                self.state.budget, self.clock, fold, len(self.splits), self.state.position, reserve(0.0)
            ),
            self.checkpoint,
            self.seed,
            random_state,
            partial(self._save, recipe),
            reserve,
        )

    def _step(self, network: Network) -> SupervisedStep:
        settings = self.plan.training
        if settings.adversarial:
            return AdversarialStep(network, settings, self.machine, self.ranks, self.store.targets.planes)
        return SupervisedStep(network, settings, self.machine, self.ranks)

    def _network(self, init: Model | None) -> Network:
        fresh = not self.checkpoint.current and self.ranks.leads  # the other ranks are sent its weights
        network = networks.build(self.plan.network, pretrained=self.plan.training.pretrained and fresh)
        if init and fresh:
            start_from(network, init, self.store.targets, self.plan.network.out_channels)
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

    def _weights(self, recipe: SupervisedStep) -> Weights:
        return self.checkpoint.best or weights_of(recipe.network.state_dict())

    def _save(self, recipe: SupervisedStep | None) -> None:
        """Write the checkpoint, then a model that can be used as it is, and the log."""
        if not self.ranks.leads:
            return
        self.state.seconds = self.clock.spent
        members = self.checkpoint.members
        if recipe:
            self.checkpoint.current = snapshot(recipe)
            members = members or [self._weights(recipe)]
        self.checkpoint.write(self.folder.checkpoint)
        try:
            self._model(members).save(self.folder.model)
        except UnetkitError as error:
            # Windows cannot replace a file that is being read. The checkpoint has the same weights.
            if not isinstance(error.__cause__, PermissionError):
                raise
            finding = f"{self.folder.model} could not be updated. Training goes on."
            remedy = "If another program has the file open, close it there before training ends."
            notes.tell(Finding("model_not_updated", finding, remedy, [self.folder.model]))
        self.write_log()

    def _model(self, members: list[Weights]) -> Model:
        plan = self.plan
        learned = {case.digest for training, _ in self.splits for case in training}
        card = ModelMetadata(
            model=plan.model,
            network=plan.network,
            preprocessing=plan.preprocessing,
            labels=self.dataset.scheme,
            separation=plan.training.separation,
            prediction=plan.prediction,
            patch=plan.training.patch,
            flip_axes=plan.training.augmentation.flip_axes,
            files_per_case=self.dataset.files_per_case,
            channel_names=self.dataset.channel_names,
            modality=self.dataset.modality,
            field_of_view=self.dataset.has_fields_of_view,
            domain=TrainingRanges.spanning(self.store.domains),
            learned_from=tuple(sorted(learned | set(self.state.inherited))),
            steps=self.state.steps,
        )
        return Model(card, members)


def _note_unlearned_classes(dice: dict[str, float | None], names: Sequence[str], splits: list[Split]) -> None:
    """Say plainly which classes the model misses, and which ones no held-out case could test."""
    learned, held_out = splits[0][0], [case for _, cases in splits for case in cases]
    for index, name in enumerate(names, start=1):
        examples = sum(bool(case.class_voxels[index]) for case in learned)
        if not any(case.class_voxels[index] for case in held_out):
            finding = f"No held-out case holds the class '{name}', so it is unknown whether it was learned."
            notes.tell(Finding("class_not_validated", finding, "Label more cases that hold it."))
        elif (dice.get(name) or 0) < _UNLEARNED_DICE:
            finding = f"The class '{name}' was not learned: its validation Dice is {dice.get(name) or 0:.2f}."
            remedy = (
                f"It occurs in {counted(examples, 'training case')}. Look at its masks in the report, then "
                f"label more cases that hold it, or give a longer {option('time')}."
            )
            notes.tell(Finding("class_not_learned", finding, remedy))
