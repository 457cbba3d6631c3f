"""The entry points of the `dicom` package, in the form that the table of formats calls."""

from pathlib import Path

from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.io.dicom.series import Series, find_series
from unetkit.io.options import ReadRequest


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
    """Read the only series in a folder. Discs and archives keep the slices some folders further down."""
    found = find_series(folder) or [
        series for below in sorted(folder.rglob("*")) if below.is_dir() for series in find_series(below)
    ]
    wanted = [series for series in found if series.is_segmentation == request.as_mask] or found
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
    return read_series(wanted[0], request)


def write_dicom_seg(path: Path, mask: Image) -> None:
    from unetkit.io.dicom.write_seg import write_seg

    write_seg(path, mask)
