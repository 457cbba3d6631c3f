"""From an image to the array that a network sees. Training and prediction share this one path."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unetkit.data.resample import resize
from unetkit.errors import UnetkitError
from unetkit.io import Image, canonical_spacing, to_canonical
from unetkit.settings import Settings

Plane = Literal["axial", "coronal", "sagittal"]
# Canonical axes in the order (through the plane, rows, columns).
PLANE_AXES: dict[Plane, tuple[int, int, int]] = {
    "axial": (0, 1, 2),
    "coronal": (1, 0, 2),
    "sagittal": (2, 0, 1),
}


class ZScore(Settings):
    """Each image by its own mean and deviation, for intensities that have no fixed meaning."""

    kind: Literal["zscore"] = "zscore"


class Window(Settings):
    """The same clipping and scaling for every image, as Hounsfield units need."""

    kind: Literal["window"] = "window"
    low: float
    high: float
    mean: float
    std: PositiveFloat


Normalisation = Annotated[ZScore | Window, Field(discriminator="kind")]


class Preprocessing(Settings):
    """The working grid is set by `size`, else by `spacing_mm`, else by `scale`, each in (z,) y, x order."""

    image_dims: Literal[2, 3]
    normalisation: tuple[Normalisation, ...] = Field(min_length=1)  # one a channel
    size: tuple[PositiveInt, ...] | None = None
    spacing_mm: tuple[PositiveFloat | None, ...] | None = None  # None keeps an axis as it is
    assumed_spacing_mm: tuple[PositiveFloat, ...] | None = None  # for a file that states none
    scale: tuple[PositiveFloat, ...] | None = None
    neighbour_slices: NonNegativeInt = 0  # on each side, as extra channels of a 2D network
    axes: str | None = None  # of files that do not state theirs

    @model_validator(mode="after")
    def _one_value_an_axis(self) -> Self:
        for name in ("size", "spacing_mm", "assumed_spacing_mm", "scale"):
            if (values := getattr(self, name)) is not None and len(values) != self.image_dims:
                raise ValueError(f"{name} needs {self.image_dims} values, one an axis")
        if self.spacing_mm and not self.assumed_spacing_mm:
            raise ValueError("spacing_mm needs files that state their spacing; use scale or size")
        if self.neighbour_slices and self.image_dims == 2:
            raise ValueError("neighbour_slices needs volumes, and these are 2D pictures")
        return self

    @property
    def channels(self) -> int:
        return len(self.normalisation)

    @property
    def network_channels(self) -> int:
        return self.channels * (2 * self.neighbour_slices + 1)

    def working_shape(
        self, shape: tuple[int, ...], spacing_mm: tuple[float, ...] | None, plane: Plane = "axial"
    ) -> tuple[int, ...]:
        """The grid for an image of this canonical shape, with the axis through `plane` first."""
        order = PLANE_AXES[plane][: self.image_dims]
        if self.size:
            return self.size
        factors = self.scale or (1.0,) * self.image_dims
        if self.spacing_mm and (native := spacing_mm or self.assumed_spacing_mm):
            factors = tuple(
                native[axis] / target if target else 1.0
                for axis, target in zip(order, self.spacing_mm, strict=True)
            )
        return tuple(max(round(shape[axis] * factor), 1) for axis, factor in zip(order, factors, strict=True))


@dataclass(frozen=True)
class View:
    """An image's working grid, seen along one plane."""

    image: Image
    plane: Plane
    shape: tuple[int, ...]

    @classmethod
    def of(cls, image: Image, settings: Preprocessing, plane: Plane = "axial") -> Self:
        return cls(
            image, plane, settings.working_shape(canonical_shape(image), canonical_spacing(image), plane)
        )

    def turn(self, array: np.ndarray) -> np.ndarray:
        """An array on the image's own grid, as (channels, *axes of this view), not yet resized."""
        dims = self.image.spatial_dims
        canonical = to_canonical(array, self.image)
        if canonical.ndim == dims:
            canonical = canonical[..., None]
        return canonical.transpose(dims, *PLANE_AXES[self.plane][:dims])

    def turn_back(self, planes: np.ndarray) -> np.ndarray:
        """(channels, *axes of this view) as (channels, *canonical axes)."""
        order = np.argsort(PLANE_AXES[self.plane][: self.image.spatial_dims])
        return planes.transpose(0, *(order + 1))


def canonical_shape(image: Image) -> tuple[int, ...]:
    return to_canonical(image.array, image).shape[: image.spatial_dims]


def preprocess(view: View, settings: Preprocessing) -> np.ndarray:
    """The normalised float32 channels on the working grid."""
    channels = _matching_channels(view.turn(view.image.array), settings)
    result = np.empty((settings.channels, *view.shape), np.float32)
    for channel, normalisation, out in zip(channels, settings.normalisation, result, strict=True):
        channel = _finite(channel)
        if isinstance(normalisation, Window):
            # Clipped first, or air and metal would bleed into their neighbours.
            channel = resize(_clipped(channel, normalisation), view.shape)
            mean, std = normalisation.mean, normalisation.std
        else:
            channel = resize(channel, view.shape)
            mean, std = _moments(channel)
        np.subtract(channel, mean, out=out)
        out /= std
    return result


def slice_with_neighbours(volume: np.ndarray, index: int, neighbours: int) -> np.ndarray:
    """One slice of (channels, z, y, x) as (channels × slices, y, x). The end slices repeat."""
    indices = np.clip(np.arange(index - neighbours, index + neighbours + 1), 0, volume.shape[1] - 1)
    return volume[:, indices].reshape(-1, *volume.shape[2:])


def _matching_channels(channels: np.ndarray, settings: Preprocessing) -> np.ndarray:
    found, wanted = len(channels), settings.channels
    if found == wanted:
        return channels
    if settings.image_dims == 2 and (found, wanted) == (1, 3):
        return np.broadcast_to(channels, (3, *channels.shape[1:]))
    if (found, wanted) == (3, 1) and all(np.array_equal(channels[0], other) for other in channels[1:]):
        return channels[:1]
    raise UnetkitError(
        f"the image has {found} channel(s), but the model takes {wanted}. "
        "Give it the channels that it was trained on, or train a model on images like this one."
    )


def _finite(channel: np.ndarray) -> np.ndarray:
    """NaN and infinity mark voxels that were not measured; they become the darkest value."""
    if channel.dtype.kind != "f" or (finite := np.isfinite(channel)).all():
        return channel
    if not finite.any():
        raise UnetkitError("a channel of the image holds nothing but NaN. Export the image again.")
    return np.where(finite, channel, channel[finite].min())


def _clipped(channel: np.ndarray, window: Window) -> np.ndarray:
    if channel.dtype == np.int16 and all(
        v.is_integer() and abs(v) < 2**15 for v in (window.low, window.high)
    ):
        return channel.clip(int(window.low), int(window.high))  # half the memory, for a long CT
    return np.clip(channel, np.float32(window.low), np.float32(window.high), dtype=np.float32)


def _moments(channel: np.ndarray) -> tuple[float, float]:
    mean = float(channel.mean())
    std = float(channel.std())
    # Below this, the deviation is the rounding of a constant image.
    return mean, std if std > 1e-5 * abs(mean) else np.inf
