"""What a file may claim. Readers check its header against these before they allocate anything."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.geometry.image import size_text

MAX_VOXELS = 2**31
MAX_TILED_VOXELS = 2**40
"""Of an image that is read in parts."""
MAX_CHANNELS = 1024
MAX_VALUES = 2**35
"""Voxels times channels."""
MAX_METADATA_BYTES = 2**28

DEFLATE_RATIO = 1032
"""No deflate stream (gzip, PNG) expands more than this."""


def check_size(path: Path, spatial_shape: tuple[int, ...], channels: int = 1, most: int = MAX_VOXELS) -> None:
    voxels = math.prod(map(int, spatial_shape))
    claim = f"{path} claims {size_text(spatial_shape)} voxels"
    if min(*spatial_shape, channels) < 1:
        raise damaged(path, f"its header claims {size_text((*spatial_shape, channels))} values")
    if voxels > most:
        raise UnetkitError(f"{claim}; the limit is {most:,}. Crop it or cut it into parts.")
    if channels > MAX_CHANNELS:
        raise UnetkitError(
            f"{path} claims {channels:,} channels; the limit is {MAX_CHANNELS:,}. Keep those that you need."
        )
    if most == MAX_VOXELS and voxels * channels > MAX_VALUES:
        raise UnetkitError(
            f"{claim} in {channels} channels; the limit is {MAX_VALUES:,} values. Crop it or drop channels."
        )


def check_metadata(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_METADATA_BYTES:
        raise UnetkitError(
            f"{path} claims {size_bytes:,} bytes of metadata; the limit is {MAX_METADATA_BYTES:,}. "
            "Export it again without the extra metadata."
        )


def check_complete(path: Path, needed_bytes: int, compression_ratio: int = 1) -> None:
    """Refuse a file that is too small to hold what its header promises."""
    size_bytes = path.stat().st_size
    if size_bytes * compression_ratio < needed_bytes:
        raise damaged(path, f"it has {size_bytes:,} bytes, too few for the {needed_bytes:,} that it claims")


def damaged(path: Path, found: str) -> UnetkitError:
    return UnetkitError(
        f"Cannot read {path}: {found}. It is cut short, damaged or in another format; "
        "copy or export it again."
    )


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever a library raises over a bad file (and they raise every type) into our error."""
    try:
        yield
    except (UnetkitError, ImportError):
        raise
    except FileNotFoundError as error:
        raise UnetkitError(f"{error.filename or path} does not exist. Check the path.") from error
    except PermissionError as error:
        raise UnetkitError(f"Cannot read {path}: permission denied. Make it readable.") from error
    except MemoryError as error:
        raise UnetkitError(f"{path} does not fit in memory. Crop it or use a larger machine.") from error
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise damaged(path, lines[-1].strip(" .")[:200]) from error
