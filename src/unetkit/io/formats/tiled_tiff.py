"""Reading a TIFF box by box, which only decodes the tiles or strips that a box meets."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tifffile

from unetkit.errors import UnetkitError, needing_extra
from unetkit.geometry.boxes import Box
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.orientation import canonical_shape
from unetkit.geometry.raster import Raster, decoded_bytes
from unetkit.io import limits
from unetkit.io.formats.pictures import ORIENTATION_TAG
from unetkit.io.formats.tiff import as_shown, check_pixels, has_alpha, only_series, read_tiff, stored_axes

with needing_extra("Reading a TIFF in parts", "scale"):
    import zarr

from unetkit.io.formats.ome_zarr import read_box


@dataclass(frozen=True)
class TiffPixels:
    path: Path
    letters: str  # of the stored axes, with "-" for those of length 1 that are left out
    drops_alpha: bool = False

    def __getitem__(self, box: Box) -> np.ndarray:
        values, is_alpha = self.read(box)
        if self.drops_alpha and not is_alpha:
            raise UnetkitError(
                f"The last channel of {self.path} is opaque only in places, so it may be alpha or data. "
                "Save the image without alpha."
            )
        values = values[..., :-1] if self.drops_alpha else values
        return values[..., 0] if values.shape[len(box) :] == (1,) else values

    def read(self, box: Box) -> tuple[np.ndarray, bool]:
        """The values as a viewer shows them, and whether their last channel looks like alpha."""
        with limits.decoding(self.path), tifffile.TiffFile(self.path) as file:
            series = only_series(self.path, file)
            with series.aszarr(level=0) as store:
                stored = read_box(zarr.open_array(store, mode="r"), self.letters, box)
            image = Image(stored, "zyx"[-len(box) :] + "c" * ("c" in self.letters))
            shown = as_shown(self.path, file, series.keyframe, image, as_mask=False)[0]
            return shown, has_alpha(file, series.keyframe, image)


def open_tiff(path: Path, axes: str | None) -> tuple[Image, Raster]:
    """The outline and the pixels of its largest image."""
    image = read_tiff(path, axes, as_mask=False, like=None, pixels=False)
    with tifffile.TiffFile(path) as file:
        series = only_series(path, file)
        check_pixels(path, series)
        if series.keyframe.tags.valueof(ORIENTATION_TAG, 1) != 1:
            raise UnetkitError(
                f"{path} has an Orientation tag, so it cannot be read in parts. Use --format tiff."
            )
        pixels = TiffPixels(path.absolute(), stored_axes(path, series, axes, None))
        chunk = (*[1] * (series.ndim - len(series.keyframe.chunks)), *series.keyframe.chunks)
        chunk_bytes = decoded_bytes(chunk, series.shape, series.dtype)
    shape = canonical_shape(image)
    corner = (*[slice(0, 1)] * (len(shape) - 2), *(slice(0, min(size, 256)) for size in shape[-2:]))
    pixels = replace(pixels, drops_alpha=pixels.read(corner)[1])
    sample = pixels[corner]
    image = image.with_array(placeholder(image.spatial_shape + sample.shape[len(shape) :], sample.dtype))
    return image, Raster(pixels, shape, sample.dtype, chunk_bytes)
