"""Volumes in which only some slices were annotated."""

from collections.abc import Sequence

import numpy as np

from unetkit.labels.scheme import IGNORE

Profiles = tuple[np.ndarray, ...]
"""For each axis of a volume, which of its slices hold a label."""

_MIN_WIDTH = 3


def labelled_slices(labelled: np.ndarray) -> Profiles:
    return tuple(np.asarray(labelled.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3))


def is_drawn_by_slice(profiles: Profiles) -> bool:
    """Labels, if any, are wide within slices that never touch. No solid thing looks like that."""
    stretches = sorted(map(_longest_stretch, profiles))
    return stretches[0] == 0 or (stretches[0] == 1 and stretches[1] >= _MIN_WIDTH)


def have_several_slices(cases: Sequence[Profiles]) -> bool:
    """One flat label may be a small lesion in thick slices."""
    counts = [profiles[drawn_axis(profiles)].sum() for profiles in cases if profiles[0].any()]
    return bool(counts and np.median(counts) >= 2)


def drawn_axis(profiles: Profiles) -> int:
    """The axis across the annotated slices: that along which the labels are thinnest."""
    return min(range(3), key=lambda axis: (_longest_stretch(profiles[axis]), profiles[axis].sum()))


def ignore_other_slices(classes: np.ndarray, profiles: Profiles) -> None:
    axis = drawn_axis(profiles)
    np.moveaxis(classes, axis, 0)[~profiles[axis]] = IGNORE


def _longest_stretch(profile: np.ndarray) -> int:
    edges = np.flatnonzero(np.diff(profile, prepend=False, append=False))
    return int((edges[1::2] - edges[::2]).max(initial=0))
