"""The rasteriser. A pixel belongs to an object if its centre lies inside."""

import numpy as np

from unetkit.geometry.boxes import Box, extent
from unetkit.io import limits
from unetkit.io.annotations.outlines import Outlines
from unetkit.io.annotations.runs import Runs, counting, union

_CROSSINGS_AT_ONCE = 2**16


def rasterise(outlines: Outlines, box: Box, scale_yx: tuple[float, ...] = (1, 1)) -> Runs:
    """Return the pixels of every object within `box`, as runs whose owners are the objects' indices.

    `box` has a slice for each of z, y and x, and the runs count from its corner. `scale_yx` is the size of
    a pixel in the outlines' coordinates. Time and memory follow the length of the outlines, not the area.
    """
    depth, height, width = extent(box)
    slices = outlines.part_slices - box[0].start
    is_in_box = (slices >= 0) & (slices < depth)
    ends = (
        np.ceil(outlines.edges[:, 1::2] / scale_yx[0] - 0.5).clip(box[1].start, box[1].stop).astype(np.int32)
    )
    crossed_rows = np.abs(ends[:, 1] - ends[:, 0]) * is_in_box[outlines.edge_parts]
    total, crossing = int(crossed_rows.sum(dtype=np.int64)), np.flatnonzero(crossed_rows)
    limits.check_outline_length(outlines.path, total)
    places, cuts = [], np.flatnonzero(np.diff(np.cumsum(crossed_rows[crossing]) // _CROSSINGS_AT_ONCE)) + 1
    for own in np.split(crossing, cuts):
        counts, (x0, y0, x1, y1) = crossed_rows[own], outlines.edges[own].T
        row = counting(counts, np.minimum(ends[own, 0], ends[own, 1]))
        # Starting from the upper end gives neighbours that share an edge exactly the same crossings.
        x, y = np.where(y0 < y1, x0, x1), np.minimum(y0, y1)
        slope = (x1 - x0) / (y1 - y0)
        x = np.repeat(x, counts) + ((row + 0.5) * scale_yx[0] - np.repeat(y, counts)) * np.repeat(
            slope, counts
        )
        column = (np.ceil(x / scale_yx[1] - 0.5) - box[2].start).clip(0, width).astype(np.int64)
        places.append(
            (np.repeat(outlines.edge_parts[own] * height, counts) + row - box[1].start) * (width + 1) + column
        )
    crossings = np.concatenate(places)
    crossings.sort()
    firsts, lengths = crossings[::2], crossings[1::2] - crossings[::2]
    if total % 2 or (lengths > width).any():
        raise limits.damaged(outlines.path, "an outline is not closed")
    lines, starts = np.divmod(firsts[lengths > 0], width + 1)
    parts, rows = np.divmod(lines, height)
    runs = Runs(
        outlines.part_objects[parts], slices[parts] * height + rows, starts, starts + lengths[lengths > 0]
    )
    has_several_parts = np.bincount(outlines.part_objects, minlength=1).max() > 1
    return union(runs, outlines.part_is_hole[parts]) if has_several_parts else runs
