"""A DICOM series or file as an `Image`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Header, Image, placeholder, without_flat_axis
from unetkit.io import limits
from unetkit.io.dicom import geometry
from unetkit.io.dicom.headers import DicomFile, Frame
from unetkit.io.dicom.pixels import likely_dtype, read_frames, rescaled
from unetkit.io.dicom.series import Series


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomHeader(Header):
    slices: tuple[tuple[Path, int], ...]
    """The file and the frame number, from 0, of each slice of the array. Empty for a SEG's own grid."""
    frame_of_reference_uid: str | None
    series_uid: str


def read_volume(series: Series, as_mask: bool, pixels: bool = True) -> Image:
    """Slices run along the normal. Frames of one file that share a position become channels."""
    first = series.headers[0]
    frames = [frame for header in series.headers for frame in header.frames]
    files = [header.path for header in series.headers for _ in header.frames]
    origins, depths = _places(series, frames, files)
    order = np.argsort(depths, kind="stable")
    shape = (int(depths.max()) + 1, *first.shape_yx)
    repeats = len(frames) // shape[0]
    limits.check_size(series.path, shape, repeats * first.samples)
    if pixels:
        array = rescaled(_stored(series, np.argsort(order), as_mask), [frames[index] for index in order])
        array = np.moveaxis(array.reshape(shape[0], repeats, *shape[1:], -1), 1, 3).reshape(*shape, -1)
    else:
        samples = 3 if first.photometric == "PALETTE COLOR" else first.samples
        array = placeholder((*shape, repeats * samples), likely_dtype(first, frames))
    slices = tuple((files[index], frames[index].index) for index in order[::repeats])
    return on_dicom_grid(array, series.path, first, origins, slices)


def on_dicom_grid(
    array_zyxc: np.ndarray,
    path: Path,
    header: DicomFile,
    origins: np.ndarray | None,
    slices: tuple[tuple[Path, int], ...],
) -> Image:
    frame, is_picture = header.frames[0], len(array_zyxc) == 1
    is_even = origins is None or geometry.is_even(origins)
    source = DicomHeader(
        path=path,
        mask_suffix=".png" if is_picture else ".nii.gz" if is_even else ".dcm",
        slice_origins=None if is_even else origins,
        reading_copies=3 if len(header.frames) > 1 else 1.5 if array_zyxc.dtype.kind == "f" else 1,
        slices=slices,
        frame_of_reference_uid=header.frame_of_reference_uid,
        series_uid=header.series_uid,
    )
    image = Image(array_zyxc, "zyxc", modality=header.modality, patient_id=header.patient_id, source=source)
    if origins is not None:
        affine = geometry.stack_affine(frame, origins, header.slice_gap_mm)
        image = replace(image, affine=affine, spacing=geometry.stack_spacing(frame, affine))
    elif frame.spacing_yx and (header.slice_gap_mm or is_picture):
        image = replace(image, spacing=(header.slice_gap_mm or 1, *frame.spacing_yx))
    return without_flat_axis(image) if is_picture else image


def _places(series: Series, frames: list[Frame], files: list[Path]) -> tuple[np.ndarray | None, np.ndarray]:
    """The slices' origins, if the frames have any, and each frame's slice."""
    stands_still = len(series.files) == 1 < len(frames) and len({frame.position for frame in frames}) == 1
    if stands_still or not all(map(geometry.has_place, frames)):  # a cine loop, say: keep the stored order
        return None, np.arange(len(frames))
    check_parallel(series.path, frames)
    origins, depths = geometry.slices_of(frames)
    counts = np.bincount(depths)
    if counts.max() > 1 and (len(series.files) > 1 or counts.min() < counts.max()):
        twins = sorted({files[index].name for index in np.flatnonzero(depths == counts.argmax())})
        raise UnetkitError(
            f"{series} has {counts.max()} different slices at one position ({', '.join(twins[:4])}), and "
            "nothing in their headers tells the stacks apart. Put each stack in its own folder."
        )
    return origins, depths


def check_parallel(path: Path, frames: list[Frame] | tuple[Frame, ...]) -> None:
    if not all(geometry.is_same_plane(frames[0], frame) for frame in frames):
        raise UnetkitError(
            f"The frames of {path} differ in direction or pixel size, so they are no volume. "
            "Export each stack on its own."
        )


def _stored(series: Series, slots: np.ndarray, as_mask: bool) -> np.ndarray:
    """All frames in one array, the n-th in `slots[n]`. Several files have one frame each."""
    first = read_frames(series.headers[0], as_mask)
    if len(series.headers) == 1:
        return first if (np.diff(slots) == 1).all() else first[np.argsort(slots)]
    stored = np.empty((len(slots), *first.shape[1:]), first.dtype)
    stored[slots[0]] = first[0]
    for header, slot in zip(series.headers[1:], slots[1:], strict=True):
        frame = read_frames(header, as_mask)[0]
        if frame.shape != first.shape[1:]:
            raise UnetkitError(
                f"{header.path} and {series.files[0]} mix grey and colour. Remove the odd one."
            )
        if frame.dtype != stored.dtype:
            stored = stored.astype(np.result_type(stored, frame), copy=False)
        stored[slot] = frame
    return stored
