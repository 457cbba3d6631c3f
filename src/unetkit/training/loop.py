"""The one training loop."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.progress import Update
from unetkit.runtime.torch_runtime import weights_of
from unetkit.training.distributed import RankLostError
from unetkit.training.sampling import Sampler
from unetkit.training.schedule import ProgressSchedule
from unetkit.training.step.supervised import SupervisedStep
from unetkit.training.storage.checkpoint import Checkpoint, LogRow
from unetkit.util.random_state import RandomState
from unetkit.util.signals import ignore_termination

CHECKPOINT_SECONDS = 25.0
_LOG_ROWS = 128
_VALIDATIONS = 8  # divides _LOG_ROWS
_STEPS_PER_VALIDATION_BATCH = 250
_MOST_VALIDATION_BATCHES = 50


@dataclass
class Loop:
    """The loop that trains one fold, logs its progress and saves it at intervals."""

    recipe: SupervisedStep
    sampler: Sampler
    validation: Sampler | None
    schedule: ProgressSchedule
    checkpoint: Checkpoint
    seed: int
    random_state: RandomState  # of the network's dropout
    save: Callable[[], None]
    reserve: Callable[[float], float]  # the seconds that validation needs, from the seconds for one voxel

    def __post_init__(self) -> None:
        self._losses: list[torch.Tensor] = []
        self._validation_batches = 0
        self._status = ""

    def run(self, stop: threading.Event, show: Update) -> None:
        """Train until the schedule ends. If `stop` is set, save the step and raise KeyboardInterrupt."""
        position, clock, ranks = self.schedule.position, self.schedule.clock, self.recipe.ranks
        # A lost GPU rank ends the others without warning, so several ranks save their first step.
        saved = clock.spent if ranks.count == 1 else -math.inf
        while position.progress < 1:
            before, began = position.progress, clock.spent
            try:
                with ranks.in_contact():
                    self._step()
                    position.progress, stopping = ranks.highest(position.progress, stop.is_set())
            except RankLostError:
                ignore_termination()  # the launcher's SIGTERM is on its way, and would cut off the message
                self._save()
                raise
            if _crossed(before, position.progress, _LOG_ROWS):
                self._log(validate=_crossed(before, position.progress, _VALIDATIONS))
            show((self.schedule.fold + position.progress) / self.schedule.folds, self._status)
            # One more step like the last must still end in time.
            due = 2 * clock.spent - began - saved > CHECKPOINT_SECONDS
            if stopping or (due and position.progress < 1):
                saved = clock.spent
                self._save()
            if stopping:
                raise KeyboardInterrupt
        self._check_finite()

    def _step(self) -> None:
        # Seeded by its number, a step needs no generator state to be the same after a resume.
        rng = np.random.default_rng(
            [self.seed, self.schedule.fold, self.schedule.position.step, self.recipe.ranks.number]
        )
        self.random_state.seed(int(rng.integers(2**62)))
        self.recipe.schedule(self.schedule.position.progress, self.schedule.position.step)
        self._losses.append(self.recipe.learn(self.sampler, rng))
        self.schedule.advance()
        self.checkpoint.state.steps += 1

    def _save(self) -> None:
        self._check_finite()
        self.save()

    def _log(self, validate: bool) -> None:
        state = self.checkpoint.state
        loss = float(torch.stack(self._losses).mean())  # the host waits for the device here, not each step
        if not math.isfinite(loss):
            raise self._diverged()
        self._losses.clear()
        dice = self._validate(self.validation) if validate and self.validation else None
        seconds = round(self.schedule.clock.spent, 2)
        state.log.append(
            LogRow(
                fold=self.schedule.fold, step=state.steps, seconds=seconds, loss=loss, validation_dice=dice
            )
        )
        known = [row.validation_dice for row in state.log if row.validation_dice is not None]
        self._status = f"loss {loss:.3f}" + (f", Dice {known[-1]:.3f}" if known else "")

    def _validate(self, sampler: Sampler) -> float | None:
        """Return the Dice on the same patches each time. Whole cases are scored only once, at the end."""
        position = self.schedule.position
        if not self._validation_batches:
            steps = self.schedule.steps or position.step / position.progress
            least = 8 if self.recipe.settings.keep == "best" else 2
            self._validation_batches = int(
                np.clip(steps / _STEPS_PER_VALIDATION_BATCH, least, _MOST_VALIDATION_BATCHES)
            )
        rng, overlaps, fastest = np.random.default_rng(self.seed), [], math.inf
        for _ in range(self._validation_batches):
            batch, began = sampler.draw(rng), time.perf_counter()
            overlaps.append(self.recipe.overlap(batch).cpu().numpy())
            fastest = min(fastest, (time.perf_counter() - began) / batch.valid[:, 0].numel())
        self.schedule.reserve_seconds = self.reserve(fastest)
        shared, sizes = np.sum(overlaps, axis=0)[:, : len(sampler.store.targets.scheme.names)]
        if not sizes.any():
            return None
        dice = float(np.mean(shared[sizes > 0] / sizes[sizes > 0]))
        if self.recipe.settings.keep == "best" and dice >= position.best_dice:
            position.best_dice, self.checkpoint.best = dice, weights_of(self.recipe.network.state_dict())
        return dice

    def _check_finite(self) -> None:
        sums = [
            tensor.sum() for tensor in self.recipe.modules.state_dict().values() if tensor.is_floating_point()
        ]
        if not torch.stack([*sums, *self._losses]).isfinite().all():
            raise self._diverged()

    def _diverged(self) -> UnetkitError:
        return UnetkitError(
            Finding(
                "loss_not_finite",
                f"The loss was no longer finite by step {self.checkpoint.state.steps}, most likely because "
                "the learning rate is too high. The run keeps its last good checkpoint and model, if any.",
                "Lower the rates under training.optimiser in its plan.yaml, and start a new run with "
                f"{option('config')}.",
            )
        )


def _crossed(before: float, after: float, parts: int) -> bool:
    """Return whether the progress has entered another of `parts` equal parts of the schedule."""
    return int(after * parts) > int(before * parts)
