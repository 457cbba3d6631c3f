"""From DICOM's positions and directions (LPS+) to affines (RAS+)."""

from collections.abc import Sequence

import numpy as np

from unetkit.geometry.image import LPS_TO_RAS
from unetkit.io.dicom.headers import Frame

SAME_POSITION_MM = 1e-3
EVEN_WITHIN_GAPS = 0.05
"""A stack is even if no slice is further from its place on a regular grid; positions are rounded."""


def has_place(frame: Frame) -> bool:
    """Anonymisers and screen captures leave zeros for directions."""
    if not (frame.position and frame.orientation and frame.spacing_yx):
        return False
    return any(frame.orientation[:3]) and any(frame.orientation[3:])


def is_same_plane(first: Frame, second: Frame) -> bool:
    """Parallel and with one pixel size, but for rounding."""
    ours, theirs = ((*(each.orientation or ()), *(each.spacing_yx or ())) for each in (first, second))
    if len(ours) != len(theirs):
        return False
    return ours == theirs or all(abs(a - b) < 1e-3 for a, b in zip(ours, theirs, strict=True))


def origins_ras(frames: Sequence[Frame]) -> np.ndarray:
    return np.array([frame.position for frame in frames]) * LPS_TO_RAS.diagonal()[:3]


def plane_steps(frame: Frame) -> np.ndarray:
    """In RAS+, as columns: the unit normal, the step to the next row, the step to the next column."""
    along_row, down_column = np.reshape(np.array(frame.orientation), (2, 3))
    between_rows, between_columns = np.array(frame.spacing_yx)
    normal = np.cross(along_row, down_column)
    steps = [normal / np.linalg.norm(normal), down_column * between_rows, along_row * between_columns]
    return LPS_TO_RAS[:3, :3] @ np.column_stack(steps)


def slices_of(frames: Sequence[Frame]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct origins in order along the normal, and for each frame the index of its own."""
    origins = origins_ras(frames)
    depths = origins @ plane_steps(frames[0])[:, 0]
    order = np.argsort(depths, kind="stable")
    is_new = np.diff(depths[order], prepend=-np.inf) > SAME_POSITION_MM
    indices = np.empty(len(frames), int)
    indices[order] = np.cumsum(is_new) - 1
    return origins[order[is_new]], indices


def stack_affine(frame: Frame, origins: np.ndarray, lone_gap_mm: float | None) -> np.ndarray:
    """For (z, y, x). The first column runs from slice to slice, so a tilted gantry gives a shear."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = plane_steps(frame), origins[0]
    if len(origins) > 1:
        affine[:3, 0] = (origins[-1] - origins[0]) / (len(origins) - 1)
    else:
        affine[:3, 0] *= lone_gap_mm or 1
    return affine


def stack_spacing(frame: Frame, affine: np.ndarray) -> tuple[float, ...]:
    """The gap is taken along the normal, so that the product is a voxel's volume under tilt too."""
    return (float(affine[:3, 0] @ plane_steps(frame)[:, 0]), *(frame.spacing_yx or ()))


def is_even(origins: np.ndarray) -> bool:
    if len(origins) < 3:
        return True
    regular = np.linspace(origins[0], origins[-1], len(origins))
    gap_mm = np.linalg.norm(regular[1] - regular[0])
    return bool(np.linalg.norm(origins - regular, axis=1).max() <= EVEN_WITHIN_GAPS * gap_mm)
