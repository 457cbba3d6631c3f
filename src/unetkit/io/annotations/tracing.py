"""The contour tracer. Contours follow the edges of pixels, so that they give back exactly the same mask.

It works on runs and on all objects at once, so its cost follows the length of the contours.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It loads its parts on first use, so reading outlines does not wait for them.

from unetkit.io.annotations.runs import Runs, counting


class Contours(NamedTuple):
    """Rings that are sorted by object. The outer ring of a polygon comes just before its holes."""

    points: np.ndarray
    """The x and y of the corners of all rings. The first corner of a ring is not repeated."""
    sizes: np.ndarray
    """The number of corners of each ring."""
    slices: np.ndarray
    is_hole: np.ndarray
    objects: np.ndarray
    """For each ring, the index of its object."""
    values: np.ndarray
    """For each object, the value of its pixels."""
    areas: np.ndarray
    """For each object, the number of its pixels."""


def trace(runs: Runs, height: int, by_value: bool, keyholes: bool = False) -> Contours:
    """Return the contours of a mask's runs, which are sorted by row and column. Slices have `height` rows.

    An object is all pixels of one value if `by_value`, and otherwise those of them that touch in a slice.
    No ring crosses or touches itself, so the polygons are valid. With `keyholes`, a cut of no width joins
    each hole to the ring around it, for formats that have no holes.
    """
    if not len(runs.owners):
        none = np.empty(0, np.int64)
        return Contours(none.reshape(0, 2), none, none, none > 0, none, none, none)
    runs = runs._replace(rows=runs.rows + runs.rows // height)  # An empty row keeps the slices apart.
    polygons, regions = _connected(runs, with_corners=not by_value)
    objects = np.unique(runs.owners, return_inverse=True)[1] if by_value else regions
    order = np.argsort(objects * len(polygons) + polygons, kind="stable")
    runs, objects = runs.take(order), objects[order]
    polygons = np.cumsum(np.diff(polygons[order], prepend=-1) != 0)

    # Side 2i is the left side of run i, and leads upwards. Side 2i + 1 is its right side, and leads down.
    x, following = np.column_stack([runs.starts, runs.stops]).ravel(), _following_sides(runs, polygons)
    rings, firsts = _cycles(following)
    if keyholes:
        _cut_keyholes(following, rings, np.diff(polygons[firsts // 2], prepend=0) == 0, x)
        rings, firsts = _cycles(following)
    sides = _in_ring_order(following, firsts)
    sides = sides[x[sides] != x[following[sides]]]
    y = runs.rows[sides // 2] % (height + 1) + sides % 2
    values = np.zeros(objects[-1] + 1, np.int64)
    values[objects] = runs.owners
    return Contours(
        points=np.column_stack([x[sides], y, x[following[sides]], y]).reshape(-1, 2),
        sizes=2 * np.bincount(rings[sides]),
        slices=runs.rows[firsts // 2] // (height + 1),
        is_hole=np.diff(polygons[firsts // 2], prepend=0) == 0,
        objects=objects[firsts // 2],
        values=values,
        areas=np.bincount(objects, runs.lengths).astype(np.int64),
    )


def _connected(runs: Runs, with_corners: bool) -> tuple[np.ndarray, np.ndarray]:
    """Number the groups of equal runs that share an edge, and those that share an edge or a corner."""
    width, count = int(runs.stops.max()) + 2, len(runs.owners)
    firsts, ends = runs.rows * width + runs.starts, runs.rows * width + runs.stops
    low = np.searchsorted(ends, firsts + width)
    counts = np.searchsorted(firsts, ends + width, side="right") - low
    above, below = np.repeat(np.arange(count), counts), counting(counts, low)
    is_equal = runs.owners[above] == runs.owners[below]
    shares_edge = (runs.starts[above] < runs.stops[below]) & (runs.starts[below] < runs.stops[above])

    def groups(linked: np.ndarray) -> np.ndarray:
        graph = scipy.sparse.csr_array(
            (np.ones(linked.sum()), (above[linked], below[linked])), (count, count)
        )
        return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.int64)

    by_edges = groups(is_equal & shares_edge)
    return by_edges, groups(is_equal) if with_corners else by_edges


def _following_sides(runs: Runs, polygons: np.ndarray) -> np.ndarray:
    """Return the side that follows each side.

    Along the line between two rows of a polygon, the ends of the sides pair up from left to right. Where two
    pixels meet only at a corner, the left side comes first, which keeps a hole apart from the outer ring.
    """
    lines = np.cumsum(np.diff(runs.rows, prepend=-1) != 0) + 2 * polygons
    width = 2 * int(runs.stops.max()) + 2
    left, right = lines * width + 2 * runs.starts, lines * width + 2 * runs.stops + 1
    exits = np.argsort(np.column_stack([left, right + width]).ravel(), kind="stable")
    entries = np.argsort(np.column_stack([left + width, right]).ravel(), kind="stable")
    following = np.empty_like(exits)
    following[exits] = entries
    return following


def _graph(following: np.ndarray) -> "scipy.sparse.csr_array":
    count = len(following)
    return scipy.sparse.csr_array(
        (np.ones(count), following.astype(np.int32), np.arange(count + 1, dtype=np.int32)), (count, count)
    )


def _cycles(following: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ring of each side, and the first side of each ring. Rings are in the order of those."""
    count, rings = scipy.sparse.csgraph.connected_components(_graph(following), directed=False)
    firsts = np.full(count, len(rings))
    np.minimum.at(firsts, rings, np.arange(len(rings)))
    return np.argsort(np.argsort(firsts))[rings], np.sort(firsts)


def _in_ring_order(following: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Lead the end of each ring to the next ring, so that one walk in compiled code orders all sides."""
    path = following.copy()
    path[_inverse(following)[firsts]] = np.roll(firsts, -1)
    return scipy.sparse.csgraph.breadth_first_order(_graph(path), 0, return_predecessors=False).astype(
        np.int64
    )


def _cut_keyholes(following: np.ndarray, rings: np.ndarray, is_hole: np.ndarray, x: np.ndarray) -> None:
    """Join each hole at its leftmost side to the ring at the other end of that side's run."""
    sides = np.flatnonzero(is_hole[rings])
    sides = sides[np.lexsort((x[sides], rings[sides]))]
    preceding = _inverse(following)
    for right in sides[np.diff(rings[sides], prepend=-1) != 0].tolist():
        left, before = right - 1, preceding[right]
        after = following[left]
        following[left], preceding[right] = right, left
        following[before], preceding[after] = after, before


def _inverse(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
