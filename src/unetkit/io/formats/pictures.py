"""PNG, JPEG, BMP, GIF and PPM, turned as a viewer shows them."""

from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL import BmpImagePlugin, GifImagePlugin, JpegImagePlugin, PngImagePlugin, PpmImagePlugin
from PIL.ImageFile import ImageFile

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Header, Image, known_spacing, placeholder
from unetkit.geometry.orientation import to_canonical
from unetkit.io import limits
from unetkit.io.names import first_bytes

# Chosen by content, as many a ".png" is a JPEG. `PIL.Image.open` would apply Pillow's own pixel limit,
# which is below ours and can only be lifted for the whole process.
_OPENERS: dict[bytes, type[ImageFile]] = {
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"GIF8": GifImagePlugin.GifImageFile,
    b"P": PpmImagePlugin.PpmImageFile,
}
_SPACING_KEY = "unetkit spacing yx mm"  # a resolution tag will not do: most are print sizes
ORIENTATION_TAG = 274


def read_picture(path: Path, as_mask: bool, pixels: bool = True) -> Image:
    start = first_bytes(path, 26)
    opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
    if opener is None:
        raise limits.damaged(path, "it is not a PNG, JPEG, BMP, GIF, PPM or TIFF picture")
    with opener(path) as picture:
        limits.check_size(path, (picture.height, picture.width))
        if getattr(picture, "is_animated", False):
            raise UnetkitError(f"{path} is an animation. Save one frame, or all of them as a TIFF stack.")
        palette = _palette(picture) if as_mask and picture.mode == "P" else None
        if not pixels:
            is_deep = (
                picture.mode[0] in "IF"
                or picture.format == "PPM"
                or (picture.format, start[24:25]) == ("PNG", b"\x10")
            )
            is_grey = picture.mode[0] in "1LIF"
            array = placeholder(
                (picture.height, picture.width, 1 if is_grey else 3), "u2" if is_deep else "u1"
            )
        elif picture.format == "PNG":
            array = _png_values(path, picture, bits=start[24], keep_indices=as_mask)
        elif picture.format == "PPM" and picture.tile[0].codec_name == "ppm":
            array = _ppm_values(path, picture)
        else:
            array = _values(picture, keep_indices=as_mask)
        # PNG's own `getexif` would decode the pixels a second time.
        orientation = PIL.Image.Image.getexif(picture).get(ORIENTATION_TAG, 1)
        spacing = picture.info.get(_SPACING_KEY)
    array = as_viewed(_without_alpha(array, as_mask), orientation)
    return Image(
        array,
        "yxc"[: array.ndim],
        spacing=known_spacing(spacing.split()) if spacing else None,
        source=Header(path=path, mask_suffix=".png", reading_copies=5),
        palette=palette,
    )


def _values(picture: ImageFile, keep_indices: bool) -> np.ndarray:
    if picture.mode == "1":
        return np.array(picture.convert("L"))
    if picture.mode == "P" and not keep_indices:
        return _palette(picture)[np.asarray(picture)]
    if picture.mode == "CMYK":
        return np.array(picture.convert("RGB"))
    return np.array(picture, dtype=np.uint16 if picture.mode == "I" else None)


def _png_values(path: Path, picture: ImageFile, bits: int, keep_indices: bool) -> np.ndarray:
    limits.check_complete(path, picture.width * picture.height * bits // 8, limits.DEFLATE_RATIO)
    if bits < 16:
        return _values(picture, keep_indices)
    import imagecodecs  # Pillow cuts 16-bit colour to 8 bits

    return imagecodecs.png_decode(path.read_bytes())


def _ppm_values(path: Path, picture: ImageFile) -> np.ndarray:
    """The stored numbers of a PPM whose maximum is not 255. Pillow would stretch or cut them."""
    tile: Any = picture.tile[0]
    dtype = np.dtype(">u2" if tile.args[-1] > 255 else "u1")
    shape = (picture.height, picture.width, len(picture.getbands()))
    count = shape[0] * shape[1] * shape[2]
    limits.check_complete(path, tile.offset + count * dtype.itemsize)
    return np.fromfile(path, dtype, count, offset=tile.offset).reshape(shape)


def _palette(picture: ImageFile) -> np.ndarray:
    """256 colours, so that an index beyond the file's own palette is black, as in viewers."""
    colours = np.array(picture.getpalette("RGB"), dtype=np.uint8).reshape(-1, 3)
    return np.pad(colours, ((0, 256 - len(colours)), (0, 0)))


def _without_alpha(array: np.ndarray, as_mask: bool) -> np.ndarray:
    if array.ndim == 2:
        return array
    if array.shape[2] in (2, 4):
        array, alpha = array[..., :-1], array[..., -1]
        if as_mask and alpha.min() != alpha.max() and (array == array[0, 0]).all():
            return alpha  # one ink on a transparent layer: only the alpha holds the drawing
    return array[..., 0] if array.shape[2] == 1 else array


def as_viewed(array_yx: np.ndarray, orientation: int) -> np.ndarray:
    """Apply the Orientation tag that EXIF and TIFF share."""
    if orientation in (5, 6, 7, 8):
        array_yx = array_yx.swapaxes(0, 1)
    flipped = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    is_placeholder = not any(array_yx.strides)
    return array_yx if is_placeholder else np.ascontiguousarray(np.flip(array_yx, flipped))


def write_png(path: Path, image: Image) -> None:
    """`image` is a picture of 8- or 16-bit grey, or 8-bit RGB."""
    text = PngImagePlugin.PngInfo()
    if image.spacing:
        text.add_text(_SPACING_KEY, " ".join(str(image.spacing[image.axes.index(axis)]) for axis in "yx"))
    picture = PIL.Image.fromarray(np.ascontiguousarray(to_canonical(image.array, image)))
    if image.palette is not None and picture.mode == "L":
        picture.putpalette(image.palette[:256].tobytes())
    picture.save(path, "PNG", compress_level=1, pnginfo=text)
