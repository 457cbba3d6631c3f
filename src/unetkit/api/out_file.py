"""The one file that `export` or `optimize` writes."""

from pathlib import Path

from unetkit.errors import UnetkitError


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise UnetkitError(f"{path} is a folder. Give --out the name of a file.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise UnetkitError(f"{path} exists. Give --out another name, or add --overwrite.")
