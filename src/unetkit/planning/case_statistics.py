"""What one case adds to the fingerprint: its intensities, and the sizes and places of its objects."""

from dataclasses import dataclass
from math import ceil, gamma, pi, prod
from typing import Self

import numpy as np

from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.geometry.orientation import to_canonical
from unetkit.labels.scheme import IGNORE
from unetkit.preprocessing.targets import with_gaps

_INTENSITY_SAMPLES, _CLASS_SAMPLES = 50_000, 2_000
_MAP_CELLS = 8
_SMALLEST_OBJECT_VOXELS = 5  # anything smaller is more likely a slip of the brush


@dataclass(frozen=True)
class CaseStatistics:
    values: np.ndarray  # (samples, channels)
    in_foreground: np.ndarray
    class_values: list[np.ndarray]  # for each class, samples of the first channel
    diameters: list[np.ndarray]  # for each class, those of the balls with its objects' volumes
    volumes_and_surfaces: np.ndarray  # (2, the foreground and then each class)
    class_maps: np.ndarray  # (classes, cells, cells[, cells])

    @classmethod
    def of(cls, dataset: Dataset, case: CaseInfo, spacing: tuple[float, ...]) -> Self:
        image, annotation = dataset.load(case)
        dims, count = image.spatial_dims, len(dataset.scheme.names)
        classes, pixels = to_canonical(annotation.classes, image), to_canonical(image.array, image)
        if classes.ndim > dims:  # overlapping classes: the last one lies on top
            classes = ((classes == 1) * np.arange(1, count + 1, dtype=np.uint8)).max(axis=-1)
        if annotation.instances is not None:  # a sheet of cells is only as thick as one of them
            objects = to_canonical(annotation.instances, image)
            classes = np.where(with_gaps(objects) == objects, classes, 0)
        step = ceil((prod(case.shape) / _INTENSITY_SAMPLES) ** (1 / dims))
        sparse = (slice(step // 2, None, step),) * dims if min(case.shape) > step else (...,)
        labels = classes[sparse]
        values = pixels[sparse].reshape(labels.size, -1).astype(np.float32)
        values = np.broadcast_to(values, (labels.size, dataset.channels))
        finite = np.isfinite(values).all(axis=1)
        first_channel = pixels if pixels.ndim == dims else pixels[..., 0]
        return cls(
            values[finite],
            ((labels > 0) & (labels != IGNORE)).ravel()[finite],
            *_values_and_diameters(classes, first_channel, count, spacing),
            _volumes_and_surfaces(classes, count, spacing),
            _class_maps(labels, count),
        )


def _values_and_diameters(
    classes: np.ndarray, pixels: np.ndarray, count: int, spacing: tuple[float, ...]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    from scipy import ndimage

    # SciPy is many times faster when it walks an array in the order of its memory.
    order = np.argsort(-np.abs(classes.strides))
    classes, pixels, dims = classes.transpose(order), pixels.transpose(order), classes.ndim
    unit_ball = pi ** (dims / 2) / gamma(dims / 2 + 1)
    values, diameters = [np.empty(0, np.float32)] * count, [np.empty(0)] * count
    for index, box in enumerate(ndimage.find_objects(classes, count)):
        if box is not None:
            mask = classes[box] == index + 1
            sizes = np.bincount(ndimage.label(mask, np.ones((3,) * dims))[0][mask])
            volumes = sizes[sizes >= _SMALLEST_OBJECT_VOXELS] * prod(spacing)
            diameters[index] = 2 * (volumes / unit_ball) ** (1 / dims)
            own = pixels[box][mask]
            own = own[:: ceil(len(own) / _CLASS_SAMPLES)].astype(np.float32)
            values[index] = own[np.isfinite(own)]
    return values, diameters


def _volumes_and_surfaces(classes: np.ndarray, count: int, spacing: tuple[float, ...]) -> np.ndarray:
    """Estimate these by stereology: lines along an axis cross a surface in proportion to its area."""
    step = ceil((classes.size / 500_000) ** (1 / (classes.ndim - 1)))
    totals = np.zeros((2, count + 1))
    for axis, size in enumerate(spacing):
        lines = np.moveaxis(classes, axis, -1)[(slice(None, None, step),) * (classes.ndim - 1)]
        before, after = lines[..., :-1], lines[..., 1:]
        crossing = before != after
        sides = np.stack([before[crossing], after[crossing]])
        sides = sides[:, (sides != IGNORE).all(axis=0)]
        voxels = np.bincount(lines.ravel(), minlength=256)[1 : count + 1]
        faces = np.bincount(sides.ravel(), minlength=256)[
            : count + 1
        ]  # the background's are the foreground's
        totals += np.array([np.r_[voxels.sum(), voxels] / classes.ndim, faces / size]) / lines.size
    return totals


def _class_maps(labels: np.ndarray, count: int) -> np.ndarray:
    """Return a coarse map of where each class lies in the image. Each map has unit length."""
    spots = np.nonzero((labels > 0) & (labels != IGNORE))
    cells = [
        ((at + 0.5) * _MAP_CELLS / size).astype(int) for at, size in zip(spots, labels.shape, strict=True)
    ]
    shape = (count, *[_MAP_CELLS] * labels.ndim)
    counts = np.bincount(np.ravel_multi_index((labels[spots] - 1, *cells), shape), minlength=prod(shape))
    maps = counts.reshape(count, -1)
    return (maps / np.maximum(np.linalg.norm(maps, axis=1, keepdims=True), 1)).reshape(shape)
