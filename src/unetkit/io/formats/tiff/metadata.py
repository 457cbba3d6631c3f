"""What OME-XML, ImageJ, Aperio and plain tags state about a TIFF: spacing, channel names and calibration."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.polynomial.polynomial import polyval
from tifffile import RESUNIT

from unetkit import notes
from unetkit.findings import Finding
from unetkit.geometry.units import mm_per_unit, seconds_per_unit
from unetkit.io import statement
from unetkit.io.frame_access import even_times
from unetkit.io.names import stem, suffix

_COARSEST_TAG_SPACING_MM = 25.4 / 1200  # Up to 1200 dpi, a resolution tag is a screen's or a printer's.
_PRINT_DPI = (72, 96, 150, 300, 600)
_MM_PER_TAG_UNIT = {
    RESUNIT.INCH: 25.4,
    RESUNIT.CENTIMETER: 10,
    RESUNIT.MILLIMETER: 1,
    RESUNIT.MICROMETER: 1e-3,
}

_NO_CALIBRATION = 20
_SIGNED_16_BIT = [-32768, 1]
# These are the functions of ImageJ's `Calibration` class, by their numbers there.
_CALIBRATIONS: dict[int, Callable[[np.ndarray, list[float]], np.ndarray]] = {
    **dict.fromkeys((0, 1, 2, 3), polyval),
    4: lambda x, c: c[0] * np.exp(c[1] * x),
    5: lambda x, c: c[0] * x ** c[1],
    7: lambda x, c: c[3] + (c[0] - c[3]) / (1 + (x / c[2]) ** c[1]),
    21: lambda x, _: np.log10(255 / np.maximum(x, 0.5)),
}


@dataclass(frozen=True)
class TiffMetadata:
    spacing_mm: dict[str, float]
    """The finest level's spacing along each stored axis letter that has one."""
    channel_names: tuple[str | None, ...] = ()
    statement: str | None = None


def read_metadata(path: Path, file: Any, series: Any) -> TiffMetadata:
    page = series.keyframe
    if file.is_ome:
        return _ome_metadata(file, series)
    if file.is_imagej:
        fields = file.imagej_metadata
        spacing_mm = _imagej_spacing(fields, page)
        return TiffMetadata(spacing_mm, _imagej_names(path, fields), _statement_in(fields.get("Info")))
    if page.description.startswith("Aperio") and (mpp := re.search(r"\|MPP = ([\d.,]+)", page.description)):
        return TiffMetadata(dict.fromkeys("xy", float(mpp[1].replace(",", ".")) / 1000))
    own = (file.shaped_metadata or [{}])[0]
    tagged = _tag_spacing(page, _MM_PER_TAG_UNIT.get(page.resolutionunit, math.nan))
    return TiffMetadata(dict(own.get("spacing_mm") or tagged), statement=own.get(statement.KEY))


def statement_line(text: str) -> str:
    """Return the statement as a line for a free-text field."""
    return f"{statement.KEY} = {text}"


def _statement_in(free_text: str | None) -> str | None:
    found = re.search(rf"^{statement.KEY} = (\S+)", free_text or "", re.MULTILINE)
    return found[1] if found else None


def ome_images(file: Any) -> list[tuple[ElementTree.Element, dict[str, int]]]:
    """Return each image that the OME-XML describes, with its size along Z, T, Y, X and C."""
    return [
        (image, {letter: int(pixels.get(f"Size{letter}", 1)) for letter in "ZTYXC"})
        for image in ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Image")
        for pixels in image.findall("{*}Pixels")[:1]
    ]


def frame_times(file: Any, series: Any, count: int) -> tuple[float, ...] | None:
    """Return the seconds from the first frame to each frame, if the file states them."""
    if not file.is_ome:
        fields = file.imagej_metadata or {}
        return even_times(
            count, float(fields.get("finterval", 0)) * seconds_per_unit(fields.get("tunit", "s"))
        )
    if (image := _ome_image(file, series)) is None:
        return None
    pixels, starts = image.findall("{*}Pixels")[0], dict[int, float]()
    for plane in pixels.iterfind("{*}Plane[@DeltaT]"):
        index = int(plane.get("TheT", 0))
        seconds = float(plane.attrib["DeltaT"]) * seconds_per_unit(plane.get("DeltaTUnit", "s"))
        starts[index] = min(seconds, starts.get(index, math.inf))
    times = np.array([starts.get(index, math.nan) for index in range(count)])
    if (np.diff(times) > 0).all():
        return tuple((times - times[0]).round(7).tolist())
    unit = seconds_per_unit(pixels.get("TimeIncrementUnit", "s"))
    return even_times(count, float(pixels.get("TimeIncrement", 0)) * unit)


def _ome_image(file: Any, series: Any) -> ElementTree.Element | None:
    """Return the description of this series. No other image has its size, so that identifies it."""
    plane = (series.keyframe.imagelength, series.keyframe.imagewidth)
    candidates = [(image, sizes) for image, sizes in ome_images(file) if (sizes["Y"], sizes["X"]) == plane]
    if not candidates:
        return None
    return min(candidates, key=lambda each: abs(math.prod(each[1].values()) - series.size))[0]


def _ome_metadata(file: Any, series: Any) -> TiffMetadata:
    if (image := _ome_image(file, series)) is None:
        return TiffMetadata({})
    pixels = image.findall("{*}Pixels")[0]
    spacing_mm = {
        letter.lower(): float(pixels.attrib[key]) * mm_per_unit(pixels.get(key + "Unit", "µm"))
        for letter in "XYZ"
        if (key := f"PhysicalSize{letter}") in pixels.attrib
    }
    names = tuple(channel.get("Name") or channel.get("Fluor") for channel in pixels.iterfind("{*}Channel"))
    return TiffMetadata(spacing_mm, names, _statement_in(image.findtext("{*}Description")))


def _imagej_spacing(fields: dict[str, Any], page: Any) -> dict[str, float]:
    unit, x, y = (
        fields.get("unit", "pixel"),
        _pixel_size(page, "XResolution"),
        _pixel_size(page, "YResolution"),
    )
    # ImageJ takes a print resolution for a calibration, and saves it as one.
    if unit == "inch" or (unit == "cm" and np.isclose(2.54 / x, _PRINT_DPI, rtol=1e-3).any()):
        return _tag_spacing(page, mm_per_unit(unit))
    # ImageJ leaves out a gap of 1 between slices. Between frames or channels, it knows no gap.
    has_slices = "slices" in fields or not fields.keys() & {"frames", "channels"}
    sizes = {"x": x, "y": y, "z": abs(float(fields.get("spacing", 1 if has_slices else math.nan)))}
    return {axis: size * mm_per_unit(fields.get(f"{axis}unit", unit)) for axis, size in sizes.items()}


def _imagej_names(path: Path, fields: dict[str, Any]) -> tuple[str, ...]:
    """Return the slice labels if they name the channels. They often name the files that were merged."""
    channels, labels = fields.get("channels", 1), fields.get("Labels")
    if channels < 2 or not isinstance(labels, list):
        return ()
    lines = [label.partition("\n")[0] for label in labels]
    names = lines[:channels]
    has_own_name = len(stem(path)) > 2 and all(stem(path) in name for name in names)
    names_files = has_own_name or any(suffix(Path(name)) for name in names)
    return tuple(names) if lines == names * (len(lines) // channels) and not names_files else ()


def _tag_spacing(page: Any, mm_per_tag_unit: float) -> dict[str, float]:
    x, y = (_pixel_size(page, tag) * mm_per_tag_unit for tag in ("XResolution", "YResolution"))
    return {"x": x, "y": y} if x < 0.99 * _COARSEST_TAG_SPACING_MM else {}


def _pixel_size(page: Any, resolution_tag: str) -> float:
    pixels, units = page.tags.valueof(resolution_tag, (0, 0))
    return units / pixels if pixels and units else math.nan


def calibration_table(path: Path, file: Any, dtype: np.dtype, as_mask: bool) -> np.ndarray | None:
    """Return the value that ImageJ shows for each stored value, or None if these are the same.

    ImageJ stores signed 16-bit values plus 32768. Only this shift applies to a mask.
    """
    fields = file.imagej_metadata or {}
    function = fields.get("cf", _NO_CALIBRATION)
    if function == _NO_CALIBRATION or dtype not in (np.uint8, np.uint16):
        return None
    coefficients = [float(fields[key]) for number in range(5) if (key := f"c{number}") in fields]
    if as_mask and (function, coefficients, dtype) != (0, _SIGNED_16_BIT, np.uint16):
        return None
    if function not in _CALIBRATIONS:
        finding = f"{path} has ImageJ's calibration function {function}, which unetkit does not apply."
        remedy = "The stored values are used. For calibrated values, save it as 32-bit in ImageJ."
        notes.tell(Finding("calibration_not_applied", finding, remedy, [path]))
        return None
    with np.errstate(all="ignore"):
        values = _CALIBRATIONS[function](np.arange(np.iinfo(dtype).max + 1.0), coefficients)
        values = np.maximum(values, 0) if fields.get("zeroclip") else values
        is_16_bit = np.array_equal(values.astype(np.int16), values)
        return values.astype(np.int16 if is_16_bit else np.float32)
