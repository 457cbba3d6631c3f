"""Expanding `~` and wildcards in paths, which the shells of Windows leave to the program.

Typer would expand every argument there, also the quoted pattern of an option such as `--images`.
"""

import glob
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any


def expanding_paths(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with `~` expanded in each path, and wildcards in each list of paths."""

    @wraps(command)
    def run(**given: Any) -> None:
        command(**{name: _expanded(value) for name, value in given.items()})

    return run


def _expanded(value: Any) -> Any:
    if isinstance(value, Path) and not os.path.lexists(value):
        return Path(os.path.expanduser(value))  # noqa: PTH111 (pathlib's raises on "~nobody")
    if isinstance(value, list) and all(isinstance(each, Path) for each in value):
        return [match for each in value for match in _matches(_expanded(each))]
    return value


def _matches(path: Path) -> list[Path]:
    """A real name may hold brackets, so it comes first. A pattern that matches nothing stays as it is."""
    found = [] if os.path.lexists(path) else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    return [Path(each) for each in found] or [path]
