"""Working on many files at once. Decoders release the interpreter's lock, so threads are enough."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context
from copy import copy
from functools import cache, partial
from typing import Any, TypeVar

from unetkit import progress
from unetkit.errors import UnetkitError, raise_faults
from unetkit.util.host import cores

T = TypeVar("T")
R = TypeVar("R")
_MAX_THREADS = 8


def in_threads(work: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R | UnetkitError]:
    """Yield each item's result or its error, in order. Only a few are under way, which limits memory."""
    return progress.track(_results(work, items), description, len(items))


def for_each(work: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
    """Return the results of `work` in order, or raise one error that lists every item's fault."""
    results = list(in_threads(work, items, description))
    raise_faults([fault for result in results if isinstance(result, UnetkitError) for fault in result.faults])
    return [result for result in results if not isinstance(result, UnetkitError)]


def _results(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R | UnetkitError]:
    threads = min(cores(), _MAX_THREADS)
    return ahead(partial(caught, work), items, threads, spare=threads)


def caught(work: Callable[..., R], *arguments: Any) -> R | UnetkitError:
    """Return the result of the call, or the `UnetkitError` that it raised."""
    try:
        return work(*arguments)
    except UnetkitError as error:
        return copy(error)  # without the traceback, which holds the arrays


def ahead(work: Callable[[T], R], items: Iterable[T], threads: int, spare: int = 0) -> Iterator[R]:
    """Yield results as `map` does, while `threads` work ahead. `spare` more items may wait in the queue."""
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


class SharedSetting:
    """A setting of the whole process that holds while any thread is inside a `with` block of this object.

    `change` returns a context manager that makes the setting and undoes it.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change = change
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")


one_blas_thread = SharedSetting(lambda: _blas_libraries().limit(limits=1))
"""After each matrix product, the threads of BLAS would stay busy on the cores that a network needs."""
