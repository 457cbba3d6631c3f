"""Turning the stored values of DICOM frames into real ones."""

import math
from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames, get_frame
from pydicom.pixels import apply_color_lut, pixel_array
from pydicom.uid import (
    HTJ2K,
    JPEG2000,
    HTJ2KLossless,
    HTJ2KLosslessRPCL,
    JPEG2000Lossless,
    JPEGExtended12Bit,
    MPEGTransferSyntaxes,
)

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.io import limits
from unetkit.io.dicom.attributes import FrameAttributes, first_item, open_dataset
from unetkit.io.dicom.frames import Frame
from unetkit.io.dicom.headers import DicomFile

_AIR_HU = (-1024, -1000)


def read_frames(header: DicomFile, as_mask: bool) -> np.ndarray:
    """Return a file's frames as (frames, y, x) or (frames, y, x, 3), before slope and intercept.

    In an image, higher grey values are brighter and padding is background. A mask keeps its values.
    """
    with limits.decoding(header.path):
        stored = _plain(header) if header.plain_pixels else _decoded(header, as_mask)
        if header.padding and stored.ndim == 3 and not as_mask:
            for pixels, frame in zip(stored, header.frames, strict=True):
                _fill_padding(pixels, header.padding, header, frame)
        bits = header.bits_stored
        if header.has_modality_lut:
            stored, bits = _through_modality_lut(stored, header)
    if header.photometric == "MONOCHROME1" and not as_mask:
        if stored.dtype.kind == "u":
            return stored.dtype.type(2 ** min(bits, 8 * stored.itemsize) - 1) - stored
        return -1 - stored
    return stored


def _plain(header: DicomFile) -> np.ndarray:
    """Read uncompressed pixels directly, because pydicom would parse each header a second time."""
    assert header.plain_pixels
    offset, dtype = header.plain_pixels
    shape = (len(header.frames), *header.shape_yx)
    count = shape[0] * shape[1] * shape[2]
    if header.whole:
        all_frames = (header.whole.frame_count, *header.shape_yx)
        limits.check_complete(header.path, offset + math.prod(all_frames) * dtype.itemsize)
        mapped = np.memmap(header.path, dtype, "r", offset, all_frames)
        stored = np.asarray(mapped[[frame.index for frame in header.frames]])
    else:
        limits.check_complete(header.path, offset + count * dtype.itemsize)
        stored = np.fromfile(header.path, dtype, count, offset=offset).reshape(shape)
    if (unused_bits := 8 * dtype.itemsize - header.bits_stored) > 0:  # they may hold an overlay
        stored <<= unused_bits
        stored >>= unused_bits
    return stored


def _decoded(header: DicomFile, as_mask: bool) -> np.ndarray:
    dataset = header.whole.dataset() if header.whole else open_dataset(header.path)
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        stored = _decompressed(header, dataset)
    except RuntimeError as error:  # pydicom's message only lists the decoders that it tried
        cause = "Its compression is not supported, or it is damaged"
        if isinstance(error, NotImplementedError) or syntax in MPEGTransferSyntaxes:
            cause = "Its compression is not supported"
        found = f"Cannot decode the pixels of {header.path} ({syntax.name}). {cause}."
        raise UnetkitError(
            Finding("undecodable_pixels", found, "Export it again, uncompressed.", [header.path])
        ) from error
    stored = stored.reshape(len(header.frames), *header.shape_yx, *[header.samples] * (header.samples > 1))
    if header.photometric == "PALETTE COLOR" and not as_mask:
        return apply_color_lut(stored, dataset)[..., :3]
    return stored


def _decompressed(header: DicomFile, dataset: Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    is_deep_jpeg = syntax == JPEGExtended12Bit and header.bits_stored > 8 and header.samples == 1
    if is_deep_jpeg or syntax in (HTJ2K, HTJ2KLossless, HTJ2KLosslessRPCL):
        import imagecodecs  # pydicom would need further packages for these, one of them under the GPL

        decode = imagecodecs.jpeg8_decode if is_deep_jpeg else imagecodecs.jpeg2k_decode
        if whole := header.whole:
            data, count = dataset.PixelData, whole.frame_count
            return np.stack(
                [decode(get_frame(data, each.index, number_of_frames=count)) for each in header.frames]
            )
        frames = generate_frames(dataset.PixelData, number_of_frames=len(header.frames))
        return np.stack([decode(frame) for frame in frames])
    # GDCM, pydicom's first choice, can abort the process on a damaged JPEG 2000 stream.
    pillow_can = syntax in (JPEG2000, JPEG2000Lossless) and header.bits_stored <= (
        16 if header.samples == 1 else 8
    )
    plugin = "pillow" if pillow_can else ""
    if header.whole:
        return np.stack(
            [pixel_array(dataset, index=each.index, decoding_plugin=plugin) for each in header.frames]
        )
    return pixel_array(dataset, decoding_plugin=plugin)


def _fill_padding(pixels: np.ndarray, padding: tuple[float, float], header: DicomFile, frame: Frame) -> None:
    """Replace the padding of one frame in place: by air in a CT, and elsewhere by the darkest real value.

    Padding lies outside the range of real values (C.7.5.1.1.2). A header that names a value within that
    range is wrong, and to follow it would erase tissue.
    """
    low, high = (int(end) if pixels.dtype.kind in "iu" else end for end in padding)
    if not (low <= pixels.min() <= high or low <= pixels.max() <= high):
        return
    is_padding = pixels == low if low == high else (pixels >= low) & (pixels <= high)
    if header.modality == "CT" and header.photometric == "MONOCHROME2" and not header.has_modality_lut:
        air = min(max(low * frame.slope + frame.intercept, _AIR_HU[0]), _AIR_HU[1])
        fill = (air - frame.intercept) / frame.slope
    elif is_padding.all():
        fill = 2**header.bits_stored - 1 if header.photometric == "MONOCHROME1" else 0
    else:
        real = pixels[~is_padding]
        fill = (real.max() if header.photometric == "MONOCHROME1" else real.min()).item()
    if pixels.dtype.kind == "f":
        pixels[is_padding] = fill
        return
    fill = min(max(round(fill), np.iinfo(pixels.dtype).min), np.iinfo(pixels.dtype).max)
    if low < high:
        pixels[is_padding] = fill
    elif abs(fill - low) > 1:  # otherwise the padding is background already
        pixels ^= is_padding * pixels.dtype.type(int(low) ^ fill)  # twice as fast as assigning


def _through_modality_lut(stored: np.ndarray, header: DicomFile) -> tuple[np.ndarray, int]:
    """Return the table's output for each stored value, and how many bits that output has (C.11.1.1.1).

    pydicom's own function fails on tables of 10 to 15 bits, and on 8-bit entries that are packed in words.
    """
    dataset = open_dataset(header.path, stop_before_pixels=True)
    groups = (first_item(dataset, f"{each}FunctionalGroupsSequence") for each in ("PerFrame", "Shared"))
    lut = FrameAttributes(dataset, *groups).group("PixelValueTransformationSequence").ModalityLUTSequence[0]
    count, first, bits = (int(each) % 2**16 for each in lut.LUTDescriptor)
    count = count or 2**16
    if stored.dtype.kind == "i" and first >= 2**15:
        first -= 2**16
    if isinstance(lut.LUTData, bytes):
        word = "<u2" if dataset.original_encoding[1] else ">u2"
        table = np.frombuffer(lut.LUTData, word if len(lut.LUTData) >= 2 * count else np.uint8)[:count]
    else:
        table = np.array(lut.LUTData, ndmin=1)
    bits = max(bits, int(table.max()).bit_length())
    table = table.astype(np.uint8 if bits <= 8 else np.uint16)
    return table.take(stored.astype(np.int32) - first, mode="clip"), bits


def rescaled(stored: np.ndarray, frames: Sequence[Frame]) -> np.ndarray:
    """Apply each frame's slope and intercept. Whole numbers that fit the same width are changed in place."""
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
    """Return a type as wide as the one that `rescaled` will give, unless whole values overflow it."""
    stored = np.dtype(f"u{1 if header.bits_stored <= 8 else 2 if header.bits_stored <= 16 else 4}")
    is_whole = all(frame.slope == 1 and frame.intercept.is_integer() for frame in frames)
    return stored if is_whole else np.result_type(stored, np.float32)


def _per_frame(values: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *[1] * (frames.ndim - 1))
