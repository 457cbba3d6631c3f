"""NRRD and MetaImage, through SimpleITK."""

import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from unetkit.errors import UnetkitError
from unetkit.geometry.image import LPS_TO_RAS, Header, Image, placeholder, size_text, without_flat_axis
from unetkit.geometry.orientation import reordered
from unetkit.geometry.units import mm_per_unit
from unetkit.io import limits
from unetkit.io.names import suffix

_UNIT_KEY = "unetkit_unit"  # ITK writes a spacing even where none is known, and no unit
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_MM_KEYS = ("space directions", "spacings", "elementspacing", "elementsize")


@dataclass(frozen=True, eq=False, kw_only=True)
class ItkHeader(Header):
    """The file's own numbers, in x, y, z order."""

    size: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]
    unit: str


def read_itk(path: Path, pixels: bool = True) -> Image:
    fields, header_bytes = _text_fields(path)
    reader = _reader(path)
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    if not 2 <= len(size) <= 4:
        raise UnetkitError(f"{path} is {size_text(size)}. Save it with two or three axes, and any channels.")
    limits.check_size(path, size[:3], components * math.prod(size[3:]))
    dims = min(len(size), 3)
    if not pixels:
        array = placeholder((*size[dims - 1 :: -1], components * math.prod(size[3:])), _dtype(reader))
    else:
        array = _voxels(path, fields, header_bytes, reader)
        array = np.moveaxis(array, 0, 3).reshape(*size[2::-1], -1) if len(size) == 4 else array
    header = ItkHeader(
        path=path,
        mask_suffix=".nrrd" if _is_nrrd(path) else ".mha",
        reading_copies=2.2,
        size=size[:dims],
        origin=reader.GetOrigin()[:dims],
        spacing=reader.GetSpacing()[:dims],
        direction=tuple(np.reshape(reader.GetDirection(), (len(size), -1))[:dims, :dims].flat),
        unit=_unit(fields),
    )
    axes = "zyx"[-dims:] + "c"
    modality = "CT" if fields.get("modality") == "MET_MOD_CT" else None
    return without_flat_axis(Image(array, axes, _affine(header), modality=modality, source=header))


def _is_nrrd(path: Path) -> bool:
    return suffix(path) in (".nrrd", ".nhdr")


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if _is_nrrd(path) else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _text_fields(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields and its size. ITK passes on neither units nor whether a spacing was given."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "elementdatafile" not in fields and (line := file.readline(limits.MAX_METADATA_BYTES + 1)):
            limits.check_metadata(path, file.tell())
            if _is_nrrd(path) and not line.strip():
                break
            key, *text = re.split(":=?|=", line.decode(errors="replace"), maxsplit=1)
            fields[key.strip().lower()] = "".join(text).strip()
        if not fields.keys() & {"sizes", "dimsize"}:
            raise limits.damaged(path, "it has no NRRD or MetaImage header")
        return fields, file.tell()


def _voxels(path: Path, fields: dict[str, str], offset: int, reader: sitk.ImageFileReader) -> np.ndarray:
    """Of a short or damaged MetaImage, ITK would print a complaint and return what it has."""
    data_file = fields.get("elementdatafile") or fields.get("data file") or "LOCAL"
    if data_file.upper() != "LOCAL":
        path, offset = path.parent / data_file, 0
    dtype = _dtype(reader)
    shape = (*reader.GetSize()[::-1], reader.GetNumberOfComponents())
    size_bytes = math.prod(shape) * dtype.itemsize
    encoding = _encoding(fields) if path.is_file() else "several files"
    if encoding == "raw":
        limits.check_complete(path, offset + size_bytes)
    elif encoding in ("gzip", "gz", "zlib"):
        limits.check_complete(path, size_bytes, limits.DEFLATE_RATIO)
    if encoding != "zlib":
        return sitk.GetArrayFromImage(reader.Execute()).reshape(shape)
    content = zlib.decompress(np.fromfile(path, np.uint8, offset=offset).data, _ZLIB_OR_GZIP, size_bytes)
    is_big = any(_is_true(fields, f"{part}byteordermsb") for part in ("binarydata", "element"))
    return np.frombuffer(content, dtype.newbyteorder(">" if is_big else "<")).reshape(shape).astype(dtype)


def _dtype(reader: sitk.ImageFileReader) -> np.dtype:
    return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype


def _encoding(fields: dict[str, str]) -> str:
    """NRRD's own word for it; MetaImage has flags."""
    if _is_true(fields, "compresseddata"):
        return "zlib"
    return fields.get("encoding", "text" if fields.get("binarydata", "").lower() == "false" else "raw")


def _is_true(fields: dict[str, str], key: str) -> bool:
    return fields.get(key, "").lower() in ("true", "1")


def _unit(fields: dict[str, str]) -> str:
    if _UNIT_KEY in fields:
        return fields[_UNIT_KEY]
    if not fields.keys() & _MM_KEYS:
        return "pixel"
    stated = re.findall('"([^" ]+)"', fields.get("space units") or fields.get("units", ""))
    return stated[0] if stated else "mm"


def _affine(header: ItkHeader) -> np.ndarray | None:
    scale, dims = mm_per_unit(header.unit), len(header.size)
    if math.isnan(scale):
        return None
    affine = np.eye(4)
    affine[:dims, :dims] = (np.reshape(header.direction, (dims, dims)) * header.spacing)[:, ::-1]
    affine[:dims, 3] = header.origin
    affine[:3] *= scale
    return LPS_TO_RAS @ affine


def write_itk(path: Path, image: Image) -> None:
    if isinstance(image.source, ItkHeader):
        header, array = image.source, image.array
    else:
        order = tuple(map(image.axes.index, "zyx"[-image.spatial_dims :]))
        header, array = _new_header(path, image, order), reordered(image.array, order, ())
    array = array.reshape(*header.size[::-1], *array.shape[image.spatial_dims :])
    volume = sitk.GetImageFromArray(array, isVector=array.ndim > len(header.size))
    volume.SetOrigin(header.origin)
    volume.SetSpacing(header.spacing)
    volume.SetDirection(header.direction)
    if header.unit != "mm":
        volume.SetMetaData(_UNIT_KEY, header.unit)
    try:
        sitk.WriteImage(volume, str(path), useCompression=True, compressionLevel=1)
        # ITK's writers overlook some failed writes, so the only proof is to read the file back.
        written = read_itk(path).array.reshape(array.shape)
        is_whole = np.array_equal(written, array, equal_nan=array.dtype.kind == "f")
    except (RuntimeError, UnetkitError):
        is_whole = False
    if not is_whole:
        raise OSError("SimpleITK could not write all of it")


def _new_header(path: Path, image: Image, order_zyx: tuple[int, ...]) -> ItkHeader:
    """A picture that has a place in space becomes a volume of one slice, to keep it."""
    order = order_zyx[::-1]
    size = tuple(image.spatial_shape[axis] for axis in order)
    if image.affine is None:
        steps = np.diag([image.spacing[axis] if image.spacing else 1.0 for axis in order])
        origin = np.zeros(len(order))
    else:
        size, lps = (*size, 1)[:3], LPS_TO_RAS @ image.affine
        steps, origin = lps[:3, [*order, 2][:3]], lps[:3, 3]
    spacing = np.linalg.norm(steps, axis=0)
    return ItkHeader(
        path=path,
        mask_suffix=suffix(path),
        size=size,
        origin=tuple(origin),
        spacing=tuple(spacing),
        direction=tuple((steps / spacing).flat),
        unit="mm" if image.spacing else "pixel",
    )
