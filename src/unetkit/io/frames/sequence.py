"""A time series whose frames are read one at a time."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import FrameInfo, Image
from unetkit.io import limits
from unetkit.io.dicom.source import Series
from unetkit.io.frame_access import FrameReader
from unetkit.io.names import stem
from unetkit.io.options import ReadOptions, ReadRequest
from unetkit.io.reading import read_image, read_labels
from unetkit.io.sources import DerivedSource, Source, files_of

Opener = Callable[[], AbstractContextManager[FrameReader | None]]
_MOST_OPEN = 32


class OpenFile:
    """A file that stays open while anything refers to it. Its reader serves one thread at a time."""

    def __init__(self, opener: Opener) -> None:
        stack = ExitStack()
        self.reader, self.lock = stack.enter_context(opener()), threading.Lock()
        weakref.finalize(self, stack.close)


class Frames:
    """The frames of a time series. `len`, indexing and loops work as on a list of `Image`s.

    `times_s` holds the seconds since the first frame, or is None if the file does not state them.
    """

    # Opening a file again for each frame would be slow, but a data set has too many to keep all open.
    _opened: ClassVar[deque[weakref.ref["Frames"]]] = deque()
    _opening = threading.Lock()

    def __init__(
        self, source: Source, options: ReadOptions, as_mask: bool, opener: Opener, file: OpenFile
    ) -> None:
        assert file.reader is not None
        self.source, self.options, self.as_mask, self._opener = source, options, as_mask, opener
        self._count, self.times_s, self.evidence = (
            file.reader.count,
            file.reader.times_s,
            file.reader.evidence,
        )
        self.may_be_channels, self.may_be_slices = file.reader.may_be_channels, file.reader.may_be_slices
        self._file: OpenFile | None = None
        self._keep_open(file)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Image:
        frame = self.frame(range(self._count)[index])
        return read_labels(frame, None, self.options) if self.as_mask else read_image(frame, self.options)

    def __iter__(self) -> Iterator[Image]:
        return map(self.__getitem__, range(self._count))

    def __repr__(self) -> str:
        return f"Frames({self._count} of {self.source})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_file": None}

    def frame(self, index: int) -> "FrameSource":
        """Return one frame as something that the readers of `unetkit.io` take."""
        return FrameSource(self, index)

    def header(self, index: int = 0) -> Image:
        """Return a frame's size, geometry and channels, without its voxels."""
        return self.read(index, ReadRequest(self.options, self.as_mask, pixels=False))

    def info(self, index: int, name: str | None = None) -> FrameInfo:
        """Return the place of a frame in the series, which is called `name` or else as its file is."""
        own = self.source.name if isinstance(self.source, Series) else stem(self.source.name)
        return FrameInfo(name or own, index, self.times_s[index] if self.times_s else None)

    def read(self, index: int, request: ReadRequest) -> Image:
        with limits.decoding(next(iter(files_of(self.source)), Path(str(self.source)))):
            file = self._file or self._keep_open(OpenFile(self._opener))
            if file.reader is None or file.reader.count != self._count:
                finding = f"{self.source} has changed while it was read."
                raise UnetkitError(Finding("file_changed", finding, "Start again.", [self.source]))
            with file.lock:
                return replace(file.reader.read(index, request), frame=self.info(index))

    def _keep_open(self, file: OpenFile) -> OpenFile:
        with self._opening:
            self._file = file
            self._opened.append(weakref.ref(self))
            if len(self._opened) > _MOST_OPEN and (oldest := self._opened.popleft()()):
                oldest._file = None
        return file


@dataclass(frozen=True)
class FrameSource(DerivedSource):
    """One frame of a time series."""

    frames: Frames
    index: int

    @property
    def files(self) -> tuple[Path, ...]:
        return files_of(self.frames.source)

    def read(self, request: ReadRequest) -> Image:
        return self.frames.read(self.index, request)

    def __str__(self) -> str:
        return f"{self.frames.source} (frame {self.index})"
