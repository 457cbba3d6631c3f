"""Files to `Image` and back. Each format's library is imported when the first such file is met."""

from unetkit.geometry.alignment import align
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, from_canonical, to_canonical
from unetkit.io.dicom.series import Series, Source, find_series
from unetkit.io.names import is_image_file, stem
from unetkit.io.reading import read, read_channels, read_header_only, read_mask
from unetkit.io.writing import mask_suffix, probabilities_suffix, write_mask, write_probabilities

__all__ = [
    "Image",
    "Series",
    "Source",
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
    "read_header_only",
    "read_mask",
    "stem",
    "to_canonical",
    "write_mask",
    "write_probabilities",
]
