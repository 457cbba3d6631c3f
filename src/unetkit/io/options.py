"""The options that change how a file is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about files that do not say it themselves."""

    axes: str | None = None
    """The axis order of files that state none, such as "zyx"."""


AS_STATED = ReadOptions()
"""Read each file as its own header describes it."""
