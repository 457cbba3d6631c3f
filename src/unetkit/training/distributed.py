"""The processes that `torchrun` started for one run. A plain run is one rank, and communicates nothing."""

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
from unetkit.findings import Finding, option
from unetkit.util.hardware import Machine
from unetkit.util.threads import caught

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_STEP_TIMEOUT = timedelta(minutes=10)
_SOLO_TIMEOUT = timedelta(hours=12)  # while a rank reads its data, plans or validates


class RankLostError(UnetkitError):
    """Another rank has ended, or cannot be reached."""


@dataclass(frozen=True)
class Ranks:
    """The place of this process among those that train one model together."""

    number: int = 0
    count: int = 1
    local_number: int = 0  # on this machine
    local_count: int = 1

    @classmethod
    def launched(cls) -> Self:
        """Return the place that torchrun gave this process. Without torchrun it is the only rank."""
        if not distributed.is_available() or not distributed.is_torchelastic_launched():
            return cls()
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        return cls(*(int(os.environ[name]) for name in names))

    @property
    def leads(self) -> bool:
        """Whether this is the first rank, which plans, writes the files and shows messages."""
        return self.number == 0

    def machine(self, device: str | None) -> Machine:
        """Return the device of this rank. Each rank on a machine takes a GPU of its own."""
        machine = Machine.find(device)
        if self.local_count == 1 or machine.device.type == "cpu":
            return machine
        if machine.device != torch.device("cuda") or self.local_count > torch.cuda.device_count():
            raise UnetkitError(
                Finding(
                    "too_few_gpus",
                    f"{self.local_count} ranks cannot share {machine.device}.",
                    "Start one for each CUDA device, chosen with CUDA_VISIBLE_DEVICES, or add "
                    f"{option('device', 'cpu')}.",
                )
            )
        return Machine.find(f"cuda:{self.local_number}")

    @contextmanager
    def joined(self, machine: Machine) -> Iterator[None]:
        """Connect to the other ranks. This happens once, since the launcher keeps the first addresses."""
        if self.count > 1 and machine.device.type == "cuda":
            torch.cuda.set_device(machine.device.index or 0)
        if self.count > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if machine.device.type == "cuda" else "gloo")
            atexit.register(_disconnect)
        with nullcontext() if self.leads else _silence():
            yield

    def from_leader(self, value: T | None) -> T:
        """Return the first rank's `value` on every rank."""
        box = [value]
        if self.count > 1:
            with self.in_contact():
                distributed.broadcast_object_list(box, 0, _hosts(_SOLO_TIMEOUT))
        return cast(T, box[0])

    def on_leader(self, work: Callable[[], T]) -> T:
        """Call `work` on the first rank alone. Every rank gets its result, or raises its `UnetkitError`."""
        if self.count == 1:
            return work()
        result = self.from_leader(caught(work) if self.leads else None)
        if isinstance(result, UnetkitError):
            raise result
        return result

    def wait_for_all(self) -> None:
        if self.count > 1:
            with self.in_contact():
                distributed.barrier(_hosts(_SOLO_TIMEOUT))

    def highest(self, *values: float) -> list[float]:
        """Return each value's maximum over the ranks."""
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, _hosts(_STEP_TIMEOUT))
        return tensor.tolist()

    def averaging(self, module: nn.Module, function: Function) -> Function:
        """Return `function`, with the gradients that it gives `module` averaged over the ranks.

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
        """Raise `RankLostError` if communication fails. NCCL and Gloo have no error type of their own."""
        try:
            yield
        except RuntimeError as error:
            if self.count == 1 or isinstance(error, torch.OutOfMemoryError):
                raise
            raise RankLostError(
                Finding(
                    "rank_lost",
                    f"Rank {self.number} failed or lost another rank ({error}).",
                    f"Add {option('resume', True)} to go on from the checkpoint, with any number of ranks.",
                )
            ) from error


def refuse_several_ranks(command: str) -> None:
    """Raise an error if torchrun started `command`, which runs in one process only."""
    if Ranks.launched().count > 1:
        remedy = f"Start `{command}` without torchrun."
        raise UnetkitError(Finding("several_ranks", "Only `train` runs on several ranks.", remedy))


@cache
def _hosts(timeout: timedelta) -> Any:
    """Return a group that communicates on the CPU, so that its messages never wait for a GPU."""
    return distributed.new_group(timeout=timeout, backend="gloo")


@cache
def _devices() -> Any:
    """Return a group for gradients. PyTorch would keep the default group alive after `_disconnect`."""
    return distributed.new_group()


def _disconnect() -> None:
    """Free all groups. A thread of theirs that is still busy at Python's exit would abort the process."""
    # DDP's wrappers go first. If one held the last reference, it would wait for the group's threads while
    # it holds the interpreter's lock, which they may need.
    gc.unfreeze()
    gc.collect()
    distributed.destroy_process_group()
    _hosts.cache_clear()
    _devices.cache_clear()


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
    """A module whose `forward` calls another function, because DDP watches only `forward`."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self._function = module, function

    def forward(self, *arguments: Any) -> Any:
        return self._function(*arguments)
