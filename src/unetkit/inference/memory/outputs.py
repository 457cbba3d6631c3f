"""What a prediction is to give, and the memory that holding and writing it takes."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from unetkit.geometry.image import Image
from unetkit.inference.blockwise.sinks import THUMBNAIL_VALUES, is_own_code
from unetkit.io.writing import writing_copies
from unetkit.labels.scheme import Annotation, LabelScheme

_SPILLED_BYTES = 2**27  # outputs with a plane for each class go to disk from this size, where they can
_ROI_BYTES, PREVIEW_BYTES = 10, 10  # for each voxel, while a field of view is read or a preview drawn


@dataclass(frozen=True)
class RequestedOutputs:
    """What is wanted beside the mask, and where it will go."""

    probabilities: bool = False
    review: bool = False
    field_of_view: bool = False
    suffixes: tuple[str, ...] = ()  # of the mask's file and of the probabilities', if they are written
    folder: Path | None = None

    def memory(self, image: Image, scheme: LabelScheme) -> tuple[int, int]:
        """The bytes kept while the image is labelled, and the peak while files are read or written."""
        voxels, sizes = prod(image.spatial_shape), self._sizes(image, scheme)
        held = sum(size for index, size in enumerate(sizes) if not self.spill_folder(image, scheme, index))
        sketched = min(voxels, THUMBNAIL_VALUES) * self.review
        kept = image.array.nbytes + held + voxels * self.field_of_view + 4 * sketched
        encoded = voxels * _code_bytes(scheme)
        copies = (writing_copies(suffix, len(scheme.names)) for suffix in self.suffixes)
        writing = [count * max(size, encoded) for count, size in zip(copies, sizes, strict=False)]
        peak = max(
            image.array.nbytes * (image.source.reading_copies if image.source else 1),
            image.array.nbytes + _ROI_BYTES * voxels * self.field_of_view,
            kept + encoded + max(writing, default=0),
            kept + PREVIEW_BYTES * sketched,
        )
        return kept, int(peak)

    def spill_folder(self, image: Image, scheme: LabelScheme, index: int) -> Path | None:
        """For the mask (0) or the probabilities (1). It only helps where files are written plane by plane."""
        has_planes = index or scheme.label_kind.has_planes
        if self.folder and has_planes and not writing_copies(self.suffixes[index], 1):
            return self.folder if self._sizes(image, scheme)[index] > _SPILLED_BYTES else None
        return None

    def _sizes(self, image: Image, scheme: LabelScheme) -> list[int]:
        (planes, dtype), voxels = stored_as(scheme), prod(image.spatial_shape)
        probabilities = [4 * len(scheme.names) * voxels] * self.probabilities
        return [max(planes, 1) * np.dtype(dtype).itemsize * voxels, *probabilities]


def stored_as(scheme: LabelScheme) -> tuple[int, type[np.generic]]:
    """The planes (0 for no such axis) and the type of `postprocess.label`."""
    return scheme.label_kind.plane_count(len(scheme.names)), scheme.label_kind.dtype


def _code_bytes(scheme: LabelScheme) -> int:
    """For each voxel, to put a mask into the training masks' own values."""
    if scheme.label_kind.has_objects:
        return 6
    return 0 if is_own_code(scheme) else scheme.encode(Annotation(np.zeros(1, np.uint8))).nbytes
