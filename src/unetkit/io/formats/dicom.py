"""The entry points of the `dicom` package, in the form that the table of formats calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.io.dicom.series import Series, find_series
from unetkit.io.dicom.source import DicomHeader
from unetkit.io.frame_access import FrameReader
from unetkit.io.names import file_format
from unetkit.io.options import ReadRequest
from unetkit.io.sources import Source


def read_dicom(path: Path, request: ReadRequest) -> Image:
    """Read one DICOM file as an image of its own."""
    from unetkit.io.dicom.grouping import lone_file

    return read_series(lone_file(path), request)


def read_series(series: Series, request: ReadRequest) -> Image:
    raise_faults(series.faults)
    if series.is_segmentation:
        from unetkit.io.dicom.read_seg import read_seg

        return read_seg(series.headers[0], request.like)
    from unetkit.io.dicom.volume import read_volume

    return read_volume(series, request.as_mask, request.pixels)


def read_dicom_folder(folder: Path, request: ReadRequest) -> Image:
    return read_series(only_series(folder, request.as_mask), request)


def only_series(folder: Path, as_mask: bool) -> Series:
    """Return the only series in a folder. Discs and archives keep the slices some folders further down."""
    found = find_series(folder, join_frames=True) or [
        series
        for below in sorted(folder.rglob("*"))
        if below.is_dir()
        for series in find_series(below, join_frames=True)
    ]
    wanted = [series for series in found if series.is_segmentation == as_mask] or found
    if not wanted:
        remedy = "Name a file, or the folder with the slices."
        raise UnetkitError(Finding("no_series", f"{folder} holds no DICOM images.", remedy, [folder]))
    if len(wanted) > 1:
        names = ", ".join(series.name for series in wanted[:10]) + ", ..." * (len(wanted) > 10)
        finding = f"{folder} holds {len(wanted)} DICOM series or lone images: {names}."
        remedy = (
            "Give each series its own folder, name one file, or in Python read one of "
            "`unetkit.io.find_series(folder)`."
        )
        raise UnetkitError(Finding("several_series", finding, remedy, [folder]))
    return wanted[0]


@contextmanager
def open_frames(path: Path, request: ReadRequest) -> Iterator[FrameReader | None]:
    series = _as_series(path)
    yield _moments(series, request) if series else None


@contextmanager
def open_series_frames(series: Series, request: ReadRequest) -> Iterator[FrameReader | None]:
    yield _moments(series, request)


def _moments(series: Series, request: ReadRequest) -> FrameReader | None:
    """Axes such as "zyx" or "zyxc", which give the frames another meaning, keep the series one image."""
    from unetkit.io.dicom.cine import moments_of

    reader, given = moments_of(series), (request.options.axes or "").lower()
    if reader and "t" not in given and ("z" if reader.may_be_slices else "c") in given:
        return None
    return reader


def seg_of_frames(source: Source, frame: Image) -> Series | None:
    """Return the source as a series if it is a SEG that says on which frames of a DICOM cine it was drawn."""
    if not isinstance(frame.source, DicomHeader):
        return None
    from unetkit.io.dicom.read_seg import names_its_frames

    is_file = isinstance(source, Path) and file_format(source) == "dicom"
    series = _as_series(source) if isinstance(source, Path) and is_file else source
    is_seg = isinstance(series, Series) and series.is_segmentation
    return (
        series
        if isinstance(series, Series) and is_seg and names_its_frames(series.headers[0], frame)
        else None
    )


def _as_series(path: Path) -> Series | None:
    """Return None for a file that holds no pixels, such as a structure set."""
    from unetkit.io.dicom.grouping import lone_file

    try:
        return lone_file(path)
    except UnetkitError as error:
        if error.faults[0].kind == "dicom_not_a_scan":
            return None
        raise


def write_dicom_seg(path: Path, mask: Image) -> None:
    from unetkit.io.dicom.write_seg import write_seg

    write_seg(path, mask)
