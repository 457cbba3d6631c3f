"""Turning DICOM's positions and directions (LPS+) into affines (RAS+)."""

from collections.abc import Sequence

import numpy as np

from unetkit.geometry.image import LPS_TO_RAS
from unetkit.io.dicom.frames import Frame

SAME_POSITION_MM = 1e-3
EVEN_WITHIN_GAPS = 0.05
"""Positions are rounded, so a slice may lie this fraction of a gap from its place on a regular grid."""


def has_position(frame: Frame) -> bool:
    """Return whether the frame can be sorted among other slices."""
    return bool(frame.position and frame.orientation)


def has_geometry(frame: Frame) -> bool:
    """Return whether the place of each of the frame's pixels is known in millimetres."""
    return has_position(frame) and frame.spacing_yx is not None


def is_same_plane(first: Frame, second: Frame) -> bool:
    """Return whether two frames are parallel and have one pixel size, apart from rounding."""
    ours, theirs = ((*(each.orientation or ()), *(each.spacing_yx or ())) for each in (first, second))
    if len(ours) != len(theirs):
        return False
    return ours == theirs or all(abs(a - b) < 1e-3 for a, b in zip(ours, theirs, strict=True))


def origins_ras(frames: Sequence[Frame]) -> np.ndarray:
    """Return the RAS+ position of each frame's first pixel."""
    return np.array([frame.position for frame in frames]) * LPS_TO_RAS.diagonal()[:3]


def plane_steps(frame: Frame) -> np.ndarray:
    """Return three RAS+ columns: the unit normal, and the steps to the next row and to the next column."""
    along_row, down_column = np.reshape(np.array(frame.orientation), (2, 3))
    between_rows, between_columns = frame.spacing_yx or (1, 1)
    normal = np.cross(along_row, down_column)
    steps = [normal / np.linalg.norm(normal), down_column * between_rows, along_row * between_columns]
    return LPS_TO_RAS[:3, :3] @ np.column_stack(steps)


def slices_of(frames: Sequence[Frame]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct origins in order along the normal, and the index of each frame's origin."""
    origins = origins_ras(frames)
    depths = origins @ plane_steps(frames[0])[:, 0]
    order = np.argsort(depths, kind="stable")
    is_new = np.diff(depths[order], prepend=-np.inf) > SAME_POSITION_MM
    indices = np.empty(len(frames), int)
    indices[order] = np.cumsum(is_new) - 1
    return origins[order[is_new]], indices


def stack_affine(frame: Frame, origins: np.ndarray, lone_gap_mm: float | None) -> np.ndarray:
    """Return the affine of a (z, y, x) array. A tilted gantry gives it a shear."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = plane_steps(frame), origins[0]
    if len(origins) > 1:
        affine[:3, 0] = (origins[-1] - origins[0]) / (len(origins) - 1)
    else:
        affine[:3, 0] *= lone_gap_mm or 1
    return affine


def stack_spacing(frame: Frame, affine: np.ndarray) -> tuple[float, ...]:
    """Return the spacing, with the gap along the normal, so that its product is always a voxel's volume."""
    return (float(affine[:3, 0] @ plane_steps(frame)[:, 0]), *(frame.spacing_yx or ()))


def is_even(origins: np.ndarray) -> bool:
    """Return whether the slices lie on a regular grid."""
    if len(origins) < 3:
        return True
    regular = np.linspace(origins[0], origins[-1], len(origins))
    gap_mm = np.linalg.norm(regular[1] - regular[0])
    return bool(np.linalg.norm(origins - regular, axis=1).max() <= EVEN_WITHIN_GAPS * gap_mm)
