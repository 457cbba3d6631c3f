"""What is known about the cases of a data set: first their files, and then their contents."""

from dataclasses import dataclass, field
from typing import Literal

from unetkit.findings import Finding
from unetkit.io import Source
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.text import some

Part = Literal["train", "validation", "test"]
Status = Literal["labelled", "partly labelled", "unlabelled"]
LabelSource = Literal["person", "model"]
NO_LABELS = MaskFiles(())


@dataclass(frozen=True)
class CaseFiles:
    """The files of one case, and what their names or a manifest state about it."""

    name: str
    images: tuple[Source, ...]
    """Several files are the channels of one image."""
    labels: MaskFiles = NO_LABELS
    roi: Source | None = None
    """The mask of the field of view."""
    patient: str | None = None
    """The patient, if a manifest names one."""
    folders: tuple[str, ...] = ()
    """The folders between the data folder and the image."""
    part: Part | None = None
    """The part that the user put the case in, or None if the data does not say."""
    channel_names: tuple[str, ...] = ()
    """The channel in each file of `images`. It is empty if the files do not name their channels."""
    labelled_by: LabelSource | None = None
    """Who made the labels, if a record says so."""
    not_drawn: tuple[str, ...] = ()
    """The classes that the image may show although the mask lacks them, if a record says so."""

    whole: str | None = None
    """The name of the listed case that this is a frame or a region of."""

    @property
    def listed_name(self) -> str:
        """The name under which discovery and the record know the case."""
        return self.whole or self.name

    @property
    def is_labelled(self) -> bool:
        return bool(self.labels.sources)


@dataclass(frozen=True)
class LeftOut:
    """Files that belong to no case, all for the same reason."""

    kind: str
    """A short, stable name for the reason, such as "unreadable_format"."""
    reason: str
    """A whole sentence that says why the files are not used."""
    files: tuple[Source, ...]
    remedy: str = ""

    def note(self) -> Finding:
        """Return the note that tells the user about these files."""
        finding = f"Left out {some(self.files)}. {self.reason}"
        return Finding(self.kind, finding, self.remedy, self.files)


@dataclass
class FoundCases:
    """The result of discovery: every case, every file that is not used, and the evidence for both."""

    cases: list[CaseFiles] = field(default_factory=list)
    """The labelled and unlabelled cases of all parts. Their names are unique."""
    channel_names: tuple[str, ...] = ()
    """The channels, in the order of each case's images. It is empty if they have no names."""
    left_out: list[LeftOut] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)
    """How "pairing", "parts" and "channels" were decided. A key is absent if there was nothing to decide."""
    faults: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    """What the user should know. This includes one note for each entry of `left_out`."""
    roi_is_guessed: bool = False

    @property
    def description(self) -> str:
        """How the files pair up, in one line."""
        return self.evidence.get("pairing", "")

    def labelled(self, *parts: Part | None) -> list[CaseFiles]:
        """Return the labelled cases of the given parts, or of all parts if none is given."""
        return [case for case in self.cases if case.is_labelled and (not parts or case.part in parts)]

    def unlabelled(self) -> list[CaseFiles]:
        """Return the cases that have an image but no labels."""
        return [case for case in self.cases if not case.is_labelled]


@dataclass(frozen=True)
class CaseInfo:
    """What reading a labelled case has shown."""

    name: str
    group: str
    """Cases of one group are never on both sides of a split."""
    digest: str
    """A hash of the image's pixels."""
    shape: tuple[int, ...]
    """The shape and the spacing (mm) are in canonical axis order."""
    spacing: tuple[float, ...] | None
    oriented: bool
    class_voxels: tuple[int, ...]
    """The number of annotated voxels in the background, and then in each class."""
    patient: str = ""
    """The group's own name, which stays when cases are added. `group` is the name of its first case."""
    part: Part = "train"
    """If no case is in the validation part, training holds out some of the training part."""
    status: Status = "labelled"
    labelled_by: LabelSource = "person"
    can_validate: bool = True
    """Whether a score on this case would be honest. It is not if a model made the labels, for example."""
