"""The memory that an image and its outputs take while they are read, held and written."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unetkit.geometry.image import Image
from unetkit.geometry.raster import Raster
from unetkit.inference.outputs import THUMBNAIL_VALUES, OutputArray, label_layout, needs_encoding
from unetkit.io.writing import writing_copies
from unetkit.labels.scheme import Annotation, LabelScheme

_SPILLED_BYTES = 2**27  # outputs with a plane for each class go to disk from this size, where they can

# These are bytes for each voxel.
_PROBABILITY_BYTES = 4  # float32
_THUMBNAIL_LABEL_BYTES = 4  # at most uint32
_PREVIEW_BYTES = 8 + 2  # while a preview is drawn: NumPy's int64 copy of the labels, and two masks
_ROI_BYTES = 8 + 2  # while a field of view is read: the file's values, at most float64, and two masks
_OBJECT_ENCODING_BYTES = 4 + 2  # a copy of the object numbers, and two masks


class FileMemory(NamedTuple):
    kept_bytes: int
    """What the image and its outputs take while it is labelled."""
    peak_bytes: int
    """The peak while files are read or written, when no labelling is under way."""


@dataclass(frozen=True)
class RequestedOutputs:
    """What is wanted beside the mask, and where it will be written."""

    probabilities: bool = False
    review: bool = False
    suffixes: tuple[str, ...] = ()  # of the mask's file and of the probabilities' file, if they are written
    folder: Path | None = None

    def arrays(self, image: Image, scheme: LabelScheme) -> tuple[OutputArray, OutputArray | None]:
        """Return empty arrays for the labels and for any probabilities."""
        labels = OutputArray(image, *label_layout(scheme), self._spill_folder(image, scheme, 0))
        if not self.probabilities:
            return labels, None
        return labels, OutputArray(image, len(scheme.names), np.float32, self._spill_folder(image, scheme, 1))

    def memory(
        self, image: Image, scheme: LabelScheme, has_field_of_view: bool, may_reorder: bool
    ) -> FileMemory:
        """Return the memory for an image that is read whole. Reordering its channels takes a copy."""
        voxels, sizes = prod(image.spatial_shape), self._sizes(image, scheme)
        held = sum(size for index, size in enumerate(sizes) if not self._spill_folder(image, scheme, index))
        thumbnail_voxels = min(voxels, THUMBNAIL_VALUES) if self.review else 0
        roi_voxels = voxels if has_field_of_view else 0
        kept = image.array.nbytes + held + roi_voxels + _THUMBNAIL_LABEL_BYTES * thumbnail_voxels
        encoded = voxels * _encoding_bytes(scheme)
        copies = (writing_copies(suffix, len(scheme.names)) for suffix in self.suffixes)
        writing = [count * max(size, encoded) for count, size in zip(copies, sizes, strict=False)]
        peak = max(
            image.array.nbytes * max(image.source.reading_copies if image.source else 1, 1 + may_reorder),
            image.array.nbytes + _ROI_BYTES * roi_voxels,
            kept + encoded + max(writing, default=0),
            kept + _PREVIEW_BYTES * thumbnail_voxels,
        )
        return FileMemory(kept, int(peak))

    def _spill_folder(self, image: Image, scheme: LabelScheme, index: int) -> Path | None:
        """Return the folder of a temporary file for the mask (0) or the probabilities (1), if one helps.

        It helps only where the output's own file is written plane by plane.
        """
        has_planes = index or scheme.label_kind.has_planes
        if self.folder and has_planes and not writing_copies(self.suffixes[index], 1):
            return self.folder if self._sizes(image, scheme)[index] > _SPILLED_BYTES else None
        return None

    def _sizes(self, image: Image, scheme: LabelScheme) -> list[int]:
        """Return the bytes of the label array and of any probabilities."""
        (planes, dtype), voxels = label_layout(scheme), prod(image.spatial_shape)
        probabilities = [_PROBABILITY_BYTES * len(scheme.names) * voxels] if self.probabilities else []
        return [max(planes, 1) * np.dtype(dtype).itemsize * voxels, *probabilities]


def memory_in_parts(header: Image, raster: Raster, threads: int) -> FileMemory:
    """Return the memory for an image that so many threads read in parts, and that is written in parts."""
    thumbnail = THUMBNAIL_VALUES * (_THUMBNAIL_LABEL_BYTES + raster.dtype.itemsize)
    kept = thumbnail + (0 if raster.chunk_bytes else header.array.nbytes)
    return FileMemory(kept, kept + _PREVIEW_BYTES * THUMBNAIL_VALUES + threads * raster.chunk_bytes)


def _encoding_bytes(scheme: LabelScheme) -> int:
    """Return the bytes for each voxel that it takes to put a mask into the training masks' own values."""
    if scheme.label_kind.has_objects:
        return _OBJECT_ENCODING_BYTES * (4 if scheme.label_kind.has_types else 1)
    return scheme.encode(Annotation(np.zeros(1, np.uint8))).nbytes if needs_encoding(scheme) else 0
