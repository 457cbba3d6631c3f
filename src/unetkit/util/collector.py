"""Keeping Python's garbage collector from scanning many long-lived objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARE_THRESHOLD = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Collect cyclic garbage only rarely inside the block."""
    before = gc.get_threshold()
    if before[0] in (0, _RARE_THRESHOLD):  # it is turned off, or another thread is in such a block
        yield
        return
    gc.set_threshold(_RARE_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)
