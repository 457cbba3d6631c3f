"""Pictures that Pillow refuses: those beyond its pixel limit, and JPEGs of more than 8 bits.

Pillow's limit is below ours, and it can only be lifted for the whole process. So it is left alone:
imagecodecs decodes these pictures, and Pillow reads their metadata from a copy that claims one pixel.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL.Image

from unetkit.io import limits

_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_GREY_PALETTE = np.arange(256, dtype=np.uint8).repeat(3).tobytes()


@dataclass(frozen=True)
class PictureSize:
    """The size that a picture's header states."""

    format: str
    """Pillow's name for the format."""
    height: int
    width: int
    bits: int = 8
    offset: int = 0
    """Where the header states the size."""
    one_pixel: bytes = b""
    """The bytes that would state one pixel there."""

    @property
    def is_refused_by_pillow(self) -> bool:
        limit = PIL.Image.MAX_IMAGE_PIXELS
        is_large = limit is not None and self.height * self.width > limit
        return is_large or (self.format == "JPEG" and self.bits != 8)


def stated_size(path: Path) -> PictureSize:
    with path.open("rb") as file:
        start = file.read(29)
        if start.startswith(b"\x89PNG"):
            width, height, bits = struct.unpack_from(">IIB", start, 16)
            one_pixel = _png_chunk(b"IHDR", struct.pack(">II", 1, 1) + start[24:])
            return PictureSize("PNG", height, width, bits, 8, one_pixel)
        if start.startswith(b"\xff\xd8"):
            return _jpeg_size(path, file)
    if start.startswith(b"BM"):
        layout = "<HH" if start[14] == 12 else "<ii"  # The oldest header has 16-bit sizes.
        width, height = struct.unpack_from(layout, start, 18)
        return PictureSize("BMP", abs(height), width, 8, 18, struct.pack(layout, 1, 1))
    if start.startswith(b"GIF8"):
        width, height = struct.unpack_from("<HH", start, 6)
        return PictureSize("GIF", height, width)
    raise limits.damaged(path, "it is not a PNG, JPEG, BMP, GIF, PPM or TIFF picture")


def _jpeg_size(path: Path, file: BinaryIO) -> PictureSize:
    file.seek(2)
    previous = b""
    while byte := file.read(1):
        if previous == b"\xff" and 0xC0 <= byte[0] < 0xFF and not 0xD0 <= byte[0] <= 0xD9:
            (length,) = struct.unpack(">H", file.read(2))
            if byte[0] in _JPEG_FRAME_MARKERS:
                offset = file.tell()
                bits, height, width = struct.unpack(">BHH", file.read(5))
                return PictureSize("JPEG", height, width, bits, offset, struct.pack(">BHH", 8, 1, 1))
            file.seek(max(length - 2, 0), 1)
        previous = byte
    raise limits.damaged(path, "its JPEG header states no size")


def open_metadata(path: Path, size: PictureSize) -> PIL.Image.Image:
    """Return a picture of one pixel that has the file's mode, palette, text and EXIF data."""
    if size.format == "GIF":  # It is decoded to colours, and it has no metadata that we use.
        return PIL.Image.new("RGB", (1, 1))
    content = bytearray(path.read_bytes())
    content[size.offset : size.offset + len(size.one_pixel)] = size.one_pixel
    return PIL.Image.open(BytesIO(content), formats=[size.format])


def decode(path: Path, size: PictureSize, mode: str) -> np.ndarray:
    """Return the pixels. In the mode "P" they are palette indices."""
    import imagecodecs

    content = path.read_bytes()
    if size.format == "PNG":
        if mode != "P":
            return imagecodecs.png_decode(content)
        return imagecodecs.png_decode(b"".join(_with_grey_palette(content)))[..., 0].copy()
    if size.format == "BMP":
        values = imagecodecs.bmp_decode(content, asrgb=False if mode == "P" else None)
        return values[..., 0] if mode in ("1", "L") and values.ndim == 3 else values
    if size.format == "GIF":
        return imagecodecs.gif_decode(content, 0)
    if content.rfind(b"\xff\xd9") < content.find(b"\xff\xda", size.offset):  # libjpeg would fill in grey.
        raise limits.damaged(path, "its pixels end early")
    limits.check_complete(path, size.height * size.width, limits.DEFLATE_RATIO)
    values = imagecodecs.jpeg8_decode(content)
    if mode == "CMYK":  # JPEG stores the inks inverted.
        inks = PIL.Image.frombytes("CMYK", (size.width, size.height), (~values).tobytes())
        return np.array(inks.convert("RGB"))
    return values


def _with_grey_palette(content: bytes) -> Iterator[bytes]:
    """Yield the parts of a PNG in which each index has itself as its colour. imagecodecs gives no indices."""
    yield content[:8]
    start = 8
    while start < len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        if kind == b"IDAT":
            yield content[start:]
            return
        if kind == b"PLTE":
            yield _png_chunk(kind, _GREY_PALETTE[:length])
        elif kind == b"IHDR":
            yield content[start : start + length + 12]
        start += length + 12


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
