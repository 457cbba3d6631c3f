"""PBM, PGM and PPM, binary and plain. Pillow would stretch their numbers to 255, or cut them to 8 bits."""

import math
import re
from pathlib import Path

import numpy as np

from unetkit.geometry.image import placeholder
from unetkit.io import limits
from unetkit.io.names import first_bytes

_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|%s)++(\d+)" % _COMMENT
_MOST_HEADER_BYTES = 2**16


def read_pnm(path: Path, pixels: bool) -> np.ndarray:
    """Return the stored numbers as (y, x, channels). A PBM gives 0 for black and 255 for white."""
    start = first_bytes(path, _MOST_HEADER_BYTES)
    is_plain, is_bitmap, is_colour = start[1] in b"123", start[1] in b"14", start[1] in b"36"
    header = re.match(rb"P\d%s(?:%s)?\s" % (_NUMBER * (2 if is_bitmap else 3), _COMMENT), start)
    if header is None:
        raise limits.damaged(path, "it has no PNM header")
    width, height, maximum = (*map(int, header.groups()), 1)[:3]
    limits.check_size(path, (height, width))
    shape, dtype = (height, width, 3 if is_colour else 1), np.dtype(">u2" if maximum > 255 else "u1")
    if not pixels:
        return placeholder(shape, dtype)
    if is_plain:
        values = _plain_values(path, header.end(), math.prod(shape), maximum, is_bitmap).astype(dtype)
    else:
        count = height * -(-width // 8) if is_bitmap else math.prod(shape)
        limits.check_complete(path, header.end() + count * dtype.itemsize)
        values = np.fromfile(path, dtype, count, offset=header.end())
        if is_bitmap:
            values = np.unpackbits(values.reshape(height, -1), axis=1, count=width)
    return ((values == 0) * np.uint8(255) if is_bitmap else values).reshape(shape)


def _plain_values(path: Path, offset: int, count: int, maximum: int, is_bitmap: bool) -> np.ndarray:
    text = re.sub(_COMMENT, b"", path.read_bytes()[offset:])
    values: np.ndarray
    if is_bitmap:  # Its digits need no spaces between them.
        values = np.frombuffer(text.translate(None, b" \t\r\n\v\f"), np.uint8)[:count] - ord("0")
    else:
        values = np.fromstring(text, np.uint32, sep=" ")[:count]
    if len(values) < count or values.max() > maximum:
        raise limits.damaged(path, f"it does not hold {count:,} numbers from 0 to {maximum}")
    return values
