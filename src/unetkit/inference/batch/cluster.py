"""Running cases and blocks on a Dask cluster."""

import logging
import os
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from unetkit.errors import UnetkitError, needing_extra
from unetkit.findings import Finding, option
from unetkit.inference.blockwise.task import Block, BlockTask
from unetkit.inference.memory.estimate import MemoryPlan
from unetkit.util.host import cores

with needing_extra("A Dask cluster", "scale"):
    import dask
    import distributed

_THREADS = 2  # of a local worker, so that it reads or writes one case while the network has another
_WAIT_SECONDS = 120  # for a cluster's first worker


class _JobPlugin(distributed.WorkerPlugin):
    """Holds the job on every worker. Dask also sets it up on a worker that joins or restarts later."""

    def __init__(self, job: Any) -> None:
        self.job = job


class _Call:
    """A function and its item. It is a plain object, since Dask would rebuild tuples and dataclasses."""

    def __init__(self, work: Callable[[Any, Any], Any], item: Any) -> None:
        self.work, self.item = work, item


class _NoHttp(distributed.WorkerPlugin):
    def setup(self, worker: Any) -> None:
        _close_http(worker)


class Cluster:
    """Each worker gets one copy of `job`, which opens its model when it is first needed and keeps it."""

    def __init__(self, client: Any, name: str) -> None:
        self._client, self._name = client, name

    def each(
        self,
        work: Callable[[Any, Any], Any],
        items: Iterable[Any],
        name: Callable[[Any], str],
        depth: int = 16,
    ) -> Iterator[Any]:
        """Yield `work(job, item)` for each item in order, or the `UnetkitError` that it ended with.

        Results wait on the workers until their turn, so only `depth` for each thread are asked for at once.
        """
        waiting: deque[tuple[Any, str]] = deque()
        for item in items:
            future = self._client.submit(_on_worker, self._name, _Call(work, item), pure=False)
            waiting.append((future, name(item)))
            while len(waiting) > depth * max(sum(self._client.nthreads().values()), 1):  # workers come and go
                yield _outcome(*waiting.popleft())
        while waiting:
            yield _outcome(*waiting.popleft())

    def spread(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Work as `map` does, on the workers."""
        return self._results_or_raise(_apply, ((work, item) for item in items))

    def label(self, tasks: Iterable[BlockTask], plan: MemoryPlan) -> Iterator[Block]:
        """Yield the block of each task in order."""
        return self._results_or_raise(_label, ((task, plan) for task in tasks))

    def _results_or_raise(self, work: Callable[[Any, Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        for outcome in self.each(work, items, lambda _: "a block", depth=1):
            if isinstance(outcome, UnetkitError):
                raise outcome
            yield outcome


@contextmanager
def joined(scheduler: str | None, workers: int | None, job: Any) -> Iterator[Cluster]:
    """Yield the cluster at the address `scheduler`, or else a local one that lasts for the block."""
    name = f"unetkit-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        try:
            client = distributed.Client(
                scheduler or stack.enter_context(_local(workers or 1)), set_as_default=False
            )
            stack.enter_context(client)
            client.wait_for_workers(1, _WAIT_SECONDS)
            if not scheduler:
                client.run_on_scheduler(_close_http_of_scheduler)
                client.register_plugin(_NoHttp())
            client.register_plugin(_JobPlugin(job), name)
        except Exception as error:  # a worker's own error arrives as it was raised there
            finding = f"Cannot use the Dask cluster{f' at {scheduler}' if scheduler else ''}: {error}."
            remedy = "Check the address, and that it has workers with this version of unetkit."
            raise UnetkitError(Finding("cluster_unusable", finding, remedy)) from error
        stack.callback(client.unregister_worker_plugin, name)
        yield Cluster(client, name)


@contextmanager
def _local(workers: int) -> Iterator[Any]:
    threads = str(max(cores() // workers, 1))
    settings = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.nanny.pre-spawn-environ": {
            **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads),
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "1"),
        },
    }
    before = dict(os.environ)
    with dask.config.set(settings), ExitStack() as stack:
        stack.callback(_restore_environment, before)  # Dask sets its workers' variables in this process
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=_THREADS,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            security=True,  # a key for this run alone, or anyone on the machine could run code as this user
            memory_limit=0,  # each worker keeps to its own limit on memory
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        yield cluster


def _close_http_of_scheduler(dask_scheduler: Any) -> None:
    _close_http(dask_scheduler)


def _close_http(server: Any) -> None:
    """Close the HTTP port that Dask opens even without a dashboard. No setting of Dask's prevents it.

    If a release of Dask has no such attribute, the port stays open on 127.0.0.1, with no routes to serve.
    """
    if http_server := getattr(server, "http_server", None):
        http_server.stop()


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _outcome(future: Any, name: str) -> Any:
    try:
        return future.result()
    except distributed.KilledWorker:
        remedy = f"Give them more memory, or lower {option('memory')}."
        return UnetkitError(Finding("workers_died", f"Several workers died while they had {name}.", remedy))
    except UnetkitError as error:
        return error
    except Exception as error:
        finding = f"The cluster could not finish {name}: {type(error).__name__}: {error}."
        return UnetkitError(Finding("cluster_failed", finding, "Run the command again."))
    finally:
        future.release()


def _on_worker(name: str, call: "_Call") -> Any:
    plugin: Any = distributed.get_worker().plugins[name]
    return call.work(plugin.job, call.item)


def _apply(_: Any, call: tuple[Callable[[Any], Any], Any]) -> Any:
    return call[0](call[1])


def _label(job: Any, request: tuple[BlockTask, MemoryPlan]) -> Block:
    task, plan = request
    with job.pipeline().memory.reserved(plan.task_bytes, plan.call_bytes):
        return job.pipeline().label_block(task)
