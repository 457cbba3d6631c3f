"""The one exception that users are meant to see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UnetkitError(Exception):
    """Bad input or an impossible request. The message names the file, what was found and what to do."""


def listing(heading: str, faults: Sequence[str]) -> str:
    return "\n  - ".join([f"{heading}:", *faults])


def raise_faults(faults: Sequence[str]) -> None:
    """Raise one error that lists every fault, so that users can mend them all in one go."""
    if len(faults) == 1:
        raise UnetkitError(faults[0])
    if faults:
        raise UnetkitError(listing(f"{len(faults)} faults", faults))


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put the file's name before errors from code that sees only its content."""
    try:
        yield
    except UnetkitError as error:
        raise UnetkitError(f"{subject}: {error}") from error


@contextmanager
def needing_extra(feature: str, extra: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise UnetkitError(
            f"{feature} needs the '{extra}' extra ({error}). In a clone of unetkit, run "
            f"`pip install '.[{extra}]'`, or give pip 'unetkit[{extra}] @ git+URL' with the repository's URL."
        ) from error
