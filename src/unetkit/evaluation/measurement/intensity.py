"""Statistics of the image's values inside each object, for each channel."""

import numpy as np

from unetkit.evaluation.measurement.groups import by_size
from unetkit.evaluation.measurement.objects import Objects
from unetkit.geometry.image import Image

STATISTICS = ("mean", "median", "min", "max", "std", "integrated")
Columns = dict[str, np.ndarray]


def intensity_columns(objects: Objects, image: Image) -> tuple[Columns, Columns]:
    """Return the columns for each object, and those for all of their pixels together.

    Values that are NaN or infinite are left out.
    """
    grid, each, whole = objects.grid, Columns(), Columns()
    cropped = grid.reordered(image.array)[objects.box]
    weights = None if grid.depths is None else np.repeat(grid.thickness(objects.starts), objects.lengths)
    for channel, suffix in enumerate(_suffixes(image)):
        plane = cropped[..., channel] if cropped.ndim > grid.dims else cropped
        values, sizes, kept_weights = plane.ravel()[objects.positions_in_box], objects.pixels, weights
        if values.dtype.kind == "f" and not (is_known := np.isfinite(values)).all():
            sizes = np.add.reduceat(is_known, np.cumsum(sizes) - sizes, dtype=np.int64)
            values, kept_weights = values[is_known], None if weights is None else weights[is_known]
        names = [f"{statistic}_intensity{suffix}" for statistic in STATISTICS]
        table = _statistics(values, sizes, kept_weights)
        each.update(zip(names, table, strict=True))
        total = table if len(sizes) == 1 else _statistics(values, sizes.sum(keepdims=True), kept_weights)
        whole.update(zip(names, total, strict=True))
    return each, whole


def _suffixes(image: Image) -> list[str]:
    if image.channels == 1:
        return [""]
    names = image.channel_names or ()
    is_named = len(set(names)) == image.channels and all(names)
    return [f"_{name}" for name in (names if is_named else range(1, image.channels + 1))]


def _statistics(values: np.ndarray, sizes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return a row for each of STATISTICS, with a column for each group of values."""
    table = np.full((len(STATISTICS), len(sizes)), np.nan)
    for members, positions in by_size(sizes):
        # NumPy sorts float32 much faster than small integers, and it holds them exactly.
        block = values[positions].astype(np.result_type(values.dtype, np.float32), copy=False)
        size, total = positions.shape[1], block.sum(axis=1, dtype=float)
        mean = total / size if weights is None else np.average(block, 1, weights[positions])
        block.sort(axis=1)
        median = block[:, [(size - 1) // 2, size // 2]].mean(axis=1, dtype=float)
        table[:, members] = mean, median, block[:, 0], block[:, -1], block.std(axis=1, dtype=float), total
    return table
