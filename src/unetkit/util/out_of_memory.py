"""Recognising that memory ran out. Native libraries report it with many kinds of error."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.util.host import address_space_limit

_OUT_OF_MEMORY = re.compile(
    r"out of memory|not enough memory|bad.alloc|(can't|cannot|failed to|unable to) allocate", re.IGNORECASE
)
# These have other causes too, so they count only under `ulimit`.
_OUT_OF_ADDRESSES = re.compile(
    r"could not (create|execute) a primitive|can't start new thread|failed to map segment"
    r"|cannot map zero-fill|Resource temporarily unavailable|without (setting an )?exception"
)
_NEAR_THE_LIMIT_BYTES = 128 * 2**20


@contextmanager
def memory_errors_explained(remedy: str) -> Iterator[None]:
    """Turn a failure for lack of memory inside the block into a `UnetkitError` with this `remedy`."""
    limit = address_space_limit()
    try:
        yield
    except UnetkitError:
        raise
    except Exception as error:
        if not _is_out_of_memory(error, limit):
            raise
        cause = str(error).partition("\n")[0] or type(error).__name__
        finding = f"The job ran out of memory ({cause})."
        if limit:
            finding += f" `ulimit` allows it {limit / 2**30:.1f} GiB, libraries included."
            remedy = f"Raise that limit if you can. {remedy}"
        raise UnetkitError(Finding("out_of_memory", finding, remedy)) from error


def _is_out_of_memory(error: Exception, limit: int | None) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    if isinstance(error, RuntimeError | ImportError) and _OUT_OF_MEMORY.search(str(error)):
        return True
    if not limit:
        return False
    with Path("/proc/self/status").open("rb") as status:
        peak_kib = next(int(line.split()[1]) for line in status if line.startswith(b"VmPeak"))
    return bool(_OUT_OF_ADDRESSES.search(str(error))) or peak_kib * 1024 > limit - _NEAR_THE_LIMIT_BYTES
