"""A skeleton as a graph of paths between its ends and branch points."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from unetkit.evaluation.measurement.objects import flat_indices

Path = list[int]
Neighbours = dict[int, set[int]]
_MOST_VOXELS_IN_A_KNOT = 5


@dataclass(frozen=True)
class Skeleton:
    paths: list[Path]
    """The voxels of each segment, from one end to the other. A ring starts and ends at the same voxel."""
    branch_points: dict[int, int]
    """For each voxel at which a path ends in a branch point, the number of that branch point."""


def trace_skeleton(indices: np.ndarray, points: np.ndarray, radii: np.ndarray, pixel: float) -> Skeleton:
    """Join the voxels of a skeleton into paths, and leave out those that come from a rough outline.

    `points` and `radii` are each voxel's physical position and the vessel's radius there, and `pixel` is the
    size of a pixel in the same unit.
    """
    neighbours = _neighbours(indices)
    while True:
        paths = _paths(neighbours)
        spurs = [path for path in paths if _is_spur(path, neighbours, points, radii, pixel)]
        if not (unwanted := spurs or _knots(paths)):
            return _with_merged_branch_points(paths, neighbours, points, radii)
        for a, b in (edge for path in unwanted for edge in pairwise(path)):
            neighbours[a].discard(b)
            neighbours[b].discard(a)


def distances_along(points: np.ndarray) -> np.ndarray:
    """Return how far each point of a line is from its start."""
    return np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def _neighbours(indices: np.ndarray) -> Neighbours:
    """Link voxels that touch, unless two shorter steps through a third voxel already join them."""
    shape = indices.max(axis=0, initial=0) + 3
    places = flat_indices(indices, shape)
    offsets = np.array(list(product((-1, 0, 1), repeat=indices.shape[1])))
    targets = places + flat_indices(offsets, shape)[:, None]
    found = np.minimum(np.searchsorted(places, targets), len(places) - 1)
    exists, neighbours = places[found] == targets, defaultdict(set)
    for at in range(len(offsets) // 2):
        length = np.square(offsets[at]).sum()
        detours = np.maximum(np.square(offsets).sum(axis=1), np.square(offsets - offsets[at]).sum(axis=1))
        (linked,) = np.nonzero(exists[at] & ~exists[detours < length].any(axis=0))
        for a, b in zip(linked.tolist(), found[at, linked].tolist(), strict=True):
            neighbours[a].add(b)
            neighbours[b].add(a)
    return neighbours


def _paths(neighbours: Neighbours) -> list[Path]:
    paths, walked = [], set[tuple[int, int]]()
    # Ends and branch points come first, so that only rings are left for the other voxels.
    for start in sorted(neighbours, key=lambda voxel: (len(neighbours[voxel]) == 2, voxel)):
        for second in neighbours[start]:
            if (start, second) in walked:
                continue
            path = [start, second]
            while len(neighbours[path[-1]]) == 2 and path[-1] != start:
                path.append(sum(neighbours[path[-1]]) - path[-2])
            walked.update(pairwise(path), pairwise(reversed(path)))
            paths.append(path)
    return paths


def _is_spur(path: Path, neighbours: Neighbours, points: np.ndarray, radii: np.ndarray, pixel: float) -> bool:
    """A side branch is a spur if it stands out from its vessel by less than that vessel's radius."""
    tip, root = sorted((path[0], path[-1]), key=lambda voxel: len(neighbours[voxel]))
    if len(neighbours[tip]) != 1 or len(neighbours[root]) < 3:
        return False
    protrusion = np.linalg.norm(points[path] - points[root], axis=1).max() + radii[tip] - radii[root]
    return bool(protrusion < max(radii[root], 2 * pixel))


def _knots(paths: list[Path]) -> list[Path]:
    """Return the paths that close a loop of a few voxels, which is too small to be a loop of vessels."""
    short = sorted((path for path in paths if len(path) <= _MOST_VOXELS_IN_A_KNOT), key=len)
    joined = DisjointSet(voxel for path in short for voxel in (path[0], path[-1]))
    return [path for path in short if not joined.merge(path[0], path[-1])]


def _with_merged_branch_points(
    paths: list[Path], neighbours: Neighbours, points: np.ndarray, radii: np.ndarray
) -> Skeleton:
    """Thinning turns one crossing into several branch points. Those within one vessel's width become one."""
    branching = [voxel for voxel, others in neighbours.items() if len(others) > 2]
    joined, kept = DisjointSet(branching), []
    for path in sorted(paths, key=len):
        a, b = path[0], path[-1]
        if a in joined and b in joined and not joined.connected(a, b):
            members = list(joined.subset(a) | joined.subset(b))
            extent = max(np.linalg.norm(np.ptp(points[members], axis=0)), distances_along(points[path])[-1])
            if len(path) == 2 or extent <= 2 * radii[members].max():
                joined.merge(a, b)
                continue
        kept.append(path)
    numbers = {voxel: number for number, members in enumerate(joined.subsets()) for voxel in members}
    return Skeleton(sorted(kept), numbers)
