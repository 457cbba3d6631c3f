"""The settings of augmentation, and the random draws from them. `training.sampling` applies the draws."""

from dataclasses import dataclass
from itertools import combinations
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from unetkit.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]


class Augmentation(Settings):
    """How patches are varied. Axes are those of the patch, and intensities are in standard deviations."""

    flip_axes: tuple[NonNegativeInt, ...] = ()
    warp_share: Fraction = 0.0  # of the patches; the others keep their sharpness, as at prediction
    rotation_degrees: NonNegativeFloat = 0.0
    zoom: NonNegativeFloat = 0.0  # sizes change by up to exp(±zoom)
    stretch: NonNegativeFloat = 0.0  # the same, for each axis alone
    elastic_px: NonNegativeFloat = 0.0  # deviation of the displacements on a 3×3 grid
    contrast: NonNegativeFloat = 0.0
    brightness: NonNegativeFloat = 0.0
    gamma: NonNegativeFloat = 0.0  # a patch's range is raised to a power of up to exp(±gamma)
    colour: NonNegativeFloat = 0.0  # contrast and brightness of each channel alone
    empty_share: Fraction = (
        0.0  # of the patches, those with one end covered by flat, unannotated glass or air
    )
    noise: NonNegativeFloat = 0.0


@dataclass(frozen=True)
class Warp:
    """One random change of a patch's geometry."""

    matrix: np.ndarray  # from offsets in the patch to offsets in the image
    displacements: np.ndarray | None  # (axes, 3, 3[, 3]) in voxels


def draw_flips(settings: Augmentation, rng: np.random.Generator) -> list[int]:
    """Return the axes along which one patch is flipped."""
    return [axis for axis in settings.flip_axes if rng.random() < 0.5]


def draw_warp(settings: Augmentation, voxel_size: np.ndarray, rng: np.random.Generator) -> Warp | None:
    """Return the rotation, zoom and deformation of one patch, or None if it stays as it is."""
    if rng.random() >= settings.warp_share:
        return None
    dims = len(voxel_size)
    matrix = np.diag(np.exp(settings.zoom * rng.uniform(-1, 1) + settings.stretch * rng.uniform(-1, 1, dims)))
    for pair in combinations(range(dims), 2):
        sizes = voxel_size[list(pair)]
        if sizes.max() <= 3 * sizes.min():  # turning across thick slices only smears them
            angle = np.radians(settings.rotation_degrees) * rng.uniform(-1, 1)
            rotation = np.eye(dims)
            rotation[np.ix_(pair, pair)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
            matrix = rotation @ matrix
    displacements = rng.normal(0, settings.elastic_px, (dims, *[3] * dims)) if settings.elastic_px else None
    return Warp(matrix * voxel_size / voxel_size[:, None], displacements)


def draw_intensity(
    settings: Augmentation, batch: int, channels: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a gain and an offset for each patch and channel."""

    def spread(shared: float) -> np.ndarray:
        return shared * rng.uniform(-1, 1, (batch, 1)) + settings.colour * rng.uniform(
            -1, 1, (batch, channels)
        )

    return np.exp(spread(settings.contrast)), spread(settings.brightness)
