"""How long training may take, and the clock that it is held to."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from pydantic import PositiveFloat, PositiveInt

from unetkit.errors import UnetkitError
from unetkit.settings import Settings

DEFAULT_TIME = "10m"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+\.?\d*|\.\d+)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:rs?|ours?)?|d(?:ays?)?)\s*"


class TimeBudget(Settings):
    """One of the two is set."""

    seconds: PositiveFloat | None = None
    steps: PositiveInt | None = None

    @classmethod
    def of(cls, time: str | float | None, steps: int | None) -> Self:
        if steps is None:
            return cls(seconds=parse_seconds(DEFAULT_TIME if time is None else time))
        if time is not None:
            raise UnetkitError("Give --time or --steps, not both.")
        if steps < 1:
            raise UnetkitError(f"--steps must be at least 1, not {steps}.")
        return cls(steps=steps)


def parse_seconds(duration: str | float) -> float:
    """A number is seconds. Text needs its unit, since "10" could be meant as minutes."""
    seconds = 0.0 if isinstance(duration, str) else duration
    if isinstance(duration, str) and re.fullmatch(f"(?:{_PART})+", text := duration.strip().lower()):
        seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in re.findall(_PART, text))
    if not 0 < seconds < float("inf"):
        raise UnetkitError(f"Cannot read the time {duration!r}. Write it with a unit: 90s, 10m or 1h30m.")
    return seconds


class Clock:
    """Seconds of the budget that are spent."""

    def __init__(self, started: float | None = None) -> None:
        self._started = time.monotonic() if started is None else started

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def add(self, seconds: float) -> None:
        self._started -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self.spent
        yield
        self.add(before - self.spent)
