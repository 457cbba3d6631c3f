"""The stage positions of a microscope file, each of which is an image of its own."""

from dataclasses import dataclass, replace
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image
from unetkit.io import limits, registry
from unetkit.io.names import format_of, stem, suffix
from unetkit.io.options import ReadRequest
from unetkit.io.sources import DerivedSource


@dataclass(frozen=True)
class StagePosition(DerivedSource):
    """One of several positions in a file. The first has the number 1, as in the microscopes' programs."""

    path: Path
    number: int

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    @property
    def stem(self) -> str:
        """The name of its case and of its mask, such as "plate_pos3"."""
        return f"{stem(self.path)}_pos{self.number}"

    @property
    def name(self) -> str:
        return self.stem + self.path.suffix

    def read(self, request: ReadRequest) -> Image:
        found, options = format_of(self.path), replace(request.options, position=self.number)
        assert found and found.reader
        with limits.decoding(self.path):
            return registry.load(found.reader)(self.path, replace(request, options=options))

    def __str__(self) -> str:
        return f"{self.path} (position {self.number})"


def positions_in(path: Path) -> list[StagePosition]:
    """Return the positions of a file that has several. Any fault of the file is left for its reader."""
    found = registry.BY_SUFFIX.get(suffix(path))
    if not (found and found.position_counter):
        return []
    try:
        with limits.decoding(path):
            count = registry.load(found.position_counter)(path)
    except UnetkitError:
        return []
    return [StagePosition(path, number) for number in range(1, count + 1)] if count > 1 else []
