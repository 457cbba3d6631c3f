"""Which files are images, and what they are called without their suffix."""

import re
from contextlib import suppress
from pathlib import Path

from unetkit.io.registry import (
    ANNOTATION_FORMATS,
    BY_NAME,
    BY_SUFFIX,
    AnnotationFormat,
    Format,
    annotation_formats_of,
    load,
)
from unetkit.io.registry import ZARR as ZARR

FORMATS = {suffix: BY_SUFFIX[suffix].name for suffix in sorted(BY_SUFFIX, key=len, reverse=True)}
"""The name of each suffix's format. Longer suffixes come first, so ".seg.nrrd" is found before ".nrrd"."""
_DICOM_INDEXES = ("dicomdir", "dirfile")
_ZARR_GROUP_FILES = ("zarr.json", ".zgroup")
_ANNOTATION_ENDING = re.compile(
    r"([._ -]*(coco|rtstruct|roi_?set|rois))?\.(geojson|json|xml|zip|roi|stl|csv|tsv|dcm)$", re.IGNORECASE
)


def suffix(path: Path) -> str:
    """Return the image suffix in lower case, such as ".nii.gz", or "" if the name has none."""
    name = path.name.lower()
    return next((known for known in FORMATS if name.endswith(known)), "")


def stem(path: Path | str) -> str:
    """Return the name without its image suffix. Other dots stay: `stem("a.b.nii.gz")` is "a.b"."""
    path = Path(path)
    return path.name[: len(path.name) - len(suffix(path))]


def format_of(path: Path) -> Format | None:
    """Return the format that the suffix names. A DICOM file or OME-Zarr label image needs no suffix."""
    if _is_label_image(path):
        return BY_NAME["zarr"]
    return BY_SUFFIX.get(suffix(path)) or (BY_NAME["dicom"] if has_dicom_magic(path) else None)


def annotation_format(path: Path) -> AnnotationFormat | None:
    """Return the format of a file that holds outlines or run lengths, and None for any other path."""
    named = BY_SUFFIX.get(suffix(path))
    if named and named.name != "dicom":
        return None
    fitting = annotation_formats_of(path.suffix)
    with suppress(OSError):  # Whoever reads the file reports that it cannot be opened.
        for each in fitting or [each for each in ANNOTATION_FORMATS if not each.suffixes]:
            if path.is_file() and load(each.recogniser)(path):
                return each
    return None


def lists_images(path: Path) -> bool:
    """Return whether an annotation file names its images itself. One that unetkit wrote is a plain mask."""
    found = annotation_format(path)
    return bool(found and found.index) and b'"unetkit":' not in first_bytes(path, 256)


def annotation_stem(path: Path) -> str:
    """Return the name of the image that an annotation file is named for: "a.tif_RoiSet.zip" gives "a"."""
    return stem(_ANNOTATION_ENDING.sub("", path.name) or path.stem)


def file_format(path: Path) -> str | None:
    """Return the name of the file's format, such as "nifti", or None if it is in none."""
    found = format_of(path)
    return found.name if found else None


def has_dicom_magic(path: Path) -> bool:
    return path.is_file() and first_bytes(path, 132)[128:] == b"DICM"


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(count) or b""


def is_folder(path: Path) -> bool:
    """Return whether the path is an ordinary folder. An OME-Zarr image counts as a file."""
    named = BY_SUFFIX.get(suffix(path))
    return not (named and named.is_folder) and path.is_dir() and not _is_label_image(path)


def is_image_file(path: Path | str) -> bool:
    """Return whether unetkit reads the file. Hidden files, folders and DICOM index files do not count."""
    path = Path(path)
    if path.name.startswith(".") or path.name.lower() in _DICOM_INDEXES or is_folder(path):
        return False
    try:
        found = format_of(path)
    except OSError:  # It has no image suffix, and we may not open it.
        return False
    return found is not None and found.reader is not None


def is_annotation_file(path: Path) -> bool:
    """Return whether the file's format or place shows that it holds labels, as with "a.seg.nrrd"."""
    named = BY_SUFFIX.get(suffix(path))
    return bool(named and named.is_annotation) or _is_label_image(path)


def label_images(path: Path) -> list[Path]:
    """Return the masks that an OME-Zarr image holds in its `labels` group. Other files have none."""
    groups = [path / "labels", *sorted(path.glob("[0-9]*/labels"))] if is_zarr_group(path) else []
    return [each for group in groups for each in sorted(group.glob("*")) if _is_label_image(each)]


def is_zarr_group(path: Path) -> bool:
    return any((path / name).is_file() for name in _ZARR_GROUP_FILES)


def _is_label_image(path: Path) -> bool:
    return path.parts[-2:-1] == ("labels",) and is_zarr_group(path.parent) and is_zarr_group(path)
