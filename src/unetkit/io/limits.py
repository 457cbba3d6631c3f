"""What a file may claim. Readers check its header against these limits before they allocate anything."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import size_text

MAX_VOXELS = 2**31
MAX_TILED_VOXELS = 2**40
"""The limit for an image that is read in parts."""
MOST_WHOLE_VOXELS = 2**28
"""A tiled file with more is predicted in parts, and gets an OME-Zarr mask."""
MAX_CHANNELS = 1024
MAX_VALUES = 2**35
"""The limit for voxels times channels."""
MAX_METADATA_BYTES = 2**28
MAX_ANNOTATION_BYTES = 2**31
MAX_OUTLINE_PIXELS = 2**28
MAX_EXPANSION = 100
"""How many times its size an archive of annotations may hold, once that is more than 16 MiB."""
_ANY_ARCHIVE_BYTES = 2**24

DEFLATE_RATIO = 1032
"""No deflate stream (gzip, PNG) expands more than this."""


def check_size(path: Path, spatial_shape: tuple[int, ...], channels: int = 1, most: int = MAX_VOXELS) -> None:
    """Refuse a size that is impossible or beyond the limits."""
    voxels = math.prod(map(int, spatial_shape))
    claim = f"{path} claims {size_text(spatial_shape)} voxels"
    if min(*spatial_shape, channels) < 1:
        raise damaged(path, f"its header claims {size_text((*spatial_shape, channels))} values")
    if voxels > most:
        raise _too_large(path, f"{claim}; the limit is {most:,}.", "Crop it or cut it into parts.")
    if channels > MAX_CHANNELS:
        finding = f"{path} claims {channels:,} channels; the limit is {MAX_CHANNELS:,}."
        raise _too_large(path, finding, "Keep only those that you need.")
    if most == MAX_VOXELS and voxels * channels > MAX_VALUES:
        finding = f"{claim} in {channels} channels; the limit is {MAX_VALUES:,} values."
        raise _too_large(path, finding, "Crop it or drop channels.")


def check_metadata(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_METADATA_BYTES:
        finding = f"{path} claims {size_bytes:,} bytes of metadata; the limit is {MAX_METADATA_BYTES:,}."
        raise _too_large(path, finding, "Export it again without the extra metadata.")


def check_complete(path: Path, needed_bytes: int, compression_ratio: int = 1) -> None:
    """Refuse a file that is too small to hold what its header promises."""
    size_bytes = path.stat().st_size
    if size_bytes * compression_ratio < needed_bytes:
        raise damaged(path, f"it has {size_bytes:,} bytes, too few for the {needed_bytes:,} that it claims")


def check_real(path: Path, dtype: np.dtype) -> None:
    if dtype.kind not in "uif":
        raise unsupported(path, f"holds {dtype} values", "Save it with real numbers.")


def damaged(path: Path, found: str) -> UnetkitError:
    """Return the error for a file that breaks the rules of its format."""
    finding = f"Cannot read {path}: {found}. It is cut short, damaged or in another format."
    return UnetkitError(Finding("damaged_file", finding, "Copy or export it again.", [path]))


def unsupported(path: Path, found: str, remedy: str) -> UnetkitError:
    """Return the error for a valid file that unetkit cannot use. `found` continues its name."""
    return UnetkitError(Finding("unsupported_file", f"{path} {found}.", remedy, [path]))


def is_time_series(path: Path, shape: tuple[int, ...], remedy: str = "") -> UnetkitError:
    """Return the error for a time series that is asked for as one image."""
    finding = f"{path} is {size_text(shape)} and has a time axis, but one image is needed."
    remedy = f"In Python, read its frames with `unetkit.io.read_frames`. {remedy}".strip()
    return UnetkitError(Finding("time_series", finding, remedy, [path]))


def _too_large(path: Path, finding: str, remedy: str) -> UnetkitError:
    return UnetkitError(Finding("file_too_large", finding, remedy, [path]))


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever a library raises over a bad file into an `UnetkitError`. They raise every type."""
    try:
        yield
    except (UnetkitError, ImportError):
        raise
    except FileNotFoundError as error:
        missing = error.filename or path
        finding = Finding("missing_file", f"{missing} does not exist.", "Check the path.", [missing])
        raise UnetkitError(finding) from error
    except PermissionError as error:
        text = f"Cannot read {path}: permission denied."
        raise UnetkitError(Finding("unreadable_file", text, "Make it readable.", [path])) from error
    except MemoryError as error:
        raise _too_large(
            path, f"{path} does not fit in memory.", "Crop it or use a larger machine."
        ) from error
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise damaged(path, lines[-1].strip(" .")[:200]) from error


def check_annotation_bytes(path: Path, size_bytes: int) -> None:
    """Refuse an annotation file that is too large to parse."""
    if size_bytes > MAX_ANNOTATION_BYTES:
        finding = f"{path} holds {size_bytes:,} bytes of annotations; the limit is {MAX_ANNOTATION_BYTES:,}."
        raise _too_large(path, finding, "Export the annotations in several files.")


def check_expansion(path: Path, expanded_bytes: int) -> None:
    """Refuse an archive of annotations that expands far more than real ones do."""
    most = min(max(MAX_EXPANSION * path.stat().st_size, _ANY_ARCHIVE_BYTES), MAX_ANNOTATION_BYTES)
    if expanded_bytes > most:
        finding = f"{path} expands to {expanded_bytes:,} bytes; the limit for a file of its size is {most:,}."
        raise _too_large(path, finding, "Save the annotations again, or in several files.")


def check_outline_length(path: Path, pixels: int) -> None:
    """Refuse outlines that are too long to draw."""
    if pixels > MAX_OUTLINE_PIXELS:
        finding = (
            f"The outlines in {path} are more than {MAX_OUTLINE_PIXELS:,} pixels long, which is the limit."
        )
        raise _too_large(path, finding, "Cut the image and its annotations into parts.")


def check_outline_area(path: Path, pixels: int) -> None:
    """Refuse outlines that cover each other so often that drawing them would not end."""
    if pixels > MAX_VALUES:
        finding = f"The outlines in {path} enclose {pixels:,} pixels in all; the limit is {MAX_VALUES:,}."
        raise _too_large(path, finding, "Remove repeated outlines.")
