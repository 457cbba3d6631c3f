"""The labels of one image, in the form in which they are learned, scored and measured."""

from dataclasses import dataclass

import numpy as np

from unetkit.labels.run_length import RunLengths

IGNORE = 255
"""The class index of a voxel that is not annotated."""
MAX_CLASSES = 254
"""The number of foreground classes that fit in a byte beside the background and IGNORE."""


@dataclass(frozen=True)
class Annotation:
    """The labels of one image, on its own grid and in its own axis order."""

    classes: np.ndarray
    """A uint8 array: 0 is the background, k is the k-th class, and IGNORE is not annotated or outside the
    field of view. Overlapping classes have a last axis with one plane of 0, 1 and IGNORE for each class."""
    instances: np.ndarray | None = None
    """The number of each voxel's object, if the labels are instances. Objects without types have class 1."""


def connected_objects(foreground: np.ndarray) -> np.ndarray:
    """Number the connected parts of a boolean array from 1. For example, [1, 0, 1] gives [1, 0, 2]."""
    from scipy import ndimage

    return ndimage.label(foreground)[0]


def is_labelled(annotation: Annotation, spatial_dims: int) -> np.ndarray:
    """Return a boolean array that marks the voxels that belong to any class."""
    labelled = (annotation.classes != 0) & (annotation.classes != IGNORE)
    return labelled.any(axis=-1) if labelled.ndim > spatial_dims else labelled


def class_voxels(annotation: Annotation, classes: int, spatial_dims: int) -> tuple[int, ...]:
    """Count the annotated voxels of the background, and then of each of the `classes` classes."""
    values = annotation.classes
    if values.ndim > spatial_dims:
        background = ~is_labelled(annotation, spatial_dims) & (values == 0).any(axis=-1)
        planes = [background, *(values[..., k] == 1 for k in range(classes))]
        return tuple(int(np.count_nonzero(plane)) for plane in planes)
    if classes <= 4:
        return tuple(int(np.count_nonzero(values == index)) for index in range(classes + 1))
    runs = RunLengths.of(values)
    return tuple(np.bincount(runs.values, runs.counts, 256)[: classes + 1].astype(int).tolist())
