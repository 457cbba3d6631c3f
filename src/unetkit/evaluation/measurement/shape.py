"""The shape of each object: its boundary, roundness, solidity, axes and longest diameter."""

import math
from itertools import combinations_with_replacement

import numpy as np

from unetkit.evaluation.measurement.boundary import boundary_sizes
from unetkit.evaluation.measurement.groups import longest_lines
from unetkit.evaluation.measurement.hulls import Hulls
from unetkit.evaluation.measurement.objects import Objects
from unetkit.metrics.overlap import ratio


def shape_columns(objects: Objects, hulls: Hulls) -> dict[str, np.ndarray]:
    """Return the columns that describe the shape of each object."""
    grid, units = objects.grid, objects.grid.units
    boundary, size = boundary_sizes(objects), objects.amounts * grid.voxel
    if grid.dims == 2:
        circularity = 4 * math.pi * size / boundary**2
        columns = {f"perimeter_{units.length}": boundary, "circularity": np.minimum(circularity, 1)}
    else:
        sphericity = np.cbrt(36 * math.pi * size**2) / boundary
        columns = {f"surface_{units.area}": boundary, "sphericity": np.minimum(sphericity, 1)}
    columns["solidity"] = objects.pixels / hulls.pixels
    variances = _principal_variances(objects)
    names = ("minor", "major") if grid.dims == 2 else ("minor", "middle", "major")
    for name, variance in reversed(list(zip(names, variances.T, strict=True))):
        # An ellipse with the semi-axis a has a variance of a²/4 along it, and an ellipsoid one of a²/5.
        columns[f"{name}_axis_{units.length}"] = 2 * np.sqrt((grid.dims + 2) * variance)
    return columns | {"eccentricity": np.sqrt(1 - np.nan_to_num(ratio(*variances.T[[0, -1]]), nan=1))}


def longest_diameters(objects: Objects, hulls: Hulls) -> np.ndarray:
    """Measure between the middles of outer faces, so that a row of n pixels is n long."""
    grid, lengths = objects.grid, []
    for face in np.eye(grid.dims) / 2:  # the longest line always joins two faces that look opposite ways
        starts, ends = (grid.coordinates(hulls.vertices + side) for side in (-face, face))
        lengths.append(np.linalg.norm(longest_lines(starts, ends, hulls.corners), axis=1))
    return np.max(lengths, axis=0)


def _principal_variances(objects: Objects) -> np.ndarray:
    """Return the variances of each object's pixel centres along its principal axes, in rising order."""
    grid = objects.grid
    points, step = grid.coordinates(objects.middles), grid.steps[-1]
    points -= objects.means(points)[objects.owners]
    within_runs, moments = (objects.lengths**2 - 1) / 12, np.empty((len(objects), grid.dims, grid.dims))
    for a, b in combinations_with_replacement(range(grid.dims), 2):
        products = points[:, a] * points[:, b] + within_runs * (step[a] * step[b])
        moments[:, b, a] = moments[:, a, b] = objects.sums(products * objects.weights) / objects.amounts
    return np.where(objects.pixels[:, None] > 1, np.maximum(np.linalg.eigvalsh(moments), 0), 0)
