"""Sizes of memory as users write them."""

import re
from math import ceil

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option


def parse_bytes(size: str | int) -> int:
    """Return the bytes of a size such as "500M" or "2G". A whole number is a number of bytes."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt])i?b?", str(size).strip().lower())
    count = int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1)) if match else size
    if not isinstance(count, int) or count < 1:
        remedy = f"Write it with a unit, as in {option('memory', '500M')} or 2G."
        raise UnetkitError(Finding("bad_memory_size", f"Cannot read the memory size {size!r}.", remedy))
    return count


def bytes_text(count: int) -> str:
    """Return a size in the form that `parse_bytes` reads, rounded up."""
    return f"{ceil(count / 2**20)}M" if count < 2**30 else f"{ceil(count * 10 / 2**30) / 10:g}G"
