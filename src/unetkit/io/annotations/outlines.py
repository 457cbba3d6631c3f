"""The outlines of one image, in the form that every reader gives and that the rasteriser takes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from unetkit import notes
from unetkit.findings import Finding
from unetkit.io import limits
from unetkit.io.annotations.origin import StatedOrigin, checksum
from unetkit.io.annotations.runs import Runs, counting
from unetkit.util.text import some

UNNAMED = "foreground"
"""The class of outlines that have no name."""
REGION_CLASS = "Region*"
"""QuPath's class for the area in which someone worked. It is no label."""
_FARTHEST_PIXEL = 1e9
_SERIAL_NUMBER = re.compile(
    r"(^|(?<=[a-z]{3}))[\d\s_#-]*\d$|[\s_#-][\d\s_#-]*\d$"
    r"|^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$|^F\d\d(-[CZT]?\d+)*$"
)
"""The last two forms are the names that roifile, and so Cellpose, gives to ROIs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Outlines:
    """Objects that are made of parts. A part lies in one slice, and straight edges enclose it.

    Coordinates are pixels of the full resolution, and the first pixel covers 0 to 1 in x and in y. A point
    is in a part if a ray from it crosses an odd number of the part's edges, so an inner ring is a hole.
    """

    path: Path
    edges: np.ndarray
    """A row of x and y of one end, and x and y of the other, for each edge."""
    edge_parts: np.ndarray
    part_objects: np.ndarray
    part_slices: np.ndarray
    part_is_hole: np.ndarray
    """Whether a part is taken out of its object and not added to it."""
    object_classes: np.ndarray
    """For each object, the index of its class in `names`."""
    object_numbers: np.ndarray
    """The number that the file gives each object, or 0."""
    names: tuple[str, ...]
    axes: str = "zyx"
    """The image's axes along which the slices, y and x are counted."""
    size_yx: tuple[int, ...] | None = None
    """The size of the image, if the file states it."""
    origin: StatedOrigin | None = None
    """What a file that unetkit wrote says about the mask that it was made from."""
    has_slices: bool = False
    """Whether the format can say in which slice of a volume an outline lies."""
    are_structures: bool = False
    """Whether each object is a whole class, and a class that is missing may be present but not drawn."""

    def with_origin(self, stated: Mapping[str, Any] | None) -> "Outlines":
        """Return the outlines with the origin that their JSON file states, unless they were edited since."""
        if not stated or stated["checksum"] != checksum(self.edges[:, :2], self.object_numbers):
            return self
        origin = StatedOrigin.from_dict(stated)
        if not origin.describes(self.names, self.object_classes, self.object_numbers):
            return self
        return replace(self, origin=origin, size_yx=tuple(stated["size"]))

    def only(self, is_kept: np.ndarray) -> "Outlines":
        """Return the outlines of the objects for which `is_kept` is True, and only the names of those."""
        parts = is_kept[self.part_objects]
        edges, (used, classes) = (
            parts[self.edge_parts],
            np.unique(self.object_classes[is_kept], return_inverse=True),
        )
        return replace(
            self,
            edges=self.edges[edges],
            edge_parts=(np.cumsum(parts) - 1)[self.edge_parts[edges]],
            part_objects=(np.cumsum(is_kept) - 1)[self.part_objects[parts]],
            part_slices=self.part_slices[parts],
            part_is_hole=self.part_is_hole[parts],
            object_classes=classes,
            object_numbers=self.object_numbers[is_kept],
            names=tuple(self.names[at] for at in used),
            origin=None,
        )

    def have_class(self, name: str) -> np.ndarray:
        """Return for each object whether it is of the class `name`."""
        return np.array([each == name for each in self.names], bool)[self.object_classes]

    def boxes(self) -> np.ndarray:
        """Return the left, top, right and bottom of each object. One without edges has infinite bounds."""
        low, owners = np.full((len(self.object_classes), 2), np.inf), self.part_objects[self.edge_parts]
        high = -low
        np.minimum.at(low, owners, np.minimum(self.edges[:, :2], self.edges[:, 2:]))
        np.maximum.at(high, owners, np.maximum(self.edges[:, :2], self.edges[:, 2:]))
        return np.hstack([low, high])


class OutlineBuilder:
    """Collects the shapes of a file. Coordinates are converted all at once, which is much faster."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.without_area = Counter[str]()
        """How many shapes of each type enclose nothing, such as lines and points."""
        self._names: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._objects: list[tuple[int, int]] = []
        self._parts: list[tuple[int, int, bool]] = []
        self._rings: list[Any] = []
        self._ring_parts: list[int] = []
        self._edges: list[tuple[np.ndarray, np.ndarray]] = []

    def add_object(self, name: str, number: int = 0) -> int:
        """Add an object of the class `name`, and return its index."""
        name = name.strip() or UNNAMED
        if not number:  # People type "Tumor" and "tumor" for one class. Our own files have exact names.
            name = self._spellings.setdefault(name.casefold(), name)
        self._objects.append((self._names.setdefault(name, len(self._names)), number))
        return len(self._objects) - 1

    def add_part(self, owner: int, rings: Sequence[Any] = (), depth: int = 0, is_hole: bool = False) -> int:
        """Add a part to an object, and return its index. A ring is a flat list or array: x, y, x, y..."""
        self._rings += rings
        self._ring_parts += [len(self._parts)] * len(rings)
        self._parts.append((owner, depth, is_hole))
        return len(self._parts) - 1

    def add_edges(self, edges: np.ndarray, parts: np.ndarray) -> None:
        """Add edges that are in no order to the parts with these indices."""
        self._edges.append((edges, parts))

    def add_runs(self, runs: Runs, are_columns: bool = False) -> None:
        """Add pixels to the parts that own the runs. The runs of one part must not overlap."""
        if not len(runs.owners):
            return
        if not are_columns:
            for x in (runs.starts, runs.stops):
                self.add_edges(np.column_stack([x, runs.rows, x, runs.rows + 1]), runs.owners)
            return
        # An edge lies wherever exactly one of two neighbouring columns is filled.
        width, height = int(runs.rows.max()) + 2, int(runs.stops.max()) + 1
        left = (runs.owners * width + runs.rows) * height
        ends = np.concatenate([side + y for side in (left, left + height) for y in (runs.starts, runs.stops)])
        ends.sort()
        lines, top = np.divmod(ends[::2], height)
        parts, x = np.divmod(lines, width)
        self.add_edges(np.column_stack([x, top, x, ends[1::2] % height]), parts)

    def finished(self, **stated: Any) -> Outlines:
        """Return the outlines. `stated` holds those of their fields that the file states."""
        edges, edge_parts = self._ring_edges()
        if self._edges:
            edges, edge_parts = map(np.concatenate, zip((edges, edge_parts), *self._edges, strict=True))
        if edges.size and not -_FARTHEST_PIXEL < edges.min() <= edges.max() < _FARTHEST_PIXEL:
            raise limits.damaged(self.path, "some coordinates are not numbers, or are impossibly large")
        if self.without_area:
            shapes = some((f"{kind} ({count:,})" for kind, count in self.without_area.items()), 6)
            finding = f"{self.path} has shapes that enclose no area, and they are left out: {shapes}."
            notes.tell(Finding("shapes_without_area", finding, "Draw labels as areas.", [self.path]))
        parts, objects = (
            np.array(self._parts, int).reshape(-1, 3),
            np.array(self._objects, int).reshape(-1, 2),
        )
        return Outlines(
            path=self.path,
            edges=edges,
            edge_parts=edge_parts,
            part_objects=parts[:, 0],
            part_slices=parts[:, 1],
            part_is_hole=parts[:, 2] > 0,
            object_classes=objects[:, 0],
            object_numbers=objects[:, 1],
            names=tuple(self._names),
            **stated,
        )

    def _ring_edges(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.fromiter(map(len, self._rings), int, len(self._rings))
        if (sizes % 2).any():
            raise limits.damaged(self.path, "a polygon has an odd number of coordinates")
        if self._rings and isinstance(self._rings[0], np.ndarray):
            points = np.concatenate(self._rings, dtype=float).reshape(-1, 2)
        else:
            points = np.fromiter(chain.from_iterable(self._rings), float, int(sizes.sum())).reshape(-1, 2)
        sizes //= 2
        edges, ends = np.empty((len(points), 4)), np.cumsum(sizes)[sizes > 0]
        edges[:, :2], edges[:-1, 2:] = points, points[1:]
        edges[ends - 1, 2:] = points[ends - sizes[sizes > 0]]
        return edges, np.repeat(np.array(self._ring_parts, int), sizes)


def runs_in_lines(owners: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, line: int) -> Runs:
    """Cut runs that are counted through a whole picture at the end of each line of `line` pixels."""
    owners, firsts, lengths = (each[lengths > 0] for each in (owners, firsts, lengths))
    counts = (firsts + lengths - 1) // line - firsts // line + 1
    rows = counting(counts, firsts // line)
    starts, stops = (np.repeat(each, counts) - rows * line for each in (firsts, firsts + lengths))
    return Runs(np.repeat(owners, counts), rows, np.maximum(starts, 0), np.minimum(stops, line))


def rectangle(left: float, top: float, right: float, bottom: float) -> list[float]:
    """Return the ring of a rectangle."""
    return [left, top, right, top, right, bottom, left, bottom]


def ellipse(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """Return the ring of the ellipse in a rectangle. It is within a thousandth of a pixel of the curve."""
    radii = np.abs([right - left, bottom - top]) / 2
    angles = np.linspace(0, 2 * np.pi, 4 * int(min(18 * radii.max() ** 0.5 + 2, 1024)), endpoint=False)
    centre = [(left + right) / 2, (top + bottom) / 2]
    return (np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre).ravel()


def without_serial_number(name: str) -> str:
    """Return the class in an object's own name: "cell-12" gives "cell", and "0209-0281" gives nothing."""
    return _SERIAL_NUMBER.sub("", name.strip()[:256])
