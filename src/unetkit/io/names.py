"""Which files are images, and what they are called without their suffix."""

from pathlib import Path

ZARR = ".ome.zarr"
FORMATS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"), "picture"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((ZARR, ".zarr"), "zarr"),
}
_DICOM_INDEXES = ("dicomdir", "dirfile")


def suffix(path: Path) -> str:
    """The image suffix in lower case, or "" if it has none."""
    name = path.name.lower()
    return next((known for known in FORMATS if name.endswith(known)), "")


def stem(path: Path | str) -> str:
    """The name without its image suffix. Other dots stay, as in a DICOM file named by its UID."""
    path = Path(path)
    return path.name[: len(path.name) - len(suffix(path))]


def file_format(path: Path) -> str | None:
    """By suffix; DICOM files often have none, so those are told by their magic number."""
    return FORMATS.get(suffix(path)) or ("dicom" if has_dicom_magic(path) else None)


def has_dicom_magic(path: Path) -> bool:
    return path.is_file() and first_bytes(path, 132)[128:] == b"DICM"


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def is_folder(path: Path) -> bool:
    """An OME-Zarr counts as a file."""
    return FORMATS.get(suffix(path)) != "zarr" and path.is_dir()


def is_image_file(path: Path | str) -> bool:
    """False for hidden files, folders, DICOM index files and anything in a format that we do not read."""
    path = Path(path)
    if path.name.startswith(".") or path.name.lower() in _DICOM_INDEXES or is_folder(path):
        return False
    try:
        return file_format(path) is not None
    except OSError:  # no image suffix, and not ours to open
        return False
