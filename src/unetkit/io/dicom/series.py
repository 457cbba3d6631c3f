"""The DICOM series in a folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from unetkit.io.limits import decoding
from unetkit.io.names import file_format, is_image_file

if TYPE_CHECKING:
    from unetkit.io.dicom.headers import DicomFile


@dataclass(frozen=True)
class Series:
    """The files of one DICOM image: a stack of slices, or one file that stands alone."""

    name: str
    """The folder's name, with the series number if it holds several; for a lone file, that file's stem."""
    folder: Path
    files: tuple[Path, ...] = field(repr=False)
    patient_id: str | None = field(default=None, repr=False)
    is_segmentation: bool = False
    headers: "tuple[DicomFile, ...]" = field(default=(), repr=False, compare=False)
    faults: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """Damaged files that may belong to it. Reading it raises them; listing the folder does not."""

    @property
    def path(self) -> Path:
        return self.files[0] if len(self.files) == 1 else self.folder

    def __str__(self) -> str:
        if len(self.files) == 1 or self.name == self.folder.name:
            return str(self.path)
        return f"{self.folder} (series {self.name})"


Source = Path | Series


def find_series(folder: Path | str) -> list[Series]:
    """The series that lie directly in `folder`, from their headers alone."""
    folder = Path(folder)
    with decoding(folder):
        paths = [path for path in folder.iterdir() if is_image_file(path) and file_format(path) == "dicom"]
    if not paths:
        return []
    from unetkit.io.dicom.grouping import group_into_series

    return group_into_series(folder, sorted(paths))
