"""An array together with where it lies."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


@dataclass(frozen=True, eq=False, kw_only=True)
class Header:
    """What a reader keeps of a file, so that masks can be matched with it and written on its grid."""

    path: Path
    mask_suffix: str
    """The suffix of the format that suits a mask of this file."""
    other_affines: tuple[np.ndarray, ...] = ()
    """Where other programs place the same voxels (NIfTI's qform), and so where their masks claim to lie."""
    file_affine: np.ndarray | None = None
    """The affine that the file states, if the user's spacing has changed it."""
    downsampling: tuple[float, ...] | None = None
    """For a coarser level of a pyramid: how many of the finest voxels one voxel spans, in array order."""
    is_pyramid: bool = False
    """Whether the file also holds the image at lower resolutions."""
    is_cropped: bool = False
    """Whether it is a segmentation that may cover only the labelled part of its image."""
    slice_origins: np.ndarray | None = None
    """The RAS+ position of each slice, if the gaps are uneven and the affine holds only their mean."""
    may_omit_slices: bool = False
    """Whether the scan may go on beyond the first and the last slice, as with a SEG without empty frames."""
    reading_copies: float = 1.0
    """The peak memory of reading the file, in units of its array."""
    is_tiled: bool = False
    """Whether parts of it can be read on their own."""
    channel_grids: "tuple[Image, ...]" = ()
    """The own grids of any channel files that were resampled onto this one."""


@dataclass(frozen=True)
class StatedLabels:
    """What a mask file says about its own values. Masks that unetkit writes always say it."""

    kind: str | None = None
    """The name of a label kind, such as "classes" or "instances"."""
    names: tuple[tuple[int, str], ...] = ()
    """The value and the name of each class. A colour's value is 0xRRGGBB."""
    background: int | None = None
    by_model: bool = False
    """Whether a model made the mask, and nobody has changed it since."""
    digest: str | None = field(default=None, compare=False, repr=False)
    """The hash of the pixels that the statement was made about, if it was read from a file."""


@dataclass(frozen=True)
class FrameInfo:
    """Which frame of a time series an image is."""

    sequence: str
    """The name of the whole series."""
    index: int
    """The first frame is 0."""
    time_s: float | None = None
    """The seconds since the first frame, if the file states them."""

    @property
    def name(self) -> str:
        """The name of the frame as a case of its own, such as "heart_frame007"."""
        return f"{self.sequence}_frame{self.index:03}"

    @property
    def columns(self) -> dict[str, Any]:
        """The columns that identify the frame in a table."""
        time = {} if self.time_s is None else {"time_seconds": self.time_s}
        return {"case": self.sequence, "frame": self.index} | time


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """A picture or a volume.

    `axes` names the array's axes, such as "yx", "yxc" or "zyx"; a channel axis is moved to the end.
    `affine` (4×4) maps spatial indices, in array order, to RAS+ millimetres; a picture's third column
    is its normal. `spacing` is in millimetres, in array order. Either is None when it is unknown.
    """

    array: np.ndarray
    axes: str
    affine: np.ndarray | None = None
    spacing: tuple[float, ...] | None = None
    modality: str | None = None
    patient_id: str | None = None
    source: Header | None = None
    palette: np.ndarray | None = None
    """The (N, 3) colours of a mask whose values are palette indices."""
    channel_names: tuple[str, ...] | None = None
    """The name of each channel, where the file states them. In a mask, each channel is one segment."""
    stated_labels: StatedLabels | None = None
    """What a mask's file says about its values. The mask may also hold values that have no name."""
    frame: FrameInfo | None = None
    """Its place in a time series, if it is one frame of one."""

    def __post_init__(self) -> None:
        array, axes = np.asarray(self.array), self.axes.lower()
        check_axes(axes, array.shape)
        if "c" in axes:
            array, axes = np.moveaxis(array, axes.index("c"), -1), axes.replace("c", "") + "c"
        object.__setattr__(self, "array", array.astype(array.dtype.newbyteorder("="), copy=False))
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "affine", self._checked_affine())
        object.__setattr__(self, "spacing", self._checked_spacing())

    def _checked_affine(self) -> np.ndarray | None:
        if self.affine is None:
            return None
        affine = np.array(self.affine, dtype=np.float64)
        if not is_usable_affine(affine):
            finding = f"An affine must be a finite, invertible 4×4 matrix, not {affine.tolist()}."
            raise UnetkitError(Finding("invalid_affine", finding, "Correct it, or give only a spacing."))
        return affine

    def _checked_spacing(self) -> tuple[float, ...] | None:
        if self.spacing is None:
            if self.affine is None:
                return None
            return tuple(np.linalg.norm(self.affine[:3, : self.spatial_dims], axis=0).tolist())
        spacing = known_spacing(self.spacing)
        if spacing is None or len(spacing) != self.spatial_dims:
            finding = f"The spacing {self.spacing} does not describe the axes '{self.spatial_axes}'."
            raise UnetkitError(
                Finding("invalid_spacing", finding, "Give one positive number of mm for each.")
            )
        return spacing

    @property
    def spatial_axes(self) -> str:
        return self.axes.removesuffix("c")

    @property
    def spatial_dims(self) -> int:
        return len(self.spatial_axes)

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        return self.array.shape[: self.spatial_dims]

    @property
    def channels(self) -> int:
        return self.array.shape[-1] if self.axes.endswith("c") else 1

    @property
    def name(self) -> str:
        """The name by which messages refer to the image."""
        return str(self.source.path) if self.source else "the image"

    def with_array(self, array: np.ndarray) -> "Image":
        """Return an image of other values on the same grid, with or without a trailing channel axis.

        The palette, the channel names and the stated labels describe the old values, so they are dropped.

        Example:
            >>> bone = image.with_array(image.array > 300)
        """
        if array.shape[: self.spatial_dims] != self.spatial_shape:
            finding = f"An array of {array.shape} does not fit a grid of {self.spatial_shape}."
            raise UnetkitError(Finding("sizes_disagree", finding, "Keep the image's size and axis order."))
        axes = self.spatial_axes + "c" * (array.ndim > self.spatial_dims)
        return replace(self, array=array, axes=axes, palette=None, channel_names=None, stated_labels=None)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Image({size_text(self.array.shape)} {self.axes}, {self.array.dtype}, spacing={self.spacing})"


def placeholder(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return the array of a header-only image. It has a size and a type, and takes no memory."""
    return np.broadcast_to(np.zeros((), np.dtype(dtype).newbyteorder("=")), shape)


def are_axes(letters: str) -> bool:
    return "".join(sorted(letters)) in ("xy", "cxy", "xyz", "cxyz")


def check_axes(axes: str, shape: tuple[int, ...]) -> None:
    if not are_axes(axes) or len(axes) != len(shape):
        finding = f"The axes '{axes}' do not describe an array of {size_text(shape)}."
        remedy = (
            "Give one letter for each axis: y and x, z for slices and c for channels, as in 'yxc' or 'zyx'."
        )
        raise UnetkitError(Finding("invalid_axes", finding, remedy))


def is_usable_affine(affine: np.ndarray) -> bool:
    return affine.shape == (4, 4) and bool(np.isfinite(affine).all()) and np.linalg.det(affine) != 0


def known_spacing(values: Any) -> tuple[float, ...] | None:
    """Return the values as a spacing, or None if one is missing, zero or not finite."""
    spacing = np.array(values, dtype=np.float64, ndmin=1)
    return tuple(spacing.tolist()) if (np.isfinite(spacing) & (spacing > 0)).all() else None


def size_text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def without_flat_axis(image: Image) -> Image:
    """Return a volume of one slice as a picture, and any other image unchanged."""
    if image.spatial_dims == 2 or 1 not in image.spatial_shape:
        return image
    depth = image.axes.index("z")
    flat = depth if image.spatial_shape[depth] == 1 else image.spatial_shape.index(1)
    kept = [axis for axis in range(3) if axis != flat]
    letters = "xy" if image.axes[kept[0]] < image.axes[kept[1]] else "yx"
    return replace(
        image,
        array=image.array.squeeze(flat),
        axes=letters + image.axes[3:],
        affine=None if image.affine is None else image.affine[:, [*kept, flat, 3]],
        spacing=None if image.spacing is None else tuple(image.spacing[axis] for axis in kept),
    )
