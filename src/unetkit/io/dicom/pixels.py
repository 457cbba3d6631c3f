"""Stored DICOM values to real ones."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array
from pydicom.uid import JPEG2000, JPEG2000Lossless, JPEGExtended12Bit

from unetkit.errors import UnetkitError
from unetkit.io import limits
from unetkit.io.dicom.headers import DicomFile, Frame, open_dataset


def read_frames(header: DicomFile, as_mask: bool) -> np.ndarray:
    """(frames, y, x) or (frames, y, x, 3), before the rescale. Higher grey values are brighter."""
    with limits.decoding(header.path):
        is_plain = header.plain_pixels and not header.has_modality_table
        stored = _plain(header) if is_plain else _decoded(header, as_mask)
    if header.photometric == "MONOCHROME1" and not as_mask:
        if stored.dtype.kind == "u":
            return stored.dtype.type(2 ** min(header.bits_stored, 8 * stored.itemsize) - 1) - stored
        return -1 - stored
    return stored


def _plain(header: DicomFile) -> np.ndarray:
    """Most series are uncompressed, and pydicom would parse each header a second time."""
    assert header.plain_pixels
    offset, dtype = header.plain_pixels
    shape = (len(header.frames), *header.shape_yx)
    count = shape[0] * shape[1] * shape[2]
    limits.check_complete(header.path, offset + count * dtype.itemsize)
    stored = np.fromfile(header.path, dtype, count, offset=offset).reshape(shape)
    if (unused_bits := 8 * dtype.itemsize - header.bits_stored) > 0:  # they may hold an overlay
        stored <<= unused_bits
        stored >>= unused_bits
    return stored


def _decoded(header: DicomFile, as_mask: bool) -> np.ndarray:
    dataset = open_dataset(header.path)
    try:
        stored = _decompressed(header, dataset)
    except RuntimeError as error:  # pydicom's message only lists the decoders that it tried
        raise UnetkitError(
            f"Cannot decode the pixels of {header.path} ({dataset.file_meta.TransferSyntaxUID.name}). "
            "It is damaged, or compressed in a rare way; export it again, uncompressed."
        ) from error
    stored = stored.reshape(len(header.frames), *header.shape_yx, *[header.samples] * (header.samples > 1))
    if header.photometric == "PALETTE COLOR" and not as_mask:
        return apply_color_lut(stored, dataset)[..., :3]
    return apply_modality_lut(stored, dataset) if header.has_modality_table else stored


def _decompressed(header: DicomFile, dataset: Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax == JPEGExtended12Bit and header.bits_stored > 8 and header.samples == 1:
        import imagecodecs  # pydicom's only decoder for it is under the GPL

        frames = generate_frames(dataset.PixelData, number_of_frames=len(header.frames))
        return np.stack([imagecodecs.jpeg8_decode(frame) for frame in frames])
    # GDCM, pydicom's first choice, can abort the process on a damaged JPEG 2000 stream.
    pillow_can = syntax in (JPEG2000, JPEG2000Lossless) and header.bits_stored <= (
        16 if header.samples == 1 else 8
    )
    return pixel_array(dataset, decoding_plugin="pillow" if pillow_can else "")


def rescaled(stored: np.ndarray, frames: Sequence[Frame]) -> np.ndarray:
    """Apply each frame's slope and intercept, in place if whole numbers fit the same width, as a CT's do."""
    slopes, intercepts = np.array([(frame.slope, frame.intercept) for frame in frames]).T
    if (slopes == 1).all() and not intercepts.any():
        return stored
    if stored.dtype.kind in "ui" and (slopes == 1).all() and not (intercepts % 1).any():
        signed = np.iinfo(f"i{stored.itemsize}")
        if signed.min <= stored.min() + intercepts.min() and stored.max() + intercepts.max() <= signed.max:
            real = stored.view(signed.dtype)  # any wrap-around here is undone by the sum
            real += _per_frame(intercepts.astype(np.int64).astype(signed.dtype), real)
            return real
    real = stored.astype(np.result_type(stored.dtype, np.float32))
    real *= _per_frame(slopes.astype(real.dtype), real)
    real += _per_frame(intercepts.astype(real.dtype), real)
    return real


def likely_dtype(header: DicomFile, frames: Sequence[Frame]) -> np.dtype:
    """As wide as what `rescaled` will give, unless whole values overflow their stored width."""
    stored = np.dtype(f"u{1 if header.bits_stored <= 8 else 2 if header.bits_stored <= 16 else 4}")
    is_whole = all(frame.slope == 1 and frame.intercept.is_integer() for frame in frames)
    return stored if is_whole else np.result_type(stored, np.float32)


def _per_frame(values: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *[1] * (frames.ndim - 1))
