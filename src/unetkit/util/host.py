"""The memory and the cores that this process may use. Asking for them does not import torch.

A container, a Slurm job or `ulimit` may allow much less than the machine has. A limit on a control group
also holds for all groups below it (Linux admin guide, "Control Group v2").
"""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS_ROOT = Path("/sys/fs/cgroup")


def host_memory_bytes() -> int:
    """Return the memory of the machine, or the lowest limit on this process if that is less."""
    import psutil

    limits = [psutil.virtual_memory().total, *_slurm_memory_limits()]
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers_in(group / name)
    if limit := address_space_limit():
        # Libraries map far more addresses than they fill, and all of them count towards this limit.
        used = psutil.Process().memory_info()
        limits.append(max(limit - used.vms, 0) + used.rss)
    return min(limits)


def free_memory_bytes() -> int:
    """Return the memory that this process can still take."""
    import psutil

    within_limits = host_memory_bytes() - psutil.Process().memory_info().rss
    return max(min(psutil.virtual_memory().available, within_limits), 0)


def address_space_limit() -> int | None:
    """Return the bytes that `ulimit -v` or `ulimit -d` allow, or None. Only Linux enforces them."""
    if sys.platform != "linux":
        return None
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def cores() -> int:
    """Return the number of cores that this process can keep busy."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, core_quota() or visible)


def core_quota() -> int | None:
    """Return the cores' worth of time that a container or a Slurm job allows, or None.

    Such a process still sees all cores of the machine. A thread for each would stall on the quota.
    """
    quotas = _numbers_of("SLURM_CPUS_ON_NODE")
    for group in _control_groups("cpu"):
        version_1 = _numbers_in(group / "cpu.cfs_quota_us") + _numbers_in(group / "cpu.cfs_period_us")
        for numbers in (_numbers_in(group / "cpu.max"), version_1):
            if len(numbers) == 2:  # the quota and its period; no quota is written as "max" or -1
                quotas.append(math.ceil(numbers[0] / numbers[1]))
    return min(quotas, default=None)


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's control group and of each one above it, in versions 1 and 2.

    A container may show its own group as the root, and then the deeper folders do not exist.
    """
    for line in _text_of(OWN_GROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = GROUPS_ROOT / controller if controllers else GROUPS_ROOT, PurePosixPath(name[1:])
            yield from (root / each for each in (group, *group.parents))


def _slurm_memory_limits() -> list[int]:
    """Some clusters enforce a job's memory without control groups. Slurm states it in MiB."""
    cpus = _numbers_of("SLURM_CPUS_ON_NODE")
    by_cpu = [each * count for each in _numbers_of("SLURM_MEM_PER_CPU") for count in cpus]
    return [mebibytes * 2**20 for mebibytes in _numbers_of("SLURM_MEM_PER_NODE") or by_cpu]


def _numbers_in(path: Path) -> list[int]:
    return _positive_numbers(_text_of(path))


def _numbers_of(variable: str) -> list[int]:
    return _positive_numbers(os.environ.get(variable, ""))


def _positive_numbers(text: str) -> list[int]:
    return [int(word) for word in text.split() if word.isdecimal() and int(word)]


def _text_of(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
