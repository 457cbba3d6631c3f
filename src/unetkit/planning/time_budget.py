"""How long training may take, and the clock that it is held to."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from pydantic import PositiveFloat, PositiveInt

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.settings import Settings

DEFAULT_TIME = "10m"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+\.?\d*|\.\d+)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:rs?|ours?)?|d(?:ays?)?)\s*"
_job_started: ContextVar[float | None] = ContextVar("job_started", default=None)


class TimeBudget(Settings):
    """The budget of a run: either seconds of wall clock, or a number of steps."""

    seconds: PositiveFloat | None = None
    steps: PositiveInt | None = None

    @classmethod
    def of(cls, time: str | float | None, steps: int | None) -> Self:
        """Return the budget that the options `time` and `steps` set, or else the default one."""
        if steps is None:
            return cls(seconds=parse_seconds(DEFAULT_TIME if time is None else time))
        if time is not None:
            raise _bad_budget(f"Give {option('time')} or {option('steps')}, not both.")
        if steps < 1:
            raise _bad_budget(f"{option('steps')} must be at least 1, not {steps}.")
        return cls(steps=steps)

    @classmethod
    def given(cls, time: str | float | None, steps: int | None) -> Self | None:
        """Return the budget that the options set, or None if both were left out."""
        return None if time is None and steps is None else cls.of(time, steps)


def parse_seconds(duration: str | float) -> float:
    """Return the seconds of a number or of text such as "1h30m". Text needs a unit: "10" could be minutes."""
    seconds = 0.0 if isinstance(duration, str) else duration
    if isinstance(duration, str) and re.fullmatch(f"(?:{_PART})+", text := duration.strip().lower()):
        seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in re.findall(_PART, text))
    if not 0 < seconds < float("inf"):
        raise _bad_budget(f"Cannot read the time {duration!r}.", "Write it with a unit: 90s, 10m or 1h30m.")
    return seconds


@contextmanager
def job_started_at(moment: float) -> Iterator[None]:
    """Count the budgets inside the block from an earlier `time.monotonic()`, such as a command's start."""
    token = _job_started.set(moment)
    try:
        yield
    finally:
        _job_started.reset(token)


class Clock:
    """Counts the seconds of a budget that are spent."""

    def __init__(self, started: float | None = None) -> None:
        self._started = time.monotonic() if started is None else started

    @classmethod
    def of_job(cls) -> Self:
        """Return a clock that starts now, or at the moment given to `job_started_at`."""
        return cls(_job_started.get())

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def add(self, seconds: float) -> None:
        self._started -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Do not count the time inside the block."""
        before = self.spent
        yield
        self.add(before - self.spent)


def _bad_budget(finding: str, remedy: str = "") -> UnetkitError:
    return UnetkitError(Finding("bad_option", finding, remedy))
