"""Reading TIFF, OME-TIFF, ImageJ stacks and Aperio slides."""

import math
import struct
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Header, Image, are_axes, check_axes, known_spacing, placeholder, size_text
from unetkit.geometry.orientation import ORIENTATION_TAG, as_viewed, exif_turn
from unetkit.io import limits, statement
from unetkit.io.formats.channel_names import real_names
from unetkit.io.formats.tiff.metadata import TiffMetadata, calibration_table, ome_images, read_metadata
from unetkit.io.names import ZARR, suffix
from unetkit.io.options import ReadOptions, ReadRequest

_MOST_UNNAMED_CHANNELS = 8  # an unnamed axis longer than this is taken for slices
_BEST_RATIOS = {
    COMPRESSION.ADOBE_DEFLATE: limits.DEFLATE_RATIO,
    COMPRESSION.LZW: 4096,
    COMPRESSION.PACKBITS: 64,
}


def read_tiff(path: Path, request: ReadRequest) -> Image:
    with tifffile.TiffFile(path) as file:
        check_pages(path, file)
        finest = only_series(path, file)
        metadata = read_metadata(path, file, finest)
        series = finest.levels[pyramid_level(finest, metadata.spacing_mm, request.options)]
        return read_level(path, file, finest, series, metadata, request)


def read_level(
    path: Path, file: Any, finest: Any, series: Any, metadata: TiffMetadata, request: ReadRequest
) -> Image:
    """Read `series`, which is `finest` or a coarser level of it, from the open file."""
    stored = stored_axes(path, series, axes_for(series, metadata, request.options.axes), request.like)
    image = _read_values(path, file, series, stored, request)
    page = series.keyframe
    orientation = page.tags.valueof(ORIENTATION_TAG, 1)
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    is_plain &= orientation == 1 and not page.extrasamples and "c" not in stored.replace("-", "")[:-1]
    is_plain &= "cf" not in (file.imagej_metadata or {})
    factors = dict(zip(stored, np.divide(finest.shape, series.shape).tolist(), strict=True))
    letters = image.spatial_axes
    plane = page_axes(stored)
    if exif_turn(orientation)[0]:
        letters = letters.translate(str.maketrans(plane, plane[::-1]))
    is_huge = page.is_tiled and math.prod(image.spatial_shape) > limits.MOST_WHOLE_VOXELS
    header = Header(
        path=path,
        mask_suffix=_mask_suffix(path, image, is_huge),
        reading_copies=(1.5 if page.is_tiled or len(page.dataoffsets) > 1 else 2) if is_plain else 5,
        is_tiled=True,
        is_pyramid=len(finest.levels) > 1,
        downsampling=None if series is finest else tuple(factors[letter] for letter in letters),
    )
    array = image.array
    if orientation != 1:
        array = as_viewed(array, orientation, (image.axes.index(plane[0]), image.axes.index(plane[1])))
    # The only channel of a mask is a label map, whatever the channel is called.
    names_channels = "C" in series.axes if image.channels > 1 else not request.as_mask
    image = replace(
        image,
        array=array,
        spacing=known_spacing([metadata.spacing_mm.get(each, math.nan) * factors[each] for each in letters]),
        source=header,
        channel_names=real_names(metadata.channel_names, image.channels) if names_channels else None,
    )
    return statement.apply(image, metadata.statement, request)


def _read_values(path: Path, file: Any, series: Any, stored: str, request: ReadRequest) -> Image:
    sizes = {letter: size for letter, size in zip(stored, series.shape, strict=True) if letter != "-"}
    letters, shape, channels = "".join(sizes), tuple(sizes.values()), sizes.pop("c", 1)
    most = limits.MAX_VOXELS if request.pixels else limits.MAX_TILED_VOXELS
    limits.check_size(path, tuple(sizes.values()), channels, most)
    if not request.pixels:
        table = calibration_table(path, file, series.dtype, request.as_mask)
        dtype = np.result_type(series.dtype, np.uint8) if table is None else table.dtype
        return Image(placeholder(shape, dtype), letters)
    if isinstance(series, tifffile.TiffPageSeries):  # The reader of frames checks once for all of them.
        check_pixels(path, series)
    image = Image(series.asarray().reshape(shape), letters)
    array, palette = as_shown(path, file, series.keyframe, image, request.as_mask)
    array = array[..., :-1] if has_alpha(file, series.keyframe, image) else array
    return replace(image.with_array(array), palette=palette)


def pyramid_level(finest: Any, spacing_mm: dict[str, float], options: ReadOptions) -> int:
    """Return the number of the level to read. It is 0 unless the options ask for a spacing."""
    width = finest.keyframe.imagewidth
    downsamplings = [width / level.keyframe.imagewidth for level in finest.levels]
    return options.pyramid_level(spacing_mm.get("x"), downsamplings)


def page_axes(stored: str) -> str:
    """Return the letters of the axes along a page's rows and columns, to which the Orientation applies."""
    return stored.replace("-", "").replace("c", "")[-2:]


def _mask_suffix(path: Path, image: Image, is_huge: bool) -> str:
    if is_huge or image.spatial_dims == 2:
        return ZARR if is_huge else ".png"
    return suffix(path) if "tif" in suffix(path) else ".tif"


def check_pages(path: Path, file: Any) -> None:
    """Refuse impossible claims, and a broken chain of pages, which tifffile would only log."""
    file.filehandle.seek(file.pages.next_page_offset)
    if struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))[0] or not file.pages:
        raise limits.damaged(path, "its list of pages breaks off")
    first = file.pages.first
    limits.check_metadata(path, sum(tag.valuebytecount for tag in first.tags))
    most = limits.MAX_TILED_VOXELS if first.is_tiled else limits.MAX_VOXELS
    limits.check_size(path, (first.imagelength, first.imagewidth), most=most)
    for _, sizes in ome_images(file) if file.is_ome else ():  # tifffile lists every plane that is claimed
        z, t, y, x, channels = sizes.values()
        is_read_in_parts = (first.is_tiled or t > 1) and z * t * channels <= 2**20
        limits.check_size(
            path, (z * t, y, x), channels, limits.MAX_TILED_VOXELS if is_read_in_parts else limits.MAX_VOXELS
        )


def only_series(path: Path, file: Any) -> Any:
    """Return the largest image. Smaller ones are thumbnails, slide labels or levels of a pyramid."""
    largest = max(file.series, key=lambda series: series.size)
    equals = [series for series in file.series if series.size == largest.size]
    if len(equals) > 1:
        if file.is_ome or any(len(series) > 1 or series.shape != largest.shape for series in equals):
            raise limits.unsupported(
                path, f"holds {len(equals)} separate images", "Save each in its own file."
            )
        pages = [series.keyframe for series in equals]  # a stack that was written one slice at a time
        shape, axes = (len(pages), *largest.shape), "I" + largest.axes
        return tifffile.TiffPageSeries(pages, shape, largest.dtype, axes, parent=file)
    promised = (file.imagej_metadata or {}).get("images", 1) * file.pages.first.size
    if largest.size < promised:
        raise limits.damaged(path, "it holds fewer slices than its ImageJ header says")
    return largest


def check_pixels(path: Path, series: Any) -> None:
    """Refuse a file that lacks pixels, which tifffile would fill with zeros."""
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
    """Return the user's axes if they fit this file, else the file's own, else the only sensible ones."""
    own = stated.lower().replace("s", "c")
    if own != "yx" and not (stated == "YXS" and given.endswith("x")):
        # A mask has its image's axes without the channels, and a field of view has them without time.
        for axes in (
            given,
            given.replace("c", ""),
            given.replace("t", ""),
            given.replace("c", "").replace("t", ""),
        ):
            if len(axes) == len(own):
                if "t" in axes:
                    raise limits.is_time_series(path, shape)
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
    if "t" in own:
        as_slices = f"If its frames are slices, give {option('axes', own.replace('t', 'z'))}."
        raise limits.is_time_series(path, shape, as_slices * ("z" not in own))
    if len(own) > 5:
        found = f"is {size_text(shape)} ({stated}), with more axes than time, slices, channels, y and x"
        raise limits.unsupported(path, found, "Save each position in its own file.")
    found = "does not say what its axes are"
    examples = (
        f"{option('axes', 'zyx')} for slices, {option('axes', 'cyx')} for channels or "
        f"{option('axes', 'tyx')} for time"
    )
    remedy = (
        f"Name them in order, as in {examples if len(own) == 3 else option('axes', 'tzcyx'[-len(own) :])}."
    )
    raise UnetkitError(Finding("axes_unknown", f"{path} is {size_text(shape)} and {found}.", remedy, [path]))


def axes_for(series: Any, metadata: TiffMetadata, axes: str | None) -> str | None:
    """Return the user's axes, unless they would only reorder those of a mask that unetkit wrote."""
    is_reordered = sorted((axes or "").upper()) == sorted(series.axes)
    return series.axes.lower() if metadata.statement and is_reordered else axes


def stored_axes(path: Path, series: Any, axes: str | None, like: Image | None) -> str:
    """Return a letter for each axis of the series, or "-" for one of length 1 that does not matter."""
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
    """Return the values as a viewer shows them, or for a mask the stored ones and their palette."""
    table = calibration_table(path, file, image.array.dtype, as_mask)
    # A mask that was painted by stored value in a copy of a signed image has small values already.
    if table is not None and not (as_mask and image.array.min() < 2**15 - 1):
        return table[image.array], None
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
        raise limits.unsupported(path, f"holds {page.photometric.name} colours", "Save it as RGB or grey.")
    return array, None


def has_alpha(file: Any, page: Any, image: Image) -> bool:
    if image.channels not in (2, 4) or image.channels != page.samplesperpixel:
        return False
    if page.extrasamples not in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
        return False
    # tifffile labels any four channels RGBA, so in its files only an opaque fourth one is really alpha.
    opaque = 1 if image.array.dtype.kind == "f" else 2**page.bitspersample - 1
    return not (file.is_shaped or file.is_ome) or bool((image.array[..., -1] == opaque).all())
