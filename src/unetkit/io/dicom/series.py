"""Finding the DICOM series in a folder."""

from pathlib import Path

from unetkit.geometry.image import Image
from unetkit.io.dicom.source import DicomHeader, Series, SeriesListing
from unetkit.io.limits import decoding
from unetkit.io.names import file_format, is_image_file

__all__ = ["Series", "SeriesListing", "find_series", "list_series", "series_uid"]


def list_series(folder: Path | str, *, join_frames: bool = False) -> SeriesListing:
    """Sort the DICOM files that lie directly in `folder` into series, from their headers alone.

    The result holds the series, and a finding for each group of files that is no scan, such as a dose grid.

        series, left_out = list_series("exam/")
    """
    folder = Path(folder)
    with decoding(folder):
        paths = [path for path in folder.iterdir() if is_image_file(path) and file_format(path) == "dicom"]
    if not paths:
        return SeriesListing([], [])
    from unetkit.io.dicom.grouping import group_into_series

    return group_into_series(folder, sorted(paths), join_frames)


def find_series(folder: Path | str, *, join_frames: bool = False) -> list[Series]:
    """Return the DICOM series that lie directly in `folder`. `unetkit.io.read` takes each of them.

    A cine whose slices are separate files gives one series for each moment. With `join_frames` it is one
    series, which `unetkit.io.read_frames` takes.

    For example, `[io.read(series) for series in io.find_series("exam/")]` reads all scans of an exam.
    """
    return list_series(folder, join_frames=join_frames).series


def series_uid(image: Image) -> str | None:
    """Return the Series Instance UID of the files that `image` was read from, or None if it has none.

    For example, `series_uid(io.read("ct/1.dcm")) == series_uid(io.read("ct/2.dcm"))`.
    """
    return str(image.source.series_uid) or None if isinstance(image.source, DicomHeader) else None
