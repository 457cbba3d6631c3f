"""Which slices of a case to show, at what size and in what grey window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unetkit.data.labels import IGNORE, Annotation
from unetkit.io import Image, canonical_spacing, to_canonical

PICTURE_SIDE_PX = (384, 768)
VOLUME_SIDE_PX = 384
SOFT_TISSUE_HU = (-160, 240)
AIR_HU = -900


@dataclass(frozen=True)
class Plane:
    grid: Image
    slice_index: tuple[slice | int, ...]
    rows: np.ndarray
    columns: np.ndarray
    label: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def cut(self, array: np.ndarray) -> np.ndarray:
        """This plane of an array on the grid, as it is displayed."""
        return to_canonical(array, self.grid)[self.slice_index][self.rows][:, self.columns]


def planes_of(grid: Image, annotations: Sequence[Annotation]) -> list[Plane]:
    """The picture, or three planes of a volume at one scale, with square pixels."""
    shape = to_canonical(grid.array, grid).shape[: grid.spatial_dims]
    spacing = np.array(canonical_spacing(grid) or [1.0] * len(shape))
    extent = np.multiply(shape, spacing)
    side_px = VOLUME_SIDE_PX if len(shape) == 3 else np.clip(max(shape), *PICTURE_SIDE_PX)
    shown = np.maximum(np.round(extent * side_px / extent.max()), 1)
    samples = [
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(shape, shown, strict=True)
    ]
    if len(shape) == 2:
        return [Plane(grid, (), samples[0], samples[1])]

    oriented = grid.affine is not None
    # As radiologists view them: head or front at the top, the patient's right on the left.
    samples = [each[::-1] for each in samples] if oriented else samples
    labels = ("axial", "coronal", "sagittal") if oriented else ("xy", "xz", "yz")
    planes = []
    for axis, position in enumerate(_telling_slices(grid, annotations, shape)):
        rows, columns = (samples[other] for other in range(3) if other != axis)
        planes.append(Plane(grid, (*[slice(None)] * axis, position), rows, columns, labels[axis]))
    return planes


def to_rgb(panels: Sequence[np.ndarray], image: Image) -> list[np.ndarray]:
    """8-bit colour, in one window for all panels. Of other than three colour channels, the first is shown."""
    coloured = image.channels == 3 and (image.spatial_dims == 2 or image.array.dtype == np.uint8)
    panels = [np.atleast_3d(panel)[..., : 3 if coloured else 1].astype(np.float32) for panel in panels]
    values = np.concatenate([panel[::2, ::2].ravel() for panel in panels])
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, [0.2, 99.8]).tolist() if values.size else (0, 1)
    if low <= AIR_HU and image.modality in ("CT", None):
        low, high = SOFT_TISSUE_HU
    scaled = (np.nan_to_num(np.clip((panel - low) * (255 / (high - low or 1)), 0, 255)) for panel in panels)
    return [np.broadcast_to(panel.astype(np.uint8), (*panel.shape[:2], 3)) for panel in scaled]


def _telling_slices(grid: Image, annotations: Sequence[Annotation], shape: tuple[int, ...]) -> list[int]:
    """Along each axis, the slice with the most foreground, in which errors count double."""
    if not annotations:
        return [side // 2 for side in shape]
    first, last = annotations[0].classes, annotations[-1].classes
    weight = ((first | last) != 0).view(np.uint8) + (first != last)
    weight *= last != IGNORE
    weight = to_canonical(weight.max(axis=-1) if weight.ndim == 4 else weight, grid)
    sums = weight.sum(axis=0, dtype=np.uint32)
    profiles = weight.sum(axis=(1, 2), dtype=np.uint32), sums.sum(axis=1), sums.sum(axis=0)
    return [int(profile.argmax()) if profile.any() else len(profile) // 2 for profile in profiles]
