"""What an image can be read from: a file, a DICOM series, a part of either, or an array."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from unetkit.geometry.image import Image
from unetkit.io.dicom.source import Series
from unetkit.io.options import ReadRequest


class DerivedSource(ABC):
    """An image that is no file of its own, such as one frame of a time series."""

    @property
    @abstractmethod
    def files(self) -> tuple[Path, ...]:
        """The files that it is read from. An array has none."""

    @abstractmethod
    def read(self, request: ReadRequest) -> Image:
        """Return the image, as a format's reader does."""

    @property
    def name(self) -> str:
        return Path(str(self)).name

    @property
    def parent(self) -> Path:
        return self.files[0].parent if self.files else Path()


Source = Path | Series | DerivedSource


@dataclass(frozen=True)
class InMemory(DerivedSource):
    """An image that the caller holds."""

    image: Image = field(compare=False)
    label: str
    """What messages call it. It also tells the images of one call apart."""

    @property
    def files(self) -> tuple[Path, ...]:
        return ()

    def read(self, request: ReadRequest) -> Image:
        return self.image

    def __str__(self) -> str:
        return self.label


def files_of(source: Source) -> tuple[Path, ...]:
    """Return the files that a source is read from."""
    return (source,) if isinstance(source, Path) else source.files
