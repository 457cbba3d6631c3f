"""Writing masks and probabilities on the grid of the image that they belong to."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from unetkit.atomic import atomic_path
from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image, size_text
from unetkit.io.names import FORMATS, ZARR, suffix

_log = logging.getLogger(__name__)

MASK_FORMATS = {
    "png": ".png",
    "tiff": ".tif",
    "nifti": ".nii.gz",
    "nrrd": ".nrrd",
    "mha": ".mha",
    "dicom-seg": ".dcm",
    "ome-zarr": ZARR,
}
ZARR_CHUNKS = {2: 1024, 3: 64}  # their side, by dimensions


def check_format(format: str | None) -> None:
    if format is not None and format not in MASK_FORMATS:
        raise UnetkitError(f"There is no mask format '{format}'. Choose from {', '.join(MASK_FORMATS)}.")


def mask_suffix(image: Image, format: str | None = None) -> str:
    """The suffix of a mask for `image`: that of `format`, or else the one that suits the image's own file."""
    if format is not None:
        check_format(format)
        return MASK_FORMATS[format]
    if image.source is not None:
        return image.source.mask_suffix
    return ".png" if image.spatial_dims == 2 else ".nii.gz"


def probabilities_suffix(image: Image) -> str:
    """As the mask's, where that format holds floats."""
    own = mask_suffix(image)
    return {".png": ".tif", ".dcm": ".nii.gz"}.get(own, own)


def writing_copies(suffix: str, classes: int) -> float:
    """The memory that writing takes, in units of the array."""
    kinds = {"nifti": 0, "tiff": 2, "picture": 3, "itk": 5, "dicom": 4 + classes / 4}
    return kinds.get(FORMATS[suffix], 2)


def write_mask(
    path: Path, mask: Image, class_names: Mapping[int, str] | None = None, background: int = 0
) -> None:
    """Write labels, RGB colours or one 0/1 channel for each class, in the format of the path's suffix.

    Only DICOM SEG and OME-Zarr use `class_names`, which maps label values (colours as 0xRRGGBB) to names, and
    `background`, the value that is no segment.
    """
    mask = replace(mask, array=_as_labels(path, mask.array))
    if suffix(path) != ".dcm":
        if mask.source is not None and mask.source.slice_origins is not None:
            _log.warning("%s: only DICOM SEG holds uneven gaps, so its slices lie at the mean gap.", path)
        _write(path, mask, class_names or {})
        return
    from unetkit.io.dicom.write_seg import write_seg

    with atomic_path(path) as partial:
        write_seg(partial, mask, class_names or {}, background)


def write_probabilities(path: Path, image: Image) -> None:
    """Write one float channel for each class. `read` gives them back, a lone one without its axis."""
    _write(path, image.with_array(image.array.astype(np.float32, copy=False)))


def _as_labels(path: Path, array: np.ndarray) -> np.ndarray:
    """Unsigned types are kept; others become the smallest unsigned type that holds them."""
    if array.dtype in (np.uint8, np.uint16, np.uint32):
        return array
    if array.min() >= 0 and array.max() < 2**32:
        labels = array.astype(np.min_scalar_type(int(array.max())))
        if np.array_equal(labels, array):
            return labels
    raise UnetkitError(f"Cannot write {path}: a mask holds whole numbers from 0 to {2**32 - 1:,}.")


def _write(path: Path, image: Image, class_names: Mapping[int, str] | None = None) -> None:
    if image.axes.endswith("c") and image.channels == 1:
        image = image.with_array(image.array[..., 0])
    kind = suffix(path)
    if FORMATS.get(kind) == "zarr":
        from unetkit.io.formats.ome_zarr import write_zarr

        write_zarr(path, image, class_names)
        return
    if kind == ".png":
        _check_fits_png(path, image)
        from unetkit.io.formats.pictures import write_png as write
    elif FORMATS.get(kind) == "tiff":
        from unetkit.io.formats.tiff import write_tiff as write
    elif FORMATS.get(kind) == "nifti":
        from unetkit.io.formats.nifti import write_nifti as write
    elif kind in (".nrrd", ".mha"):
        from unetkit.io.formats.itk import write_itk as write
    else:
        raise UnetkitError(f"Cannot write {path}. Its name must end in {', '.join(MASK_FORMATS.values())}.")
    with atomic_path(path) as partial:
        write(partial, image)


def _check_fits_png(path: Path, image: Image) -> None:
    layout = (image.spatial_dims, image.channels, image.array.dtype.name)
    if layout not in ((2, 1, "uint8"), (2, 1, "uint16"), (2, 3, "uint8")):
        raise UnetkitError(
            f"Cannot write {path}: PNG cannot hold {size_text(image.array.shape)} ({image.axes}) values of "
            f"{image.array.dtype}. Use --format tiff or --format nifti."
        )
