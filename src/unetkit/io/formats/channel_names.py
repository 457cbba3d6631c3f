"""Telling real channel names from the placeholders that microscope software writes."""

import re
from collections.abc import Sequence

_PLACEHOLDER = re.compile(r"(channel|chan|ch|c)?[\W_\d]*|c:\d+.*", re.IGNORECASE)
_WAVELENGTH = re.compile(r"[3-9]\d\d")


def real_names(stated: Sequence[str | None], channels: int) -> tuple[str, ...] | None:
    """Return the names if each channel has one of its own. "Channel 1" and "Channel:0:1" are no names."""
    names = tuple((name or "").strip() for name in stated)
    is_numbering = all(_PLACEHOLDER.fullmatch(name) and not _WAVELENGTH.search(name) for name in names)
    return names if len(names) == len(set(names)) == channels and all(names) and not is_numbering else None
