"""The folder or file that a command writes its results to."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option

_OUT, _OVERWRITE = option("out"), option("overwrite", True)


def refuse_to_overwrite(folder: Path, names: Sequence[str]) -> None:
    """Raise an error if the folder already holds a file with one of these names."""
    if taken := [name for name in names if (folder / name).exists()]:
        finding = f"{folder} already holds {', '.join(taken)}."
        remedy = f"Choose another {_OUT}, or add {_OVERWRITE}."
        raise UnetkitError(Finding("output_exists", finding, remedy, [folder / name for name in taken]))


def require_empty(folder: Path) -> None:
    """Raise an error unless the folder is missing or holds only hidden files."""
    if folder.is_file() or any(folder.glob("[!.]*")):
        remedy = f"Give {_OUT} a new folder."
        raise UnetkitError(Finding("output_exists", f"{folder} is not empty.", remedy, [folder]))


def check_free(path: Path, overwrite: bool) -> None:
    """Raise an error if a file cannot be written at `path` without replacing something."""
    if path.is_dir():
        remedy = f"Give {_OUT} the name of a file."
        raise UnetkitError(Finding("output_is_folder", f"{path} is a folder.", remedy, [path]))
    if path.exists() and path.stat().st_size and not overwrite:
        remedy = f"Give {_OUT} another name, or add {_OVERWRITE}."
        raise UnetkitError(Finding("output_exists", f"{path} exists.", remedy, [path]))


def unused_name(path: Path) -> Path:
    """Return `path`, or else the first of NAME-2, NAME-3 and so on that is not taken."""
    names = (path.with_stem(path.stem + f"-{number}" * (number > 1)) for number in count(1))
    return next(name for name in names if not name.exists())
