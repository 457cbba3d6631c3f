"""Writing the outlines of a picture that is labelled box by box, without ever holding its whole mask."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from unetkit.atomic import atomic_path
from unetkit.geometry.boxes import Box, extent
from unetkit.geometry.image import Image
from unetkit.io import registry
from unetkit.io.annotations.runs import Runs, joined, paint
from unetkit.io.annotations.traced_mask import has_colours, named_runs, plane_runs


class RunSink:
    """Keeps each box of a mask as runs. Boxes are y and x, and two boxes are equal or do not overlap."""

    def __init__(self, header: Image) -> None:
        self._header = header
        self._boxes: dict[tuple[int, ...], list[Runs]] = {}

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        self._boxes[box[0].start, box[1].start] = plane_runs(values, self._header)

    def __getitem__(self, box: Box) -> np.ndarray:
        """Return a box of numbered objects, which get their final numbers only when all boxes are known."""
        (runs,) = self._boxes[box[0].start, box[1].start]
        return paint(runs, runs.owners, np.zeros(extent(box), self._header.array.dtype))

    def planes(self) -> list[Runs]:
        """Return the runs of the whole mask, with those that the boxes have cut joined again."""
        placed = (
            [Runs(runs.owners, runs.rows + y, runs.starts + x, runs.stops + x) for runs in planes]
            for (y, x), planes in self._boxes.items()
        )
        return [_rejoined(joined(parts)) for parts in zip(*placed, strict=True)]


@contextmanager
def writing_outlines(path: Path, writer: registry.Writer, header: Image) -> Iterator[RunSink]:
    """Yield a sink for the boxes of the mask that `header` describes, and write the file after the block."""
    sink = RunSink(header)
    yield sink
    with atomic_path(path) as partial:
        registry.load(writer.function)(partial, named_runs(header, sink.planes(), has_colours(header)))


def _rejoined(runs: Runs) -> Runs:
    runs = runs.take(np.lexsort((runs.starts, runs.rows)))
    is_first = np.ones(len(runs.rows), bool)
    is_first[1:] = (
        (np.diff(runs.rows) != 0) | (np.diff(runs.owners) != 0) | (runs.starts[1:] != runs.stops[:-1])
    )
    return runs.take(is_first)._replace(stops=runs.stops[np.roll(is_first, -1)])
