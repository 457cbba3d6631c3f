"""Runs of pixels along rows. The rasteriser makes them from outlines, and the tracer does the reverse."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

_PIXELS_AT_ONCE = 2**20
_LONG_RUN = 64
"""From this mean length, filling slices one by one is faster than listing every pixel."""


class Runs(NamedTuple):
    """Four arrays with one entry for each run. The rows of a volume are counted through all its slices."""

    owners: np.ndarray
    """The value or the object that the run belongs to."""
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    def take(self, chosen: Any) -> "Runs":
        """Return the runs that an index or a boolean array chooses."""
        return Runs(*(column[chosen] for column in self))


def joined(parts: Sequence[Runs]) -> Runs:
    """Return the runs of all parts, in their order."""
    return Runs(*map(np.concatenate, zip(*parts, strict=True)))


def counting(counts: np.ndarray, firsts: Any = 0) -> np.ndarray:
    """Return ranges one after another: the counts 2 and 3 from the firsts 5 and 0 give 5, 6, 0, 1, 2."""
    return np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)


def runs_of(values: np.ndarray, background: int | None = 0) -> Runs:
    """Return the runs of equal values along the last axis, without those of the background."""
    height, width = values.shape[-2:]
    step, found = max(_PIXELS_AT_ONCE // width, 1), []
    for depth, plane in enumerate(values[None] if values.ndim == 2 else values):
        for top in range(0, height, step):
            flat = np.ascontiguousarray(plane[top : top + step]).reshape(-1)
            is_first = np.empty(flat.size, bool)
            np.not_equal(flat[1:], flat[:-1], out=is_first[1:])
            is_first[::width] = True
            firsts = np.flatnonzero(is_first)
            rows, starts = np.divmod(firsts, width)
            stops = starts + np.diff(firsts, append=flat.size)
            runs = Runs(flat[firsts].astype(np.int64), rows + depth * height + top, starts, stops)
            found.append(runs if background is None else runs.take(runs.owners != background))
    return joined(found)


def paint(runs: Runs, values: Any, out: np.ndarray) -> np.ndarray:
    """Give each run its value in the contiguous array `out`, and return it. Later runs cover earlier ones."""
    flat, lengths = out.reshape(-1), runs.lengths
    firsts = runs.rows * out.shape[-1] + runs.starts
    values = np.broadcast_to(values, firsts.shape).astype(out.dtype)
    cuts = np.flatnonzero(np.diff(np.cumsum(lengths) // _PIXELS_AT_ONCE)) + 1
    for begin, end in pairwise([0, *cuts.tolist(), len(firsts)]):
        own = firsts[begin:end], lengths[begin:end], values[begin:end]
        if own[1].sum() > _LONG_RUN * (end - begin):
            for first, length, value in zip(*(each.tolist() for each in own), strict=True):
                flat[first : first + length] = value
        else:
            flat[counting(own[1], own[0])] = np.repeat(own[2], own[1])
    return out


def union(runs: Runs, is_hole: Any = False) -> Runs:
    """Return each owner's pixels once, sorted by owner, row and column. Holes are taken out."""
    if not len(runs.owners):
        return runs
    height, width = int(runs.rows.max()) + 1, int(runs.stops.max()) + 1
    lines = (runs.owners * height + runs.rows) * width
    places = np.concatenate([lines + runs.starts, lines + runs.stops])
    order = np.argsort(places, kind="stable")
    weights = np.where(np.broadcast_to(is_hole, lines.shape), -len(lines), 1)
    places, depths = places[order], np.cumsum(np.concatenate([weights, -weights])[order])
    is_last = np.diff(places, append=-1) != 0
    changes = places[is_last][np.diff(depths[is_last] > 0, prepend=False)]
    lines, starts = np.divmod(changes[::2], width)
    owners, rows = np.divmod(lines, height)
    return Runs(owners, rows, starts, changes[1::2] % width)


def shared_lengths(runs: Runs) -> np.ndarray:
    """Return for each run how many of its pixels another run covers too."""
    firsts = runs.rows * (int(runs.stops.max()) + 1) + runs.starts
    places = np.concatenate([firsts, firsts + runs.lengths])
    order, before = np.argsort(places), np.zeros(len(places), np.int64)
    depths = np.cumsum(np.where(order < len(firsts), 1, -1))
    before[order[1:]] = np.cumsum(np.diff(places[order]) * (depths[:-1] > 1))
    return before[len(firsts) :] - before[: len(firsts)]
