"""Telling users what was assumed or left out. A note is shown at once, and the job's result keeps it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from unetkit.findings import Finding

log = logging.getLogger(__name__)
_telling = threading.Lock()
_collections: ContextVar[tuple[dict[Finding, None], ...]] = ContextVar("notes", default=())


def tell(note: Finding) -> None:
    """Show a note, once in a job. It is logged as a warning, because Python hides the lower levels."""
    collections = _collections.get()
    with _telling:
        if not (collections and note in collections[0]):
            log.warning("%s", note)
        for collection in collections:
            collection[note] = None


def so_far() -> list[Finding]:
    """Return the notes that the innermost `collected` block has gathered until now."""
    collections = _collections.get()
    with _telling:
        return list(collections[-1]) if collections else []


@contextmanager
def collected() -> Iterator[dict[Finding, None]]:
    """Gather the notes that are told inside the block, also on its worker threads, as the keys of a dict."""
    collection: dict[Finding, None] = {}
    token = _collections.set((*_collections.get(), collection))
    try:
        yield collection
    finally:
        _collections.reset(token)
