"""Reading a TIFF box by box, which only decodes the tiles or strips that a box meets."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tifffile

from unetkit.errors import needing_extra
from unetkit.geometry.boxes import Box, flipped
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.orientation import ORIENTATION_TAG, as_viewed, canonical_shape, exif_turn
from unetkit.geometry.raster import Raster, decoded_bytes
from unetkit.io import limits
from unetkit.io.formats.tiff.metadata import read_metadata
from unetkit.io.formats.tiff.reading import (
    as_shown,
    axes_for,
    check_pixels,
    has_alpha,
    only_series,
    page_axes,
    pyramid_level,
    read_tiff,
    stored_axes,
)
from unetkit.io.options import ReadOptions, ReadRequest

with needing_extra("Reading a TIFF in parts", "scale"):
    import zarr

from unetkit.io.formats.ome_zarr.reading import read_box


@dataclass(frozen=True)
class TiffPixels:
    path: Path
    letters: str  # of the stored axes, with "-" for those of length 1 that are left out
    level: int
    drops_alpha: bool = False

    def __getitem__(self, box: Box) -> np.ndarray:
        values, is_alpha = self.read(box)
        if self.drops_alpha and not is_alpha:
            found = "has a last channel that is opaque only in places, so it may be alpha or data"
            raise limits.unsupported(self.path, found, "Save the image without alpha.")
        values = values[..., :-1] if self.drops_alpha else values
        return values[..., 0] if values.shape[len(box) :] == (1,) else values

    def read(self, box: Box) -> tuple[np.ndarray, bool]:
        """Return the values as a viewer shows them, and whether their last channel looks like alpha."""
        with limits.decoding(self.path), tifffile.TiffFile(self.path) as file:
            finest, axes = only_series(self.path, file), "zyx"[-len(box) :]
            series = finest.levels[self.level]
            orientation = series.keyframe.tags.valueof(ORIENTATION_TAG, 1)
            rows, columns = map(axes.index, page_axes(self.letters))
            shape = [series.shape[self.letters.index(letter)] for letter in axes]
            stored_box = _stored_box(box, shape, orientation, (rows, columns))
            with finest.aszarr(level=self.level) as store:
                stored = read_box(zarr.open_array(store, mode="r"), self.letters, stored_box)
            if orientation != 1:
                stored = as_viewed(stored, orientation, (rows, columns))
            image = Image(stored, axes + "c" * ("c" in self.letters))
            shown = as_shown(self.path, file, series.keyframe, image, as_mask=False)[0]
            return shown, has_alpha(file, series.keyframe, image)


def _stored_box(box: Box, stored_shape: list[int], orientation: int, plane: tuple[int, int]) -> Box:
    """Return the box of the stored image that a viewer shows at `box`."""
    is_swapped, flips = exif_turn(orientation)
    order = list(range(len(box)))
    if is_swapped:
        order[plane[0]], order[plane[1]] = plane[1], plane[0]
    box = flipped(box, [plane[each] for each in flips], [stored_shape[axis] for axis in order])
    return tuple(box[axis] for axis in order)


def open_tiff(path: Path, options: ReadOptions) -> tuple[Image, Raster]:
    """Return the header-only image and the pixels of the file's largest image."""
    image = read_tiff(path, ReadRequest(options, pixels=False))
    with tifffile.TiffFile(path) as file:
        finest = only_series(path, file)
        metadata = read_metadata(path, file, finest)
        level = pyramid_level(finest, metadata.spacing_mm, options)
        series = finest.levels[level]
        check_pixels(path, series)
        axes = stored_axes(path, series, axes_for(series, metadata, options.axes), None)
        pixels = TiffPixels(path.absolute(), axes, level)
        chunk = (*[1] * (series.ndim - len(series.keyframe.chunks)), *series.keyframe.chunks)
        chunk_bytes = decoded_bytes(chunk, series.shape, series.dtype)
    shape = canonical_shape(image)
    corner = (*[slice(0, 1)] * (len(shape) - 2), *(slice(0, min(size, 256)) for size in shape[-2:]))
    pixels = replace(pixels, drops_alpha=pixels.read(corner)[1])
    sample = pixels[corner]
    names = image.channel_names
    image = image.with_array(placeholder(image.spatial_shape + sample.shape[len(shape) :], sample.dtype))
    image = replace(image, channel_names=names if len(names or ()) == image.channels else None)
    return image, Raster(pixels, shape, sample.dtype, chunk_bytes)
