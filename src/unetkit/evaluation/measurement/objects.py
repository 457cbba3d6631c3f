"""The objects of one class as runs of pixels, so that no measurement costs objects × pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from unetkit.evaluation.measurement.grid import MeasuringGrid
from unetkit.evaluation.measurement.groups import group_starts, ranges
from unetkit.labels.annotation import IGNORE
from unetkit.metrics.voxels import bounding_box, components, indices_of


@dataclass(frozen=True, eq=False)
class Objects:
    """A run is a row of one object's pixels along the last axis. Runs are sorted by object, then by place."""

    grid: MeasuringGrid
    box: tuple[slice, ...]
    """The part of the grid that holds all of the objects."""
    numbers: np.ndarray
    """The number that each object has in the results."""
    touches_ignored: np.ndarray
    """For each object, whether it borders on pixels that are not annotated."""
    owners: np.ndarray
    """For each run, the position of its object in `numbers`."""
    starts: np.ndarray
    """For each run, the indices of its first pixel."""
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def middles(self) -> np.ndarray:
        """For each run, the indices of its centre."""
        middles = self.starts.astype(float)
        middles[:, -1] += (self.lengths - 1) / 2
        return middles

    @cached_property
    def weights(self) -> np.ndarray:
        """For each run, its size in voxels of the mean volume."""
        return self.lengths * self.grid.thickness(self.starts)

    @cached_property
    def amounts(self) -> np.ndarray:
        """For each object, its size in voxels of the mean volume."""
        return self.sums(self.weights)

    @cached_property
    def pixels(self) -> np.ndarray:
        """For each object, the number of its pixels."""
        return self.sums(self.lengths).astype(np.int64)

    @cached_property
    def positions_in_box(self) -> np.ndarray:
        """The flat index inside `box` of every pixel, in the order of the runs."""
        corner, shape = [side.start for side in self.box], [side.stop - side.start for side in self.box]
        return ranges(flat_indices(self.starts - corner, shape), self.lengths)

    def sums(self, of_runs: np.ndarray) -> np.ndarray:
        """Return each object's sum of a value that is given for each run."""
        return np.bincount(self.owners, of_runs, len(self)).astype(float, copy=False)

    def means(self, points: np.ndarray) -> np.ndarray:
        """Return each object's mean over its voxels of a point that is given for each run."""
        return np.column_stack([self.sums(values * self.weights) / self.amounts for values in points.T])

    def touches_end(self, axis: int) -> np.ndarray:
        """Return for each object whether it reaches either end of the grid along an axis."""
        first = self.starts[:, axis]
        after = first + (self.lengths if axis == self.grid.dims - 1 else 1)
        return self.sums((first == 0) | (after == self.grid.shape[axis])) > 0


def flat_indices(indices: np.ndarray, shape: list[int] | tuple[int, ...] | np.ndarray) -> np.ndarray:
    """Return the positions in a flattened array of that shape. The indices may be offsets below zero."""
    return indices @ np.cumprod([1, *shape[:0:-1]], dtype=np.int64)[::-1]


def find_objects(
    classes: np.ndarray, label: int, instances: np.ndarray | None, grid: MeasuringGrid, min_size: int = 0
) -> Objects:
    """Return the instances of one class, or else its connected parts, that have at least `min_size` pixels.

    The arrays have the image's own axis order. Instances keep their numbers. Parts are numbered from 1, in
    the order in which that array meets them.
    """
    classes = grid.reordered(classes)
    mask = classes == label
    box = bounding_box(mask, margin=1)
    mask = np.ascontiguousarray(mask[box])
    box = tuple(slice(side.start, side.start + size) for side, size in zip(box, mask.shape, strict=True))
    labels = components(mask)[0] if instances is None else grid.reordered(instances)[box] * mask

    is_first, is_last, differs = mask.copy(), mask.copy(), labels[..., 1:] != labels[..., :-1]
    is_first[..., 1:] &= differs
    is_last[..., :-1] &= differs
    firsts = np.flatnonzero(is_first)
    lengths, run_labels = np.flatnonzero(is_last) - firsts + 1, labels.ravel()[firsts]
    starts = indices_of(is_first) + np.array([side.start for side in box])
    ignored = classes[box] == IGNORE
    at_ignored = labels[ndimage.binary_dilation(ignored, mask=mask)] if ignored.any() else []
    is_at_ignored = np.isin(run_labels, at_ignored)
    if instances is None:
        run_labels = _in_file_order(run_labels, starts, grid)

    order = np.argsort(run_labels, kind="stable")
    heads = group_starts(run_labels[order])
    owners = np.repeat(np.arange(len(heads)), np.diff(heads, append=len(order)))
    is_kept = np.bincount(owners, lengths[order]) >= min_size
    heads, runs = order[heads[is_kept]], order[is_kept[owners]]
    owners = (np.cumsum(is_kept) - 1)[owners[is_kept[owners]]]
    return Objects(grid, box, run_labels[heads], is_at_ignored[heads], owners, starts[runs], lengths[runs])


def _in_file_order(run_labels: np.ndarray, starts: np.ndarray, grid: MeasuringGrid) -> np.ndarray:
    """Renumber connected parts as if they had been found in the file's axis order."""
    first_pixel = np.full(run_labels.max(initial=0), np.iinfo(np.int64).max)
    places = flat_indices(grid.in_file_order(starts), grid.image.spatial_shape)
    np.minimum.at(first_pixel, run_labels - 1, places)
    return np.argsort(np.argsort(first_pixel))[run_labels - 1] + 1
