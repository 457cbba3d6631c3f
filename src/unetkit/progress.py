"""Progress of long jobs. The library reports it; only the command shows it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Update = Callable[[float, str], None]
"""A function that takes the fraction that is done, from 0 to 1, and a short status."""
Display = Callable[[str], AbstractContextManager[Update]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    """Show the tasks inside the block on `display`. With None, they are not shown."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def task(description: str) -> AbstractContextManager[Update]:
    """Return a context for one task. It yields the function to which the task reports its progress."""
    display = _display.get()
    return display(description) if display else nullcontext(lambda done, status: None)


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield the items, and report how many of the `total` are done."""
    with task(description) as update:
        for count, item in enumerate(items, start=1):
            yield item
            update(count / total, f"{count}/{total}")
