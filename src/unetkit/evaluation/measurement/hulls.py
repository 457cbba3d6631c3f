"""Convex hulls of pixel centres: of every slice of every object at once, and from those of whole objects."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from unetkit.evaluation.measurement.groups import group_starts, ranges
from unetkit.evaluation.measurement.objects import Objects

_MOST_FACET_TESTS = 2**21
_ON_THE_HULL = 1e-7
# Adding these to a point gives a flat object a volume, which Qhull needs, and adds no pixel to its hull.
_THICKENING = 1e-4 * np.eye(3)


class Hulls(NamedTuple):
    vertices: np.ndarray
    """The indices of the corners of all hulls, one hull after the other."""
    corners: np.ndarray
    """The number of corners of each hull."""
    pixels: np.ndarray
    """The number of pixels whose centres lie in each hull."""


class Sections(NamedTuple):
    """The part of an object that lies in one slice is a section. In a picture, it is the whole object."""

    first_runs: np.ndarray
    runs: np.ndarray
    """The number of runs in each section."""
    hulls: Hulls


def find_sections(objects: Objects) -> Sections:
    """Return the sections of all objects, sorted by object and then by slice."""
    starts, count = objects.starts, len(objects.starts)
    first_runs = group_starts(objects.owners, *starts[:, :-2].T)
    rows = group_starts(objects.owners, *starts[:, :-1].T)
    section, y = np.searchsorted(first_runs, rows, "right") - 1, starts[rows, -2]
    left = starts[rows, -1]
    right = np.maximum.reduceat(starts[:, -1] + objects.lengths - 1, rows)

    # By Pick's theorem, a polygon holds area + boundary points / 2 + 1 points of the grid.
    top, widths = group_starts(section), right - left
    bottom = top + np.diff(top, append=len(rows)) - 1
    twice_pixels, corner_rows, corner_x = widths[top] + widths[bottom] + 2.0, [], []
    for x, outwards in ((right, 1), (left, -1)):
        kept = _convex_chains(section, y, outwards * x)
        a, b = kept[:-1], kept[1:]
        terms = outwards * (x[a] + x[b]) * (y[b] - y[a]) + np.gcd(x[b] - x[a], y[b] - y[a])
        twice_pixels += np.bincount(section[a], terms * (section[a] == section[b]), len(top))
        corner_rows.append(kept)
        corner_x.append(x[kept])
    corners = np.concatenate(corner_rows)
    order = np.argsort(corners, kind="stable")
    vertices = np.column_stack([starts[rows[corners], :-1], np.concatenate(corner_x)])[order]
    hulls = Hulls(vertices, np.bincount(section[corners]), twice_pixels / 2)
    return Sections(first_runs, np.diff(first_runs, append=count), hulls)


def object_hulls(objects: Objects, sections: Sections) -> Hulls:
    """Return the hull of each object. Only objects that span several slices need one Qhull call each."""
    flat, owners = sections.hulls, objects.owners[sections.first_runs]
    if len(owners) == len(objects):
        return flat
    pixels = np.bincount(owners, flat.pixels)
    vertex_owners, is_corner = np.repeat(owners, flat.corners), np.ones(len(flat.vertices), bool)
    bounds = np.arange(len(objects) + 1)
    vertex_parts, run_parts = (
        list(pairwise(np.searchsorted(each, bounds).tolist())) for each in (vertex_owners, objects.owners)
    )
    for index in np.flatnonzero(np.bincount(owners) > 1):
        part, runs = slice(*vertex_parts[index]), slice(*run_parts[index])
        corner = flat.vertices[part].min(axis=0)
        points = flat.vertices[part] - corner
        hull = ConvexHull(np.concatenate([points, points[0] + _THICKENING]))
        is_corner[part][1:] = np.bincount(hull.simplices.ravel(), minlength=len(points))[1 : len(points)] > 0
        gaps = _empty_voxels(hull.equations, objects.starts[runs] - corner, objects.lengths[runs])
        pixels[index] = objects.pixels[index] + gaps
    return Hulls(flat.vertices[is_corner], np.bincount(vertex_owners[is_corner]), pixels)


def _convex_chains(groups: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the positions of the corners of each group's hull on the side of large x. y must rise."""
    is_kept, active = np.ones(len(x), bool), np.arange(len(x))
    while len(active):
        group, dx, dy = groups[active], np.diff(x[active]), np.diff(y[active])
        is_hollow = (group[:-2] == group[2:]) & (dx[:-1] * dy[1:] <= dx[1:] * dy[:-1])
        is_kept[active[1:-1][is_hollow]] = False
        has_changed = np.bincount(group[1:-1][is_hollow], minlength=group[-1] + 1) > 0
        active = active[is_kept[active] & has_changed[group]]
    return np.flatnonzero(is_kept)


def _empty_voxels(facets: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> int:
    """Count the voxels in a hull that are not the object's. A large hull is sampled in evenly spaced rows."""
    height = int(starts[:, 1].max()) + 1
    filled = np.bincount(starts[:, 0] * height + starts[:, 1], lengths, (starts[-1, 0] + 1) * height)
    step = -(-len(filled) * len(facets) // _MOST_FACET_TESTS)
    z, y = np.divmod(np.arange(step // 2, len(filled), step), height)
    slope = np.where(np.abs(facets[:, 2]) < 1e-14, 1e-14, facets[:, 2])[:, None]
    limits = (_ON_THE_HULL - facets[:, 3:] - facets[:, :2] @ np.array([z, y], float)) / slope
    is_upper = slope[:, 0] > 0
    inside = np.floor(limits[is_upper].min(axis=0)) - np.ceil(limits[~is_upper].max(axis=0)) + 1
    return step * int(np.maximum(inside - filled[step // 2 :: step], 0).sum())


def section_pixels(objects: Objects, sections: Sections, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the pixels of some sections, and the position in `chosen` of each one's."""
    runs = ranges(sections.first_runs[chosen], sections.runs[chosen])
    lengths = objects.lengths[runs]
    indices = np.repeat(objects.starts[runs], lengths, axis=0)
    indices[:, -1] = ranges(objects.starts[runs, -1], lengths)
    return indices, np.repeat(np.repeat(np.arange(len(chosen)), sections.runs[chosen]), lengths)
