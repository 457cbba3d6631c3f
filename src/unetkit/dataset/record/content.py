"""What a data set record holds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from unetkit.dataset.cases import CaseFiles, Status
from unetkit.dataset.discovery.channels import plain_name
from unetkit.io.sources import InMemory

if TYPE_CHECKING:
    from unetkit.labels.record import LabelRecord

RECORD_FILE = "dataset.yaml"
FORMAT_KEY, FORMAT = "unetkit_dataset", 1


@dataclass(frozen=True)
class DatasetRecord:
    """Everything that has been decided about a data set. Nothing that it states is guessed again."""

    folder: Path
    """The folder that the stored paths start from."""
    cases: tuple[CaseFiles, ...]
    """The labelled and unlabelled cases of all parts."""
    labels: "LabelRecord | None" = None
    """What the values in the masks mean. It is None if a stored record leaves that open."""
    channel_names: tuple[str, ...] = ()
    modality: str | None = None
    axes: str | None = None
    """The axis order of files that state none."""
    spacing: tuple[float, ...] | None = None
    """The voxel size in mm that replaces the files' own, as one value or as x, y and z."""
    statuses: Mapping[str, Status] = field(default_factory=dict)
    """The status of each labelled case that was read, by name."""
    left_out: Mapping[Path, str] = field(default_factory=dict)
    """The files and folders that belong to no case, each with the reason."""
    evidence: Mapping[str, str] = field(default_factory=dict)
    """How each entry was decided, by the entry's key."""
    file: Path | None = None
    """The file that the record was read from."""

    @property
    def has_files(self) -> bool:
        """Whether the record can be stored. It cannot if a case was given as an array."""
        sources = (each for case in self.cases for each in (*case.images, *case.labels.sources))
        return not any(isinstance(each, InMemory) for each in sources)

    def channels_within_files(self, model_names: Sequence[str]) -> tuple[str, ...]:
        """Return the names that choose or name the channels inside each image file, for a model's input.

        The result is empty if each channel has a file, or if the model takes channels that are not here.
        """
        own = set(map(plain_name, self.channel_names))
        has_files = any(len(case.images) > 1 for case in self.cases)
        if has_files or not model_names or not own.issuperset(map(plain_name, model_names)):
            return ()
        return self.channel_names if len(own) > 1 else ()

    def validating_on(self, names: Collection[str]) -> "DatasetRecord":
        """Return the record with the named cases in the validation part."""
        cases = (replace(case, part="validation") if case.name in names else case for case in self.cases)
        return replace(self, cases=tuple(cases))
