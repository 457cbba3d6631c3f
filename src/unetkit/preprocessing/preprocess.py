"""Turning an image into the array that a network sees. Training and prediction share this one path."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unetkit.errors import UnetkitError
from unetkit.geometry.boxes import Box, Shape, extent, inside, whole
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, to_canonical
from unetkit.geometry.raster import PIECE_VOXELS, Raster, Spread, planes_first
from unetkit.geometry.resample import Resizing
from unetkit.preprocessing.normalisation import (
    LARGEST_DEVIATION,
    Normalisation,
    RobustZScore,
    Window,
    scaling,
    statistics,
)
from unetkit.settings import Settings

Plane = Literal["axial", "coronal", "sagittal"]
# Canonical axes in the order (through the plane, rows, columns).
PLANE_AXES: dict[Plane, tuple[int, int, int]] = {
    "axial": (0, 1, 2),
    "coronal": (1, 0, 2),
    "sagittal": (2, 0, 1),
}
_MOST_MEASURED_VOXELS = 2**26  # beyond this, a sample of an image's cells gives its statistics


class Preprocessing(Settings):
    """The working grid is set by `size`, else by `spacing_mm`, else by `scale`, each in (z,) y, x order."""

    image_dims: Literal[2, 3]
    normalisation: tuple[Normalisation, ...] = Field(min_length=1)  # one a channel
    extra_windows: tuple[Window, ...] = ()  # of the first channel, each as one more channel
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
    def working_normalisation(self) -> list[tuple[int, Normalisation]]:
        """For each channel on the working grid, the image's channel that it shows and how that is scaled."""
        return [*enumerate(self.normalisation), *((0, window) for window in self.extra_windows)]

    @property
    def working_channels(self) -> int:
        return self.channels + len(self.extra_windows)

    @property
    def network_channels(self) -> int:
        return self.working_channels * (2 * self.neighbour_slices + 1)

    def working_shape(
        self, shape: tuple[int, ...], spacing_mm: tuple[float, ...] | None, plane: Plane = "axial"
    ) -> tuple[int, ...]:
        """Return the grid for an image of this canonical shape, with the axis through `plane` first."""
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
class WorkingView:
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
        """Return an array of the image's own grid as (channels, *axes of this view), without resizing."""
        dims = self.image.spatial_dims
        canonical = to_canonical(array, self.image)
        if canonical.ndim == dims:
            canonical = canonical[..., None]
        return canonical.transpose(dims, *PLANE_AXES[self.plane][:dims])


def preprocess(view: WorkingView, settings: Preprocessing) -> np.ndarray:
    """Return the normalised float32 channels on the working grid."""
    return Channels(Raster.of(view.image), settings, view.plane, view.shape).whole()


@dataclass(frozen=True)
class Channels:
    """What the network sees of an image along one plane: whole, or box by box once it is `measured`."""

    raster: Raster
    settings: Preprocessing
    plane: Plane
    shape: Shape  # of the working grid
    darkest: tuple[float, ...] = ()
    scalings: tuple[tuple[float, float], ...] = ()  # each channel's mean and deviation

    def whole(self) -> np.ndarray:
        values = self._with_darkest(map)._resampled(whole(self.shape))
        pieces = (self._statistics(values[:, *piece.box]) for piece in self._pieces(whole(self.shape)))
        return self._normalised(values, self._scalings(pieces))

    def measured(self, spread: Spread = map) -> Self:
        """Return a copy that holds the whole image's statistics, so that it can normalise any box."""
        known = self._with_darkest(spread)
        boxes = (piece.box for piece in self._pieces(whole(self.shape)))
        return replace(known, scalings=self._scalings(spread(known._statistics_of, boxes)))

    def __getitem__(self, box: Box) -> np.ndarray:
        return self._normalised(self._resampled(box), self.scalings)

    def _pieces(self, box: Box) -> Iterator[Resizing]:
        shape = tuple(self.raster.shape[axis] for axis in self._order)
        return Resizing(shape, self.shape, box).pieces(PIECE_VOXELS)

    @property
    def _order(self) -> tuple[int, ...]:
        return PLANE_AXES[self.plane][: len(self.shape)]

    def _read(self, canonical: Box) -> np.ndarray:
        return _matching_channels(planes_first(self.raster.pixels[canonical], len(canonical)), self.settings)

    def _resampled(self, box: Box) -> np.ndarray:
        result = np.empty((self.settings.working_channels, *extent(box)), np.float32)
        for piece in self._pieces(box):
            channels = self._read(tuple(piece.source[axis] for axis in np.argsort(self._order)))
            for index, (source, normalisation) in enumerate(self.settings.working_normalisation):
                channel = channels[source].transpose(self._order)
                if self.darkest and not (finite := np.isfinite(channel)).all():
                    channel = np.where(finite, channel, self.darkest[source])
                if isinstance(normalisation, Window):
                    # Clipped first, or air and metal would bleed into their neighbours.
                    channel = normalisation.clip(channel)
                result[index, *inside(piece.box, box)] = channel if piece.old == piece.new else piece(channel)
        return result

    def _with_darkest(self, spread: Spread) -> Self:
        """Return a copy that knows each channel's darkest value, which replaces NaN and infinity."""
        if self.raster.dtype.kind != "f":
            return self
        darkest = np.min(list(spread(self._darkest_of, self.raster.pieces())), axis=0)
        if np.isinf(darkest).any():
            raise UnetkitError("a channel of the image holds nothing but NaN. Export the image again.")
        return replace(self, darkest=tuple(darkest.tolist()))

    def _darkest_of(self, canonical: Box) -> list[float]:
        return [
            least if np.isfinite(least := each.min()) else each.min(where=np.isfinite(each), initial=np.inf)
            for each in self._read(canonical)
        ]

    @property
    def _normalisations(self) -> list[Normalisation]:
        return [normalisation for _, normalisation in self.settings.working_normalisation]

    def _statistics_of(self, box: Box) -> list[np.ndarray]:
        return self._statistics(self._resampled(box))

    def _statistics(self, values: np.ndarray) -> list[np.ndarray]:
        every = ceil(prod(self.shape) / _MOST_MEASURED_VOXELS) | 1  # an even step could keep to a few columns
        return [statistics(*pair, every) for pair in zip(values, self._normalisations, strict=True)]

    def _scalings(self, pieces: Iterable[list[np.ndarray]]) -> tuple[tuple[float, float], ...]:
        if all(isinstance(each, Window) for each in self._normalisations):
            return tuple(scaling(np.empty(0), each) for each in self._normalisations)  # no piece is read
        rows = map(np.concatenate, zip(*pieces, strict=True))
        return tuple(map(scaling, rows, self._normalisations))

    def _normalised(self, values: np.ndarray, scalings: Sequence[tuple[float, float]]) -> np.ndarray:
        for channel, (mean, std), normalisation in zip(values, scalings, self._normalisations, strict=True):
            channel -= mean
            channel /= std
            if isinstance(normalisation, RobustZScore):
                channel.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION, out=channel)
        return values


def slice_with_neighbours(volume: np.ndarray, index: int, neighbours: int) -> np.ndarray:
    """Return one slice of (channels, z, y, x) as (channels × slices, y, x). The end slices repeat."""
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
