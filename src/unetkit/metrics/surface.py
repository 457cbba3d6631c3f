"""Distances between the surfaces of two masks. One search serves all three scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unetkit.metrics.class_masks import ClassMasks, Computed
from unetkit.metrics.voxels import UnevenAxis, bounding_box, indices_of, neighbours

# A tree search costs about as much for a point as a distance transform does for this many voxels.
VOXELS_PER_SEARCH = 16
POINTS_WORTH_THREADS = 10_000


class SurfaceScores(NamedTuple):
    hd95: float
    average_distance: float
    surface_dice: float


def compute(masks: ClassMasks) -> Computed:
    """Return HD95, the average symmetric surface distance and surface Dice."""
    options = masks.options
    spacing, (tolerance, _) = options.units.spacing, options.surface_tolerance
    uneven = options.uneven.cropped(masks.box) if options.uneven else None
    scores = surface_scores(masks.predicted, masks.truth, spacing, tolerance, masks.ignored, uneven)
    # A structure that is wholly missed gets the worst distance there is. Leaving it out would be a reward.
    diagonal = np.linalg.norm(np.multiply(masks.shape, spacing))
    hd95, assd = np.minimum([scores.hd95, scores.average_distance], diagonal)
    return Computed({"hd95": hd95, "assd": assd, "surface_dice": scores.surface_dice})


def surface(mask: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """Return the mask's voxels that share a face with background or with the edge of the array.

    An ignored voxel is not background: where annotation ends, nobody drew an outline.
    """
    solid = np.pad(mask if ignored is None else mask | ignored, 1)
    inner = mask.copy()
    for axis in range(mask.ndim):
        for neighbour in neighbours(axis, mask.ndim):
            inner &= solid[neighbour]
    return mask ^ inner


def surface_scores(
    predicted: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float],
    tolerance: float,
    ignored: np.ndarray | None = None,
    uneven: UnevenAxis | None = None,
) -> SurfaceScores:
    """Score two boolean masks in the unit of `spacing`. With one surface missing, distances are infinite."""
    box = bounding_box(predicted | truth, margin=1)
    ours, theirs = (
        surface(np.ascontiguousarray(mask[box]), None if ignored is None else ignored[box])
        for mask in (predicted, truth)
    )
    if not (ours.any() or theirs.any()):
        return SurfaceScores(np.nan, np.nan, np.nan)
    if not (ours.any() and theirs.any()):
        return SurfaceScores(np.inf, np.inf, 0.0)
    step = np.asarray(spacing, dtype=float)
    uneven = uneven.cropped(box) if uneven else None
    directed = [_distances(ours, theirs, step, uneven), _distances(theirs, ours, step, uneven)]
    both = np.concatenate(directed)
    return SurfaceScores(
        hd95=float(max(np.percentile(distances, 95) for distances in directed)),
        average_distance=float(both.mean()),
        # Headers store spacing in single precision; rounding must not decide a distance at the tolerance.
        surface_dice=float(np.mean(both <= tolerance * (1 + 1e-6))),
    )


def _distances(
    source: np.ndarray, target: np.ndarray, spacing: np.ndarray, uneven: UnevenAxis | None
) -> np.ndarray:
    """Return the distance from each voxel of `source` to the nearest of `target`, in no particular order."""
    from scipy import ndimage, spatial

    apart = source & ~target
    if not uneven and np.count_nonzero(apart) * VOXELS_PER_SEARCH > source.size:
        nearest = ndimage.distance_transform_edt(~target, spacing, False, return_indices=True)
        distances = np.linalg.norm((nearest[:, apart].T - indices_of(apart)) * spacing, axis=1)
    else:
        tree = spatial.KDTree(_points(target, spacing, uneven), 64, compact_nodes=False, balanced_tree=False)
        points = _points(apart, spacing, uneven)
        distances, _ = tree.query(points, workers=-1 if len(points) > POINTS_WORTH_THREADS else 1)
    return np.concatenate([distances, np.zeros(np.count_nonzero(source) - len(distances))])


def _points(mask: np.ndarray, spacing: np.ndarray, uneven: UnevenAxis | None) -> np.ndarray:
    indices = indices_of(mask)
    points = indices * spacing
    if uneven:
        points[:, uneven.axis] = uneven.positions[indices[:, uneven.axis].astype(int)] * spacing[uneven.axis]
    return points
