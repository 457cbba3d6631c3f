"""Reading many files at once. Decoders release the interpreter's lock, so threads are enough."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from copy import copy
from functools import cached_property, partial
from typing import Any, TypeVar

from unetkit import progress
from unetkit.errors import UnetkitError, raise_faults

T = TypeVar("T")
R = TypeVar("R")
_MAX_THREADS = 8


def in_threads(work: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R | UnetkitError]:
    """Each item's result or its error, in order. Few are in flight, which bounds memory."""
    return progress.track(_results(work, items), description, len(items))


def for_each(work: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
    """The results in order, or one error that lists every item's fault."""
    results = list(in_threads(work, items, description))
    raise_faults([fault for result in results if isinstance(result, UnetkitError) for fault in result.faults])
    return [result for result in results if not isinstance(result, UnetkitError)]


def _results(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R | UnetkitError]:
    threads = min(cores(), _MAX_THREADS)
    return ahead(partial(caught, work), items, threads, spare=threads)


def caught(work: Callable[..., R], *arguments: Any) -> R | UnetkitError:
    try:
        return work(*arguments)
    except UnetkitError as error:
        return copy(error)  # without the traceback, which holds the arrays


def ahead(work: Callable[[T], R], items: Iterable[T], threads: int, spare: int = 0) -> Iterator[R]:
    """As `map`, with the next results under way. `spare` more may wait for their turn."""
    waiting: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            waiting.append(pool.submit(copy_context().run, _without_progress, work, item))
            if len(waiting) > threads + spare:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _without_progress(work: Callable[[T], R], item: T) -> R:
    """A worker thread adds to its job's notes, but only the job itself shows progress."""
    with progress.shown_by(None):
        return work(item)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _OneBlasThread:
    """After each product, BLAS's threads spin on the cores that a network needs. Any thread may enter."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    @cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(internal_api="openblas")

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit.enter_context(self._libraries.limit(limits=1))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


one_blas_thread = _OneBlasThread()
