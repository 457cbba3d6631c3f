"""Reading files as `Image`s, and writing masks. Each format's library is imported with its first file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unetkit.geometry.alignment import align
    from unetkit.geometry.image import Image, StatedLabels
    from unetkit.geometry.orientation import canonical_shape, canonical_spacing, from_canonical, to_canonical
    from unetkit.io.dicom.series import Series, find_series
    from unetkit.io.frames.reading import read_frames
    from unetkit.io.frames.sequence import Frames
    from unetkit.io.names import is_image_file, stem
    from unetkit.io.reading import read, read_channels, read_header_only, read_mask
    from unetkit.io.sources import Source
    from unetkit.io.writing import mask_suffix, probabilities_suffix, write_mask, write_probabilities

__all__ = [
    "Frames",
    "Image",
    "Series",
    "Source",
    "StatedLabels",
    "align",
    "canonical_shape",
    "canonical_spacing",
    "find_series",
    "from_canonical",
    "is_image_file",
    "mask_suffix",
    "probabilities_suffix",
    "read",
    "read_channels",
    "read_frames",
    "read_header_only",
    "read_mask",
    "stem",
    "to_canonical",
    "write_mask",
    "write_probabilities",
]
_NAMES_BY_MODULE = {
    "geometry.alignment": ("align",),
    "geometry.image": ("Image", "StatedLabels"),
    "geometry.orientation": ("canonical_shape", "canonical_spacing", "from_canonical", "to_canonical"),
    "io.dicom.series": ("Series", "find_series"),
    "io.frames.reading": ("read_frames",),
    "io.frames.sequence": ("Frames",),
    "io.sources": ("Source",),
    "io.names": ("is_image_file", "stem"),
    "io.reading": ("read", "read_channels", "read_header_only", "read_mask"),
    "io.writing": ("mask_suffix", "probabilities_suffix", "write_mask", "write_probabilities"),
}


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that `--help` can list the formats without loading NumPy."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"unetkit.{module}"), name)
    raise AttributeError(f"module 'unetkit.io' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
