"""The processes that `torchrun` started for one run. A plain run is one rank, for which all this is free."""

import atexit
import gc
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Self, TypeVar, cast

import torch
from torch import distributed, nn

from unetkit import progress
from unetkit.errors import UnetkitError
from unetkit.util.hardware import Machine

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_STEP_TIMEOUT = timedelta(minutes=10)
_SOLO_TIMEOUT = timedelta(hours=12)  # while a rank reads its data, plans or validates


class RankLostError(UnetkitError):
    pass


@dataclass(frozen=True)
class Ranks:
    number: int = 0
    count: int = 1
    local_number: int = 0  # on this machine
    local_count: int = 1

    @classmethod
    def launched(cls) -> Self:
        if not distributed.is_available() or not distributed.is_torchelastic_launched():
            return cls()
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        return cls(*(int(os.environ[name]) for name in names))

    @property
    def leads(self) -> bool:
        """The first rank plans, writes and speaks."""
        return self.number == 0

    def machine(self, device: str | None) -> Machine:
        machine = Machine.find(device)
        if self.local_count == 1 or machine.device.type == "cpu":
            return machine
        if machine.device != torch.device("cuda") or self.local_count > torch.cuda.device_count():
            raise UnetkitError(
                f"{self.local_count} ranks cannot share {machine.device}. Start one for each CUDA device, "
                "chosen with CUDA_VISIBLE_DEVICES, or add --device cpu."
            )
        return Machine.find(f"cuda:{self.local_number}")

    @contextmanager
    def joined(self, machine: Machine) -> Iterator[None]:
        """Connects once in a process's life, since the launcher keeps the first connection's addresses."""
        if self.count > 1 and machine.device.type == "cuda":
            torch.cuda.set_device(machine.device.index or 0)
        if self.count > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if machine.device.type == "cuda" else "gloo")
            atexit.register(_disconnect)
        with nullcontext() if self.leads else _silence():
            yield

    def from_leader(self, value: T | None) -> T:
        """The first rank's value, on every rank."""
        box = [value]
        if self.count > 1:
            with self.in_contact():
                distributed.broadcast_object_list(box, 0, _hosts(_SOLO_TIMEOUT))
        return cast(T, box[0])

    def wait_for_all(self) -> None:
        if self.count > 1:
            with self.in_contact():
                distributed.barrier(_hosts(_SOLO_TIMEOUT))

    def highest(self, *values: float) -> list[float]:
        """Each value's maximum over the ranks."""
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, _hosts(_STEP_TIMEOUT))
        return tensor.tolist()

    def averaging(self, module: nn.Module, function: Function) -> Function:
        """`function`, with the gradients that it gives `module` averaged over the ranks.

        All ranks take the first one's weights. Call it again whenever other parameters are to learn.
        """
        if self.count == 1:
            return function
        gc.collect()  # an earlier wrapper's hooks go only with it
        # A static graph lets some parameters go unused, as in a few timm encoders, at no cost a step.
        wrapper = nn.parallel.DistributedDataParallel(
            _Call(module, function), process_group=_devices(), static_graph=True
        )
        return cast(Function, wrapper)

    @contextmanager
    def in_contact(self) -> Iterator[None]:
        """The transports have no error type of their own."""
        try:
            yield
        except RuntimeError as error:
            if self.count == 1 or isinstance(error, torch.OutOfMemoryError):
                raise
            raise RankLostError(
                f"Rank {self.number} failed or lost another rank ({error}). "
                "Add --resume to go on from the checkpoint, with any number of ranks."
            ) from error


@cache
def _hosts(timeout: timedelta) -> Any:
    """What ranks agree on goes from host to host, so that it never waits for a GPU."""
    return distributed.new_group(timeout=timeout, backend="gloo")


@cache
def _devices() -> Any:
    """Not the default group, which torch's own modules keep alive past `_disconnect`."""
    return distributed.new_group()


def _disconnect() -> None:
    """A group's threads end only when it is freed, and one still busy at Python's exit aborts the process."""
    distributed.destroy_process_group()
    _hosts.cache_clear()
    _devices.cache_clear()
    gc.unfreeze()
    gc.collect()  # DDP's wrappers hold their group


@contextmanager
def _silence() -> Iterator[None]:
    logger = logging.getLogger("unetkit")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with progress.shown_by(None):
            yield
    finally:
        logger.setLevel(level)


class _Call(nn.Module):
    """DDP watches only `forward`."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self._function = module, function

    def forward(self, *arguments: Any) -> Any:
        return self._function(*arguments)
