"""Reading NRRD, 3D Slicer's segmentations and MetaImage, through SimpleITK."""

import math
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from unetkit.geometry.image import Image, placeholder, size_text, without_flat_axis
from unetkit.io import limits, statement
from unetkit.io.formats import slicer
from unetkit.io.formats.itk_header import ItkHeader, TextHeader, read_text_header
from unetkit.io.names import is_annotation_file, suffix
from unetkit.io.options import ReadRequest

_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def read_itk(path: Path, request: ReadRequest) -> Image:
    text = read_text_header(path)
    with _as_itk_reads_it(path, text) as readable:
        reader = _open(path, readable, text)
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


@contextmanager
def _as_itk_reads_it(path: Path, text: TextHeader) -> Iterator[Path]:
    """Yield the path, or a temporary link to it if its name is not UTF-8, which SimpleITK cannot take."""
    if _is_utf8(str(path)):
        yield path
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "data")
        if _is_utf8(path.name):
            folder.symlink_to(path.parent.absolute())
            yield folder / path.name
            return
        folder.mkdir()
        for neighbour in path.parent.iterdir() if text.data_file else ():
            (folder / neighbour.name).symlink_to(neighbour.absolute())
        link = folder / f"{Path(temporary).name}{suffix(path)}"
        link.symlink_to(path.absolute())
        yield link


def _is_utf8(name: str) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in name)


def _open(path: Path, readable: Path, text: TextHeader) -> sitk.ImageFileReader:
    if text.data_file and len(text.data_file.split()) == 1 and not text.data_file.startswith("LIST"):
        candidates = [path.parent / f"{text.data_file}{ending}" for ending in ("", ".gz", ".Z")]
        if not any(map(Path.exists, candidates)):
            raise FileNotFoundError(2, "", str(candidates[0]))
    if text.encoding in ("bzip2", "bz2"):
        raise limits.unsupported(
            path, "is compressed with bzip2", "Save it with gzip or without compression."
        )
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if text.is_nrrd else "MetaImageIO")
    reader.SetFileName(str(readable))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1].strip(" .")[-200:]
        remedy = "Export it again, as an image with two or three axes in space."
        raise limits.unsupported(
            path, f"has a header that SimpleITK does not read ({cause})", remedy
        ) from error
    return reader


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
    content = zlib.decompress(np.fromfile(path, np.uint8, offset=offset).data, _ZLIB_OR_GZIP, size_bytes)
    is_big = any(text.is_true(f"{part}byteordermsb") for part in ("binarydata", "element"))
    return np.frombuffer(content, dtype.newbyteorder(">" if is_big else "<")).reshape(shape).astype(dtype)


def _dtype(reader: sitk.ImageFileReader) -> np.dtype:
    return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
