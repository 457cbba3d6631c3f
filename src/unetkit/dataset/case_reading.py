"""Reading one case, and holding as much of it as memory allows."""

import hashlib
from dataclasses import dataclass, fields, replace

import numpy as np

from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.geometry.image import Header, Image, placeholder
from unetkit.geometry.orientation import to_canonical
from unetkit.io import read_channels
from unetkit.io.reading import read_labels
from unetkit.labels.options import LabelOptions
from unetkit.labels.raw_mask import RawMask, read_raw_mask, read_roi
from unetkit.labels.run_length import RunLengths


@dataclass(frozen=True, eq=False)
class ReadCase:
    files: CaseFiles
    grid: Image
    """The image's geometry, channels and patient, without its pixels."""
    digest: str
    mask: RawMask
    roi: RunLengths | None
    image: Image | None
    """None once it has been let go."""


def read_case(files: CaseFiles, source: DataSource) -> ReadCase:
    try:
        image = read_channels(files.images, source.reading)
    except UnetkitError as error:
        raise _with_mask_faults(error, files, source) from None
    mask, _ = read_raw_mask(
        files.labels,
        image,
        source.reading,
        LabelOptions.parse(label_kind=source.label_kind, ignore=source.ignore),
    )
    roi = read_roi(files.roi, image, source.reading) if files.roi else None
    return ReadCase(files, without_pixels(image), image_digest(image), mask, roi, image)


def without_pixels(image: Image) -> Image:
    """The geometry alone. A format's own header can hold on to the pixels, so only the common part stays."""
    header = image.source and Header(
        **{each.name: getattr(image.source, each.name) for each in fields(Header)}
    )
    return replace(image, array=placeholder(image.array.shape, np.uint8), source=header)


def image_digest(image: Image) -> str:
    """A hash of the pixels, which does not depend on the file's format, name or axis order."""
    pixels = np.ascontiguousarray(to_canonical(image.array, image))
    digest = hashlib.sha256(f"{pixels.shape} {pixels.dtype}".encode())  # processors have SHA-256 built in
    digest.update(pixels.data)
    return digest.hexdigest()[:32]


def _with_mask_faults(error: UnetkitError, files: CaseFiles, source: DataSource) -> UnetkitError:
    """An unreadable image must not hide an unreadable mask until the next attempt."""
    try:
        read_labels(files.labels.sources[0], None, source.reading)
    except UnetkitError as second:
        return UnetkitError(f"{error} Its mask is faulty too: {second}")
    return error
