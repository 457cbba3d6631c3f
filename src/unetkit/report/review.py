"""The table and the page that rank the masks of an output folder for review."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from unetkit.atomic import write_bytes
from unetkit.inference.batch.output_manifest import FOLDER, in_the_way
from unetkit.inference.review_info import ReviewInfo
from unetkit.report.overlay import Preview, preview
from unetkit.report.pages import MOST_PREVIEWS, write_review_page
from unetkit.report.review_table import printable, update_table

_PREVIEWS = TypeAdapter(list[Preview], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


class Review:
    """The review of one folder. Only the least certain cases get a picture, which is kept for reruns."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._folder = folder
        self._table, self._page = folder / "review.csv", folder / "previews" / "review.html"
        self._kept = folder / FOLDER / "previews.json"
        self._least_certain: dict[str, tuple[float, Preview]] = {}
        self._predicted: set[str] = set()
        self._lock = threading.Lock()
        for path in (self._table, self._page):
            if path.exists() and not overwrite and not (folder / FOLDER).exists():
                raise in_the_way("output_exists", path, "is already there")

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker only draws, so it gets an empty review.
        return Review, (self._folder, True)

    def draw(self, name: str, info: ReviewInfo) -> Preview | None:
        """Return the picture of a case, or None if enough less certain cases have one already."""
        with self._lock:
            shown = [uncertainty for uncertainty, _ in self._least_certain.values()]
        if len(shown) == MOST_PREVIEWS and info.uncertainty <= min(shown):
            return None
        picture = preview(printable(name), info.picture, info.annotation, None)
        self.add(name, info.uncertainty, picture)
        return picture

    def add(self, name: str, uncertainty: float, picture: Preview | None) -> None:
        """Record that a case was predicted now, and keep its picture if it is among the least certain."""
        with self._lock:
            self._predicted.add(printable(name))
            if picture:
                self._least_certain[picture.name] = uncertainty, picture
            if len(self._least_certain) > MOST_PREVIEWS:
                del self._least_certain[min(reversed(self._least_certain), key=self._uncertainty)]

    def write(self, rows: Sequence[dict[str, Any]]) -> None:
        """Write the table and the page. `rows` describe all the folder's masks, the least certain first."""
        rows = [row | {key: printable(row[key]) for key in ("case", "warnings", "mask")} for row in rows]
        previews = {each.name: each for each in self._earlier() if each.name not in self._predicted}
        previews |= {name: each for name, (_, each) in self._least_certain.items()}
        shown = [previews[row["case"]] for row in rows if row["case"] in previews][:MOST_PREVIEWS]
        write_bytes(self._kept, _PREVIEWS.dump_json(shown))
        write_review_page(self._page, rows, shown)
        update_table(self._table, rows, self._predicted, self._folder / FOLDER / "warnings.json")

    def _uncertainty(self, name: str) -> float:
        return self._least_certain[name][0]

    def _earlier(self) -> list[Preview]:
        try:
            return _PREVIEWS.validate_json(self._kept.read_bytes())
        except (FileNotFoundError, ValidationError):
            return []
