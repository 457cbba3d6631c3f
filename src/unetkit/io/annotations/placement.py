"""Moving between the patient's coordinates and the voxels of a grid, also where its gaps are uneven."""

import numpy as np

from unetkit.geometry.image import LPS_TO_RAS, Image
from unetkit.geometry.spacing import positions, slice_origins

_FLIP = LPS_TO_RAS.diagonal()[:3]


def to_patient(grid: Image, indices: np.ndarray) -> np.ndarray:
    """Return the LPS+ millimetres of (points, axes) indices. Without an affine, they start at voxel 0."""
    return positions(grid, indices) * (1 if grid.affine is None else _FLIP)


def to_indices(grid: Image, points: np.ndarray) -> np.ndarray:
    """Undo `to_patient`. For a picture, the third index is the distance from its plane."""
    if grid.affine is None:
        return points[:, ["xyz".index(axis) for axis in grid.spatial_axes]] / (grid.spacing or 1.0)
    inverse = np.linalg.inv(grid.affine)
    indices = points @ (inverse[:3, :3] * _FLIP).T + inverse[:3, 3]
    if (origins := slice_origins(grid)) is None:
        return indices
    axis, steps = grid.axes.index("z"), np.arange(len(origins))
    own = origins @ inverse[:3, :3].T + inverse[:3, 3]
    shifts = own - steps[:, None] * np.eye(3)[axis]
    beyond = indices[:, axis] - indices[:, axis].clip(own[0, axis], own[-1, axis])
    depths = np.interp(indices[:, axis], own[:, axis], steps) + beyond
    return indices - np.column_stack([np.interp(depths, steps, shift) for shift in shifts.T])
