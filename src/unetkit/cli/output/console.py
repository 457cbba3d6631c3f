"""Results go to standard output, and progress and messages to standard error. Users' text is never markup."""

import io
import sys

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False)
err = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def write_utf8() -> None:
    """Make both streams UTF-8. Windows would write a file or a pipe in a code page that lacks characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
