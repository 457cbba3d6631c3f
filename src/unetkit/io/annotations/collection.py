"""Files that hold the annotations of many images, and finding the entry of one image in them."""

import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image
from unetkit.io import limits, registry
from unetkit.io.names import annotation_format, annotation_stem, stem
from unetkit.util.text import some

T = TypeVar("T")
_parsing = threading.RLock()
_MOST_FOLDERS = 4


class ImageIndex:
    """The names under which a file lists its images. They may have folders and a suffix, or neither."""

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.path, self.names = path, list(names)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._by_stem[_spelling(stem(_as_path(name).name))].append(name)

    def exactly(self, image: Path) -> str | None:
        """Return the name that has the image's stem. Of several, the folders decide."""
        found = self._by_stem.get(_spelling(annotation_stem(image)), [])
        if not found and len(self.names) == 1 and annotation_stem(self.path) == annotation_stem(image):
            return self.names[0]  # The file was renamed together with its only image.
        if len(found) < 2:
            return next(iter(found), None)
        own = [_spelling(part) for part in reversed(image.absolute().parts)]

        def agreement(name: str) -> list[int]:
            parts = [_spelling(part) for part in reversed(_as_path(name).parts)]
            equal = [1 if ours == theirs else -1 for ours, theirs in zip(own, parts, strict=False)]
            return [*(equal[1:] + [0] * _MOST_FOLDERS)[:_MOST_FOLDERS], equal[0]]

        second, best = sorted(found, key=agreement)[-2:]
        return best if agreement(best) > agreement(second) else None

    def name_of(self, image: Path) -> str | None:
        """Return the name of the image's entry.

        A name may also join a folder and the start of the stem, as "day1_slice_7" does for
        day1/slice_7_256_256.png. Or it lacks a channel's word, as "a7" does for a7_red.png.
        """
        if name := self.exactly(image):
            return name
        words = stem(image).split("_")
        starts = ["_".join(words[:count]) for count in range(len(words), 0, -1)]
        folders = image.absolute().parts[-2 : -2 - _MOST_FOLDERS : -1]
        candidates = [f"{folder}_{start}" for start in starts for folder in folders]
        candidates += starts[1:2] if words[-1].isalpha() else []
        found = (self._by_stem.get(_spelling(each), []) for each in candidates)
        return next((names[0] for names in found if len(names) == 1), None)

    def entry_of(self, like: Image | None) -> str:
        """Return the name of the entry for an image that has been read, or raise an error."""
        name = self.name_of(like.source.path) if like is not None and like.source else None
        if name is not None:
            return name
        if like is None or like.source is None:
            if len(self.names) == 1:
                return self.names[0]
            finding = f"{self.path} holds the annotations of {len(self.names):,} images."
            remedy = f"Give the image files, with {option('images')}, or to `read_mask` as `like`."
            raise UnetkitError(Finding("image_needed", finding, remedy, [self.path]))
        finding = f"{self.path} has no single entry for {like.name}. It lists {some(self.names)}."
        remedy = "Give the image the name that the file has for it."
        raise UnetkitError(Finding("image_not_listed", finding, remedy, [self.path, like.name]))


def image_index(path: Path) -> ImageIndex | None:
    """Return the images that a COCO file or a table of run lengths lists. Other files give None."""
    found = annotation_format(path)
    if found is None or found.index is None:
        return None
    with limits.decoding(path):
        limits.check_annotation_bytes(path, path.stat().st_size)
        return registry.load(found.index)(path)


def parsed_once(parse: Callable[[Path], T], path: Path) -> T:
    """Return `parse(path)`. Every case asks for it, so it is kept while the file is unchanged."""
    status = path.stat()
    with _parsing:
        return _parsed(parse, path, path.absolute(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=4)
def _parsed(parse: Callable[[Path], Any], path: Path, *identity: object) -> Any:
    return parse(path)


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _spelling(name: str) -> str:
    """Spreadsheets drop the leading zeros of a name that is a number."""
    return name.lstrip("0") if name.isdecimal() else unicodedata.normalize("NFC", name).casefold()
