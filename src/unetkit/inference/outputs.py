"""Where the labels of an image go: arrays on its grid or files, and a thumbnail for the review."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Protocol

import numpy as np

from unetkit.geometry.boxes import Box, Shape
from unetkit.geometry.image import Image, StatedLabels
from unetkit.geometry.orientation import canonical_spacing, to_canonical
from unetkit.geometry.raster import Raster, Spread, planes_first
from unetkit.io.spill import let_go, on_disk
from unetkit.labels.scheme import LabelScheme

THUMBNAIL_VALUES = 2**23


class OutputSink(Protocol):
    """An array or a file that is filled box by box. Boxes are canonical, and any planes come last."""

    def __getitem__(self, box: Box, /) -> np.ndarray: ...

    def __setitem__(self, box: Box, values: np.ndarray, /) -> None: ...


class OutputArray:
    """An array in the image's own axis order, laid out as files are.

    With a `folder`, it lies in a temporary file there.
    """

    def __init__(self, image: Image, planes: int, dtype: type[np.generic], folder: Path | None) -> None:
        letters, dims = image.spatial_axes, image.spatial_dims
        shape = (max(planes, 1), *(image.spatial_shape[letters.index(axis)] for axis in "zyx"[-dims:]))
        stored = on_disk(shape, dtype, folder) if folder else np.zeros(shape, dtype)
        stored = stored.transpose(*("czyx".index(axis) + dims - 3 for axis in letters), 0)
        self.array = stored if planes else stored[..., 0]
        self._canonical = to_canonical(self.array, image)

    def __getitem__(self, box: Box) -> np.ndarray:
        return self._canonical[box]

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        for out, plane in zip(*(planes_first(each, len(box)) for each in (self[box], values)), strict=True):
            out[...] = plane
            let_go(out)


def label_layout(scheme: LabelScheme) -> tuple[int, type[np.generic]]:
    """Return the number of planes of a label array (0 if it has no such axis) and its type."""
    return scheme.label_kind.plane_count(len(scheme.names)), scheme.label_kind.dtype


def needs_encoding(scheme: LabelScheme) -> bool:
    """Return whether the training masks hold other values for the classes than their indices."""
    indices = tuple(range(len(scheme.names) + 1))
    is_label_map = scheme.label_kind.stores_class_values and not scheme.label_kind.has_objects
    return is_label_map and (scheme.colours or (scheme.background, *scheme.file_values) != indices)


def stated_labels(scheme: LabelScheme) -> StatedLabels:
    """Return what a predicted mask says about its own values. Object numbers have no names."""
    names = () if scheme.label_kind.stores_object_numbers else tuple(scheme.class_names.items())
    return StatedLabels(scheme.kind, names, scheme.background, by_model=True)


def plane_names(scheme: LabelScheme) -> tuple[str, ...] | None:
    """Return the name of each channel of a mask, if each of its classes has a channel."""
    return scheme.names if scheme.label_kind.has_planes else None


class Thumbnail:
    """Every few voxels of an image and of its labels, in canonical order. A small image is kept whole."""

    def __init__(self, image: Image, raster: Raster, scheme: LabelScheme) -> None:
        self._image, self._raster = image, raster
        planes, dtype = label_layout(scheme)
        spacing = canonical_spacing(image) or (1.0,) * len(raster.shape)
        self._steps = _steps(raster.shape, spacing, THUMBNAIL_VALUES // max(planes, image.channels))
        self._shape = tuple(-(-size // step) for size, step in zip(raster.shape, self._steps, strict=True))
        self.labels = np.zeros((*self._shape, *[planes] * bool(planes)), dtype)

    def add_labels(self, box: Box, labels: np.ndarray) -> None:
        self.labels[_place(box, self._steps)] = _sampled(labels, box, self._steps)

    def picture(self, spread: Spread = map) -> Image:
        """Return the voxels of the image that `labels` describes."""
        raster, image = self._raster, self._image
        if isinstance(raster.pixels, np.ndarray):
            pixels = raster.pixels[*(slice(None, None, step) for step in self._steps)]
        else:
            pixels = np.empty((*self._shape, *image.array.shape[image.spatial_dims :]), raster.dtype)
            samples = spread(partial(_sample_of, raster, self._steps), raster.pieces())
            for box, sample in zip(raster.pieces(), samples, strict=True):
                pixels[_place(box, self._steps)] = sample
        spacing = np.multiply(canonical_spacing(image) or 1.0, self._steps)
        is_oriented = image.affine is not None and image.spatial_dims == 3
        return replace(
            image,
            array=pixels,
            axes="zyx"[-image.spatial_dims :] + image.axes[image.spatial_dims :],
            affine=np.diag([*spacing[::-1], 1])[:, [2, 1, 0, 3]] if is_oriented else None,
            spacing=tuple(spacing),
        )


@dataclass(frozen=True)
class Destination:
    """All the outputs of one image. The probabilities and the thumbnail are made only if they are here."""

    labels: OutputSink
    probabilities: OutputSink | None = None
    thumbnail: Thumbnail | None = None

    def put_labels(self, box: Box, labels: np.ndarray) -> None:
        self.labels[box] = labels
        if self.thumbnail:
            self.thumbnail.add_labels(box, labels)


def _steps(shape: Shape, spacing: tuple[float, ...], most_voxels: int) -> Shape:
    """Return the steps that leave at most `most_voxels`, and make them as near to cubes as they can be."""
    steps = [1] * len(shape)
    while prod(-(-size // step) for size, step in zip(shape, steps, strict=True)) > most_voxels:
        longer = (axis for axis, size in enumerate(shape) if size > steps[axis])
        steps[min(longer, key=lambda axis: spacing[axis] * (steps[axis] + 1))] += 1
    return tuple(steps)


def _place(box: Box, steps: Shape) -> Box:
    return tuple(
        slice(-(-side.start // step), -(-side.stop // step)) for side, step in zip(box, steps, strict=True)
    )


def _sampled(values: np.ndarray, box: Box, steps: Shape) -> np.ndarray:
    return values[*(slice(-side.start % step, None, step) for side, step in zip(box, steps, strict=True))]


def _sample_of(raster: Raster, steps: Shape, box: Box) -> np.ndarray:
    return _sampled(raster.pixels[box], box, steps).copy()
