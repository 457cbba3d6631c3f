"""Where the training data lies, and the few facts about it that the files cannot tell."""

from pathlib import Path

from unetkit.io.options import ReadOptions
from unetkit.labels.kinds import LabelKindName
from unetkit.settings import Settings


class DataSource(Settings):
    path: Path | None = None
    """A folder or a CSV manifest."""
    images: str | None = None
    """A glob or a folder. As `labels` and `roi`, it is tried inside `path` first."""
    labels: str | None = None
    roi: str | None = None
    """Field-of-view masks: what lies outside them is neither learned nor scored."""
    group: str | None = None
    """A regular expression that picks the patient out of a case's name or path."""
    channels: tuple[str, ...] = ()
    """The channels to use, in order. If the files do not name their channels, these become their names."""
    axes: str | None = None
    label_kind: LabelKindName | None = None
    ignore: int | None = None
    """The mask value that means "not annotated"."""
    sparse: bool = False
    """Slices without any label are not annotated, rather than empty."""

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.axes)


def as_source(data: str | Path | DataSource) -> DataSource:
    return data if isinstance(data, DataSource) else DataSource(path=Path(data))
