"""NIfTI-1 and NIfTI-2, in nibabel's own axis order."""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np
from isal import igzip  # three times as fast as zlib
from numpy.lib.recfunctions import structured_to_unstructured

from unetkit import notes
from unetkit.findings import Finding, option
from unetkit.geometry.image import (
    Header,
    Image,
    is_usable_affine,
    known_spacing,
    placeholder,
    size_text,
    without_flat_axis,
)
from unetkit.geometry.orientation import reordered, without_shear
from unetkit.io import limits, statement
from unetkit.io.names import first_bytes, suffix
from unetkit.io.options import ReadRequest
from unetkit.io.spill import let_go

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}  # metres and microns; "unknown" is taken as mm, as viewers do
_CHUNK_VALUES = 2**20
_TEMPLATE_CODES = (3, 4, 5)  # An sform with these codes maps to Talairach, MNI or another template.
_SIZE_TOLERANCE = 0.01
_COMMENT_CODE = 6
_STATEMENT_START = f"{statement.KEY} = ".encode()


@dataclass(frozen=True, eq=False, kw_only=True)
class NiftiHeader(Header):
    fields: Any
    """The header as nibabel holds it, without extensions."""


def read_nifti(path: Path, request: ReadRequest) -> Image:
    with open_nifti(path) as file:
        fields, text = read_header(path, file)
        shape = _shape_xyzc(path, fields)
        limits.check_size(path, shape[:3], shape[3])
        check_length(path, fields)
        array = read_values(path, file, fields, shape, request.pixels)
    return as_image(path, array, fields, text, request)


def open_nifti(path: Path) -> Any:
    return igzip.open(path) if _is_zipped(path) else path.open("rb")


def _is_zipped(path: Path) -> bool:
    return first_bytes(path, 2) == b"\x1f\x8b"


def data_offset(fields: Any) -> int:
    return max(fields.get_data_offset(), fields.single_vox_offset)


def read_header(path: Path, file: BufferedIOBase) -> tuple[Any, str | None]:
    """Return the header and any statement, and leave the file at its first voxel."""
    fields = _read_fields(path, file.read(540))
    limits.check_metadata(path, data_offset(fields))
    file.seek(fields.sizeof_hdr)
    return fields, _statement_in(file.read(data_offset(fields) - fields.sizeof_hdr), fields.endianness)


def check_length(path: Path, fields: Any) -> None:
    """Refuse a file that is too short for the voxels that its header promises."""
    size_bytes = math.prod(fields.get_data_shape()) * fields.get_data_dtype().itemsize
    limits.check_complete(
        path, data_offset(fields) + size_bytes, limits.DEFLATE_RATIO if _is_zipped(path) else 1
    )


def as_image(path: Path, array: np.ndarray, fields: Any, text: str | None, request: ReadRequest) -> Image:
    """Return an array of x, y, z and channels as an image with the geometry of the header."""
    shape, dtype = array.shape, fields.get_data_dtype()
    affines = _affines_mm(path, fields, shape)
    affine = affines[0] if affines else None
    image = Image(array, "xyzc", affine, _spacing_mm(fields) if affine is None else None)
    flattened = [without_flat_axis(replace(image, affine=other)).affine for other in affines[1:]]
    header = NiftiHeader(
        path=path,
        mask_suffix=suffix(path),
        other_affines=tuple(other for other in flattened if other is not None),
        reading_copies=2 if dtype.names else 1,
        fields=fields,
    )
    return statement.apply(without_flat_axis(replace(image, source=header)), text, request)


def _statement_in(extensions: bytes, byte_order: str) -> str | None:
    """Return the statement from the bytes between the header and the voxels, which may also be padding."""
    start = 4
    while any(extensions[:1]) and start + 8 <= len(extensions):
        (size,) = struct.unpack_from(f"{byte_order}i", extensions, start)
        if extensions.startswith(_STATEMENT_START, start + 8):
            return extensions[start + 8 + len(_STATEMENT_START) : start + size].rstrip(b"\0").decode()
        start += size if size >= 8 else len(extensions)
    return None


def _read_fields(path: Path, start: bytes) -> Any:
    if start[344:348] == b"n+1\0":
        fields = nibabel.Nifti1Header(start[:348], check=False)
    elif start[4:8] == b"n+2\0":
        fields = nibabel.Nifti2Header(start, check=False)
    elif start[344:348] == b"ni1\0" or start[4:8] == b"ni2\0":
        raise limits.unsupported(path, "keeps its voxels in a separate .img file", "Save it as one file.")
    else:
        raise limits.damaged(path, "it has no NIfTI header")
    # The format's reference library reads these values in the same way.
    for key in ("scl_slope", "scl_inter", "vox_offset", "quatern_b", "quatern_c", "quatern_d"):
        fields[key] = fields[key] if np.isfinite(fields[key]) else 0
    fields["dim"][3:] = np.maximum(fields["dim"][3:], 1)
    if not fields.get_data_dtype().itemsize:
        found = f"holds values of the type '{fields.get_value_label('datatype')}'"
        raise limits.unsupported(path, found, "Save it with whole numbers or 32-bit floats.")
    return fields


def _shape_xyzc(path: Path, fields: Any) -> tuple[int, ...]:
    shape = fields.get_data_shape()
    if sum(size > 1 for size in shape[4:]) > 1:
        found = f"is {size_text(shape)}, with more axes than x, y, z, time and channels"
        raise limits.unsupported(path, found, "Save it with only these axes.")
    if sum(size > 1 for size in shape[3:]) > 1:
        raise limits.is_time_series(path, shape)
    return (*(*shape, 1, 1)[:3], math.prod(shape[3:]))


def read_values(path: Path, file: Any, fields: Any, shape: tuple[int, ...], pixels: bool) -> np.ndarray:
    """Read the voxels in chunks, because gzip, rescaling and swapping bytes would each hold a second copy."""
    stored, (slope, intercept) = fields.get_data_dtype(), fields.get_slope_inter()
    is_scaled = not stored.names and slope is not None and (slope, intercept) != (1, 0)
    dtype = np.result_type(stored, np.float32) if is_scaled else stored.newbyteorder("=")
    if not pixels:
        return (
            placeholder((*shape[:3], 3 * shape[3]), np.uint8) if stored.names else placeholder(shape, dtype)
        )
    values = np.empty(math.prod(shape), dtype)
    for start in range(0, len(values), _CHUNK_VALUES):
        chunk = values[start : start + _CHUNK_VALUES]
        content = file.read(len(chunk) * stored.itemsize)
        if len(content) < len(chunk) * stored.itemsize:
            raise limits.damaged(path, "its voxels end early")
        chunk[:] = np.frombuffer(content, stored)
        if is_scaled:
            chunk *= slope
            chunk += intercept
    file.peek(1)  # gzip verifies its checksum only on reaching the end
    array = values.reshape(shape, order="F")
    # RGB24 and RGBA32 have named fields.
    return structured_to_unstructured(array)[..., :3].reshape(*shape[:3], -1) if stored.names else array


def _mm_per_unit(fields: Any) -> float:
    return _MM_PER_UNIT_CODE.get(int(fields["xyzt_units"]) % 8, 1.0)


def _affines_mm(path: Path, fields: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return the affine to use, and then those by which other programs place the voxels."""
    fields = fields.copy()
    qfac, sizes = fields["pixdim"][0], np.nan_to_num(np.abs(fields["pixdim"][1:4]), posinf=0)
    fields["pixdim"][:4] = [-1 if qfac < 0 else 1, *np.where(sizes > 0, sizes, 1)]  # as nibabel corrects them
    try:
        qform = _in_mm(fields.get_qform(coded=True)[0], fields)
    except ValueError:  # It is not a unit quaternion.
        qform = None
    sform = _in_mm(fields.get_sform(coded=True)[0], fields)
    affines = [each for each in (sform, qform) if each is not None]
    if sform is None:  # A qform takes its voxel size from pixdim, so it is void where that states none.
        return affines if (sizes > 0)[np.array(shape[:3]) > 1].all() else []
    steps = np.linalg.norm(sform[:3, :3], axis=0) / _mm_per_unit(fields)
    is_stated = (sizes > 0) & (np.array(shape[:3]) > 1)
    # Under a tilt, pixdim may hold the gap along the slices' normal.
    gaps = 1 / np.linalg.norm(np.linalg.inv(sform[:3, :3]), axis=1) / _mm_per_unit(fields)
    agrees = np.isclose(sizes, steps, _SIZE_TOLERANCE, 0) | np.isclose(sizes, gaps, _SIZE_TOLERANCE, 0)
    if agrees[is_stated].all():
        return affines
    by_pixdim = sform * [*np.where(is_stated, sizes / steps, 1), 1]
    is_template = int(fields["sform_code"]) in _TEMPLATE_CODES
    if _trusts_pixdim(path, sizes[is_stated], steps[is_stated], is_template):
        return [by_pixdim, *affines]
    return [*affines, by_pixdim]


def _trusts_pixdim(path: Path, pixdim: np.ndarray, sform_steps: np.ndarray, is_template: bool) -> bool:
    """Decide between two voxel sizes that disagree. Sizes of 1 are what writers leave when they know none."""
    if (pixdim == 1).all():
        return False
    remedy = f"If that is wrong, correct the header or give {option('spacing')}."
    if is_template or np.allclose(sform_steps, 1):
        # Whole data sets are like this, so the text names no file, and a job shows it once.
        cause = "scales them to a template" if is_template else "has steps of 1"
        finding = (
            f"A NIfTI header gives the size of its voxels in pixdim, but its sform {cause}. pixdim is used."
        )
        notes.tell(Finding("two_voxel_sizes", finding, remedy, [path]))
        return True
    stated, steps = ("×".join(f"{size:.4g}" for size in sizes) for sizes in (pixdim, sform_steps))
    finding = f"{path} gives two voxel sizes: {stated} in pixdim and {steps} in its sform. The sform is used."
    notes.tell(Finding("two_voxel_sizes", finding, remedy, [path]))
    return False


def _in_mm(affine: np.ndarray | None, fields: Any) -> np.ndarray | None:
    if affine is None:
        return None
    if not affine[:3, 2].any():  # a picture need not state its normal
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    affine[:3] *= _mm_per_unit(fields)
    return affine if is_usable_affine(affine) else None


def _spacing_mm(fields: Any) -> tuple[float, ...] | None:
    """Return the spacing of a file with no orientation. Sizes of 1 without a unit mean that it is unknown."""
    sizes = np.abs((*fields.get_zooms(), 1, 1)[:3])
    if int(fields["xyzt_units"]) % 8 == 0 and (sizes == 1).all():
        return None
    return known_spacing(sizes * _mm_per_unit(fields))


def write_nifti(path: Path, image: Image) -> None:
    fields, array = in_file_order(image)
    describe_values(fields, array.shape, array.dtype)
    write_file(path, fields, statement.encode(image), [array])


def in_file_order(image: Image) -> tuple[Any, np.ndarray]:
    """Return a header with the image's geometry, and the array in that header's axis order."""
    channels = image.array.shape[image.spatial_dims :]
    if isinstance(image.source, NiftiHeader):
        fields, array = image.source.fields.copy(), image.array
        shape = fields.get_data_shape()[:3]
    else:
        order = tuple(map(image.axes.index, "xyz"[: image.spatial_dims]))
        fields, array = _new_fields(image, order), reordered(image.array, order, ())
        shape = array.shape[: image.spatial_dims]
    return fields, array.reshape((*shape, 1)[:3] + channels if channels else shape)


def write_file(path: Path, fields: Any, text: str | None, arrays: Iterable[np.ndarray]) -> None:
    """Write the header with the statement, and then the arrays one after the other."""
    if text:
        extension = nibabel.nifti1.Nifti1Extension(_COMMENT_CODE, _STATEMENT_START + text.encode())
        fields.extensions.append(extension)
    fields.set_data_offset(fields.single_vox_offset + fields.extensions.get_sizeondisk())
    with path.open("wb") as raw, _zipped(raw) if suffix(path) == ".nii.gz" else raw as file:
        fields.write_to(file)
        for array in arrays:
            for index in np.ndindex(array.shape[:1:-1]):  # plane by plane, x fastest
                file.write(array.T[index].astype(fields.get_data_dtype()).tobytes())
                let_go(array)


def _zipped(file: BinaryIO) -> igzip.IGzipFile:
    """Return a gzip stream without a name or a time, so that equal masks are equal files."""
    return igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)


def _new_fields(image: Image, order: tuple[int, ...]) -> Any:
    fields = nibabel.Nifti1Header() if max(image.array.shape) < 2**15 else nibabel.Nifti2Header()
    if image.spacing is not None:
        fields["pixdim"][1 : 1 + len(order)] = [image.spacing[axis] for axis in order]
        fields.set_xyzt_units("mm")
    if image.affine is not None:
        affine = image.affine[:, [*order, *range(len(order), 4)]]
        fields.set_sform(affine, "scanner")
        # A qform holds no shear. ITK uses it for a tilted series, so it must be where ITK puts that series.
        fields.set_qform(without_shear(affine, 2), "scanner")
    return fields


def describe_values(fields: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Make the header describe the new values, and leave its geometry as it is."""
    pixdim = fields["pixdim"].copy()
    fields.set_data_shape(shape)
    fields["pixdim"][:4] = pixdim[:4]
    fields.set_data_dtype(dtype)
    fields.set_slope_inter(1, 0)
    fields.set_intent("none")
    fields["cal_min"] = fields["cal_max"] = 0
