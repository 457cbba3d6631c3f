"""Opening valid files that SimpleITK refuses as they are, through a temporary link or copy."""

import bz2
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from unetkit.io import limits
from unetkit.io.formats.itk.header import TextHeader
from unetkit.io.names import suffix

_LAYOUT_FIELDS = (  # NRRD wants them in this order.
    *("type", "dimension", "space", "spacedimension", "sizes", "spacedirections", "spacings", "kinds"),
    *("spaceorigin", "endian", "encoding", "lineskip", "byteskip"),
)
_SPACE_KINDS = ("domain", "space", "time")
_COPY_BYTES = 2**20
_MOST_BYTES_PER_VALUE = 32  # A number that is written as text can be this long.


@contextmanager
def opened(path: Path, text: TextHeader, pixels: bool) -> Iterator[sitk.ImageFileReader]:
    """Yield a reader that has read the file's header. Without `pixels`, it may be unable to read more."""
    names_one_file = text.data_file and not re.match(r"LIST\b|.*%\d*d", text.data_file)
    data_path = path.parent / text.data_file if text.data_file and names_one_file else path
    if not any(Path(f"{data_path}{ending}").exists() for ending in ("", ".gz", ".Z")):
        raise FileNotFoundError(2, "", str(data_path))
    changes = _changes_for_itk(text) if text.is_nrrd and (names_one_file or not text.data_file) else {}
    if not changes and _is_utf8(str(path)):
        yield _reader(path, path, text)
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if changes:
            yield _reader(path, _changed_copy(data_path, text, changes, folder, pixels), text)
        else:
            yield _reader(path, _link(path, text, folder), text)


def _reader(path: Path, readable: Path, text: TextHeader) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if text.is_nrrd else "MetaImageIO")
    reader.SetFileName(str(readable))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1].rpartition("): ")[2].strip(" .")[:200]
        found = f"has a header that SimpleITK does not read ({cause})"
        raise limits.unsupported(path, found, "Copy or export it again.") from error
    return reader


def _is_utf8(name: str) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in name)


def _link(path: Path, text: TextHeader, temporary: Path) -> Path:
    """Return a link to the file whose name is UTF-8. Any data files lie beside the link too."""
    folder = temporary / "data"
    if _is_utf8(path.name):
        folder.symlink_to(path.parent.absolute())
        return folder / path.name
    folder.mkdir()
    for neighbour in path.parent.iterdir() if text.data_file else ():
        (folder / neighbour.name).symlink_to(neighbour.absolute())
    link = folder / f"{temporary.name}{suffix(path)}"
    link.symlink_to(path.absolute())
    return link


def _changes_for_itk(text: TextHeader) -> dict[str, str]:
    """Return the NRRD fields that must say the same in another way before ITK reads them."""
    changes = {"encoding": "raw"} if text.encoding in ("bzip2", "bz2") else {}
    directions = re.findall(r"\([^)]*\)|none", text.fields.get("spacedirections", ""))
    kinds = text.fields.get("kinds", "").lower().split() or ["domain"] * len(directions)
    steps = [np.array(each.strip("()").split(","), float) for each in directions if each != "none"]
    # ITK takes an axis for one of space unless its kind says otherwise, even if it has no direction.
    is_misread = any(
        each == "none" and kind in _SPACE_KINDS for each, kind in zip(directions, kinds, strict=False)
    )
    if len(steps) == 2 and len(steps[0]) == 3:  # ITK knows a picture in space only as a volume of one slice.
        normal = np.cross(steps[0], steps[1])
        directions.append(f"({','.join(map(str, normal / np.linalg.norm(normal)))})")
        changes |= {"dimension": str(len(directions)), "sizes": f"{text.fields['sizes']} 1"}
    elif not is_misread:
        return changes
    kinds = ["list" if each == "none" else "domain" for each in directions]
    return changes | {"kinds": " ".join(kinds), "spacedirections": " ".join(directions), "spacings": ""}


def _changed_copy(
    data_path: Path, text: TextHeader, changes: dict[str, str], folder: Path, pixels: bool
) -> Path:
    fields, copy = text.fields | changes, folder / "copy.nrrd"
    lines = ["NRRD0005", *(f"{key}: {fields[key]}" for key in _LAYOUT_FIELDS if fields.get(key)), "", ""]
    values = math.prod(map(int, fields["sizes"].split()))
    limits.check_size(data_path, (values,), most=limits.MAX_VALUES)
    with data_path.open("rb") as stored, copy.open("wb") as file:
        file.write("\n".join(lines).encode())
        stored.seek(0 if text.data_file else text.size_bytes)
        with bz2.open(stored) if "encoding" in changes else nullcontext(stored) as data:
            most_bytes = _MOST_BYTES_PER_VALUE * values + _COPY_BYTES
            while pixels and file.tell() < most_bytes and (content := data.read(_COPY_BYTES)):
                file.write(content)
    return copy
