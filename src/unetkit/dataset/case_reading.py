"""Reading one case, and keeping what later steps need to know about it."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from math import ceil, prod

import numpy as np

from unetkit.dataset.cases import CaseFiles
from unetkit.errors import UnetkitError
from unetkit.geometry.image import Header, Image, placeholder
from unetkit.geometry.orientation import to_canonical
from unetkit.io import read_channels
from unetkit.io.dicom.series import series_uid
from unetkit.io.frames.reading import at_frame, find_frames
from unetkit.io.options import ReadOptions
from unetkit.io.reading import read_header_only, read_labels
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.options import LabelOptions
from unetkit.labels.reading.raw_mask import RawMask, read_raw_mask, read_roi
from unetkit.labels.record import LabelRecord
from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import IGNORE, Annotation

_INTENSITY_SAMPLES = 4096


@dataclass(frozen=True)
class ImageOrigin:
    """What links an image to others from the same patient."""

    digest: str | None = None
    """A hash of the pixels. It is None if they were not read, or if the image is blank."""
    patient_id: str | None = None
    series_uid: str | None = None


@dataclass(frozen=True, eq=False)
class ReadCase:
    files: CaseFiles
    grid: Image
    """The image's geometry, channels and patient, without its pixels."""
    digest: str
    origin: ImageOrigin
    intensity_range: tuple[float, float] | None
    """The lowest and the highest value in a sample of the pixels, or None if the image is blank."""
    mask: RawMask
    roi: RunLengths | None
    image: Image | None
    """The image, unless memory is too short to keep it."""
    channel_order: tuple[int, ...] | None = None
    """The channels to use, unless these are all of them as they are read."""


def read_case(
    files: CaseFiles, reading: ReadOptions, options: LabelOptions, stored: LabelRecord | None
) -> ReadCase:
    """Read the image, the mask and the field of view of a labelled case."""
    try:
        image = read_channels(files.images, reading)
    except UnetkitError as error:
        raise UnetkitError(*error.faults, *_mask_faults(files, reading)) from None
    mask, _ = read_raw_mask(files.labels, image, reading, options, stored)
    roi = read_roi(files.roi, image, reading) if files.roi else None
    digest, intensities = image_digest(image), _intensity_range(image)
    origin = ImageOrigin(digest if intensities else None, image.patient_id, series_uid(image))
    return ReadCase(files, without_pixels(image), digest, origin, intensities, mask, roi, image)


def read_origin(
    files: CaseFiles, reading: ReadOptions, shapes: Collection[tuple[int, ...]], are_parts: bool = False
) -> ImageOrigin:
    """Read only what links a test case to the others. `shapes` holds their sizes, each in ascending order.

    `are_parts` says that the others are frames of time series or regions of slides.
    """
    frames = [find_frames(source, reading) for source in files.images]
    if are_parts or not all(each.may_be_channels for each in frames if each):
        files = replace(files, images=at_frame(files.images, frames, 0))
    # A volume or a slide of another size can be no copy, and is slow to read.
    if are_parts or any(len(shape) == 3 for shape in shapes):
        image = read_header_only(files.images, reading)
        if tuple(sorted(image.spatial_shape)) not in shapes:
            return ImageOrigin(None, image.patient_id, series_uid(image))
    image = read_channels(files.images, reading)
    digest = image_digest(image) if _intensity_range(image) else None
    return ImageOrigin(digest, image.patient_id, series_uid(image))


def annotation_of(case: ReadCase, decoder: MaskDecoder) -> Annotation:
    """Return a case's labels. Where a class may be present but was not drawn, nothing counts as annotated."""
    annotation = decoder.annotate(case.mask, case.roi)
    scheme, classes = decoder.scheme, annotation.classes
    for name in case.files.not_drawn:
        if name not in scheme.names:  # an option has left the class out
            continue
        unsure = classes[..., scheme.names.index(name)] if scheme.label_kind.has_planes else classes
        unsure[unsure == 0] = IGNORE
    return annotation


def without_pixels(image: Image) -> Image:
    """Return the image's geometry alone. A format's own header can refer to the pixels, so it is dropped."""
    header = image.source
    if header and type(header) is not Header:
        header = Header(**{each.name: getattr(header, each.name) for each in fields(Header)})
    return replace(image, array=_placeholder(image.array.shape), source=header)


@lru_cache(maxsize=64)
def _placeholder(shape: tuple[int, ...]) -> np.ndarray:
    return placeholder(shape, np.uint8)


def image_digest(image: Image) -> str:
    """Return a hash of the pixels, which does not depend on the file's format, name or axis order."""
    pixels = np.ascontiguousarray(to_canonical(image.array, image))
    digest = hashlib.sha256(f"{pixels.shape} {pixels.dtype}".encode())  # processors have SHA-256 built in
    digest.update(pixels.data)
    return digest.hexdigest()[:32]


def _intensity_range(image: Image) -> tuple[float, float] | None:
    dims = image.spatial_dims
    step = ceil((prod(image.spatial_shape) / _INTENSITY_SAMPLES) ** (1 / dims))
    for values in (image.array[(slice(None, None, step),) * dims], image.array):
        if values.dtype.kind == "f":
            values = np.nan_to_num(values, posinf=0, neginf=0)
        if (values != values[(0,) * dims]).any():
            return float(values.min()), float(values.max())
    return None


def _mask_faults(files: CaseFiles, reading: ReadOptions) -> list[str]:
    """Return the faults of a mask whose image cannot be read, so that users learn of both at once."""
    try:
        read_labels(files.labels.sources[0], None, reading)
    except UnetkitError as error:
        return [fault for fault in error.faults if fault.kind != "image_needed"]
    return []
