"""How far along its schedule one fold is, by steps or by the clock."""

import logging
from dataclasses import dataclass

from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.training.state import Position

log = logging.getLogger(__name__)

_LEAST_TRAINING_SHARE = 0.2
_MOST_RESERVED_SHARE = 0.5


@dataclass
class ProgressSchedule:
    budget: TimeBudget
    clock: Clock
    fold: int
    folds: int
    position: Position
    reserve_seconds: float = 0.0  # for what follows the last fold

    def __post_init__(self) -> None:
        self._before = self._began = self.clock.spent
        self._rest = 1 - self.position.progress
        seconds = self.budget.seconds or 0.0
        self._least_seconds = _LEAST_TRAINING_SHARE * seconds / self.folds * self._rest
        if seconds and self._began + self._least_seconds > seconds and not (self.fold or self.position.step):
            log.warning(
                "Start-up took %.0f of the %.0f s, so this run will take longer.", self._began, seconds
            )

    @property
    def steps(self) -> int | None:
        """This fold's share of a budget in steps."""
        total = self.budget.steps
        return total and max(total // self.folds + (self.fold < total % self.folds), 1)

    def advance(self) -> None:
        """Count one step."""
        position = self.position
        position.step += 1
        if self.steps:
            position.progress = min(position.step / self.steps, 1.0)
            return
        # What is left of the schedule is spread over what is left of the time, also after a resume.
        now = self.clock.spent
        share = (now - self._before) / max(self._deadline() - self._before, 1e-9)
        position.progress = 1.0 if share >= 1 else position.progress + (1 - position.progress) * share
        self._before = now

    def _deadline(self) -> float:
        assert self.budget.seconds
        end = self.budget.seconds - min(self.reserve_seconds, _MOST_RESERVED_SHARE * self.budget.seconds)
        share = self._rest / (self._rest + self.folds - 1 - self.fold)
        return self._began + max((end - self._began) * share, self._least_seconds)
