"""The folder that `evaluate` and `measure` write their results to."""

from collections.abc import Sequence
from pathlib import Path

from unetkit.errors import UnetkitError


def refuse_to_overwrite(folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise UnetkitError(
            f"{folder} already holds {', '.join(taken)}. Choose another --out, or add --overwrite."
        )
