"""Reading many files at once. Decoders release the interpreter's lock, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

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
    raise_faults([str(result) for result in results if isinstance(result, UnetkitError)])
    return [result for result in results if not isinstance(result, UnetkitError)]


def _results(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R | UnetkitError]:
    def attempt(item: T) -> R | UnetkitError:
        try:
            return work(item)
        except UnetkitError as error:
            return UnetkitError(str(error))  # without the traceback, which holds the arrays

    return ahead(attempt, items, min(cores(), _MAX_THREADS), spare=min(cores(), _MAX_THREADS))


def ahead(work: Callable[[T], R], items: Iterable[T], threads: int, spare: int = 0) -> Iterator[R]:
    """As `map`, with the next results under way. `spare` more may wait for their turn."""
    waiting: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads + spare:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
