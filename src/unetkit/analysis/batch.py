"""What `evaluate` and `measure` share: a job over many cases, and a folder for its results."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from unetkit.data.threads import in_threads
from unetkit.errors import UnetkitError, raise_faults

Case = TypeVar("Case")
Result = TypeVar("Result")


def for_each(job: Callable[[Case], Result], cases: Sequence[Case], description: str) -> list[Result]:
    """The results in order, or one error that lists every case's fault."""
    results = list(in_threads(job, cases, description))
    raise_faults([str(result) for result in results if isinstance(result, UnetkitError)])
    return [result for result in results if not isinstance(result, UnetkitError)]


def refuse_to_overwrite(folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise UnetkitError(
            f"{folder} already holds {', '.join(taken)}. Choose another --out, or add --overwrite."
        )
