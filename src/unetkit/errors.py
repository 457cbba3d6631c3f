"""The one exception that users are meant to see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from unetkit.findings import Finding, as_finding


class UnetkitError(Exception):
    """The input is bad or the request is impossible. The message says what was found and what to do.

    `faults` holds each fault as a `Finding`. With a `heading` or several faults, the message is a list.
    """

    def __init__(self, *faults: str, heading: str = "") -> None:
        self.faults = [as_finding(fault) for fault in faults]
        self.heading = heading or (f"{len(faults)} faults" if len(faults) > 1 else "")
        super().__init__("\n  - ".join([f"{self.heading}:", *faults]) if self.heading else "".join(faults))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), heading=self.heading), tuple(self.faults)


def raise_faults(faults: Sequence[str]) -> None:
    """Raise one error that lists every fault, so that users can fix them all at once."""
    if faults:
        raise UnetkitError(*faults)


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put the file's name before errors from code that sees only its content."""
    try:
        yield
    except UnetkitError as error:
        named = [fault.about(subject) for fault in error.faults]
        raise UnetkitError(*named, heading=error.heading) from error


@contextmanager
def needing_extra(feature: str, extra: str) -> Iterator[None]:
    """Turn a failed import of an optional library into a message that says how to install it."""
    try:
        yield
    except ImportError as error:
        raise UnetkitError(
            Finding(
                "missing_extra",
                f"{feature} needs the '{extra}' extra ({error}).",
                f"In a clone of unetkit, run `pip install '.[{extra}]'`, or give pip "
                f"'unetkit[{extra}] @ git+URL' with the repository's URL.",
            )
        ) from error
