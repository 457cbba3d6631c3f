"""Run lengths in a CSV file, as in Kaggle's competitions: pairs of a first pixel, from 1, and a length."""

import csv
import io
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unetkit import notes
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.collection import ImageIndex, parsed_once
from unetkit.io.annotations.fit import image_needed, other_image
from unetkit.io.annotations.formats.run_direction import Direction, find_direction
from unetkit.io.annotations.outlines import OutlineBuilder, Outlines, runs_in_lines
from unetkit.io.annotations.traced_mask import full_size_yx
from unetkit.io.names import first_bytes

_RUN_TITLE = re.compile(
    r"(encodedpixels|rle|rlemask|maskrle|runlengths?|segmentation|encoding|annotation|mask)(rows|columns)?"
)
_IMAGE_TITLES = (
    "imageidclassid",
    "imagelabel",
    "imageid",
    "id",
    "image",
    "img",
    "imagename",
    "filename",
    "name",
)
_CLASS_TITLES = ("class", "classid", "classname", "category", "categoryid", "label", "celltype")
_EMPTY_CELLS = ("", "-1", "na", "n/a", "#n/a", "nan", "none", "null", "-")
_SOME_RUNS = re.compile(r"(^|[,;\t|])[\"' \[]*\d+ +\d+( +\d+ +\d+|[\"' \]]*([,;\t|\r]|$))", re.MULTILINE)
_HEADER_ROWS, _SNIFFED_BYTES = 20, 2**20


class _Row(NamedTuple):
    line: int
    name: str
    runs: str


@dataclass
class _Table:
    path: Path
    title: str
    """The title of the column of run lengths."""
    rows: dict[str, list[_Row]] = field(default_factory=lambda: defaultdict(list))
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    are_relative: bool = False
    """Whether each run starts from the end of the run before, as in the SIIM pneumothorax data."""
    are_columns: bool | None = None
    """The direction, if the title states it."""
    direction: Direction | None = None
    deciding: threading.Lock = field(default_factory=threading.Lock)
    index: ImageIndex = field(init=False)

    def runs(self, image: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the first pixels, from 0, and the lengths in each row of an image."""
        found = []
        for row in self.rows[image]:
            numbers = _numbers(self.path, row)
            firsts, lengths = numbers[::2] - 1, numbers[1::2]
            if self.are_relative:
                firsts = np.cumsum(numbers)[::2]
            if firsts[0] < 0 or (firsts[1:] < (firsts + lengths)[:-1]).any():
                raise _bad_row(
                    self.path, row.line, "the runs overlap, are out of order or start before pixel 1"
                )
            found.append((firsts, lengths))
        return found


def is_run_length_table(path: Path) -> bool:
    """Return whether a CSV file holds run lengths. The example of a submission holds no true labels."""
    text = first_bytes(path, _SNIFFED_BYTES).replace(b"\0", b"").decode("latin-1")
    return "submission" not in path.name.lower() and bool(_header(text) and _SOME_RUNS.search(text))


def index_table(path: Path) -> ImageIndex:
    """Return the images that the table lists."""
    return parsed_once(_parse, path).index


def read_table(path: Path, like: Image | None) -> Outlines:
    """Read the rows of the image `like`, which is found in the table by its name. Each row is an object."""
    table = parsed_once(_parse, path)
    image = table.index.entry_of(like)
    if like is None:
        raise image_needed(path)
    if like.spatial_dims == 3:  # before its pixels are taken as evidence
        raise other_image(path, like, "it describes a picture, but the image is a volume")
    builder, (height, width), runs = OutlineBuilder(path), full_size_yx(like), table.runs(image)
    if runs:
        parts = [builder.add_part(builder.add_object(row.name)) for row in table.rows[image]]
        firsts, lengths = map(np.concatenate, zip(*runs, strict=True))
        if (last := int((firsts + lengths).max())) > height * width:
            raise other_image(
                path, like, f"its runs reach pixel {last:,}, but the image has {height * width:,}"
            )
        are_columns = _are_columns(table, like, image) if table.are_columns is None else table.are_columns
        owners = np.repeat(parts, [len(each) for each, _ in runs])
        limits.check_outline_length(path, int(lengths.sum()) // min(height, width))
        line = height if are_columns else width
        builder.add_runs(runs_in_lines(owners, firsts, lengths, line), are_columns)
    return builder.finished(size_yx=table.sizes.get(image))


def _are_columns(table: _Table, like: Image, image: str) -> bool:
    """Decide once for the whole table, and tell every job that reads it."""
    with table.deciding:
        if table.direction is None:
            table.direction = find_direction(table.index, table.runs, like, image, table.title)
        direction = table.direction
        if direction.are_columns is None and direction.depends_on_case:
            table.direction = None
    if direction.are_columns is None:
        raise UnetkitError(direction.finding)
    notes.tell(direction.finding)
    return direction.are_columns


def _parse(path: Path) -> _Table:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise limits.unsupported(path, "is not UTF-8 text", "Save it as 'CSV UTF-8'.") from error
    if not (found := _header(text)):
        raise limits.unsupported(path, "has no readable header", "Save it as 'CSV UTF-8'.")
    delimiter, header = found
    titles = list(map(_title, header))
    runs_at, stated = next(
        (at, match[2]) for at, each in enumerate(titles) if (match := _RUN_TITLE.fullmatch(each))
    )
    image_at = next(titles.index(each) for each in _IMAGE_TITLES if each in titles)
    class_at = next((titles.index(each) for each in _CLASS_TITLES if each in titles), None)
    size_at = [
        at for side in ("height", "width") for at, each in enumerate(titles) if each in (side, f"img{side}")
    ]
    table = _Table(path, header[runs_at], are_columns=stated == "columns" if stated else None)
    rows = _rows(text, delimiter)
    next(row for row in rows if row[1] == header)
    for line, cells in rows:
        if cells == header or cells[0].startswith("#"):
            continue
        if any(cells[len(header) :]):
            raise _bad_row(path, line, "it has more cells than the header")
        cells += [""] * (len(header) - len(cells))
        image, name = cells[image_at], "" if class_at is None else cells[class_at]
        if titles[image_at] in _IMAGE_TITLES[:2]:  # such as "a.jpg_3"
            image, _, name = image.rpartition("_")
        is_empty = cells[runs_at].casefold() in _EMPTY_CELLS
        if not image and not is_empty:
            raise _bad_row(path, line, "it names no image")
        if image:
            name = f"class {name}" if name.isdecimal() else " ".join(name.split())
            table.rows[image] += [] if is_empty else [_Row(line, name, cells[runs_at])]
        if len(size_at) == 2 and all(cells[at].isdecimal() for at in size_at):
            table.sizes[image] = tuple(int(cells[at]) for at in size_at)
    samples = (row.runs.split()[:200:2] for own in table.rows.values() for row in own)
    firsts = [
        list(map(int, each)) for each in islice(samples, 100) if len(each) > 3 and "".join(each).isdecimal()
    ]
    table.are_relative = 2 * sum(max(each[1:]) < each[0] for each in firsts) > len(firsts)
    table.index = ImageIndex(path, table.rows)
    return table


def _header(text: str) -> tuple[str, list[str]] | None:
    """Return the delimiter and the cells of the first line that names an image column and a run column."""
    for line in text[: 2**14].splitlines()[:_HEADER_ROWS]:
        for delimiter in ",;\t|":
            for _, cells in _rows(line, delimiter):
                titles = list(map(_title, cells))
                if any(map(_RUN_TITLE.fullmatch, titles)) and set(titles) & set(_IMAGE_TITLES):
                    return delimiter, cells
    return None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield reader.line_num, stripped


def _title(cell: str) -> str:
    return re.sub("[^a-z]", "", cell.lower())


def _numbers(path: Path, row: _Row) -> np.ndarray:
    words = row.runs.strip("[]").replace(",", " ").split()
    if not "".join(words).isdecimal() or len(words) % 2 or max(map(len, words)) > 15:
        raise _bad_row(path, row.line, "the run lengths are not pairs of whole numbers")
    return np.array(words, np.int64)


def _bad_row(path: Path, line: int, found: str) -> UnetkitError:
    remedy = "Correct the row, or copy the file again. Spreadsheets cut long cells short."
    return UnetkitError(Finding("bad_run_lengths", f"{path}, line {line}: {found}.", remedy, [path]))
