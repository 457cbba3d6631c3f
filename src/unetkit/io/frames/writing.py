"""Writing masks or probability maps as one file with a time axis, with one frame in memory at a time."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from unetkit.atomic import atomic_path
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image
from unetkit.geometry.spacing import on_file_grid
from unetkit.io import registry, statement
from unetkit.io.frame_access import FramesToWrite
from unetkit.io.names import suffix
from unetkit.io.registry import BY_SUFFIX, WRITERS


def frames_suffix(frame: Image, format: str | None = None) -> str:
    """Return the suffix for the masks of a time series, given one of its frames and the user's format.

    Example:
        >>> frames_suffix(read_frames("movie.nd2")[0])
        '.tif'
    """
    if format is not None:
        writer = registry.writer_named(format)
        if not writer.frames_function:
            able = " or ".join(
                option("format", name) for name, each in WRITERS.items() if each.frames_function
            )
            finding = f"Cannot write the masks of {frame.name}: {format.upper()} cannot hold a time series."
            raise UnetkitError(Finding("format_cannot_hold", finding, f"Use {able}.", [frame.name]))
        return writer.suffixes[0]
    usual = frame.source.mask_suffix if frame.source else ".png"
    own = BY_SUFFIX[usual].writer
    if own and own.frames_function:
        return usual
    return ".tif" if frame.affine is None else ".nii.gz"


class FrameWriter:
    """Takes frames in order. They wait on disk, because a file's header describes all of them."""

    def __init__(self, waiting: IO[bytes], times_s: Sequence[float] | None) -> None:
        self._waiting, self._times_s = waiting, tuple(times_s) if times_s else None
        self._first: Image | None = None
        self._dtype = np.dtype(np.uint8)
        self._offsets: list[int] = []
        self._digests: list[str] = []

    def add(self, frame: Image) -> None:
        """Add a mask with its `stated_labels`, or a probability map with its `channel_names`."""
        if frame.axes.endswith("c") and frame.channels == 1:
            frame = replace(frame, array=frame.array[..., 0], axes=frame.spatial_axes)
        if self._first is None:
            self._first = on_file_grid(replace(frame, array=np.broadcast_to(0, frame.array.shape)))
        is_fraction = frame.array.dtype.kind == "f"
        dtype = np.dtype(np.float32) if is_fraction else np.min_scalar_type(int(frame.array.max()))
        self._dtype = np.result_type(self._dtype, dtype)
        self._digests.append(statement.pixel_digest(frame) if frame.stated_labels else "")
        self._offsets.append(self._waiting.tell())
        np.save(self._waiting, frame.array.astype(dtype, copy=False))

    def write(self, path: Path) -> None:
        """Write all frames in the format of the path's suffix. The file appears only when it is complete."""
        found = BY_SUFFIX[suffix(path)]
        assert self._first is not None and found.writer and found.writer.frames_function
        first = replace(
            self._first, array=np.broadcast_to(np.zeros((), self._dtype), self._first.array.shape)
        )
        frames = FramesToWrite(
            first=first,
            count=len(self._offsets),
            array=self._array,
            times_s=self._times_s,
            statement=statement.encode_frames(first, self._digests, self._times_s),
        )
        with nullcontext(path) if found.is_folder else atomic_path(path) as partial:
            registry.load(found.writer.frames_function)(partial, frames)

    def _array(self, index: int) -> np.ndarray:
        self._waiting.seek(self._offsets[index])
        return np.load(self._waiting).astype(self._dtype, copy=False)


@contextmanager
def collecting_frames(folder: Path, times_s: Sequence[float] | None) -> Iterator[FrameWriter]:
    """Yield a writer whose frames wait in a temporary file in `folder`.

    Example:
        >>> with collecting_frames(out, frames.times_s) as writer:
        ...     for frame in frames:
        ...         writer.add(model.predict(frame))
        ...     writer.write(out / "masks.tif")
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as waiting:
        yield FrameWriter(waiting, times_s)
