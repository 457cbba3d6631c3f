"""Where the training data lies, and the few facts about it that the files cannot tell."""

from pathlib import Path
from typing import Any

from pydantic import field_validator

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
        return ReadOptions(self.axes)


def as_source(data: str | Path | DataSource) -> DataSource:
    """Return a path as a `DataSource` without options, and a `DataSource` as it is."""
    return data if isinstance(data, DataSource) else DataSource(path=Path(data))
