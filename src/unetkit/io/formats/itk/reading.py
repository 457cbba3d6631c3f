"""Reading NRRD, 3D Slicer's segmentations and MetaImage, through SimpleITK."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from unetkit.geometry.image import Image, placeholder, size_text, without_flat_axis
from unetkit.io import limits, statement
from unetkit.io.formats.itk import slicer
from unetkit.io.formats.itk.header import ItkHeader, TextHeader, read_text_header
from unetkit.io.formats.itk.opening import opened
from unetkit.io.names import is_annotation_file
from unetkit.io.options import ReadRequest

_ZLIB_OR_GZIP = 32 + isal_zlib.MAX_WBITS


def read_itk(path: Path, request: ReadRequest) -> Image:
    text = read_text_header(path)
    with opened(path, text, request.pixels) as reader:
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        if not 2 <= len(size) <= 4:
            remedy = "Save it with two or three axes, and any channels."
            raise limits.unsupported(path, f"is {size_text(size)}", remedy)
        dims, channels = min(len(size), 3), components * math.prod(size[3:])
        limits.check_size(path, size[:3], channels)
        if request.pixels:
            array = _voxels(path, text, reader)
            array = np.moveaxis(array, 0, 3).reshape(*size[2::-1], -1) if len(size) == 4 else array
        else:
            array = placeholder((*size[dims - 1 :: -1], channels), _dtype(reader))
    segments = slicer.segments_of(text.entries)
    header = ItkHeader(
        path=path,
        mask_suffix=".nrrd" if text.is_nrrd else ".mha",
        reading_copies=2.2,
        is_cropped=bool(segments or is_annotation_file(path)) and not text.statement,
        size=size[:dims],
        origin=reader.GetOrigin()[:dims],
        spacing=reader.GetSpacing()[:dims],
        direction=tuple(np.reshape(reader.GetDirection(), (len(size), -1))[:dims, :dims].flat),
        units=text.units(dims),
    )
    image = Image(array, "zyx"[-dims:] + "c", header.affine, modality=text.modality, source=header)
    image = statement.apply(image, text.statement, request)
    if segments:
        if header.is_cropped and dims == 3:
            image = slicer.on_reference_grid(image, text.entries)
        image = slicer.with_segments(path, image, segments, request.pixels)
    return without_flat_axis(image)


def _voxels(path: Path, text: TextHeader, reader: sitk.ImageFileReader) -> np.ndarray:
    """Return the voxels. For a short or damaged MetaImage, ITK would only print a complaint."""
    path, offset = (path.parent / text.data_file, 0) if text.data_file else (path, text.size_bytes)
    dtype = _dtype(reader)
    shape = (*reader.GetSize()[::-1], reader.GetNumberOfComponents())
    size_bytes = math.prod(shape) * dtype.itemsize
    encoding = text.encoding if path.is_file() else "several files"
    if encoding == "raw":
        limits.check_complete(path, offset + size_bytes)
    elif encoding in ("gzip", "gz", "zlib"):
        limits.check_complete(path, size_bytes, limits.DEFLATE_RATIO)
    if encoding != "zlib":
        return sitk.GetArrayFromImage(reader.Execute()).reshape(shape)
    content = isal_zlib.decompress(np.fromfile(path, np.uint8, offset=offset).data, _ZLIB_OR_GZIP, size_bytes)
    is_big = any(text.is_true(f"{part}byteordermsb") for part in ("binarydata", "element"))
    return np.frombuffer(content, dtype.newbyteorder(">" if is_big else "<")).reshape(shape).astype(dtype)


def _dtype(reader: sitk.ImageFileReader) -> np.dtype:
    return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
