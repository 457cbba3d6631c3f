"""PNG, JPEG, BMP, GIF and PPM, turned as a viewer shows them."""

from pathlib import Path

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import PngInfo

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Header, Image, known_spacing, placeholder
from unetkit.geometry.orientation import ORIENTATION_TAG, as_viewed, to_canonical
from unetkit.io import limits, statement
from unetkit.io.formats.pictures import large
from unetkit.io.formats.pictures.large import PictureSize
from unetkit.io.formats.pictures.pnm import read_pnm
from unetkit.io.names import first_bytes
from unetkit.io.options import ReadRequest

_SPACING_KEY = "unetkit spacing yx mm"  # PNG's own resolution chunk mostly holds a print size.


def read_picture(path: Path, request: ReadRequest) -> Image:
    header = Header(path=path, mask_suffix=".png", reading_copies=5)
    if first_bytes(path, 2) in (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"):
        return Image(read_pnm(path, request.pixels), "yxc", source=header)
    size = large.stated_size(path)
    limits.check_size(path, (size.height, size.width))
    with _open(path, size) as picture:
        # The further frames of a camera's JPEG are previews or depth maps.
        if size.format != "JPEG" and getattr(picture, "is_animated", False):
            raise limits.unsupported(
                path, "is an animation", "Save one frame, or all of them as a TIFF stack."
            )
        palette = _palette(picture) if picture.mode == "P" else None
        if request.pixels:
            array = _values(path, picture, size)
            array = array if palette is None or request.as_mask else palette[array]
        else:
            channels = 1 if picture.mode[0] in "1LIF" else 3
            array = placeholder((size.height, size.width, channels), "u2" if size.bits > 8 else "u1")
        # PNG's own `getexif` would decode the pixels a second time.
        orientation = PIL.Image.Image.getexif(picture).get(ORIENTATION_TAG, 1)
        spacing, text = picture.info.get(_SPACING_KEY), picture.info.get(statement.KEY)
    array = as_viewed(_without_alpha(array, request.as_mask), orientation)
    image = Image(
        array,
        "yxc"[: array.ndim],
        spacing=known_spacing(spacing.split()) if spacing else None,
        source=header,
        palette=palette if request.as_mask else None,
    )
    return statement.apply(image, text, request)


def _open(path: Path, size: PictureSize) -> PIL.Image.Image:
    if size.is_refused_by_pillow:
        return large.open_metadata(path, size)
    return PIL.Image.open(path, formats=[size.format])


def _values(path: Path, picture: PIL.Image.Image, size: PictureSize) -> np.ndarray:
    """Return the pixels, or the indices of a picture that has a palette."""
    if size.format == "PNG":
        limits.check_complete(path, size.width * size.height * size.bits // 8, limits.DEFLATE_RATIO)
    if size.is_refused_by_pillow or size.bits > 8:  # Pillow cuts 16-bit colour to 8 bits.
        return large.decode(path, size, picture.mode)
    plain_mode = {"1": "L", "CMYK": "RGB"}.get(picture.mode)
    return np.array(picture.convert(plain_mode) if plain_mode else picture)


def _palette(picture: PIL.Image.Image) -> np.ndarray:
    """Return 256 colours, so that an index beyond the file's own palette is black, as in viewers."""
    assert picture.palette is not None
    # `getpalette` decodes the pixels, so it is asked of a small picture that has the same palette.
    holder = PIL.Image.new("P", (1, 1))
    holder.putpalette(picture.palette)
    colours = np.array(holder.getpalette("RGB"), dtype=np.uint8).reshape(-1, 3)
    return np.pad(colours, ((0, 256 - len(colours)), (0, 0)))


def _without_alpha(array: np.ndarray, as_mask: bool) -> np.ndarray:
    if array.ndim == 2:
        return array
    if array.shape[2] in (2, 4):
        array, alpha = array[..., :-1], array[..., -1]
        if as_mask and alpha.min() != alpha.max() and (array == array[0, 0]).all():
            return alpha  # With one ink on a transparent layer, only the alpha holds the drawing.
    return array[..., 0] if array.shape[2] == 1 else array


def write_png(path: Path, image: Image) -> None:
    """Write a picture of 8- or 16-bit grey, or of 8-bit RGB."""
    array = to_canonical(image.array, image)
    if image.channels == 3 and array.dtype != np.uint8 and array.max() > 255:
        finding = "A PNG mask cannot hold three channels of more than 8 bits."
        raise UnetkitError(Finding("format_cannot_hold", finding, f"Use {option('format', 'tiff')}."))
    dtype = np.uint8 if image.channels == 3 or array.dtype == np.uint8 else np.uint16
    text = PngInfo()
    if image.spacing:
        text.add_text(_SPACING_KEY, " ".join(str(image.spacing[image.axes.index(axis)]) for axis in "yx"))
    if stated := statement.encode(image):
        text.add_text(statement.KEY, stated)
    picture = PIL.Image.fromarray(np.ascontiguousarray(array, dtype))
    if image.palette is not None and picture.mode == "L":
        picture.putpalette(image.palette[:256].tobytes())
    picture.save(path, "PNG", compress_level=1, pnginfo=text)
