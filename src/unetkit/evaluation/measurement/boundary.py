"""Perimeters and surface areas by Crofton's formula, which counts how often straight lines leave an object.

Counting pixel edges would overstate a circle by 27% and a ball by 50%, at any resolution.
"""

import math
from itertools import product

import numpy as np

from unetkit.evaluation.measurement.objects import Objects, flat_indices


def boundary_sizes(objects: Objects) -> np.ndarray:
    """Return the perimeter of each object in a picture, or the surface area of each object in a volume."""
    grid, sizes = objects.grid, np.zeros(len(objects.owners))
    thickness = grid.thickness(objects.starts).round(2)
    for relative in np.unique(thickness):
        steps = grid.steps * np.where(np.arange(grid.dims) == grid.slice_axis, relative, 1)[:, None]
        offsets = _line_offsets(steps)
        # Each line stands for a strip of this width, or for a rod of this cross-section.
        line_widths = grid.voxel * relative / np.linalg.norm(offsets @ steps, axis=1)
        runs = np.flatnonzero(thickness == relative)
        sizes[runs] = _weighted_exits(objects, runs, offsets, line_widths * _weights(offsets @ steps))
    return objects.sums(sizes) * (math.pi if grid.dims == 2 else 4)


def _line_offsets(steps: np.ndarray) -> np.ndarray:
    """Return steps between voxels that point in 8 or 13 evenly spread directions, whatever the spacing."""
    spacing, reach = np.linalg.norm(steps, axis=1), 2 if len(steps) == 2 else 1
    cube = np.array(list(product(range(-reach, reach + 1), repeat=len(steps))))
    offsets = np.round(cube[len(cube) // 2 + 1 :] * spacing.max() / spacing).astype(np.int64)
    return np.unique(offsets // np.gcd.reduce(offsets, axis=1)[:, None], axis=0)


def _weights(vectors: np.ndarray, samples: int = 2000) -> np.ndarray:
    """Return for each vector the fraction of all directions that are nearer to it than to the others."""
    evenly = (np.arange(samples) + 0.5) / samples
    if vectors.shape[1] == 2:
        directions = np.column_stack([np.cos(np.pi * evenly), np.sin(np.pi * evenly)])
    else:
        angles, radii = np.pi * (3 - 5**0.5) * np.arange(samples), np.sqrt(1 - evenly**2)
        directions = np.column_stack([evenly, radii * np.cos(angles), radii * np.sin(angles)])
    nearest = np.abs(directions @ vectors.T / np.linalg.norm(vectors, axis=1)).argmax(axis=1)
    return np.bincount(nearest, minlength=len(vectors)) / samples


def _weighted_exits(
    objects: Objects, runs: np.ndarray, offsets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Count for each run the pixels from which each offset leads out of the object, and sum with weights."""
    # Each object gets a padded grid of its own, so that all runs are disjoint intervals on one line.
    shape = np.add(objects.grid.shape, np.abs(offsets).max(axis=0))
    firsts = objects.owners * shape.prod() + flat_indices(objects.starts, shape)
    ends, before = np.r_[0, firsts + objects.lengths], np.r_[0, np.cumsum(objects.lengths)]

    def pixels_before(places: np.ndarray) -> np.ndarray:
        begun = np.searchsorted(firsts, places)
        return before[begun] - np.maximum(ends[begun] - places, 0) * (begun > 0)

    first, lengths, total = firsts[runs], objects.lengths[runs], np.zeros(len(runs))
    for shift, weight in zip(flat_indices(offsets, shape), weights, strict=True):
        total += weight * (lengths - pixels_before(first + shift + lengths) + pixels_before(first + shift))
    return total
