"""TIFF, OME-TIFF and ImageJ stacks, with their axes and spacing."""

import math
import struct
from itertools import compress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Header, Image, are_axes, check_axes, known_spacing, placeholder, size_text
from unetkit.geometry.units import mm_per_unit
from unetkit.io import limits
from unetkit.io.formats.pictures import ORIENTATION_TAG, as_viewed
from unetkit.io.names import ZARR, suffix

_MOST_WHOLE_VOXELS = 2**28  # a tiled file with more is predicted in parts, and gets an OME-Zarr mask
_MOST_UNNAMED_CHANNELS = 8  # an unnamed axis longer than this is taken for slices
_COARSEST_TAG_SPACING_MM = 25.4 / 1200  # up to 1200 dpi, a resolution tag is a screen's or a printer's
_BEST_RATIOS = {
    COMPRESSION.ADOBE_DEFLATE: limits.DEFLATE_RATIO,
    COMPRESSION.LZW: 4096,
    COMPRESSION.PACKBITS: 64,
}


def read_tiff(path: Path, axes: str | None, as_mask: bool, like: Image | None, pixels: bool = True) -> Image:
    with tifffile.TiffFile(path) as file:
        _check_pages(path, file)
        series = only_series(path, file)
        stored = stored_axes(path, series, axes, like)
        sizes = {letter: size for letter, size in zip(stored, series.shape, strict=True) if letter != "-"}
        letters, shape, channels = "".join(sizes), tuple(sizes.values()), sizes.pop("c", 1)
        page, voxels = series.keyframe, math.prod(sizes.values())
        limits.check_size(
            path, tuple(sizes.values()), channels, limits.MAX_VOXELS if pixels else limits.MAX_TILED_VOXELS
        )
        if pixels:
            check_pixels(path, series)
            image = Image(series.asarray().reshape(shape), letters)
            array, palette = as_shown(path, file, page, image, as_mask)
            array = array[..., :-1] if has_alpha(file, page, image) else array
        else:
            image = Image(placeholder(shape, np.result_type(series.dtype, np.uint8)), letters)
            array, palette = image.array, None
        spacing_mm = _spacing_mm(file, page)
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        is_plain &= orientation == 1 and not page.extrasamples and "c" not in letters[:-1]
        header = Header(
            path=path,
            mask_suffix=_mask_suffix(path, image, page.is_tiled and voxels > _MOST_WHOLE_VOXELS),
            reading_copies=(1.5 if page.is_tiled or len(page.dataoffsets) > 1 else 2) if is_plain else 5,
            is_tiled=True,
        )
    if image.spatial_axes == "yx":
        array = as_viewed(array, orientation)
        if orientation in (5, 6, 7, 8):
            spacing_mm = {"x": spacing_mm.get("y"), "y": spacing_mm.get("x")}
    return Image(
        array,
        image.spatial_axes + "c" * (array.ndim > image.spatial_dims),
        spacing=known_spacing([spacing_mm.get(letter) for letter in image.spatial_axes]),
        source=header,
        palette=palette,
    )


def _mask_suffix(path: Path, image: Image, is_huge: bool) -> str:
    if is_huge or image.spatial_dims == 2:
        return ZARR if is_huge else ".png"
    return suffix(path) if "tif" in suffix(path) else ".tif"


def _check_pages(path: Path, file: Any) -> None:
    """tifffile only logs a broken chain of pages, and goes on with the pages that it has found."""
    file.filehandle.seek(file.pages.next_page_offset)
    if struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))[0] or not file.pages:
        raise limits.damaged(path, "its list of pages breaks off")
    first = file.pages.first
    limits.check_metadata(path, sum(tag.valuebytecount for tag in first.tags))
    most = limits.MAX_TILED_VOXELS if first.is_tiled else limits.MAX_VOXELS
    limits.check_size(path, (first.imagelength, first.imagewidth), most=most)
    for sizes in _ome_pixels(file) if file.is_ome else ():  # tifffile lists every plane that is claimed
        z, t, y, x, channels = (int(sizes.get(f"Size{letter}", 1)) for letter in "ZTYXC")
        limits.check_size(
            path, (z * t, y, x), channels, most if z * t * channels <= 2**20 else limits.MAX_VOXELS
        )


def only_series(path: Path, file: Any) -> Any:
    """The largest image. Smaller ones are thumbnails, slide labels or levels of a pyramid."""
    largest = max(file.series, key=lambda series: series.size)
    equals = [series for series in file.series if series.size == largest.size]
    if len(equals) > 1:
        if file.is_ome or any(len(series) > 1 or series.shape != largest.shape for series in equals):
            raise UnetkitError(f"{path} holds {len(equals)} separate images. Save each in its own file.")
        pages = [series.keyframe for series in equals]  # a stack that was written one slice at a time
        shape, axes = (len(pages), *largest.shape), "I" + largest.axes
        return tifffile.TiffPageSeries(pages, shape, largest.dtype, axes, parent=file)
    promised = (file.imagej_metadata or {}).get("images", 1) * file.pages.first.size
    if largest.size < promised:
        raise limits.damaged(path, "it holds fewer slices than its ImageJ header says")
    return largest


def check_pixels(path: Path, series: Any) -> None:
    """tifffile fills what is missing with zeros."""
    if series.dataoffset is not None:
        limits.check_complete(path, series.dataoffset + series.nbytes)
        return
    for page in series:
        if page is None or len(page.dataoffsets) < math.prod(page.keyframe.chunked):
            raise limits.damaged(path, "some of its planes are missing")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        holder = Path(page.parent.filehandle.path)  # an OME-TIFF may span several files
        limits.check_complete(holder, max(ends))
        ratio = _BEST_RATIOS.get(page.keyframe.compression)
        if ratio and all(page.databytecounts):  # a sparse file leaves out its empty tiles
            limits.check_complete(holder, page.size * page.keyframe.bitspersample // 8, ratio)


def _axes(path: Path, stated: str, shape: tuple[int, ...], given: str, like: Image | None) -> str:
    """The user's word if it can be meant for this file, else the file's, else the only sensible reading."""
    own = stated.lower().replace("s", "c")
    if own != "yx" and not (stated == "YXS" and given.endswith("x")):
        for axes in (given, given.replace("c", "")):  # a mask has its image's axes without the channels
            if len(axes) == len(own):
                check_axes(axes, shape)
                return axes
    if are_axes(own):
        return own
    if own[1:] in ("yx", "yxc") and own[0] in "iqt":
        if like is not None and like.spatial_dims == 3:
            return "z" + own[1:]
        if like is not None and shape[1:] == like.spatial_shape:
            return "cyx"
        if own[0] != "t" and min(shape[:3]) > _MOST_UNNAMED_CHANNELS:
            return "z" + own[1:]
    if len(own) > 4:
        raise UnetkitError(
            f"{path} is {size_text(shape)} ({stated}), more axes than slices, channels, y and x. "
            "Save each time point or position in its own file."
        )
    found = "has a time axis" if "t" in own else "does not say what its axes are"
    examples = "--axes zyx for slices or --axes cyx for channels" if len(own) == 3 else "--axes zcyx, say"
    raise UnetkitError(f"{path} is {size_text(shape)} and {found}. Name them in order: {examples}.")


def stored_axes(path: Path, series: Any, axes: str | None, like: Image | None) -> str:
    """A letter for each axis of the series, or "-" for one of length 1 that does not matter."""
    kept = [size > 1 or letter in "YX" for letter, size in zip(series.axes, series.shape, strict=True)]
    given = (axes or "").lower()
    if len(given) == len(kept):
        given = "".join(compress(given, kept))
    stated, shape = "".join(compress(series.axes, kept)), tuple(compress(series.shape, kept))
    letters = iter(_axes(path, stated, shape, given, like))
    return "".join(next(letters) if is_kept else "-" for is_kept in kept)


def as_shown(
    path: Path, file: Any, page: Any, image: Image, as_mask: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values as a viewer shows them, or for a mask the stored ones and their palette."""
    array = image.array * np.uint8(255) if image.array.dtype == bool else image.array
    for_display_only = file.is_imagej or file.is_shaped  # their look-up tables sit on top of real values
    if page.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej and "c" not in image.axes:
        colours = page.colormap.T
        palette = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        return (image.array.astype(array.dtype), palette) if as_mask else (palette[image.array * 1], None)
    if page.photometric == PHOTOMETRIC.MINISWHITE and not (as_mask or for_display_only):
        top = 255 if page.bitspersample == 1 else 2**page.bitspersample - 1
        return (top - array if array.dtype.kind == "u" else -array), None
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB) or (
        page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg
    ):
        raise UnetkitError(f"{path} holds {page.photometric.name} colours. Save it as RGB or grey.")
    return array, None


def has_alpha(file: Any, page: Any, image: Image) -> bool:
    if image.channels not in (2, 4) or image.channels != page.samplesperpixel:
        return False
    if page.extrasamples not in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
        return False
    # tifffile labels any four channels RGBA, so in its files only an opaque fourth one is really alpha.
    opaque = 1 if image.array.dtype.kind == "f" else 2**page.bitspersample - 1
    return not (file.is_shaped or file.is_ome) or bool((image.array[..., -1] == opaque).all())


def _spacing_mm(file: Any, page: Any) -> dict[str, float | None]:
    if file.is_ome:
        stated = _ome_pixels(file)[0]
        return {
            letter.lower(): float(stated[key]) * mm_per_unit(stated.get(key + "Unit", "µm"))
            for letter in "XYZ"
            if (key := f"PhysicalSize{letter}") in stated
        }
    own = (file.shaped_metadata or [{}])[0].get("spacing_mm")
    if own:
        return dict(own)
    x, y = (_pixel_size(page, tag) for tag in ("XResolution", "YResolution"))
    fields = file.imagej_metadata
    if file.is_imagej and (unit := fields.get("unit", "pixel")) != "inch":
        sizes = {"x": x, "y": y, "z": abs(float(fields.get("spacing", 1)))}  # ImageJ leaves out a gap of 1
        return {axis: size * mm_per_unit(fields.get(f"{axis}unit", unit)) for axis, size in sizes.items()}
    per_unit = {RESUNIT.INCH: 25.4, RESUNIT.CENTIMETER: 10, RESUNIT.MILLIMETER: 1, RESUNIT.MICROMETER: 1e-3}
    scale = 25.4 if file.is_imagej else per_unit.get(page.resolutionunit, math.nan)
    is_measured = x * scale < 0.99 * _COARSEST_TAG_SPACING_MM
    return {"x": x * scale, "y": y * scale} if is_measured else {}


def _ome_pixels(file: Any) -> list[dict[str, str]]:
    """The sizes of each image that the OME-XML describes."""
    return [each.attrib for each in ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Pixels")] or [
        {}
    ]


def _pixel_size(page: Any, resolution_tag: str) -> float:
    pixels, units = page.tags.valueof(resolution_tag, (0, 0))
    return units / pixels if pixels else math.nan


def write_tiff(path: Path, image: Image) -> None:
    """As OME-TIFF or an ImageJ stack, which viewers calibrate; odd axis orders in tifffile's own dialect."""
    array, axes = image.array, image.axes.upper()
    if "C" in axes:
        array, axes = np.moveaxis(array, -1, -3), axes[:-3] + "C" + axes[-3:-1]
    spacing_mm = dict(zip(image.spatial_axes, image.spacing, strict=True)) if image.spacing else {}
    metadata: dict[str, Any] = {"axes": axes}
    options: dict[str, Any] = {"ome": False}
    if image.spatial_axes not in ("yx", "zyx"):
        metadata["spacing_mm"] = spacing_mm
    elif ".ome" in suffix(path) or array.dtype == np.uint32 or array.nbytes >= 2**31:
        options = {"ome": True, "bigtiff": array.nbytes >= 2**31}
        metadata |= {f"PhysicalSize{axis.upper()}": size * 1000 for axis, size in spacing_mm.items()}
    else:
        options = {"imagej": True}
        if spacing_mm:
            options["resolution"] = (1e-3 / spacing_mm["x"], 1e-3 / spacing_mm["y"])
            metadata |= {"unit": "um", "spacing": spacing_mm.get("z", 1e-3) * 1000}
    tifffile.imwrite(
        path,
        array,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        metadata=metadata,
        **options,
    )
