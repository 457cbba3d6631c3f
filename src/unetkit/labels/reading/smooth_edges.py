"""Recognising JPEG noise and smooth resizing in one mask file. No other file has a say in it."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import unpack_colours

UNLABELLED = -1
"""The code of a pixel whose class cannot be told. Every negative value means "not annotated"."""
JPEG_NOISE = 40
_FLAT_NOISE = 12
_RINGING = 2
_MIN_RANGE = 32
_MIN_SOLID_FRACTION = 0.1
_MIN_SLOPE_FRACTION = 0.4
_CERTAIN_VALUES = 8
_MAX_LEVELS = 64


@dataclass(frozen=True, eq=False)
class SmoothEdges:
    """The few levels that a mask had before it was compressed or resized."""

    levels: np.ndarray
    """For each distinct value of the file, its level, or UNLABELLED on an edge among several classes."""
    tolerance: int
    """How far a level may lie from the value that was drawn."""
    faint: int | None
    """A level whose structures are so thin that they may never reach the value that was drawn."""
    is_certain: bool
    """If not, the edge values are so few that they could also be thin classes."""


def points_of(codes: np.ndarray, is_colour: bool) -> np.ndarray:
    """Return the codes as points, one in each row, so that close points look alike."""
    return unpack_colours(codes) if is_colour else codes[:, None]


def find_smooth_edges(runs: RunLengths, is_colour: bool, is_lossy: bool) -> SmoothEdges | None:
    """Return the levels of a mask that has noise or smooth edges, and None for a clean mask.

    Smooth resizing leaves many values that fill no area and lie on a slope between other values. For example,
    a row 0, 0, 60, 190, 255, 255 has the levels 0 and 255. Small numbered objects lie on no slope.
    """
    if not is_lossy and (len(runs.values) < 4 or runs.values[0] < 0):
        return None
    points = points_of(runs.values, is_colour)
    is_loose = runs.solid < _MIN_SOLID_FRACTION * runs.counts
    loose = int(is_loose.sum())
    if not is_lossy and (loose < 2 or np.ptp(points, axis=0).max() < _MIN_RANGE):
        return None
    on_slopes = runs.between[is_loose].sum() / max(runs.counts[is_loose].sum(), 1)
    is_noisy = is_lossy or (not is_colour and on_slopes < 0.6 and _has_noisy_white(runs))
    # Lanczos resizing also leaves ripples beside an edge, and these lie on no slope.
    is_middle = is_loose & (np.abs(points - 127.5).min(axis=1) < 127.5 - JPEG_NOISE / 2)
    on_slopes = max(on_slopes, runs.between[is_middle].sum() / max(runs.counts[is_middle].sum(), 1))
    if not is_noisy and (on_slopes < _MIN_SLOPE_FRACTION or 2 * loose < len(points)):
        return None
    is_certain = is_noisy or loose >= _CERTAIN_VALUES
    peaks = _flat_levels(runs, points, is_noisy) if is_certain else np.flatnonzero(~is_loose).tolist()
    if len(peaks) > _MAX_LEVELS or not peaks:
        return None
    levels = runs.values[peaks]
    faint = _faint_level(runs.values, points, peaks)
    if faint is not None:
        levels = np.append(levels, faint)
    if is_noisy:
        levels = np.array([_without_noise(level, is_colour) for level in levels.tolist()])
    distances = np.stack([np.linalg.norm(points - at, axis=1) for at in points_of(levels, is_colour)])
    nearest = levels[distances.argmin(axis=0)]
    if len(levels) > 2:  # the edge between two classes can look like a third
        nearest[distances.min(axis=0) > JPEG_NOISE * is_noisy] = UNLABELLED
    faint = None if faint is None else int(levels[-1])
    return SmoothEdges(nearest, JPEG_NOISE if is_noisy else _RINGING, faint, is_certain)


def snapped(level: int, known: np.ndarray, tolerance: int, beyond: int, is_colour: bool) -> int:
    """Return the known code that a level stands for, or else the level itself.

    `beyond` is 1 for a faint level that was drawn brighter, -1 for one that was drawn darker, and else 0.
    For example, the level 126 of a JPEG file stands for a known 128, and a faint 200 for a known 255.
    """
    if level < 0:
        return level
    distances = np.abs(points_of(known, is_colour) - points_of(np.array([level]), is_colour)).max(axis=1)
    if len(known) and distances.min() <= tolerance:
        return int(known[distances.argmin()])
    if beyond and is_colour:
        is_other = known != (0 if beyond > 0 else 0xFFFFFF)
        return int(known[is_other][distances[is_other].argmin()]) if is_other.any() else level
    if beyond < 0:
        return int(known[known < level].max(initial=0))
    if beyond > 0:
        return int(known[known > level].min(initial=255 if level <= 255 else 65535))
    return level


def _has_noisy_white(runs: RunLengths) -> bool:
    """In a JPEG mask that was saved again as PNG, values crowd at the top. Object numbers spread evenly."""
    crowd = runs.counts[runs.values >= 240]
    bright = runs.counts[runs.values > JPEG_NOISE].sum()
    return bool(runs.values[-1] == 255 and len(crowd) > 3 and crowd.sum() > 0.25 * bright)


def _flat_levels(runs: RunLengths, points: np.ndarray, is_noisy: bool) -> list[int]:
    """Return the indices of the values that fill flat areas. The commonest value is always one of them."""
    reach, noise = (JPEG_NOISE, _FLAT_NOISE) if is_noisy else (_RINGING, 0)
    peaks = [int(runs.counts.argmax())]
    is_open = np.abs(points - points[peaks[0]]).max(axis=1) > reach
    flat_counts = _flat_counts(runs, points, is_open, noise)
    while len(peaks) <= _MAX_LEVELS and (flat_counts * is_open).any():
        peak = int((flat_counts * is_open).argmax())
        distances = np.abs(points - points[peak]).max(axis=1)
        is_alike = distances <= noise
        is_level = flat_counts[is_alike].sum() >= _MIN_SOLID_FRACTION * runs.counts[is_alike].sum()
        peaks += [peak] * bool(is_level)
        is_open &= distances > (reach if is_level else noise)
    return peaks


def _flat_counts(runs: RunLengths, points: np.ndarray, is_wanted: np.ndarray, noise: int) -> np.ndarray:
    """Count each wanted value's voxels in runs whose middle has the same value all around it."""
    slots = np.repeat(runs.slots, runs.lengths)
    lengths = runs.lengths.astype(np.int64)
    chosen = np.flatnonzero(is_wanted[runs.slots])
    middles = (np.cumsum(lengths) - (lengths + 1) // 2)[chosen]
    sides = [runs.shape[axis] for axis in runs.order]
    strides = np.cumprod([1, *sides[:0:-1]])
    for step in product((1, -1, 0), repeat=len(sides)):
        neighbours = slots.take(middles + int(strides @ step), mode="clip")
        is_flat = np.abs(points[neighbours] - points[runs.slots[chosen]]).max(axis=1, initial=0) <= noise
        chosen, middles = chosen[is_flat], middles[is_flat]
    return np.bincount(runs.slots[chosen], lengths[chosen], len(points))


def _faint_level(values: np.ndarray, points: np.ndarray, peaks: list[int]) -> int | None:
    """Return the value that lies far beyond every flat level. Its structures are too thin to be flat."""
    if points.shape[1] > 1 and len(peaks) > 1:
        return None
    low, high = points[peaks].min(axis=0), points[peaks].max(axis=0)
    beyond = np.maximum(points - high, low - points).clip(0)
    is_far = beyond.max() > max(JPEG_NOISE, (high - low).max() / 3)
    return int(values[beyond.sum(axis=1).argmax()]) if is_far else None


def _without_noise(level: int, is_colour: bool) -> int:
    """Return a level that is nearly black as black, and one that is nearly white as white."""
    channels = points_of(np.array([level]), is_colour)
    if channels.max() <= JPEG_NOISE // 2:
        return 0
    return (0xFFFFFF if is_colour else 255) if channels.min() >= 255 - JPEG_NOISE // 2 else level
