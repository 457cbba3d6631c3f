"""Small pictures of a case with its masks laid over it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import PIL.ImageOps

from unetkit import atomic
from unetkit.geometry.image import Image
from unetkit.labels.scheme import Annotation
from unetkit.report import palette
from unetkit.report.planes import ShownSlice, planes_of, to_rgb
from unetkit.report.wording import shortened

OPACITY = 0.7


@dataclass(frozen=True)
class Preview:
    """A picture and its overlay. They are separate files of one size, so that a page can fade the overlay."""

    name: str
    picture: bytes
    """The image as a JPEG file."""
    overlay: bytes
    """The masks as a PNG file with transparency."""
    size: tuple[int, int]
    """The width and the height in pixels."""
    planes: str
    """The names of the slices that are shown of a volume. It is empty for a picture."""
    legend: tuple[tuple[str, str], ...]
    """Each entry of the colour key, as its meaning and its colour."""


def preview(
    name: str,
    image: Image | None,
    predicted: Annotation | None,
    truth: Annotation | None,
    grid: Image | None = None,
) -> Preview:
    """Draw a case with its masks.

    With both annotations, the overlay shows true positives, false negatives and false positives. With one, it
    shows that annotation's classes or objects. The annotations lie on the grid of `image`, or on `grid` if
    there is no image. For example, `preview("case_1", image, None, truth)` draws the true classes.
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
    compared = predicted is not None and truth is not None
    # On a red retina or a pink stain, false alarms would not show.
    backdrop = PIL.Image.fromarray(picture).convert("L" if compared else "RGB")
    overlay = PIL.Image.fromarray(codes)
    overlay.putpalette(palette.RGBA, "RGBA")
    return Preview(
        name=name,
        picture=_encoded(backdrop, "JPEG", quality=85),
        overlay=_encoded(overlay, "PNG", compress_level=3),
        size=overlay.size,
        planes=" · ".join(plane.label for plane in planes),
        legend=palette.legend(codes, compared),
    )


def write_contact_sheet(
    path: Path,
    previews: Sequence[Preview],
    captions: Sequence[str] | None = None,
    cell_px: int = 360,
    class_names: Sequence[str] = (),
) -> None:
    """Write all previews into one PNG file, with a colour key that also lists `class_names`.

    Each preview stands above its caption, which is its name by default.
    """
    volumes, em = any(each.planes for each in previews), cell_px // 25
    width = max(each.size[0] for each in previews) + em if volumes else cell_px
    columns = 1 + (len(previews) > 3) if volumes else max(1, min(len(previews), 4))
    box = (width - em, cell_px - em)
    tiles = [
        _flattened(each) if volumes else PIL.ImageOps.contain(_flattened(each), box) for each in previews
    ]
    height = max((tile.height for tile in tiles), default=0) + 2 * em
    rows = -(-len(tiles) // columns)
    font = PIL.ImageFont.load_default(em)
    entries = [*palette.class_legend(class_names), *(entry for each in previews for entry in each.legend)]
    key: list[tuple[str, str, int, int]] = []
    left, top = em // 2, rows * height + em // 2
    for meaning, colour in dict.fromkeys(entries):
        text = _drawable(meaning)
        length = round(2.5 * em + font.getlength(text))
        if key and left + length > columns * width:
            left, top = em // 2, top + 3 * em // 2
        key.append((text, colour, left, top))
        left += length
    sheet = PIL.Image.new("RGB", (columns * width, top + 3 * em // 2), "white")
    draw = PIL.ImageDraw.Draw(sheet)
    for index, caption in enumerate(captions or [each.name for each in previews]):
        centre, top = index % columns * width + width // 2, index // columns * height + em // 2
        sheet.paste(tiles[index], (centre - tiles[index].width // 2, top))
        text = _drawable(caption)
        draw.text((centre, top + tiles[index].height + em // 4), text, "black", font, anchor="mt")
    for meaning, colour, left, top in key:
        draw.rectangle((left, top, left + em, top + em), colour, "black")
        draw.text((left + 1.4 * em, top + em / 2), meaning, "black", font, anchor="lm")
    atomic.write_bytes(path, _encoded(sheet, "PNG", compress_level=3))


def _drawable(text: str) -> str:
    """Return the text on one short line, without the characters that a file name may hold but no font."""
    return shortened("".join(letter if letter.isprintable() else "?" for letter in text), 40)


def _cut(plane: ShownSlice, annotation: Annotation | None) -> Annotation | None:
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
