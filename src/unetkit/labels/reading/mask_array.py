"""One array of a mask as whole numbers, with what the file alone shows about them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.io import Source
from unetkit.labels.annotation import IGNORE
from unetkit.labels.reading.smooth_edges import UNLABELLED, SmoothEdges, find_smooth_edges, snapped
from unetkit.labels.record import GREY, Scale
from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import pack_colours, unpack_colours

WHITES = frozenset({1, 255, 65535, GREY, 0xFFFFFF})
"""The codes with which programs mark the foreground of a mask that has only two values."""
_WHOLE_TOLERANCE = 0.02  # a NIfTI file's scale factor leaves about this much
_JPEG_TINT = 24
_PALETTE_TINT = 8


@dataclass(frozen=True, eq=False)
class MaskArray:
    """One array of label values, palette indices or packed colours."""

    runs: RunLengths
    border: np.ndarray
    """For each of `runs.values`, its voxels on the array's outer faces."""
    palette: np.ndarray | None = None
    """The packed colour of each of `runs.values`."""
    edges: SmoothEdges | None = None
    is_colour: bool = False
    is_lossy: bool = False
    is_wide: bool = False
    """Whether it is a picture of more than 8 bits, as numbered objects tend to be."""
    was_thresholded: bool = False

    @classmethod
    def of(cls, mask: Image, source: Source) -> "MaskArray":
        """Return the array of a mask that has one channel, or three for red, green and blue."""
        is_lossy = isinstance(source, Path) and source.suffix.lower() in (".jpg", ".jpeg")
        values, palette, is_colour = mask.array, mask.palette, False
        if mask.channels == 3 and _is_grey(values, _JPEG_TINT if is_lossy else 0):
            values = values[..., 1]
        elif mask.channels == 3:
            values, is_colour = _packed(values, source)
        runs, was_thresholded = _whole_runs(values, source)
        colours = None if palette is None else pack_colours(palette)[runs.values]
        if colours is None:
            edges = find_smooth_edges(runs, is_colour, is_lossy)
        elif len(colours) > 3 and (levels := grey_levels(colours)) is not None:
            greys = mask.with_array(runs.expand(levels.astype(np.uint8)))
            if (unpacked := cls.of(greys, source)).edges:
                return unpacked
            edges = None
        else:
            edges = None
        is_wide = mask.array.ndim == 2 and values.dtype.kind != "f" and values.itemsize > 1
        is_rounded = values.dtype.kind == "f"
        border = _border_counts(runs.expand(runs.values) if is_rounded else values, runs.values)
        return cls(runs, border, colours, edges, is_colour, is_lossy, is_wide, was_thresholded)

    @property
    def numbers_objects(self) -> bool:
        """Whether an array that shows one class also gives each of its objects a number."""
        labels = int(np.count_nonzero(self.runs.values > 0))
        return not (self.edges or self.is_colour) and labels > (1 if self.is_wide else 4)

    def codes(self, scale: Scale) -> np.ndarray:
        """Return the code of each distinct value on the scale."""
        if scale == "values" or self.palette is None:
            return self._on_scale(self.runs.values, scale)
        levels = grey_levels(self.palette)
        return self.palette.astype(np.int64) if levels is None else self._on_scale(levels, scale)

    def sharp_codes(self, scale: Scale, known: Collection[int]) -> np.ndarray:
        """Return the codes without noise and smooth edges. Levels near a `known` code become that code."""
        assert self.edges is not None
        levels, slots = np.unique(self.edges.levels, return_inverse=True)
        table, is_colour = np.array(sorted(known), np.int64), scale == "colours"
        codes = [
            snapped(
                code,
                table,
                self.edges.tolerance,
                (level == self.edges.faint) * (1 if level == levels[-1] else -1),
                is_colour,
            )
            for level, code in zip(levels.tolist(), self._on_scale(levels, scale).tolist(), strict=True)
        ]
        return np.array(codes)[slots]

    def as_plane(self, ignore: Collection[int] = (), is_inverted: bool = False) -> np.ndarray:
        """Return 0, 1 or IGNORE for each distinct value of an array that shows one class or one object."""
        values = self.runs.values
        shown = self.edges.levels if self.edges else values if self.palette is None else self.palette
        is_colour = self.is_colour or self.palette is not None
        if self.edges and (shown < 0).any():
            shown = values
        levels = unpack_colours(shown).max(axis=-1) if is_colour else shown
        floor = _PALETTE_TINT if is_colour and levels.max() > 127 else 0
        inside = levels > (levels.max() // 2 if self.edges or is_inverted else floor)
        is_ignored = values < 0
        for code in ignore:
            is_ignored |= self.codes("colours" if code > 65535 or self.is_colour else "values") == code
        return np.where(is_ignored, IGNORE, inside != is_inverted).astype(np.uint8)

    def _on_scale(self, values: np.ndarray, scale: Scale) -> np.ndarray:
        if scale != "colours" or self.is_colour:
            return values
        return np.where(values < 0, values, values.clip(0, 255) * GREY)


def scale_of(arrays: Sequence[MaskArray]) -> Scale:
    """Return the scale on which the values of all these arrays can be compared."""
    if any(array.is_colour for array in arrays):
        return "colours"
    palettes = [(array.runs, array.palette) for array in arrays if array.palette is not None]
    if not palettes:
        return "values"
    if all(grey_levels(colours) is not None for _, colours in palettes):
        return "greys"
    pairs = {pair for runs, colours in palettes for pair in zip(runs.values, colours, strict=True)}
    indices, colours = map(set, zip(*pairs, strict=True))
    if len(indices) < len(pairs):  # an index changes its colour
        return "colours"
    moves = len(colours) < len(pairs) and all(len(set(own)) == len(own) for _, own in palettes)
    runs, own = palettes[0]
    background = 0 if 0 in colours else own[runs.counts.argmax()]
    return "colours" if moves or (0, background) not in pairs else "values"


def grey_levels(packed: np.ndarray) -> np.ndarray | None:
    """Return the colours' levels if all are grey. A GIF's (4, 2, 4) and (252, 254, 252) give 0 and 255."""
    channels = unpack_colours(packed).T
    tint, levels = np.ptp(channels, axis=0).max(), channels[1].astype(np.int64)
    if tint == 0:
        return levels
    is_extreme = (levels <= _PALETTE_TINT) | (levels >= 255 - _PALETTE_TINT)
    if tint <= _PALETTE_TINT and is_extreme.all() and len(set(levels > 127)) == len(packed):
        return (levels > 127) * 255
    return None


def is_rgb(mask: Image) -> bool:
    """Return whether a mask's channels are colours. Three different channels of 0 and 1 are three classes."""
    if mask.channels != 3 or mask.channel_names:
        return False
    return bool(mask.array.max() > 1 or _is_grey(mask.array, 0))


def _is_grey(rgb: np.ndarray, tint: int) -> bool:
    if tint:  # JPEG smears colour over whole blocks, so a sample shows it
        return bool(np.ptp(rgb[::4, ::4].reshape(-1, 3).T.copy(), axis=0).max() <= tint)
    return np.array_equal(rgb[..., 0], rgb[..., 1]) and np.array_equal(rgb[..., 1], rgb[..., 2])


def _packed(rgb: np.ndarray, source: Source) -> tuple[np.ndarray, bool]:
    """Return the packed colours and True, or the grey levels and False if the colours are black and white."""
    if rgb.dtype == np.uint16:
        rgb = rgb >> 8 if rgb.max() > 255 else rgb
    elif rgb.dtype != np.uint8:
        found = f"{source} holds colours as {rgb.dtype}."
        raise UnetkitError(Finding("colour_depth", found, "Save the mask with 8 bits a channel.", [source]))
    packed = pack_colours(rgb)
    if np.ptp(rgb[::8, ::8].reshape(-1, 3), axis=1).max() > _PALETTE_TINT:
        return packed, True
    runs = RunLengths.of(packed)
    levels = grey_levels(runs.values)
    return (packed, True) if levels is None else (runs.expand(levels), False)


def _border_counts(array: np.ndarray, values: np.ndarray) -> np.ndarray:
    faces = [array[(*[slice(None)] * axis, end)].ravel() for axis in range(array.ndim) for end in (0, -1)]
    return np.bincount(np.searchsorted(values, np.concatenate(faces)), minlength=len(values))


def _whole_runs(values: np.ndarray, source: Source) -> tuple[RunLengths, bool]:
    """Return the runs of whole numbers, and whether fractions between 0 and 1 were cut at one half."""
    if values.dtype.kind == "f" and not np.isfinite(values.sum(dtype=np.float64)):
        values = np.nan_to_num(values, nan=UNLABELLED, posinf=UNLABELLED, neginf=UNLABELLED)
    runs = RunLengths.of(values)
    if values.dtype in (np.uint8, np.uint16) and runs.values.dtype == np.int64:
        return runs, False
    if np.abs(runs.values.astype(np.float64)).max() >= 2**32:
        found = f"{source} holds the value {runs.values[-1]}."
        raise UnetkitError(Finding("label_too_large", found, f"Use labels below {2**32:,}.", [source]))
    whole = (
        np.rint(runs.values).astype(np.int64) if values.dtype.kind == "f" else runs.values.astype(np.int64)
    )
    if np.array_equal(whole, runs.values):
        return replace(runs, values=whole), False
    is_fractional = np.abs(whole - runs.values).max() > _WHOLE_TOLERANCE
    if is_fractional and 1 < whole.max() < 32:
        example = runs.values[np.abs(whole - runs.values).argmax()]
        found = f"{source} holds fractions such as {example:.3g} between its labels, as after resampling."
        remedy = "Resample the mask with nearest-neighbour interpolation."
        raise UnetkitError(Finding("fractional_labels", found, remedy, [source]))
    runs = RunLengths.of(runs.expand(whole.astype(np.int32 if whole.max() < 2**31 else np.int64)))
    return replace(runs, values=runs.values.astype(np.int64)), bool(is_fractional and whole.max() <= 1)
