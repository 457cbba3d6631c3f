"""Choosing the slices of a case to show, their size and their grey window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unetkit.geometry.image import Image
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, to_canonical
from unetkit.labels.scheme import IGNORE, Annotation
from unetkit.metrics.voxels import bounding_box

PICTURE_SIDE_PX = (384, 768)
VOLUME_SIDE_PX = 384
SOFT_TISSUE_HU = (-160, 240)
AIR_HU = -900
MAX_WEIGHTED_CLASSES = 8


@dataclass(frozen=True)
class ShownSlice:
    """One slice of a grid, and the rows and columns of it that are displayed."""

    grid: Image
    slice_index: tuple[slice | int, ...]
    rows: np.ndarray
    columns: np.ndarray
    label: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def cut(self, array: np.ndarray) -> np.ndarray:
        """Return this slice of an array that lies on the grid, as it is displayed."""
        return to_canonical(array, self.grid)[self.slice_index][self.rows].take(self.columns, axis=1)


def planes_of(grid: Image, annotations: Sequence[Annotation]) -> list[ShownSlice]:
    """Return the whole of a picture, or three slices of a volume at one scale, with square pixels."""
    shape = canonical_shape(grid)
    spacing = np.array(canonical_spacing(grid) or [1.0] * len(shape))
    extent = np.multiply(shape, spacing)
    side_px = VOLUME_SIDE_PX if len(shape) == 3 else np.clip(max(shape), *PICTURE_SIDE_PX)
    shown = np.maximum(np.round(extent * side_px / extent.max()), 1)
    samples = [
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(shape, shown, strict=True)
    ]
    if len(shape) == 2:
        return [ShownSlice(grid, (), samples[0], samples[1])]

    oriented = grid.affine is not None
    # As radiologists view them: head or front at the top, the patient's right on the left.
    samples = [each[::-1] for each in samples] if oriented else samples
    labels = ("axial", "coronal", "sagittal") if oriented else ("xy", "xz", "yz")
    planes = []
    for axis, position in enumerate(_most_informative_slices(grid, annotations, shape)):
        rows, columns = (samples[other] for other in range(3) if other != axis)
        planes.append(ShownSlice(grid, (*[slice(None)] * axis, position), rows, columns, labels[axis]))
    return planes


def to_rgb(panels: Sequence[np.ndarray], image: Image) -> list[np.ndarray]:
    """Convert the panels to 8-bit RGB with one window. Of other images than RGB, one channel is shown."""
    coloured = image.channels == 3 and (image.spatial_dims == 2 or image.array.dtype == np.uint8)
    panels = [np.atleast_3d(panel)[..., : 3 if coloured else 1] for panel in panels]
    values = np.concatenate([panel[::3, ::3].ravel() for panel in panels]).astype(np.float32)
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, [0.2, 99.8]).tolist() if values.size else (0, 1)
    if low <= AIR_HU and image.modality in ("CT", None):
        low, high = SOFT_TISSUE_HU

    def scaled(array: np.ndarray) -> np.ndarray:
        shifted = (array.astype(np.float32) - low) * (255 / (high - low or 1))
        return np.nan_to_num(shifted.clip(0, 255)).astype(np.uint8)

    shown = (scaled(np.arange(256)).take(each) if each.dtype == np.uint8 else scaled(each) for each in panels)
    return [np.broadcast_to(panel, (*panel.shape[:2], 3)) for panel in shown]


def _most_informative_slices(
    grid: Image, annotations: Sequence[Annotation], shape: tuple[int, ...]
) -> list[int]:
    """Return the index of the slice that shows the most along each axis.

    Errors count double, and a small class counts as much as a large one.
    """
    profiles = [np.zeros(side) for side in shape]
    for predicted, truth in _class_masks(annotations) if annotations else ():
        weight = to_canonical((predicted | truth).view(np.uint8) + (predicted ^ truth), grid)
        box = bounding_box(weight)
        for axis, others in enumerate(((1, 2), (0, 2), (0, 1))):
            sums = weight[box].sum(axis=others, dtype=np.uint32)
            profiles[axis][box[axis]] += sums / sums.max(initial=1)
    return [int(profile.argmax()) if profile.any() else len(profile) // 2 for profile in profiles]


def _class_masks(annotations: Sequence[Annotation]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    first, last = annotations[0].classes, annotations[-1].classes
    scored = last != IGNORE
    first, last = first * scored, last * scored
    if first.ndim == 4:
        yield from ((first[..., plane] == 1, last[..., plane] == 1) for plane in range(first.shape[-1]))
    elif (count := int(max(first.max(), last.max()))) <= MAX_WEIGHTED_CLASSES:
        yield from ((first == label, last == label) for label in range(1, count + 1))
    else:
        yield first != 0, last != 0
