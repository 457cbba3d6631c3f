"""Telling annotation files from other files with the same suffix, without parsing them.

A file that is cut short is still recognised, so that it is reported and not overlooked.
"""

import mmap
import re
from pathlib import Path

from unetkit.io.names import first_bytes

_OURS = rb'"unetkit":'
_STRUCTURE_SET_CLASS = b"1.2.840.10008.5.1.4.1.1.481.3"


def is_geojson(path: Path) -> bool:
    return path.suffix.lower() == ".geojson" or _holds(path, rb'"Feature"', rb'"coordinates"')


def is_coco(path: Path) -> bool:
    """A COCO file of boxes or captions alone holds no masks."""
    has_masks = _holds(path, rb'"segmentation"\s*:\s*(\[\s*\[|\{)', rb'"image_id"', rb'"file_name"')
    return has_masks or _holds(path, _OURS, rb'"categories"')


def is_labelme(path: Path) -> bool:
    return _holds(path, rb'"shapes"\s*:\s*\[', rb'"(imagePath|shape_type)"')


def is_aperio(path: Path) -> bool:
    start = first_bytes(path, 2**16).replace(b"\0", b"")
    return bool(re.search(rb"<(!DOCTYPE )?Annotations[\s>/]", start))


def is_imagej(path: Path) -> bool:
    """A ROI set starts with a .roi entry, perhaps in a folder. An empty one of ours has only its comment."""
    start = first_bytes(path, 1024)
    if path.suffix.lower() == ".roi":
        return start.startswith(b"Iout")
    return start.startswith(b"PK") and (b".roi" in start.lower() or _OURS in start)


def is_structure_set(path: Path) -> bool:
    """The first SOP class that a file names is its own. A plan names a structure set further down."""
    found = re.search(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.\d+(\.\d+)*", first_bytes(path, 1024))
    return found is not None and found[0] == _STRUCTURE_SET_CLASS


def is_own_mesh(path: Path) -> bool:
    """STL states no coordinate system, so only the meshes that unetkit wrote can be placed."""
    return first_bytes(path, 8) == b"unetkit "


def _holds(path: Path, *patterns: bytes) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(re.search(pattern, content) is not None for pattern in patterns)
