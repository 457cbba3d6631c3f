"""Turning the signals that ask a process to end into a request that a long job can answer."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Ctrl-C, a scheduler's request, a closed terminal, the end of `ulimit -St`, and Ctrl-Break on Windows.
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGXCPU", "SIGBREAK")


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yield an event that the first stop signal sets. After that, Ctrl-C or SIGTERM stops at once.

    Python delivers signals only to the main thread, so on other threads the event is never set.

    >>> with stop_requests() as stop:
    ...     while not stop.is_set():
    ...         step()
    """
    stop = threading.Event()

    def request(number: int, frame: object) -> None:
        # A closed terminal and a CPU time limit repeat their signal without anybody's wish.
        if stop.is_set() and number in (signal.SIGINT, signal.SIGTERM):
            raise KeyboardInterrupt
        stop.set()

    previous = {number: signal.signal(number, request) for number in _catchable_signals()}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) is request:
                signal.signal(number, handler)


def ignore_termination() -> None:
    """Ignore SIGTERM from now on, so that a process that is about to end can still print why."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _catchable_signals() -> Iterator[int]:
    if threading.current_thread() is not threading.main_thread():
        return
    for name in _STOP_SIGNALS:
        number = getattr(signal, name, None)
        # A handler that was set outside Python is None, and could not be put back.
        handler = signal.getsignal(number) if number else None
        if number and handler is not None and (name, handler) != ("SIGHUP", signal.SIG_IGN):  # nohup
            yield number
