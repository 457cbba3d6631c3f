"""What the rest of unetkit knows of DICOM files. Importing this does not import pydicom."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from unetkit.findings import Finding
from unetkit.geometry.image import Header

if TYPE_CHECKING:
    from unetkit.io.dicom.frames import Frame
    from unetkit.io.dicom.headers import DicomFile


@dataclass(frozen=True)
class Series:
    """The files of one DICOM image: a stack of slices, or one file that stands alone."""

    name: str
    """The folder's name, with the series number if it holds several. For a lone file, that file's stem."""
    folder: Path
    files: tuple[Path, ...] = field(repr=False)
    patient_id: str | None = field(default=None, repr=False)
    is_segmentation: bool = False
    headers: "tuple[DicomFile, ...]" = field(default=(), repr=False, compare=False)
    faults: tuple[Finding, ...] = field(default=(), repr=False, compare=False)
    """The damaged files that may belong to it. Reading the series raises them, but listing it does not."""

    @property
    def path(self) -> Path:
        return self.files[0] if len(self.files) == 1 else self.folder

    @property
    def series_uid(self) -> str | None:
        return str(self.headers[0].series_uid) or None if self.headers else None

    @property
    def modality(self) -> str | None:
        return self.headers[0].modality if self.headers else None

    def __str__(self) -> str:
        if len(self.files) == 1 or self.name == self.folder.name:
            return str(self.path)
        return f"{self.folder} (series {self.name})"


class SeriesListing(NamedTuple):
    """Every DICOM file of a folder is in one of the series, or is left out for a stated reason."""

    series: list[Series]
    left_out: list[Finding]


class SourceFrame(NamedTuple):
    """The frame that one slice of an array was read from."""

    path: Path
    instance_uid: str
    frame: "Frame"


class TimeAxis(NamedTuple):
    """The axis of an array whose steps are moments, not slices or channels."""

    axis: Literal["z", "c"]
    times_ms: tuple[float, ...] | None
    """The time of each frame after the first, if the file states it."""

    @property
    def frame_time_ms(self) -> float | None:
        """The mean time from one frame to the next."""
        return self.times_ms[-1] / (len(self.times_ms) - 1) if self.times_ms else None


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomHeader(Header):
    """The `source` of an image that was read from DICOM."""

    slices: tuple[SourceFrame, ...]
    """The frame of each slice of the array. This is empty for a SEG that was read without its image."""
    frame_of_reference_uid: str | None
    series_uid: str
    pixel_spacing_yx: tuple[float, ...] | None
    """The millimetres within a frame. A film has these, although its image has no `spacing`."""
    time: TimeAxis | None = None
