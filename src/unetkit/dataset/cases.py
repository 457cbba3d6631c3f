"""What is known of a case: first its files, then its contents."""

from dataclasses import dataclass, field

from unetkit.io import Source
from unetkit.labels.mask_files import MaskFiles


@dataclass(frozen=True)
class CaseFiles:
    name: str
    images: tuple[Source, ...]
    """Several files are the channels of one image."""
    labels: MaskFiles
    roi: Source | None = None
    group: str | None = None
    """The patient, if a manifest names one."""
    folders: tuple[str, ...] = ()
    """Those between the data folder and the image."""


@dataclass
class FoundCases:
    """The cases that were found, how, and what was wrong."""

    description: str = ""
    cases: list[CaseFiles] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    roi_is_guessed: bool = False


@dataclass(frozen=True)
class CaseInfo:
    name: str
    group: str
    """Cases of one group are never on both sides of a split."""
    digest: str
    """A hash of the image's pixels."""
    shape: tuple[int, ...]
    """In canonical order, as `spacing` (mm) is."""
    spacing: tuple[float, ...] | None
    oriented: bool
    class_voxels: tuple[int, ...]
    """Annotated voxels of the background, then of each class."""
