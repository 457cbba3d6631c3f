"""The shapes of ImageJ ROIs as rings."""

import math
import struct
from typing import NamedTuple

import numpy as np

from unetkit.io.annotations.outlines import ellipse, rectangle

HEADER = struct.Struct(">4shBx5H18xi4s4xhH2xhii")
POLYGON, RECTANGLE, OVAL, FREEHAND, TRACED = 0, 1, 2, 7, 8
_TEXT, _PICTURE = 1, 4
_SPLINE_FIT, _SUB_PIXEL = 1, 128
_MOVE, _LINE, _CLOSE = 0, 1, 4
_CURVE_POINTS = 32
_MOST_NEGATIVE = 5000
"""Coordinates have 16 bits, and ImageJ reads them as -5000 to 60535."""


class RoiHeader(NamedTuple):
    magic: bytes
    version: int
    kind: int
    top: int
    left: int
    bottom: int
    right: int
    corners: int
    composite_floats: int
    colour: bytes
    subtype: int
    options: int
    corner_diameter: int
    position: int
    second_header: int


def rings_of(header: RoiHeader, data: bytes) -> list[np.ndarray]:
    """Return the rings of a ROI, each as x, y, x, y... A line, a point or a text has none."""
    if header.composite_floats > 0:
        return _composite(np.frombuffer(data, ">f4", header.composite_floats, HEADER.size).tolist())
    is_sub_pixel = header.options & _SUB_PIXEL and header.version >= 222
    left, top, right, bottom = (
        (each + _MOST_NEGATIVE) % 2**16 - _MOST_NEGATIVE
        for each in (header.left, header.top, header.right, header.bottom)
    )
    if header.kind in (POLYGON, FREEHAND, TRACED):  # Tilted ellipses and rectangles store their polygon too.
        count = header.corners or struct.unpack_from(">i", data, 18)[0]
        if is_sub_pixel:
            points = np.frombuffer(data, ">f4", 2 * count, HEADER.size + 4 * count).reshape(2, count).T
        else:
            points = np.frombuffer(data, ">u2", 2 * count, HEADER.size).reshape(2, count).T + np.array(
                [left, top]
            )
        return [(_spline(points) if header.options & _SPLINE_FIT else points).ravel()]
    if header.kind not in (RECTANGLE, OVAL) or header.subtype in (_TEXT, _PICTURE):
        return []
    if is_sub_pixel and header.version >= 223:
        left, top, width, height = struct.unpack_from(">4f", data, 18)
        right, bottom = left + width, top + height
    if header.kind == OVAL:
        return [ellipse(left, top, right, bottom)]
    if header.corner_diameter <= 0:
        return [np.array(rectangle(left, top, right, bottom))]
    width, height = min(header.corner_diameter, right - left), min(header.corner_diameter, bottom - top)
    quarters = ellipse(left, top, left + width, top + height).reshape(4, -1, 2)
    quarters = np.concatenate([quarters, np.roll(quarters[:, :1], -1, axis=0)], axis=1)
    shifts = np.array([[1, 1], [0, 1], [0, 0], [1, 0]]) * (right - left - width, bottom - top - height)
    return [(quarters + shifts[:, None]).ravel()]


def segments_of(rings: list[np.ndarray]) -> np.ndarray:
    """Return rings as the numbers of a composite shape: a move, lines and a closing for each."""
    numbers = []
    for ring in rings:
        steps = np.column_stack([np.full(len(ring), _LINE), ring])
        steps[0, 0] = _MOVE
        numbers += [steps.ravel(), np.array([_CLOSE])]
    return np.concatenate(numbers).astype(">f4")


def _composite(numbers: list[float]) -> list[np.ndarray]:
    """Read a Java path. The code of a line or a curve is its degree, and so the number of its points."""
    rings: list[list[float]] = []
    at = 0
    while at < len(numbers):
        code = int(numbers[at])
        if not _MOVE <= code <= _CLOSE:
            raise ValueError("a composite ROI has an unknown kind of segment")
        end = at + 1 + (0 if code == _CLOSE else 2 * max(code, 1))
        if code == _MOVE:
            rings.append(numbers[at + 1 : end])
        elif code == _LINE:
            rings[-1] += numbers[at + 1 : end]
        elif code != _CLOSE:
            t = np.linspace(0, 1, _CURVE_POINTS + 1)[1:]
            weights = [math.comb(code, k) * t**k * (1 - t) ** (code - k) for k in range(code + 1)]
            controls = np.reshape(rings[-1][-2:] + numbers[at + 1 : end], (-1, 2))
            rings[-1] += (np.transpose(weights) @ controls).ravel().tolist()
        at = end
    return list(map(np.array, rings))


def _spline(knots: np.ndarray) -> np.ndarray:
    """Return the closed cubic spline through the knots, which ImageJ spaces by the root of their distance."""
    from scipy.interpolate import CubicSpline

    closed = np.concatenate([knots, knots[:1]]).astype(float)
    places = np.cumsum([0, *np.maximum(np.hypot(*np.diff(closed, axis=0).T) ** 0.5, 0.001)])
    return CubicSpline(places, closed, bc_type="periodic")(np.linspace(0, places[-1], 16 * len(knots)))
