"""The files that hold the labels of one case."""

from dataclasses import dataclass

from unetkit.io import Source


@dataclass(frozen=True)
class MaskFiles:
    """The file or files that label one case."""

    sources: tuple[Source, ...]
    classes: tuple[str, ...] = ()
    """The class in each file, where there is one file per class."""
    objects: bool = False
    """Whether there is one file for each object. Files that are neither classes nor objects are joined."""

    def __str__(self) -> str:
        more = len(self.sources) - 1
        return f"{self.sources[0]}" + (f" and {more} more" if more else "")
