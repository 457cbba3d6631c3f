"""Where the training data lies, and the few facts about it that the files cannot tell."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from unetkit.io.options import ReadOptions
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.options import Label, LabelOptions, Merges
from unetkit.settings import Settings


class DataSource(Settings):
    """The data of `check`, `train`, `compare` and `optimize`, with the options that describe it.

    Each option wins over a stored record, and over what the files state. For example,
    `DataSource(path="data", background=255, classes=["cup"], channels=["t2", "adc"])`.
    """

    path: Path | None = None
    """A folder, a CSV manifest or a dataset.yaml."""
    pairs: Any = Field(default=None, repr=False)
    """In place of `path`: a list or a dict of (image, mask), as arrays, `Image`s or files."""
    images: str | None = None
    """A glob or a folder. Like `labels` and `roi`, it is looked for inside `path` first."""
    labels: str | None = None
    roi: str | None = None
    """The field-of-view masks. What lies outside them is neither learned nor scored."""
    group: str | None = None
    """A regular expression that picks the patient out of a case's name or path."""
    channels: tuple[str, ...] = ()
    """The channels to use, in order. If the files do not name their channels, these become their names."""
    axes: str | None = None
    spacing: float | tuple[float, ...] | None = None
    """The voxel size in mm, as one value or as x, y and z, for files that state none or a wrong one."""
    label_kind: LabelKindName | None = None
    ignore: Label | tuple[Label, ...] | None = None
    """The mask values or colours that mean "not annotated"."""
    background: Label | None = None
    """The mask value or colour of the background, or "none" if every value is a class."""
    classes: Label | tuple[Label, ...] = ()
    """The classes to keep, by name or by value. The others count as background."""
    merge: Merges = ()
    """New classes with their members, as in `{"liver": [1, 2]}` or "liver=1,2"."""
    sparse: bool = False
    """Slices without any label are not annotated, rather than empty."""

    @field_validator("channels", mode="before")
    @classmethod
    def _split_channels(cls, names: Any) -> Any:
        if isinstance(names, str):
            return tuple(filter(None, map(str.strip, names.split(","))))
        return names or ()

    @property
    def label_options(self) -> LabelOptions:
        return LabelOptions.parse(**{name: getattr(self, name) for name in LabelOptions.model_fields})

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.axes, self.spacing)


Data = str | os.PathLike[str] | DataSource | Sequence[Any] | Mapping[str, Any]
"""A path, a `DataSource`, or pairs of image and mask."""


def as_source(data: Data, **options: Any) -> DataSource:
    """Return the data as a `DataSource`, in which `options` replace the fields of their names."""
    if unknown := sorted(options.keys() - DataSource.model_fields.keys()):
        raise TypeError(f"There is no argument called {unknown[0]!r}.")
    if isinstance(data, DataSource):
        return DataSource(**dict(data) | options) if options else data
    place = {"path": Path(data)} if isinstance(data, str | os.PathLike) else {"pairs": data}
    return DataSource(**place | options)
