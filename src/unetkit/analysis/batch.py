"""Running one job over many cases."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from unetkit import progress
from unetkit.errors import UnetkitError, raise_faults

Case = TypeVar("Case")
Result = TypeVar("Result")

# Each thread holds one case in memory.
MOST_THREADS = 4


def for_each(job: Callable[[Case], Result], cases: Sequence[Case], description: str) -> list[Result]:
    """The results in order, or one error that lists every case's fault."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS))
    results, faults = [], []
    try:
        for future in progress.track([pool.submit(job, case) for case in cases], description, len(cases)):
            try:
                results.append(future.result())
            except UnetkitError as error:
                faults.append(str(error))
    finally:
        pool.shutdown(cancel_futures=True)
    raise_faults(faults)
    return results


def refuse_to_overwrite(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise UnetkitError(f"{folder} is a file. --out takes a folder.")
    taken = [name for name in names if (folder / name).exists()]
    if taken and not overwrite:
        raise UnetkitError(
            f"{folder} already holds {', '.join(taken)}. Choose another --out, or add --overwrite."
        )
