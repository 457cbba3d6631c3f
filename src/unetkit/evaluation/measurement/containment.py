"""Which object lies inside which, such as nuclei and spots in cells."""

import numpy as np

from unetkit.evaluation.measurement.groups import ranges
from unetkit.evaluation.measurement.objects import Objects, flat_indices

NOWHERE = -1


def find_parents(children: Objects, parents: Objects) -> np.ndarray:
    """Return for each child the position of the parent that holds more than half of it, or NOWHERE."""
    found = np.full(len(children), NOWHERE)
    sides = zip(children.box, parents.box, strict=True)
    if not all(max(a.start, b.start) < min(a.stop, b.stop) for a, b in sides):
        return found
    firsts, parent_firsts = (flat_indices(each.starts, each.grid.shape) for each in (children, parents))
    order = np.argsort(parent_firsts)
    parent_firsts = parent_firsts[order]
    ends, parent_ends = firsts + children.lengths, parent_firsts + parents.lengths[order]
    # A run of a child meets a range of the parents' runs, because those are sorted and do not overlap.
    begin = np.searchsorted(parent_ends, firsts, "right")
    counts = np.searchsorted(parent_firsts, ends) - begin
    ours, theirs = np.repeat(np.arange(len(firsts)), counts), ranges(begin, counts)
    shared = np.minimum(ends[ours], parent_ends[theirs]) - np.maximum(firsts[ours], parent_firsts[theirs])
    codes = children.owners[ours] * len(parents) + parents.owners[order[theirs]]
    pairs, members = np.unique(codes, return_inverse=True)
    child, parent = np.divmod(pairs, max(len(parents), 1))
    is_inside = 2 * np.bincount(members, shared) > children.pixels[child]
    found[child[is_inside]] = parent[is_inside]
    return found


def find_larger_parents(children: Objects, parents: Objects) -> np.ndarray:
    """Return what `find_parents` returns, but never a parent that is smaller than its child."""
    found = find_parents(children, parents)
    return np.where(np.r_[parents.pixels, 0][found] >= children.pixels, found, NOWHERE)


def parent_numbers(found: np.ndarray, parents: Objects) -> np.ndarray:
    """Return the column that names each child's parent, with None where it has none."""
    return np.array([*parents.numbers.tolist(), None], object)[found]


def child_counts(found: np.ndarray, parents: Objects) -> np.ndarray:
    """Return the column that counts the children of each parent."""
    return np.bincount(found[found != NOWHERE], minlength=len(parents))
