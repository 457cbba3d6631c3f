"""How far along its schedule one fold is, by steps or by the clock."""

from dataclasses import dataclass

from unetkit import notes
from unetkit.findings import Finding
from unetkit.planning.time_budget import Clock, TimeBudget
from unetkit.training.storage.checkpoint import Position

_LEAST_TRAINING_FRACTION = 0.2
_MOST_RESERVED_FRACTION = 0.5


@dataclass
class ProgressSchedule:
    """Moves `position.progress` from 0 to 1 over this fold's part of the budget."""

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
        self._least_seconds = _LEAST_TRAINING_FRACTION * seconds / self.folds * self._rest
        if seconds and self._began + self._least_seconds > seconds and not (self.fold or self.position.step):
            finding = f"Start-up took {self._began:.0f} of the {seconds:.0f} s, so this run will take longer."
            notes.tell(Finding("budget_exceeded", finding))

    @property
    def steps(self) -> int | None:
        """The number of steps for this fold, or None if the budget is a time."""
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
        fraction = (now - self._before) / max(self._deadline() - self._before, 1e-9)
        position.progress = 1.0 if fraction >= 1 else position.progress + (1 - position.progress) * fraction
        self._before = now

    def _deadline(self) -> float:
        assert self.budget.seconds
        end = self.budget.seconds - min(self.reserve_seconds, _MOST_RESERVED_FRACTION * self.budget.seconds)
        fraction = self._rest / (self._rest + self.folds - 1 - self.fold)
        return self._began + max((end - self._began) * fraction, self._least_seconds)
