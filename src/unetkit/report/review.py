"""The table and the page that rank predictions for review."""

import heapq
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from unetkit.atomic import write_bytes
from unetkit.errors import UnetkitError
from unetkit.inference.batch.output_manifest import FOLDER
from unetkit.inference.pipeline import ReviewInfo
from unetkit.report.overlay import Preview, preview
from unetkit.report.pages import MOST_PREVIEWS, write_review_page
from unetkit.util.tables import write_csv

_PREVIEWS = TypeAdapter(list[Preview], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


class Shortlist:
    """Only the least certain cases get a picture."""

    def __init__(self) -> None:
        self._least_certain: list[float] = []
        self._lock = threading.Lock()

    def preview(self, name: str, findings: ReviewInfo) -> Preview | None:
        with self._lock:
            heapq.heappush(self._least_certain, findings.uncertainty)
            is_full = len(self._least_certain) > MOST_PREVIEWS
            if is_full and heapq.heappop(self._least_certain) == findings.uncertainty:
                return None
        return preview(name, findings.picture, findings.annotation, None)


class Review:
    """The pictures that are shown are kept, so that a rerun can show them again."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._table, self._page = folder / "review.csv", folder / "previews" / "review.html"
        self._kept = folder / FOLDER / "previews.json"
        self._least_certain: list[tuple[float, str, Preview]] = []
        self._offered: set[str] = set()
        for path in (self._table, self._page):
            if path.exists() and not overwrite and not self._kept.parent.exists():
                raise UnetkitError(f"{path} is already there. Give --out another folder, or add --overwrite.")

    def add(self, name: str, uncertainty: float, picture: Preview | None) -> None:
        self._offered.add(name)
        if picture:
            push = heapq.heappushpop if len(self._least_certain) == MOST_PREVIEWS else heapq.heappush
            push(self._least_certain, (uncertainty, name, picture))

    def write(self, rows: Sequence[dict[str, Any]]) -> None:
        """`rows` are ranked already."""
        previews = {each.name: each for each in self._earlier() if each.name not in self._offered}
        previews |= {name: each for _, name, each in self._least_certain}
        shown = [previews[row["case"]] for row in rows[:MOST_PREVIEWS] if row["case"] in previews]
        write_bytes(self._kept, _PREVIEWS.dump_json(shown))
        write_csv(self._table, rows)
        write_review_page(self._page, rows, shown)

    def _earlier(self) -> list[Preview]:
        try:
            return _PREVIEWS.validate_json(self._kept.read_bytes())
        except (FileNotFoundError, ValidationError):
            return []
