"""Small pieces of messages."""

from collections.abc import Iterable


def some(items: Iterable[object], limit: int = 3) -> str:
    """List the first few items, and say how many more there are."""
    names = [str(item) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, such as "1 case" or "1,200 cases"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
