"""Reading any supported file or series as an `Image`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.raster import Raster
from unetkit.geometry.spacing import on_file_grid, with_given_spacing
from unetkit.io import limits, registry
from unetkit.io.dicom.series import Series
from unetkit.io.formats.dicom import read_dicom_folder, read_series
from unetkit.io.names import annotation_format, first_bytes, format_of, is_folder
from unetkit.io.options import AS_STATED, ReadOptions, ReadRequest
from unetkit.io.other_grids import on_finest_grid, placed_mask
from unetkit.io.registry import ZARR, Format
from unetkit.io.sources import DerivedSource, Source


def read(path: Source | str, axes: str | None = None, *, position: int | None = None) -> Image:
    """Read a picture, a volume, or a folder that holds one DICOM series, and return it as an `Image`.

    Args:
        path: A file, a folder, or one of the series that `find_series` returns.
        axes: The axes of a TIFF stack in stored order, such as "zyx" or "cyx". Other formats state theirs.
        position: Which image of an ND2, LIF or CZI file with several to read. The first is 1.

    Example:
        >>> read("ct.nii.gz").spacing
        (0.8, 0.8, 2.5)
    """
    return read_image(path, ReadOptions(axes, position=position))


def read_mask(path: Source | str, like: Image | None = None, axes: str | None = None) -> Image:
    """Read a file whose values are labels, and return it as an `Image`.

    Class names that the file states are in `.stated_labels`. A palette picture gives its indices and
    `.palette`. Segments that may overlap give one 0/1 channel each, and `.channel_names`.

    Outlines and run lengths are drawn on the grid of `like`. Many small outlines give numbered objects.

    Args:
        path: A file, a folder, or one of the series that `find_series` returns.
        like: The image that the mask belongs to. The result then has its grid and axis order. A mask on
            another grid is resampled if it has the same frame of reference or field of view.
        axes: The axes of a TIFF stack in stored order, such as "zyx".

    Example:
        >>> read_mask("organs.seg.nrrd", like=read("ct.nrrd")).stated_labels.names
        ((1, 'liver'), (2, 'spleen'))
    """
    return read_labels(path, like, ReadOptions(axes))


def read_image(source: Source | str, options: ReadOptions = AS_STATED) -> Image:
    """Read an image as `read` does, with the options as one object."""
    return with_given_spacing(_without_lone_channel(_read(source, ReadRequest(options))), options.spacing)


def read_labels(source: Source | str, like: Image | None, options: ReadOptions = AS_STATED) -> Image:
    """Read a mask as `read_mask` does, with the options as one object."""
    grid = None if like is None else on_file_grid(like)
    if path := annotation_path(source):
        from unetkit.io.annotations.drawing import read_drawing

        with limits.decoding(path):
            mask = read_drawing(path, grid).mask()
    else:
        mask = _read(source, ReadRequest(options, as_mask=True, like=grid))
    if mask.channel_names is None:
        mask = _without_lone_channel(mask)
    return with_given_spacing(mask, options.spacing) if like is None else placed_mask(mask, like)


def annotation_path(source: Source | str) -> Path | None:
    """Return the path of a source that holds outlines or run lengths, and None for any other source."""
    return Path(source) if isinstance(source, Path | str) and annotation_format(Path(source)) else None


def read_channels(sources: Sequence[Source], options: ReadOptions = AS_STATED) -> Image:
    """Read one or more files, and return their channels as one `Image`.

    Files on different grids are resampled by their positions to the grid with the smallest voxels.

    Example:
        >>> read_channels([Path("t1.nii.gz"), Path("t2.nii.gz")]).axes
        'xyzc'
    """
    if len(sources) == 1:
        return read_image(sources[0], options)
    images = on_finest_grid([read_image(source, replace(options, spacing=None)) for source in sources])
    first = with_given_spacing(images[0], options.spacing)
    arrays = [image.array if "c" in image.axes else image.array[..., None] for image in images]
    return replace(first.with_array(np.concatenate(arrays, axis=-1)), channel_names=_joined_names(images))


def read_header_only(sources: Sequence[Source], options: ReadOptions = AS_STATED) -> Image:
    """Return what `read_channels` would, but from the headers alone.

    The array holds no values, and its type and its channels may be an estimate. `stated_labels.by_model` is
    always False, because only the pixels can prove it.
    """
    images = [_without_lone_channel(_read(each, ReadRequest(options, pixels=False))) for each in sources]
    if len(images) > 1 and all(image.affine is not None for image in images):
        images = on_finest_grid(images)
    first = with_given_spacing(images[0], options.spacing)
    if len(images) == 1 or not first.source:
        return first
    shape = (*first.spatial_shape, sum(image.channels for image in images))
    header = replace(first.source, reading_copies=max(first.source.reading_copies, 2), is_tiled=False)
    array = placeholder(shape, np.result_type(*(image.array for image in images)))
    return replace(first.with_array(array), source=header, channel_names=_joined_names(images))


def open_raster(path: Path, options: ReadOptions = AS_STATED) -> tuple[Image, Raster]:
    """Return the header-only image of a file that `is_tiled`, and its pixels, to be read box by box."""
    with limits.decoding(path):
        function = format_by_content(path).raster_reader
        assert function is not None
        image, raster = registry.load(function)(path, options)
    return with_given_spacing(image, options.spacing), raster


def read_sample(source: Source, options: ReadOptions = AS_STATED) -> Image:
    """Return the image, or only its middle if it is meant to be read in parts."""
    found = format_of(source) if isinstance(source, Path) else None
    header = read_header_only([source], options).source if found and found.raster_reader else None
    if not header or header.mask_suffix != ZARR:
        return read_image(source, options)
    raster = open_raster(header.path, options)[1]
    reach = 1024 if len(raster.shape) == 2 else 64
    array = raster.pixels[tuple(slice(max(n // 2 - reach, 0), min(n // 2 + reach, n)) for n in raster.shape)]
    return Image(array, "zyxc"[3 - len(raster.shape) :][: array.ndim])


def _read(source: Source | str, request: ReadRequest) -> Image:
    if isinstance(source, DerivedSource):
        image = source.read(request)
        limits.check_real(Path(str(source)), image.array.dtype)
        return image
    path = source.path if isinstance(source, Series) else Path(source)
    with limits.decoding(path):
        if isinstance(source, Series):
            image = read_series(source, request)
        elif is_folder(path):
            image = read_dicom_folder(path, request)
        else:
            image = _read_file(path, request)
    limits.check_real(path, image.array.dtype)
    return image


def _read_file(path: Path, request: ReadRequest) -> Image:
    found = format_by_content(path)
    assert found.reader is not None
    return registry.load(found.reader)(path, request)


def format_by_content(path: Path) -> Format:
    """Return the format to read the file in. Many a ".png" is a JPEG or a TIFF."""
    named = format_of(path)
    if named is None or named.reader is None or not named.signatures:
        path.stat()  # A missing file is reported as missing, whatever its name.
    if named is None and annotation_format(path):
        finding = f"{path} holds annotations, and not an image."
        raise UnetkitError(Finding("not_an_image", finding, "Give it as the labels of its image.", [path]))
    if named is None and (possible := registry.annotation_formats_of(path.suffix)):
        finding = f"{path} holds no outlines or run lengths. It is empty, damaged or in another format."
        remedy = f"Export the labels again, as {' or '.join(each.name for each in possible)}."
        raise UnetkitError(Finding("unknown_format", finding, remedy, [path]))
    if named is None or named.reader is None:
        readable = ", ".join(suffix for suffix, each in registry.BY_SUFFIX.items() if each.reader)
        finding = f"{path} is in no format that unetkit reads."
        raise UnetkitError(Finding("unknown_format", finding, f"Convert it to one of: {readable}.", [path]))
    if not named.signatures:
        return named
    start = first_bytes(path, 16)
    return next((each for each in registry.FILE_FORMATS if start.startswith(each.signatures)), named)


def _joined_names(images: Sequence[Image]) -> tuple[str, ...] | None:
    """Return the names of all channels, if every file states its own and no name occurs twice."""
    names = tuple(name for image in images for name in image.channel_names or ())
    return names if len(set(names)) == sum(image.channels for image in images) else None


def _without_lone_channel(image: Image) -> Image:
    if image.axes.endswith("c") and image.channels == 1:
        return replace(image, array=image.array[..., 0], axes=image.spatial_axes)
    return image
