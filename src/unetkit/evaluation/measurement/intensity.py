"""Statistics of the image's values inside each object, for each channel."""

import numpy as np

from unetkit.evaluation.measurement.groups import by_size
from unetkit.evaluation.measurement.objects import Objects
from unetkit.geometry.image import Image

STATISTICS = ("mean", "median", "min", "max", "std", "integrated")
_LARGE_GROUP = 2**14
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
    table, is_filled = np.full((len(STATISTICS), len(sizes)), np.nan), sizes > 0
    sizes = sizes[is_filled]
    starts = np.cumsum(sizes) - sizes
    total = np.add.reduceat(values, starts, dtype=float)
    mean = total / sizes
    deviations = values - np.repeat(mean, sizes)
    spread = np.sqrt(np.add.reduceat(np.square(deviations, out=deviations), starts) / sizes)
    if weights is not None:
        mean = np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)
    lowest, highest = (extreme.reduceat(values, starts) for extreme in (np.minimum, np.maximum))
    table[:, is_filled] = mean, _medians(values, starts, sizes), lowest, highest, spread, total
    return table


def _medians(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    # NumPy sorts float32 much faster than small integers, and it holds them exactly.
    values, medians = (
        values.astype(np.result_type(values.dtype, np.float32), copy=False),
        np.empty(len(sizes)),
    )
    # Small groups are padded to a power of two, so that a few sorts serve all of them.
    widths = np.where(sizes > _LARGE_GROUP, sizes, 2 ** np.ceil(np.log2(sizes)).astype(np.int64))
    for members, positions in by_size(widths):
        steps, own = np.arange(positions.shape[1]), sizes[members, None]
        block = np.where(steps < own, values.take(starts[members, None] + steps, mode="clip"), np.inf)
        block.sort(axis=1)
        middle = np.take_along_axis(block, np.hstack([(own - 1) // 2, own // 2]), axis=1)
        medians[members] = middle.mean(axis=1, dtype=float)
    return medians
