"""Choosing the working grid, and whether the network is 2D or 3D."""

import numpy as np

from unetkit import notes
from unetkit.findings import Finding, option
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.overrides import Choices
from unetkit.preprocessing.preprocess import Preprocessing

# Voxels across an object's thickness (volume over surface) that a one-minute run needs to draw its border.
_THICKNESS_VOXELS = {2: 5.0, 3: 3.0}
_FINEST_THICKNESS_VOXELS = 0.8
_FINEST_THICKNESS_PIXELS = 1.3  # a 2D network is cheap enough for a finer grid
_SMALL_OBJECT_VOXELS = 3.0  # across the small objects
_VANISHING_VOXELS = 1.5  # an object that is narrower may be lost
_WHOLE_SIDE_PX = 160
_LIGHT_SIDE_PX = 216  # where the decoder leaves out the finest levels
_SMALLEST_VOXELS = {2: 128**2, 3: 48**3}
_MOST_ANISOTROPY = 4
_FEWEST_SLICES = 12


def has_large_objects(data: Fingerprint) -> bool:
    """Return whether a picture's objects stay many pixels thick when it is shrunk to a thumbnail."""
    shrink = _WHOLE_SIDE_PX / _mean(data.extent)
    finest_survives = data.finest_thickness * shrink >= _FINEST_THICKNESS_VOXELS
    small_survive = data.small_diameter * shrink >= _SMALL_OBJECT_VOXELS
    return data.dims == 2 and data.thickness * shrink >= 6 and finest_survives and small_survive


def has_only_large_objects(data: Fingerprint) -> bool:
    return (
        has_large_objects(data)
        and not data.spacing_mm
        and data.finest_thickness * _WHOLE_SIDE_PX / _mean(data.extent) >= 3
    )


def choose_dims(data: Fingerprint, compute_minutes: float) -> tuple[int, str]:
    if data.dims == 2:
        return 2, "The images are 2D pictures."
    slices, (depth, *in_plane) = np.median(data.shapes[:, 0]), _spacing(data, compute_minutes, 3)
    if slices < _FEWEST_SLICES:
        return 2, f"A volume has only about {slices:.0f} slices, so they are labelled one by one."
    if depth > _MOST_ANISOTROPY * min(in_plane):
        return 2, f"Slices lie {depth / min(in_plane):.0f} pixels apart, so they are labelled one by one."
    return 3, "The slices lie close enough for 3D context to help."


def choose_grid(
    choices: Choices, data: Fingerprint, compute_minutes: float, dims: int, keep_slices: bool, light: bool
) -> None:
    """Set one of size, spacing_mm and scale, unless the user has set one."""
    if data.spacing_mm:
        choices.choose("assumed_spacing_mm", data.spacing_mm, "The median of the training files.")
    if any(choices.given.get(key) for key in ("size", "spacing_mm", "scale")):
        return
    if has_large_objects(data) and not data.spacing_mm:
        side = (
            _LIGHT_SIDE_PX * compute_minutes**0.12
            if light
            else _WHOLE_SIDE_PX * max(compute_minutes / 2, 1) ** 0.2
        )
        side = min(side, _mean(data.extent))
        size = tuple(max(round(length * side / _mean(data.extent) / 32), 1) * 32 for length in data.extent)
        reason = "The objects fill much of each picture, so the network sees it whole and small."
        choices.choose("size", size, reason)
        return
    spacing, native = _spacing(data, compute_minutes, dims), np.median(data.spacings, axis=0)
    if np.allclose(spacing, native):
        reason = "The structures are fine or the images small, so the usual resolution is kept."
    else:
        reason = "The objects are thick enough for a coarser grid, which buys more steps and more context."
    if not data.spacing_mm:
        choices.choose("scale", tuple(_rounded(native / spacing)), reason)
        return
    spacing_mm: list[float | None] = [*_rounded(spacing)]
    if keep_slices and dims < data.dims and spacing[0] <= native[0]:
        spacing_mm[0] = None
    choices.choose("spacing_mm", tuple(spacing_mm), reason)


def working_shapes(data: Fingerprint, settings: Preprocessing) -> np.ndarray:
    shapes = [
        settings.working_shape(tuple(shape), tuple(spacing) if data.spacing_mm else None)
        for shape, spacing in zip(data.shapes.tolist(), data.spacings.tolist(), strict=True)
    ]
    return np.array(shapes)


def note_vanishing_objects(data: Fingerprint, settings: Preprocessing) -> None:
    """Tell the user if the working grid is too coarse for some of the true objects."""
    spacing = np.median(data.shapes * data.spacings / working_shapes(data, settings), axis=0)
    native = np.median(data.spacings, axis=0)
    count = int(np.sum(data.diameters < _VANISHING_VOXELS * _mean(spacing)))
    if _mean(spacing) > 1.1 * _mean(native) and count > 0.05 * len(data.diameters):
        notes.tell(
            Finding(
                "objects_too_small",
                f"{count:,} of the {len(data.diameters):,} true objects that were measured are too small for "
                "the working grid, so the model may miss such objects.",
                f"A longer {option('time')} gives a finer grid, and {option('config')} can set one.",
            )
        )


def _spacing(data: Fingerprint, compute_minutes: float, network_dims: int) -> np.ndarray:
    """Return the coarsest spacing that resolves every class. It gets finer as the budget grows."""
    native, dims = np.median(data.spacings, axis=0), data.dims
    coarsest = min(
        data.thickness / _THICKNESS_VOXELS[dims],
        data.finest_thickness / (_FINEST_THICKNESS_PIXELS if network_dims == 2 else _FINEST_THICKNESS_VOXELS),
        data.small_diameter / _SMALL_OBJECT_VOXELS,
        _mean(data.extent) / _SMALLEST_VOXELS[dims] ** (1 / dims),
    )
    spacing = coarsest / max(compute_minutes / 2, 1) ** (0.6 / dims)
    return native if spacing < 1.25 * native.min() else np.maximum(native, spacing)


def _mean(lengths: np.ndarray) -> float:
    return float(np.exp(np.log(lengths).mean()))


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
