"""The values in a data set's masks, counted on one scale whether they are numbers, palettes or colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from unetkit.labels.raw_mask import MaskArray, grey_levels
from unetkit.labels.scheme import unpack_colours

Scale = Literal["values", "greys", "colours"]
"""Values: as stored, palette indices too. Greys: palettes give their levels. Colours: 0xRRGGBB."""


def scale_of(layers: Sequence[MaskArray]) -> Scale:
    if any(layer.is_colour for layer in layers):
        return "colours"
    palettes = [(layer.runs, layer.palette) for layer in layers if layer.palette is not None]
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


def codes(layer: MaskArray, scale: Scale) -> np.ndarray:
    """What each of the layer's distinct values is on the scale."""
    values = layer.runs.values.astype(np.int64)
    if scale == "values" or layer.is_colour:
        return values
    if layer.palette is None:
        return values if scale == "greys" else np.where(values < 0, values, values.clip(0, 255) * 0x010101)
    levels = grey_levels(layer.palette)
    if levels is None:
        return layer.palette.astype(np.int64)
    return levels if scale == "greys" else levels * 0x010101


@dataclass(frozen=True, eq=False)
class ValueHistogram:
    """Arrays run over the distinct codes, ascending."""

    scale: Scale
    codes: np.ndarray
    counts: np.ndarray
    solid: np.ndarray
    between: np.ndarray
    files: np.ndarray
    """In how many files each occurs."""
    by_file: list[np.ndarray]
    is_lossy: bool
    is_wide: bool

    @classmethod
    def of(cls, layers: Sequence[MaskArray], scale: Scale, without: int | None = None) -> Self:
        by_file = [codes(layer, scale) for layer in layers]
        distinct, slots = np.unique(np.concatenate(by_file), return_inverse=True)
        kept = (distinct >= 0) & (distinct != without)

        def total(weights: list[np.ndarray]) -> np.ndarray:
            return np.bincount(slots, np.concatenate(weights))[kept]

        return cls(
            scale,
            distinct[kept],
            counts=total([layer.runs.counts for layer in layers]),
            solid=total([layer.runs.solid for layer in layers]),
            between=total([layer.runs.between for layer in layers]),
            files=np.bincount(slots)[kept],
            by_file=[own[(own >= 0) & (own != without)] for own in by_file],
            is_lossy=any(layer.is_lossy for layer in layers),
            is_wide=all(layer.is_wide for layer in layers),
        )

    @property
    def points(self) -> np.ndarray:
        """The codes as points, one a row, between which distance means likeness."""
        if self.scale == "colours":
            return unpack_colours(self.codes)
        return self.codes[:, None]

    def text(self, code: int) -> str:
        return f"#{code:06x}" if self.scale == "colours" else str(code)
