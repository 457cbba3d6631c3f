"""LabelMe. Its own masks cut coordinates down to whole pixels, and include the pixels under the line."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.outlines import OutlineBuilder, Outlines, ellipse, rectangle
from unetkit.io.annotations.runs import Runs, counting, runs_of, union

_POLYGONS = ("polygon", "oriented_rectangle", "rotation")
_INSET = 0.1
"""Pillow, which draws LabelMe's masks, keeps a circle about this far inside its box."""


def read_labelme(path: Path, like: Image | None) -> Outlines:
    """Read polygons, rectangles, circles and masks. Shapes with one label and one group are one object."""
    content, builder = json.loads(path.read_bytes()), OutlineBuilder(path)
    objects: dict[tuple[str, Any], int] = {}
    borders: dict[int, np.ndarray] = {}
    for place, shape in enumerate(content["shapes"]):
        kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float).reshape(-1, 2)
        if len(points) < 2 + (kind in _POLYGONS) or kind not in (*_POLYGONS, "rectangle", "circle", "mask"):
            builder.without_area[kind] += 1
            continue
        key = (str(shape["label"]), (place,) if shape.get("group_id") is None else shape["group_id"])
        if key not in objects:
            objects[key] = builder.add_object(key[0])
        if kind == "mask":
            _add_bitmap(builder, builder.add_part(objects[key]), shape["mask"], points.min(axis=0))
        elif kind == "circle":
            radius = np.hypot(*(points[1] - points[0]))
            corners = *np.floor(points[0] - radius) + _INSET, *np.floor(points[0] + radius) + 1 - _INSET
            builder.add_part(objects[key], [ellipse(*corners)])
        elif kind == "rectangle":
            corners = *np.floor(points.min(axis=0)), *np.floor(points.max(axis=0)) + 1
            builder.add_part(objects[key], [np.array(rectangle(*corners))])
        else:
            centres = np.floor(points) + 0.5
            builder.add_part(objects[key], [centres.ravel()])
            borders[builder.add_part(objects[key])] = centres
    if borders:
        builder.add_runs(_under_lines(path, borders))
    size = content.get("imageHeight"), content.get("imageWidth")
    return builder.finished(size_yx=tuple(map(int, size)) if all(size) else None)


def _under_lines(path: Path, rings: dict[int, np.ndarray]) -> Runs:
    """Return the pixel in which each edge of these parts crosses each row, and those of level edges."""
    sizes = np.array([len(ring) for ring in rings.values()])
    firsts, following = np.concatenate(list(rings.values())), np.arange(1, sizes.sum() + 1)
    following[np.cumsum(sizes) - 1] -= sizes
    moves = firsts[following] - firsts
    steps = np.abs(np.where(moves[:, 1] == 0, moves[:, 0], moves[:, 1]))
    limits.check_outline_length(path, int(steps.sum()))
    steps = steps.astype(np.int64)
    fractions = counting(steps) / np.repeat(steps, steps)
    x, y = (
        np.floor(np.repeat(firsts, steps, 0) + np.repeat(moves, steps, 0) * fractions[:, None]).astype(int).T
    )
    parts = np.repeat(np.repeat(list(rings), sizes), steps)
    return union(Runs(parts, y, x, x + 1).take((x >= 0) & (y >= 0)))


def _add_bitmap(builder: OutlineBuilder, part: int, encoded: str, corner: np.ndarray) -> None:
    import PIL.Image

    with PIL.Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as picture:
        runs = runs_of(np.asarray(picture.convert("L")) > 0)
    x, y = map(int, corner)
    builder.add_runs(Runs(runs.owners * part, runs.rows + y, runs.starts + x, runs.stops + x))
