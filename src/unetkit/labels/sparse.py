"""Volumes in which only some slices were annotated."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.annotation import IGNORE, connected_objects
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.util.text import some

_Profiles = tuple[np.ndarray, ...]
"""For each axis of a volume, which of its slices hold a label."""
_Reading = Literal["empty", "solid", "small", "unclear", "sparse"]

_MIN_WIDTH = 3
_FIRST_LOOK = 5
_THIN_LESION, _NO_LESION = 4, 10
"""Widths in slice thicknesses. A lesion in one slice can have the first, but not the second."""


def ignore_other_slices(classes: np.ndarray, labelled: np.ndarray) -> None:
    """Set every slice of `classes` to IGNORE in which the boolean volume `labelled` marks nothing."""
    profiles = _profiles(labelled)
    axis = _drawn_axis(profiles)
    np.moveaxis(classes, axis, 0)[~profiles[axis]] = IGNORE


def guess_sparse(
    masks: Sequence[RawMask], labelled: Callable[[RawMask], np.ndarray]
) -> tuple[bool, Finding | None]:
    """Return whether only single slices of the volumes were annotated, and a note if that was in question.

    `labelled` returns the labelled voxels of a mask. If the labels could be annotated slices as well as thin
    lesions, this raises `UnetkitError`.
    """
    first_look = masks[:: max(len(masks) // _FIRST_LOOK, 1)]
    readings = {mask: _reading(labelled(mask), mask.spacing) for mask in first_look}
    if set(readings.values()) <= {"solid", "empty"}:
        return False, None
    readings = {mask: readings.get(mask) or _reading(labelled(mask), mask.spacing) for mask in masks}
    found = [reading for reading in readings.values() if reading != "empty"]
    names = [mask.name for mask, reading in readings.items() if reading in ("sparse", "unclear")]
    to_sparse = f"If only those slices were annotated, add {option('sparse', True)}."
    to_complete = f"If the other slices are truly empty, add {option('label_kind', 'classes')}."
    if 2 * found.count("sparse") > len(found) and "solid" not in found:
        finding = (
            "The masks label single slices with gaps between, so the other slices count as not annotated."
        )
        return True, Finding("sparse_slices", finding, to_complete)
    finding = f"The labels of {some(names)} lie in single slices with gaps between."
    if 2 * len(names) >= len(found):
        raise UnetkitError(Finding("sparse_or_complete", finding, f"{to_sparse} {to_complete}", names))
    if not names:
        return False, None
    finding += " The other masks are complete, so the gaps count as background."
    return False, Finding("single_slices", finding, "Complete these masks, or move them away.", names)


def _reading(labelled: np.ndarray, spacing: tuple[float, ...] | None) -> _Reading:
    """Judge one volume. Annotated slices cut through something wide, or through one thing again and again."""
    profiles = _profiles(labelled)
    stretches = sorted(map(_longest_stretch, profiles))
    if stretches[0] != 1 or stretches[1] < _MIN_WIDTH:
        return "solid" if stretches[0] else "empty"
    axis = _drawn_axis(profiles)
    places = np.flatnonzero(profiles[axis])
    if len(places) < 2:
        return "small"
    slices, sizes = np.moveaxis(labelled, axis, 0)[places], spacing or (1.0, 1.0, 1.0)
    area = np.median([np.bincount(connected_objects(each).ravel())[1:].max() for each in slices])
    width = 2 * np.sqrt(area * np.prod(np.delete(sizes, axis)) / np.pi) / sizes[axis]
    continues = np.median([(a & b).sum() / min(a.sum(), b.sum()) for a, b in pairwise(slices)]) >= 0.5
    if width >= _NO_LESION or (continues and width >= np.median(np.diff(places))):
        return "sparse"
    return "small" if width <= _THIN_LESION and not continues else "unclear"


def _profiles(labelled: np.ndarray) -> _Profiles:
    return tuple(np.asarray(labelled.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3))


def _drawn_axis(profiles: _Profiles) -> int:
    """Return the axis across the annotated slices, which is that along which the labels are thinnest."""
    return min(range(3), key=lambda axis: (_longest_stretch(profiles[axis]), profiles[axis].sum()))


def _longest_stretch(profile: np.ndarray) -> int:
    edges = np.flatnonzero(np.diff(profile, prepend=False, append=False))
    return int((edges[1::2] - edges[::2]).max(initial=0))
