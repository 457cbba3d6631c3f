"""The folder or file that a command writes its results to."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from unetkit.errors import UnetkitError


def refuse_to_overwrite(folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise UnetkitError(
            f"{folder} already holds {', '.join(taken)}. Choose another --out, or add --overwrite."
        )


def require_empty(folder: Path) -> None:
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise UnetkitError(f"{folder} is not empty. Give --out a new folder.")


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise UnetkitError(f"{path} is a folder. Give --out the name of a file.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise UnetkitError(f"{path} exists. Give --out another name, or add --overwrite.")


def unused_name(path: Path) -> Path:
    """`path`, or else the first of NAME-2, NAME-3 and so on that is not taken."""
    names = (path.with_stem(path.stem + f"-{number}" * (number > 1)) for number in count(1))
    return next(name for name in names if not name.exists())
