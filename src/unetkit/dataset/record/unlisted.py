"""Finding the image files near a record's cases that the record does not mention."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.record.content import DatasetRecord
from unetkit.io import Source, is_image_file
from unetkit.io.sources import files_of

SHEET_NAME = "contact-sheet"
_OUTPUT_MARKERS = {".unetkit", "model.safetensors", "checkpoint.safetensors"}
_MAX_FOLDERS_SEARCHED = 1000


def sources_of(case: CaseFiles) -> tuple[Source, ...]:
    """Return the images, the masks and the field of view of a case."""
    return (*case.images, *case.labels.sources, *([case.roi] if case.roi else []))


def paths_of(sources: Iterable[Source]) -> Iterator[Path]:
    """Yield the path of each file, which for a DICOM series is each of its slices."""
    for source in sources:
        yield from files_of(source)


def unlisted(record: DatasetRecord) -> list[Path]:
    """Return the image files that are in no case and not left out, or the outermost folders of such files.

    Only the folders that lead to the cases' files are searched.
    """
    top = os.path.normpath(record.folder.absolute())
    names: dict[str, set[str]] = {}
    for path in paths_of(source for case in record.cases for source in sources_of(case)):
        folder, name = os.path.split(path)
        names.setdefault(folder, set()).add(name)
    known: dict[str, set[str]] = {}
    for folder, own in names.items():
        folder = os.path.normpath(Path(folder).absolute())
        known.setdefault(folder, set()).update(own)
        while folder.startswith(top + os.sep):
            folder, name = os.path.split(folder)
            known.setdefault(folder, set()).add(name)
    left_out = {os.path.normpath(path.absolute()) for path in record.left_out}
    others = (Path(folder, name) for folder, own in known.items() for name in _names_in(folder) - own)
    return sorted(path for path in others if str(path) not in left_out and _holds_images(path))


def _names_in(folder: str) -> set[str]:
    try:
        return {name for name in os.listdir(folder) if not name.startswith(".")}  # noqa: PTH208 (faster)
    except OSError:  # the files that are missing there are reported as faults
        return set()


def _holds_images(path: Path) -> bool:
    if not path.is_dir():
        return _is_users_image(path)
    for folder, subfolders, files in islice(os.walk(path), _MAX_FOLDERS_SEARCHED):
        if _OUTPUT_MARKERS & {*subfolders, *files}:
            subfolders.clear()
        elif any(_is_users_image(Path(folder, name)) for name in files):
            return True
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
    return False


def _is_users_image(path: Path) -> bool:
    return is_image_file(path) and not path.name.startswith(SHEET_NAME)
