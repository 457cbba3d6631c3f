"""NIfTI-1 and NIfTI-2, in nibabel's own axis order."""

import math
from dataclasses import dataclass, replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np
from isal import igzip  # three times as fast as zlib
from numpy.lib.recfunctions import structured_to_unstructured

from unetkit.errors import UnetkitError
from unetkit.geometry.image import (
    Header,
    Image,
    is_usable_affine,
    known_spacing,
    placeholder,
    size_text,
    without_flat_axis,
)
from unetkit.geometry.orientation import reordered
from unetkit.io import limits
from unetkit.io.names import first_bytes, suffix
from unetkit.io.spill import let_go

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}  # metres and microns; "unknown" is taken as mm, as viewers do
_CHUNK_VALUES = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class NiftiHeader(Header):
    fields: Any
    """nibabel's header, without extensions."""


def read_nifti(path: Path, pixels: bool = True) -> Image:
    zipped = first_bytes(path, 2) == b"\x1f\x8b"
    with igzip.open(path) if zipped else path.open("rb") as file:
        fields = _read_fields(path, file.read(540))
        shape = _shape_xyzc(path, fields)
        offset, dtype = max(fields.get_data_offset(), fields.single_vox_offset), fields.get_data_dtype()
        limits.check_size(path, shape[:3], shape[3])
        limits.check_metadata(path, offset)
        size_bytes = math.prod(shape) * dtype.itemsize
        limits.check_complete(path, offset + size_bytes, limits.DEFLATE_RATIO if zipped else 1)
        file.seek(offset)
        array = _read_values(path, file, fields, shape, pixels)
    sform, qform = _affines_mm(fields)
    affine = qform if sform is None else sform
    image = Image(array, "xyzc", affine, _spacing_mm(fields) if affine is None else None)
    header = NiftiHeader(
        path=path,
        mask_suffix=suffix(path),
        qform_affine=None if qform is None else without_flat_axis(replace(image, affine=qform)).affine,
        reading_copies=2 if dtype.names else 1,
        fields=fields,
    )
    return without_flat_axis(replace(image, source=header))


def _read_fields(path: Path, start: bytes) -> Any:
    if start[344:348] == b"n+1\0":
        return nibabel.Nifti1Header(start[:348], check=False)
    if start[4:8] == b"n+2\0":
        return nibabel.Nifti2Header(start, check=False)
    raise limits.damaged(path, "it has no NIfTI header")


def _shape_xyzc(path: Path, fields: Any) -> tuple[int, ...]:
    shape = fields.get_data_shape()
    if sum(size > 1 for size in shape[3:]) > 1:
        raise UnetkitError(
            f"{path} is {size_text(shape)}, with more than one axis beyond x, y and z. "
            "Save one time point in each file."
        )
    return (*(*shape, 1, 1)[:3], math.prod(shape[3:]))


def _read_values(
    path: Path, file: BufferedIOBase, fields: Any, shape: tuple[int, ...], pixels: bool
) -> np.ndarray:
    """In chunks, because gzip, rescaling and swapping bytes would each hold a second copy."""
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
    file.read(1)  # gzip verifies its checksum only on reaching the end
    array = values.reshape(shape, order="F")
    # RGB24 and RGBA32 have named fields.
    return structured_to_unstructured(array)[..., :3].reshape(*shape[:3], -1) if stored.names else array


def _mm_per_unit(fields: Any) -> float:
    return _MM_PER_UNIT_CODE.get(int(fields["xyzt_units"]) % 8, 1.0)


def _affines_mm(fields: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The sform and the qform, each None if it is not set or makes no sense."""
    fields = fields.copy()
    qfac, sizes = fields["pixdim"][0], np.abs(fields["pixdim"][1:4])
    fields["pixdim"][:4] = [-1 if qfac < 0 else 1, *np.where(sizes > 0, sizes, 1)]  # as nibabel mends them
    try:
        qform = fields.get_qform(coded=True)[0]
    except ValueError:  # not a unit quaternion
        qform = None
    return _in_mm(fields.get_sform(coded=True)[0], fields), _in_mm(qform, fields)


def _in_mm(affine: np.ndarray | None, fields: Any) -> np.ndarray | None:
    if affine is None:
        return None
    if not affine[:3, 2].any():  # a picture need not state its normal
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    affine[:3] *= _mm_per_unit(fields)
    return affine if is_usable_affine(affine) else None


def _spacing_mm(fields: Any) -> tuple[float, ...] | None:
    """For a file with no orientation. Ones without a unit are what writers leave when they know nothing."""
    sizes = np.abs((*fields.get_zooms(), 1, 1)[:3])
    if int(fields["xyzt_units"]) % 8 == 0 and (sizes == 1).all():
        return None
    return known_spacing(sizes * _mm_per_unit(fields))


def write_nifti(path: Path, image: Image) -> None:
    channels = image.array.shape[image.spatial_dims :]
    if isinstance(image.source, NiftiHeader):
        fields, array = image.source.fields.copy(), image.array
        shape = fields.get_data_shape()[:3]
    else:
        order = tuple(map(image.axes.index, "xyz"[: image.spatial_dims]))
        fields, array = _new_fields(image, order), reordered(image.array, order, ())
        shape = array.shape[: image.spatial_dims]
    array = array.reshape((*shape, 1)[:3] + channels if channels else shape)
    _describe_values(fields, array)
    with path.open("wb") as raw, _zipped(raw) if suffix(path) == ".nii.gz" else raw as file:
        fields.write_to(file)
        for index in np.ndindex(array.shape[:1:-1]):  # plane by plane, x fastest
            file.write(array.T[index].astype(fields.get_data_dtype()).tobytes())
            let_go(array)


def _zipped(file: BinaryIO) -> igzip.IGzipFile:
    """Without a name or a time, so that equal masks are equal files."""
    return igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)


def _new_fields(image: Image, order: tuple[int, ...]) -> Any:
    fields = nibabel.Nifti1Header() if max(image.array.shape) < 2**15 else nibabel.Nifti2Header()
    if image.spacing is not None:
        fields["pixdim"][1 : 1 + len(order)] = [image.spacing[axis] for axis in order]
        fields.set_xyzt_units("mm")
    if image.affine is not None:
        affine = image.affine[:, [*order, *range(len(order), 4)]]
        fields.set_sform(affine, "scanner")
        fields.set_qform(affine, "scanner")  # without any shear, for programs that take none
    return fields


def _describe_values(fields: Any, array: np.ndarray) -> None:
    """Leave the geometry as it is, and forget what the header said of the image's own values."""
    pixdim = fields["pixdim"].copy()
    fields.set_data_shape(array.shape)
    fields["pixdim"][:4] = pixdim[:4]
    fields.set_data_dtype(array.dtype)
    fields.set_slope_inter(1, 0)
    fields.set_intent("none")
    fields.set_data_offset(fields.single_vox_offset)
    fields["cal_min"] = fields["cal_max"] = 0
