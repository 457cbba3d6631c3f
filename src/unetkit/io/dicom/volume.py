"""Reading a DICOM series or file as an `Image`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from unetkit import notes
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image, placeholder, without_flat_axis
from unetkit.io import limits
from unetkit.io.dicom import geometry
from unetkit.io.dicom.frames import Frame
from unetkit.io.dicom.headers import DicomFile
from unetkit.io.dicom.pixels import likely_dtype, read_frames, rescaled
from unetkit.io.dicom.source import DicomHeader, Series, SourceFrame, TimeAxis


def read_volume(series: Series, as_mask: bool, pixels: bool = True) -> Image:
    """Read a series, with its slices in order along the normal. Without `pixels`, read the headers only.

    The frames of one file that share a position become channels. With `as_mask`, values are labels.
    """
    first = series.headers[0]
    raise_faults([first.unsupported] if first.unsupported else [])
    frames = [frame for header in series.headers for frame in header.frames]
    files = [header for header in series.headers for _ in header.frames]
    origins, order = arranged(series, frames, files)
    shape = (len(frames) if origins is None else len(origins), *first.shape_yx)
    repeats = len(frames) // shape[0]
    limits.check_size(series.path, shape, repeats * first.samples)
    ordered = [frames[index] for index in order]
    if pixels:
        array = rescaled(_stored(series, np.argsort(order), as_mask), ordered)
        array = np.moveaxis(array.reshape(shape[0], repeats, *shape[1:], -1), 1, 3).reshape(*shape, -1)
    else:
        samples = 3 if first.photometric == "PALETTE COLOR" else first.samples
        array = placeholder((*shape, repeats * samples), likely_dtype(first, frames))
    slices = tuple(
        SourceFrame(files[index].path, files[index].instance_uid, frames[index]) for index in order[::repeats]
    )
    time = _time_axis("z", ordered) if origins is None else _time_axis("c", ordered[:repeats])
    if pixels and not as_mask:
        _tell_assumptions(series, time)
    return on_dicom_grid(array, series.path, first, origins, slices, time)


def on_dicom_grid(
    array_zyxc: np.ndarray,
    path: Path,
    header: DicomFile,
    origins: np.ndarray | None,
    slices: tuple[SourceFrame, ...],
    time: TimeAxis | None = None,
) -> Image:
    """Return the array as an image with the geometry of `header`, and with its slices at `origins`."""
    frame, is_picture = header.frames[0], len(array_zyxc) == 1
    # Frames that have positions but no pixel size are in order, but they have no place in millimetres.
    gap_mm, origins = header.slice_gap_mm, origins if frame.spacing_yx else None
    is_even = origins is None or geometry.is_even(origins)
    source = DicomHeader(
        path=path,
        mask_suffix=".png" if is_picture else ".nii.gz" if is_even else ".dcm",
        slice_origins=None if is_even else origins,
        reading_copies=3 if len(header.frames) > 1 else 1.5 if array_zyxc.dtype.kind == "f" else 1,
        slices=slices,
        frame_of_reference_uid=header.frame_of_reference_uid,
        series_uid=header.series_uid,
        pixel_spacing_yx=frame.spacing_yx,
        time=time,
    )
    image = Image(array_zyxc, "zyxc", modality=header.modality, patient_id=header.patient_id, source=source)
    if origins is not None:
        affine = geometry.stack_affine(frame, origins, gap_mm)
        image = replace(image, affine=affine, spacing=geometry.stack_spacing(frame, affine))
    elif frame.spacing_yx and (is_picture or (gap_mm and time is None)):
        image = replace(image, spacing=(gap_mm or 1, *frame.spacing_yx))
    return without_flat_axis(image) if is_picture else image


def check_parallel(path: Path, frames: Sequence[Frame]) -> None:
    """Refuse frames that differ in direction or in pixel size."""
    if not all(geometry.is_same_plane(frames[0], frame) for frame in frames):
        found = f"The frames of {path} differ in direction or pixel size, so they are no volume."
        raise UnetkitError(Finding("frames_not_parallel", found, "Export each stack on its own.", [path]))


def arranged(
    series: Series, frames: list[Frame], files: list[DicomFile]
) -> tuple[np.ndarray | None, list[int]]:
    """Return the origins of the slices, if the frames have positions, and the order of the frames."""
    # A classic file has one position, however many frames it holds. It says nothing of the later ones.
    is_classic_stack = not files[0].is_enhanced and len(series.files) == 1 < len(frames)
    has_one_position = len({frame.position for frame in frames}) == 1
    if (is_classic_stack and has_one_position) or not all(map(geometry.has_position, frames)):
        return None, sorted(range(len(frames)), key=lambda index: frames[index].sort_key)
    check_parallel(series.path, frames)
    origins, depths = geometry.slices_of(frames)
    counts = np.bincount(depths)
    is_cine = len(series.files) == 1 or frames[0].time_point is not None
    if counts.max() > 1 and (not is_cine or counts.min() < counts.max()):
        paths = sorted({files[index].path for index in np.flatnonzero(depths == counts.argmax())})
        names = ", ".join(path.name for path in paths[:4])
        found = (
            f"{series} has {counts.max()} different slices at one position ({names}), and "
            "nothing in their headers tells the stacks apart."
        )
        raise UnetkitError(Finding("repeated_positions", found, "Put each stack in its own folder.", paths))
    return origins, sorted(range(len(frames)), key=lambda index: (depths[index], frames[index].sort_key))


def _time_axis(axis: Literal["z", "c"], frames: list[Frame]) -> TimeAxis | None:
    """Describe the axis along which `frames` lie, if they show different moments."""
    if len({frame.time_point for frame in frames}) == 1:
        return None
    times = [frame.time_ms for frame in frames if frame.time_ms is not None]
    return TimeAxis(axis, tuple(time - times[0] for time in times) if len(times) == len(frames) else None)


def _tell_assumptions(series: Series, time: TimeAxis | None) -> None:
    """These notes name no file in their text, so that a job over many such files shows each once."""
    if time:
        read_as = "channels" if time.axis == "c" else "a stack without a thickness, so sizes are in voxels"
        found = f"The frames of a DICOM file are moments in time. They are read as {read_as}."
        remedy = "In Python, `unetkit.io.read_frames` gives each moment as an image of its own."
        notes.tell(Finding("frames_are_time", found, remedy, [series.path]))
    if series.headers[0].frames[0].is_spacing_at_detector:
        found = "A radiograph states no magnification, so its sizes are those at the detector."
        remedy = (
            f"If you know the pixel size in the patient, give it as {option('spacing')} when you measure."
        )
        notes.tell(Finding("spacing_at_detector", found, remedy, [series.path]))


def _stored(series: Series, slots: np.ndarray, as_mask: bool) -> np.ndarray:
    """Return all frames in one array, with frame n at `slots[n]`. Several files have one frame each."""
    first = read_frames(series.headers[0], as_mask)
    if len(series.headers) == 1:
        return first if (np.diff(slots) == 1).all() else first[np.argsort(slots)]
    stored = np.empty((len(slots), *first.shape[1:]), first.dtype)
    stored[slots[0]] = first[0]
    for header, slot in zip(series.headers[1:], slots[1:], strict=True):
        frame = read_frames(header, as_mask)[0]
        if frame.shape != first.shape[1:]:
            found = f"Of {header.path} and {series.files[0]}, one is grey and the other is in colour."
            remedy = "Remove the file that does not belong to the series."
            raise UnetkitError(Finding("grey_and_colour", found, remedy, [header.path, series.files[0]]))
        if frame.dtype != stored.dtype:
            stored = stored.astype(np.result_type(stored, frame), copy=False)
        stored[slot] = frame
    return stored
