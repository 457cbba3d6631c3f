"""What radiologists measure on axial slices: two diameters of each lesion, and its area on each slice."""

import numpy as np

from unetkit.evaluation.measurement.groups import group_starts, longest_lines
from unetkit.evaluation.measurement.hulls import Sections, section_pixels
from unetkit.evaluation.measurement.objects import Objects


def axial_diameters(objects: Objects, sections: Sections) -> dict[str, np.ndarray]:
    """Return each object's longest diameter within one slice, and the longest at right angles to it there."""
    grid, hulls = objects.grid, sections.hulls
    in_plane = np.linalg.cholesky(grid.steps[-2:] @ grid.steps[-2:].T)
    points = hulls.vertices[:, -2:] @ in_plane
    lines = longest_lines(points, points, hulls.corners)
    lengths, owners = np.linalg.norm(lines, axis=1), objects.owners[sections.first_runs]
    # Of slices with equal diameters, the one with the largest area is taken.
    order = np.lexsort((-_pixels(objects, sections), -lengths.round(6), owners))
    chosen = order[group_starts(owners[order])]

    along = np.where(lengths[chosen, None] > 0, lines[chosen], in_plane[1])
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    across = along[:, ::-1] * [1, -1]
    # The size of a pixel in each of the two directions.
    pixel_along, pixel_across = (np.linalg.norm(each @ in_plane.T, axis=1) for each in (along, across))
    indices, members = section_pixels(objects, sections, chosen)
    x, y = (indices[:, -2:] @ in_plane).T
    strips = np.floor((x * along[members, 0] + y * along[members, 1]) / pixel_along[members] + 0.5)
    widths = _widest_strips(members, strips, x * across[members, 0] + y * across[members, 1])

    # The outline lies on average a quarter of a pixel beyond the outermost centre, at each end.
    longest = np.maximum(lengths[chosen] + pixel_along / 2, pixel_along)
    shorter = np.minimum(np.maximum(widths + pixel_across / 2, pixel_across), longest)
    unit = grid.units.length
    columns = {f"axial_diameter_{unit}": longest, f"perpendicular_diameter_{unit}": shorter}
    if grid.dims == 3:
        columns["axial_slice"] = objects.starts[sections.first_runs[chosen], 0]
    return columns


def slice_areas(objects: Objects, sections: Sections) -> dict[str, np.ndarray]:
    """Return the columns of a table with a row for each object and each axial slice that it is on."""
    grid, firsts = objects.grid, sections.first_runs
    slices, unit = objects.starts[firsts, 0], grid.units.area
    pixel_area = np.linalg.norm(np.cross(*grid.steps[1:]))
    # In a stack that is not axial, uneven gaps change the area of an axial pixel.
    pixels = objects.lengths if grid.slice_axis == 0 else objects.weights
    areas = np.add.reduceat(pixels, firsts) * pixel_area
    return {
        "object": objects.numbers[objects.owners[firsts]],
        "slice": slices,
        f"area_{unit}": areas,
        f"class_area_{unit}": np.bincount(slices, areas)[slices],
    }


def _pixels(objects: Objects, sections: Sections) -> np.ndarray:
    return np.add.reduceat(objects.lengths, sections.first_runs)


def _widest_strips(members: np.ndarray, strips: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return for each object the largest range of `places` among the pixels that share a strip."""
    firsts = group_starts(members)
    strips = (strips - np.minimum.reduceat(strips, firsts)[members]).astype(np.int64)
    counts = np.maximum.reduceat(strips, firsts) + 1
    offsets = np.cumsum(counts) - counts
    low, high = np.full(counts.sum(), np.inf), np.full(counts.sum(), -np.inf)
    np.minimum.at(low, offsets[members] + strips, places)
    np.maximum.at(high, offsets[members] + strips, places)
    return np.maximum.reduceat(high - low, offsets)
