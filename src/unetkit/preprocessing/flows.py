"""Flows: at each voxel of an object, the direction of the path inside it that leads to its centre."""

from itertools import product

import numpy as np

_SMOOTHING_ROUNDS = 2  # a path on a grid has only a few directions, and their local mean has all


def flows(objects: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return unit vectors as (axes, ...), which are zero outside the objects.

    `depth` is each voxel's distance from its object's border. Paths prefer deep voxels, so the flows of two
    objects point away from each other where they touch.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    result = np.zeros((objects.ndim, *objects.shape), np.float32)
    if not objects.any():
        return result
    places = np.nonzero(objects)
    points, depths = np.stack(places, axis=1).astype(np.float32), depth[places].astype(np.float32) + 1
    neighbours, lengths = _neighbours(objects)
    degree = neighbours.shape[1]
    costs = lengths / (depths[:, None] + depths[neighbours])
    graph = csr_array(
        (costs.ravel(), neighbours.ravel(), np.arange(0, costs.size + 1, degree, dtype=np.int32))
    )
    centres = _centres(objects[places], points, depths)
    before = dijkstra(graph, indices=centres, min_only=True, return_predecessors=True)[1]
    # A part that is cut off from its object's centre heads straight for it.
    own_centre = centres[np.searchsorted(objects[places][centres], objects[places])]
    vectors = _unit(points[np.where(before < 0, own_centre, before)] - points)
    graph.data[:] = 1
    for _ in range(_SMOOTHING_ROUNDS):
        vectors = graph @ vectors
    result[:, objects != 0] = _unit(vectors).T
    return result


def _neighbours(objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each object voxel's neighbours in its own object, or itself, and the length of each step."""
    padded = np.pad(objects, 1)
    flat = np.flatnonzero(padded)
    own, owners = np.arange(len(flat), dtype=np.int32), padded.ravel()[flat]
    numbers = np.zeros(padded.size, np.int32)
    numbers[flat] = own
    # Diagonals would triple the work in 3D.
    most_axes = 2 if objects.ndim == 2 else 1
    steps = np.array(
        [s for s in product((-1, 0, 1), repeat=objects.ndim) if 0 < np.abs(s).sum() <= most_axes]
    )
    strides = np.cumprod([1, *padded.shape[:0:-1]])[::-1]
    columns = [
        np.where(padded.ravel()[flat + at] == owners, numbers[flat + at], own) for at in steps @ strides
    ]
    return np.stack(columns, axis=1), np.linalg.norm(steps, axis=1).astype(np.float32)


def _centres(owners: np.ndarray, points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return, in the order of the objects' numbers, a deep voxel near each one's centre of mass."""
    weights = depths**2
    totals = np.maximum(np.bincount(owners, weights), 1)
    middles = np.stack([np.bincount(owners, weights * axis) / totals for axis in points.T], axis=1)
    order = np.lexsort((np.linalg.norm(points - middles[owners], axis=1) - 2 * depths, owners))
    return order[np.flatnonzero(np.diff(owners[order], prepend=-1))]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
