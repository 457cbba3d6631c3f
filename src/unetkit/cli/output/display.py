"""Progress bars and notices on standard error."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from unetkit import progress
from unetkit.cli.output.console import err
from unetkit.findings import for_command

_SECONDS_BETWEEN_LINES = 20


class _Notices(logging.Handler):
    """Prints the library's messages, with each option spelled as the command takes it."""

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        err.print(for_command(record.getMessage()), style="yellow" if warning else None)


@contextmanager
def shown() -> Iterator[None]:
    """Show the library's messages and progress inside the block."""
    logger, handler = logging.getLogger("unetkit"), _Notices()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with progress.shown_by(_bar if err.is_terminal else _lines):
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _bar(description: str) -> Iterator[progress.Update]:
    name, status = (
        TextColumn(text, markup=False) for text in ("{task.description}", "left  {task.fields[status]}")
    )
    columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), status)
    with Progress(*columns, console=err, transient=True, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=1, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status)


@contextmanager
def _lines(description: str) -> Iterator[progress.Update]:
    """Print a line now and then in place of a bar, which would not suit a log file."""
    began = last = time.monotonic()
    first: float | None = None

    def update(done: float, status: str) -> None:
        nonlocal last, first
        first = done if first is None else first
        if (now := time.monotonic()) - last >= _SECONDS_BETWEEN_LINES and done > first:
            last, left = now, (now - began) * (1 - done) / (done - first)
            err.print(f"{description}: {done:.0%}, {left:.0f} s left, {status}")

    yield update
