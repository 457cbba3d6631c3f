"""Reading any supported file or series as an `Image`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError, raise_faults
from unetkit.geometry.alignment import align
from unetkit.geometry.boxes import whole
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.raster import Raster
from unetkit.io import limits
from unetkit.io.dicom.series import Series, Source, find_series
from unetkit.io.names import FORMATS, ZARR, file_format, first_bytes, is_folder
from unetkit.io.options import AS_STATED, ReadOptions


def read(path: Source | str, axes: str | None = None) -> Image:
    """Read a picture, a volume, or a folder that holds one DICOM series.

    `axes`, such as "zyx" or "cyx", says what a TIFF's axes are; the other formats leave no doubt.
    """
    return read_image(path, ReadOptions(axes))


def read_mask(path: Source | str, like: Image | None = None, axes: str | None = None) -> Image:
    """As `read`, but values are labels, and with `like` the result lies on that image's grid.

    A palette picture gives its indices and `.palette`; a DICOM SEG gives one 0/1 channel for each
    segment and `.channel_names`.
    """
    return read_labels(path, like, ReadOptions(axes))


def read_image(source: Source | str, options: ReadOptions = AS_STATED) -> Image:
    """Read an image as `read` does, with the options as one object."""
    return _without_lone_channel(_read(source, options, as_mask=False, like=None))


def read_labels(source: Source | str, like: Image | None, options: ReadOptions = AS_STATED) -> Image:
    """Read a mask as `read_mask` does, with the options as one object."""
    mask = _read(source, options, as_mask=True, like=like)
    if mask.channel_names is None:
        mask = _without_lone_channel(mask)
    return mask if like is None else align(mask, like)


def read_channels(sources: Sequence[Source], options: ReadOptions = AS_STATED) -> Image:
    """Stack the channels of one or more files that share a grid."""
    first = read_image(sources[0], options)
    if len(sources) == 1:
        return first
    images = [first, *(align(read_image(source, options), first) for source in sources[1:])]
    arrays = [image.array if "c" in image.axes else image.array[..., None] for image in images]
    return first.with_array(np.concatenate(arrays, axis=-1))


def read_header_only(sources: Sequence[Source], options: ReadOptions = AS_STATED) -> Image:
    """As `read_channels`, from the headers alone. Its array only tells about how large the real one is."""
    images = [_without_lone_channel(_read(each, options, False, None, pixels=False)) for each in sources]
    first = images[0]
    if len(images) == 1 or not first.source:
        return first
    shape = (*first.spatial_shape, sum(image.channels for image in images))
    header = replace(first.source, reading_copies=max(first.source.reading_copies, 2), is_tiled=False)
    array = placeholder(shape, np.result_type(*(image.array for image in images)))
    return replace(first.with_array(array), source=header)


def open_raster(path: Path, options: ReadOptions = AS_STATED) -> tuple[Image, Raster]:
    """The outline of a file that `is_tiled`, and its pixels, to be read box by box."""
    with limits.decoding(path):
        if file_format(path) == "zarr":
            from unetkit.io.formats.ome_zarr import open_zarr

            return open_zarr(path)
        from unetkit.io.formats.tiled_tiff import open_tiff

        return open_tiff(path, options.axes)


def read_sample(source: Source, options: ReadOptions = AS_STATED) -> Image:
    """The image, or the middle of one that is meant to be read in parts."""
    is_candidate = isinstance(source, Path) and file_format(source) in ("tiff", "zarr")
    header = read_header_only([source], options).source if is_candidate else None
    if not header or header.mask_suffix != ZARR:
        return read_image(source, options)
    raster = open_raster(header.path, options)[1]
    reach = 1024 if len(raster.shape) == 2 else 64
    array = raster.pixels[tuple(slice(max(n // 2 - reach, 0), min(n // 2 + reach, n)) for n in raster.shape)]
    return Image(array, "zyxc"[3 - len(raster.shape) :][: array.ndim])


def _read(
    source: Source | str, options: ReadOptions, as_mask: bool, like: Image | None, pixels: bool = True
) -> Image:
    path = source.path if isinstance(source, Series) else Path(source)
    with limits.decoding(path):
        if isinstance(source, Series):
            image = _read_series(source, as_mask, like, pixels)
        elif is_folder(path):
            image = _read_series(_only_series(path, as_mask), as_mask, like, pixels)
        else:
            image = _read_file(path, options, as_mask, like, pixels)
    if image.array.dtype.kind not in "uif":
        raise UnetkitError(f"{path} holds {image.array.dtype} values. Save it with real numbers.")
    return image


def _read_file(path: Path, options: ReadOptions, as_mask: bool, like: Image | None, pixels: bool) -> Image:
    if file_format(path) == "zarr":
        return _read_zarr(path, pixels)
    is_tiff = first_bytes(path, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    match file_format(path):
        case "picture" | "tiff" if is_tiff:
            from unetkit.io.formats.tiff import read_tiff

            return read_tiff(path, options.axes, as_mask, like, pixels)
        case "picture" | "tiff":
            from unetkit.io.formats.pictures import read_picture

            return read_picture(path, as_mask, pixels)
        case "nifti":
            from unetkit.io.formats.nifti import read_nifti

            return read_nifti(path, pixels)
        case "itk":
            from unetkit.io.formats.itk import read_itk

            return read_itk(path, pixels)
        case "dicom":
            from unetkit.io.dicom.grouping import lone_file

            return _read_series(lone_file(path), as_mask, like, pixels)
    raise UnetkitError(f"{path} is in no format that unetkit reads. Convert it to: {', '.join(FORMATS)}.")


def _read_zarr(path: Path, pixels: bool) -> Image:
    image, raster = open_raster(path)
    if not pixels:
        return image
    limits.check_size(path, raster.shape, image.channels)
    return image.with_array(raster.pixels[whole(raster.shape)])


def _read_series(series: Series, as_mask: bool, like: Image | None, pixels: bool) -> Image:
    raise_faults(series.faults)
    if series.is_segmentation:
        from unetkit.io.dicom.read_seg import read_seg

        return read_seg(series.headers[0], like)
    from unetkit.io.dicom.volume import read_volume

    return read_volume(series, as_mask, pixels)


def _only_series(folder: Path, as_mask: bool) -> Series:
    """Discs and archives keep the slices some folders down."""
    found = find_series(folder) or [
        series for below in sorted(folder.rglob("*")) if below.is_dir() for series in find_series(below)
    ]
    wanted = [series for series in found if series.is_segmentation == as_mask] or found
    if not wanted:
        raise UnetkitError(f"{folder} holds no DICOM images. Name a file, or the folder with the slices.")
    if len(wanted) > 1:
        names = ", ".join(series.name for series in wanted[:10]) + ", ..." * (len(wanted) > 10)
        raise UnetkitError(
            f"{folder} holds {len(wanted)} DICOM series or lone images: {names}. Give each series its own "
            "folder, name one file, or in Python read one of `unetkit.io.find_series(folder)`."
        )
    return wanted[0]


def _without_lone_channel(image: Image) -> Image:
    if image.axes.endswith("c") and image.channels == 1:
        return replace(image, array=image.array[..., 0], axes=image.spatial_axes, channel_names=None)
    return image
