"""The ways to scale a channel's intensities, and the statistics that they take from an image."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from unetkit.settings import Settings

CELL_SIDE = {2: 8, 3: 4}
"""A robust z-score judges the image in cells of 64 voxels."""

# A cell is a speck if it is bright and its energy is this many times the image's variance.
SPECK_ENERGY = 40.0
SPECK_ROUNDS = 2  # a very bright speck can hide a dimmer one
# In pure noise all cells have about one variance, so its arithmetic mean is near its geometric mean.
EDGE_CONTRAST = 1.25
# A cell is empty if its variance is below this fraction of a typical detailed cell's, and its mean lies
# within this fraction of the range from the darkest or the brightest cell. Up to twice that, it counts less.
FLAT_VARIANCE, EXTREME_RANGE = 0.03, 0.1
LARGEST_DEVIATION = 20.0  # a robust z-score is clipped here, so that a speck cannot flood the network


class ZScore(Settings):
    """Scale each image by the mean and the standard deviation of all its voxels."""

    kind: Literal["zscore"] = "zscore"


class RobustZScore(Settings):
    """Scale each image by its mean and standard deviation, leaving out bright specks and empty areas."""

    kind: Literal["robust_zscore"] = "robust_zscore"


class Window(Settings):
    """Clip and scale every image in the same way, as Hounsfield units need."""

    kind: Literal["window"] = "window"
    low: float
    high: float
    mean: float
    std: PositiveFloat

    def clip(self, channel: np.ndarray) -> np.ndarray:
        if channel.dtype == np.int16 and all(
            v.is_integer() and abs(v) < 2**15 for v in (self.low, self.high)
        ):
            return channel.clip(int(self.low), int(self.high))  # faster than in floats
        return np.clip(channel, np.float32(self.low), np.float32(self.high), dtype=np.float32)


Normalisation = Annotated[ZScore | RobustZScore | Window, Field(discriminator="kind")]


def statistics(channel: np.ndarray, normalisation: Normalisation, every: int = 1) -> np.ndarray:
    """Return rows of a weight, a mean and a variance. The rows of an image's pieces can be joined.

    A robust z-score has a row for each cell, or for one in `every` cells where the image is huge.
    """
    if isinstance(normalisation, Window):
        return np.empty((0, 3))
    if isinstance(normalisation, ZScore):
        return np.array([[channel.size, channel.mean(), channel.var()]], np.float64)
    side, offset = CELL_SIDE[channel.ndim], channel.mean()
    values = channel - offset  # squares of large values would lose the variance in float32
    if any(size % side for size in values.shape):
        values = np.pad(values, [(0, -size % side) for size in values.shape], "edge")
    means = _cell_means(values, side).ravel()[::every]
    variances = _cell_means(np.square(values, out=values), side).ravel()[::every] - means**2
    return np.stack([np.ones(len(means)), means + np.float64(offset), variances.clip(min=0)], axis=1)


def scaling(rows: np.ndarray, normalisation: Normalisation) -> tuple[float, float]:
    """Return the mean to subtract and the deviation to divide by, given an image's `statistics`."""
    if isinstance(normalisation, Window):
        return normalisation.mean, normalisation.std
    weights, means, variances = np.ascontiguousarray(rows.T)
    if isinstance(normalisation, RobustZScore):
        means, variances = _without_specks(means, variances)
        weights = 1 - _emptiness(means, variances)
    mean, variance = _pooled(weights, means, variances)
    # Below this, the deviation is the rounding of a constant image.
    return mean, variance**0.5 if variance**0.5 > 1e-5 * abs(mean) else np.inf


def _cell_means(values: np.ndarray, side: int) -> np.ndarray:
    part = np.full(side, 1 / side, np.float32)
    for axis in range(values.ndim - 1):
        cells = values.shape[axis] // side
        shape = (*values.shape[:axis], cells, *values.shape[axis + 1 :])
        values = (part @ values.reshape(int(np.prod(shape[: axis + 1])), side, -1)).reshape(shape)
    return values.reshape(-1, side) @ part


def _pooled(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> tuple[float, float]:
    fractions = weights / weights.sum()
    mean = float(fractions @ means)
    return mean, float(fractions @ (variances + (means - mean) ** 2))


def _without_specks(means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out a few very bright cells, unless the rest is only noise: then they are the image's objects."""
    for _ in range(SPECK_ROUNDS):
        mean, variance = _pooled(np.ones(len(means)), means, variances)
        kept = (means <= mean) | (variances + (means - mean) ** 2 <= SPECK_ENERGY * variance)
        if kept.all():
            break
        rest = variances[kept]
        if np.log(rest.mean() + 1e-30) <= np.log(EDGE_CONTRAST) + np.log(rest + 1e-30).mean():
            break
        means, variances = means[kept], rest
    return means, variances


def _emptiness(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return 1 for each cell of glass or air, and 0 for each cell with content."""
    if not variances.any() or means.min() == means.max():
        return np.zeros(len(means))
    typical = variances @ variances / variances.sum()  # adding flat cells does not change this mean
    from_extreme = np.minimum(means - means.min(), means.max() - means) / np.ptp(means)
    flat = np.clip(2 - variances / (FLAT_VARIANCE * typical), 0, 1)
    return flat * np.clip(2 - from_extreme / EXTREME_RANGE, 0, 1)
