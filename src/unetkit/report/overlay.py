"""Small pictures of a case with its masks laid over it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from unetkit import atomic
from unetkit.data.labels import Annotation
from unetkit.io import Image
from unetkit.report import palette
from unetkit.report.planes import Plane, planes_of, to_rgb

OPACITY = 0.6
CELL_PX = 360
CAPTION_PX = 24


@dataclass(frozen=True)
class Preview:
    """Two encoded layers of one size, kept apart so that a page can fade the overlay."""

    name: str
    picture: bytes
    """JPEG."""
    overlay: bytes
    """PNG with transparency."""
    size: tuple[int, int]
    """Width and height."""
    planes: str
    """Which slices of a volume are shown; empty for a picture."""
    legend: tuple[tuple[str, str], ...]
    """Meaning and colour."""


def preview(
    name: str,
    image: Image | None,
    predicted: Annotation | None,
    truth: Annotation | None,
    grid: Image | None = None,
) -> Preview:
    """Show hits, misses and false alarms; given one annotation only, its classes or objects.

    The annotations lie on the grid of `image` or, without one, of `grid`.
    """
    grid = grid if image is None else image
    if grid is None:
        raise ValueError("A preview needs an image or a grid.")
    planes = planes_of(grid, [each for each in (predicted, truth) if each is not None])
    codes = _side_by_side(
        [palette.codes(_cut(plane, predicted), _cut(plane, truth), plane.shape) for plane in planes]
    )
    if image is None:
        picture = np.zeros((*codes.shape, 3), np.uint8)
    else:
        picture = _side_by_side(to_rgb([plane.cut(image.array) for plane in planes], image))
    overlay = PIL.Image.fromarray(codes)
    overlay.putpalette(palette.RGBA, "RGBA")
    return Preview(
        name=name,
        picture=_encoded(PIL.Image.fromarray(picture), "JPEG", quality=85),
        overlay=_encoded(overlay, "PNG", compress_level=3),
        size=overlay.size,
        planes=" · ".join(plane.label for plane in planes),
        legend=palette.legend(codes, compared=predicted is not None and truth is not None),
    )


def write_overlay(path: Path, preview: Preview) -> None:
    atomic.write_bytes(path, _encoded(_flattened(preview), "PNG", compress_level=1))


def write_contact_sheet(
    path: Path, previews: Sequence[Preview], captions: Sequence[str] | None = None
) -> None:
    """One PNG of all the previews, each above its caption (by default its name), and the colour key."""
    width = CELL_PX * (3 if any(each.planes for each in previews) else 1)
    columns = max(1, min(len(previews), 2 if width > CELL_PX else 4))
    tiles = [_flattened(each) for each in previews]
    for tile in tiles:
        tile.thumbnail((width - 8, CELL_PX - 8))
    height = max((tile.height for tile in tiles), default=0) + 8 + CAPTION_PX
    legend = dict(entry for each in previews for entry in each.legend)
    rows = -(-len(tiles) // columns)
    sheet = PIL.Image.new("RGB", (columns * width, rows * height + CAPTION_PX + 4), "white")
    draw, font = PIL.ImageDraw.Draw(sheet), PIL.ImageFont.load_default(14)
    for index, (tile, caption) in enumerate(
        zip(tiles, captions or [each.name for each in previews], strict=True)
    ):
        centre, top = index % columns * width + width // 2, index // columns * height + 4
        sheet.paste(tile, (centre - tile.width // 2, top))
        limit = width // 9
        text = caption if len(caption) <= limit else f"{caption[: limit - 14]}...{caption[-11:]}"
        draw.text((centre, top + tile.height + 3), text, "black", font, anchor="mt")
    left, top = 8, rows * height + 4
    for meaning, colour in legend.items():
        draw.rectangle((left, top, left + 14, top + 14), colour, "black")
        draw.text((left + 20, top - 1), meaning, "black", font)
        left += 36 + round(font.getlength(meaning))
    atomic.write_bytes(path, _encoded(sheet, "PNG", compress_level=3))


def _cut(plane: Plane, annotation: Annotation | None) -> Annotation | None:
    if annotation is None:
        return None
    instances = annotation.instances
    return Annotation(plane.cut(annotation.classes), None if instances is None else plane.cut(instances))


def _side_by_side(panels: Sequence[np.ndarray]) -> np.ndarray:
    height, padded = max(len(panel) for panel in panels), []
    for index, panel in enumerate(panels):
        spare = height - len(panel)
        margins = [(spare // 2, spare - spare // 2), (6 if index else 0, 0), (0, 0)]
        padded.append(np.pad(panel, margins[: panel.ndim]))
    return np.concatenate(padded, axis=1)


def _flattened(preview: Preview) -> PIL.Image.Image:
    picture = PIL.Image.open(io.BytesIO(preview.picture)).convert("RGB")
    overlay = PIL.Image.open(io.BytesIO(preview.overlay)).convert("RGBA")
    picture.paste(overlay, mask=overlay.getchannel("A").point(lambda alpha: round(alpha * OPACITY)))
    return picture


def _encoded(picture: PIL.Image.Image, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()
