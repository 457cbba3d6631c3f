"""Deciding whether the run lengths of a table go down the columns or along the rows of its images."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import in_axis_order
from unetkit.io.annotations.collection import ImageIndex
from unetkit.io.annotations.runs import Runs, paint
from unetkit.io.annotations.traced_mask import full_size_yx
from unetkit.io.names import is_image_file
from unetkit.io.reading import read_header_only, read_image

RunsOf = Callable[[str], list[tuple[np.ndarray, np.ndarray]]]
_SAMPLES, _MOST_FILES, _MOST_PIXELS = 24, 200_000, 2**26
_SHIFTS = ((0, 3), (0, -3), (3, 0), (-3, 0))
_CLEAR, _FAINT, _LEAST_T = math.log(1.5), math.log(1.03), 4


class Direction(NamedTuple):
    are_columns: bool | None
    """None means that the images do not show it."""
    finding: Finding
    """The note that tells the decision, or the fault that asks for it."""
    depends_on_case: bool = False
    """Whether so few images were found that another case could decide."""


def find_direction(index: ImageIndex, runs_of: RunsOf, like: Image, name: str, title: str) -> Direction:
    """Return whether the runs go down the columns. `title` is that of their column in the table.

    The images beside the table decide, together with `like`, whose entry is `name`.
    """
    evidence, images = [], list(islice(_images(index, runs_of, like, name), _SAMPLES))
    for entry, image in images:
        with suppress(UnetkitError):  # The case of a bad row or image reports it.
            firsts, lengths = map(np.concatenate, zip(*runs_of(entry), strict=True))
            evidence += _evidence(firsts, lengths, image)
    mean = float(np.mean(evidence)) if evidence else 0.0
    error = float(np.std(evidence, ddof=1)) / len(evidence) ** 0.5 if len(evidence) > 2 else math.inf
    is_unanimous = all(each * mean > 0 for each in evidence)
    remedy = (
        f"change the title of the column from '{title}' to '{title} columns' if they go down the columns, or "
        f"to '{title} rows' if they go along the rows."
    )
    if not ((is_unanimous and abs(mean) > _CLEAR) or abs(mean) > max(_FAINT, _LEAST_T * error)):
        finding = f"The images do not show in which direction the run lengths of {index.path} go."
        fault = Finding("unclear_run_direction", finding, f"To say so, {remedy}", [index.path])
        return Direction(None, fault, len(images) < _SAMPLES)
    direction = "down the columns" if mean > 0 else "along the rows"
    finding = f"The run lengths of {index.path} go {direction}, because the masks then fit the images better."
    return Direction(mean > 0, Finding("run_direction", finding, f"To state it, {remedy}", [index.path]))


def _images(index: ImageIndex, runs_of: RunsOf, like: Image, name: str) -> Iterator[tuple[str, Image]]:
    """Yield the headers of images that have runs, in an order that does not depend on the case at hand."""
    seen = set()
    for folder in (index.path.parent, *([like.source.path.parent] if like.source else [])):
        for path in islice(_files(folder), _MOST_FILES):
            with suppress(UnetkitError):
                if (
                    (entry := index.name_of(path))
                    and entry not in seen
                    and runs_of(entry)
                    and is_image_file(path)
                ):
                    seen.add(entry)
                    yield entry, read_header_only([path])
    if name not in seen:
        yield name, like


def _files(top: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(top):
        below[:] = sorted(each for each in below if not each.startswith("."))
        yield from (Path(folder, name) for name in sorted(names))


def _evidence(firsts: np.ndarray, lengths: np.ndarray, image: Image) -> list[float]:
    """Return the logarithm of how much better columns fit than rows, or nothing if that cannot be told.

    In an oblong image, the wrong direction tears objects into stripes. In a square one it only mirrors them,
    so the edges in the image must decide.
    """
    (height, width), ends = full_size_yx(image), firsts + lengths
    if image.spatial_dims == 3 or ends.max() > height * width:
        return []
    if height != width:
        as_columns, as_rows = (_exposed_pixels(firsts, lengths, line) for line in (height, width))
        if abs(ratio := math.log(as_rows / as_columns)) > _CLEAR:
            return [ratio]
    if height * width > _MOST_PIXELS or image.spatial_shape not in ((height, width), (width, height)):
        return []
    flat = paint(Runs(firsts, firsts * 0, firsts, ends), 1, np.zeros(height * width, bool))
    by_columns, by_rows = flat.reshape(width, height).T, flat.reshape(height, width)
    if np.array_equal(by_columns, by_rows):
        return []
    pixels = in_axis_order(read_image(image.source.path) if image.source else image, "yx")
    pixels = np.nan_to_num(pixels.reshape(height, width, -1))
    return [_edge_fit(by_columns, pixels) - _edge_fit(by_rows, pixels)]


def _exposed_pixels(firsts: np.ndarray, lengths: np.ndarray, line: int) -> float:
    """Return how many pixels of the runs differ from their neighbour in the next line, and at least 1."""
    ends = np.sort(np.concatenate([firsts, firsts + lengths, firsts + line, firsts + lengths + line]))
    return max(float((ends[1::2] - ends[::2]).sum()), 1)


def _edge_fit(mask: np.ndarray, pixels: np.ndarray) -> float:
    """Return the logarithm of the contrast across the mask's border, relative to that a few pixels away."""

    def contrast(down: int, right: int) -> float:
        steps = []
        for dy, dx, (y, x) in borders:
            before, after = (
                pixels[
                    (y + down + k * dy).clip(0, len(mask) - 1),
                    (x + right + k * dx).clip(0, mask.shape[1] - 1),
                ]
                for k in (0, 1)
            )
            steps.append(np.abs(after.astype(float) - before).sum())
        return sum(steps)

    borders = [(1, 0, np.nonzero(mask[1:] != mask[:-1])), (0, 1, np.nonzero(mask[:, 1:] != mask[:, :-1]))]
    own, shifted = contrast(0, 0), float(np.mean([contrast(*shift) for shift in _SHIFTS]))
    floor = 0.05 * (own + shifted) + 1e-12
    return math.log((own + floor) / (shifted + floor))
