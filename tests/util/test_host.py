import os
import sys

import psutil
import pytest

from unetkit import UnetkitError
from unetkit.util import host, out_of_memory
from unetkit.util.out_of_memory import memory_errors_explained

GIB = 2**30
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Stands in for the control groups and for Slurm, on a machine of 64 cores."""
    monkeypatch.setattr(host, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "GROUPS_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def set_up(settings):
        for name, value in settings.items():
            if name.startswith("SLURM_"):
                monkeypatch.setenv(name, str(value))
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"{value}\n")

    return set_up


LIMITED = {
    "version 2, set above the own group": {
        "own": "0::/slurm/job_7/step_0",
        "slurm/memory.max": 2 * GIB,
        "slurm/job_7/memory.max": GIB,
        "slurm/job_7/cpu.max": "250000 100000",
        "slurm/job_7/step_0/memory.max": "max",
        "slurm/job_7/step_0/cpu.max": "max 100000",
        "slurm/job_8/memory.max": GIB // 2,
    },
    "version 2, in a container": {"own": "0::/", "memory.max": GIB, "cpu.max": "300000 100000"},
    "version 1, nested": {
        "own": "5:cpu,cpuacct:/a/b\n4:memory:/a/b\n1:name=systemd:/c\n0::/c",
        "memory/a/memory.limit_in_bytes": GIB,
        "memory/a/b/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1,
        "cpu/a/cpu.cfs_quota_us": 150000,
        "cpu/a/cpu.cfs_period_us": 50000,
        "cpu/a/b/cpu.cfs_quota_us": -1,
        "cpu/a/b/cpu.cfs_period_us": 100000,
    },
    "version 1, in a container": {
        "own": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
        "memory/memory.limit_in_bytes": GIB,
        "cpu/cpu.cfs_quota_us": 300000,
        "cpu/cpu.cfs_period_us": 100000,
    },
    "Slurm's --mem": {"SLURM_MEM_PER_NODE": 1024, "SLURM_CPUS_ON_NODE": 3},
}


@pytest.mark.parametrize("name", LIMITED)
def test_the_lowest_limit_holds(system, name):
    system(LIMITED[name])
    assert (host.host_memory_bytes(), host.cores()) == (GIB, 3)
    assert host.free_memory_bytes() < GIB


def test_slurms_memory_for_each_cpu_adds_up(system):
    system({"SLURM_MEM_PER_CPU": 256, "SLURM_CPUS_ON_NODE": 4})
    assert host.host_memory_bytes() == GIB


@pytest.mark.parametrize("settings", [{}, {"own": "0::/", "memory.max": "max", "SLURM_MEM_PER_NODE": 0}])
def test_without_a_limit_the_whole_machine_counts(system, settings):
    system(settings)
    assert (host.host_memory_bytes(), host.cores()) == (psutil.virtual_memory().total, 64)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_ulimit_leaves_what_the_libraries_have_not_mapped(system, monkeypatch):
    import resource

    used = psutil.Process().memory_info()
    limits = {resource.RLIMIT_AS: used.vms + GIB}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    assert host.free_memory_bytes() == pytest.approx(GIB, rel=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize(
    ("error", "limit", "is_memory"),
    [
        (MemoryError(), None, True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to"), None, True),
        (RuntimeError("could not create a primitive"), 2**50, True),
        (ImportError("libtorch.so: failed to map segment from shared object"), 2**50, True),
        (SystemError("anything, once the limit is reached"), 2**20, True),
        (RuntimeError("could not create a primitive"), None, False),
        (ValueError("a fault in the code"), 2**50, False),
    ],
)
def test_only_a_lack_of_memory_is_called_so(monkeypatch, error, limit, is_memory):
    monkeypatch.setattr(out_of_memory, "address_space_limit", lambda: limit)
    with pytest.raises(UnetkitError if is_memory else type(error)) as raised, memory_errors_explained("Do."):
        raise error
    assert ("ulimit" in str(raised.value)) == (is_memory and bool(limit))
