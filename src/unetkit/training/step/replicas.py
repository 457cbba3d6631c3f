"""Sharing a step among threads that each take a part of the batch.

The threads of one operation wait for each other after every layer, so one busy core stalls them all.
Threads that each run the whole network meet only once a step.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import nn

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
Module = TypeVar("Module", bound=nn.Module)
_setting_cores = threading.Lock()


def replica(network: Module) -> Module:
    """Return a copy that shares the network's parameters, and has batch-norm statistics of its own."""
    return deepcopy(network, {id(parameter): parameter for parameter in network.parameters()})


@contextmanager
def replica_threads(replicas: int) -> Iterator[Map]:
    """Yield a `map` that runs on one thread for each replica, with the cores divided among them."""
    cores = torch.get_num_threads()
    threads = min(replicas, cores)
    if threads == 1:
        yield map
        return
    try:
        with ThreadPoolExecutor(threads, initializer=_use_cores, initargs=(cores // threads,)) as pool:
            _use_cores(cores // threads)
            yield pool.map
    finally:
        torch.set_num_threads(cores)


def _use_cores(count: int) -> None:
    """Set the count for this thread alone."""
    with _setting_cores:
        usual = torch.get_num_threads()  # a thread's first call would otherwise reset the count
        torch.set_num_threads(count)
        # PyTorch also hands the last count to every later thread, so another thread sets that one back.
        with ThreadPoolExecutor(1) as other:
            other.submit(torch.set_num_threads, usual).result()
