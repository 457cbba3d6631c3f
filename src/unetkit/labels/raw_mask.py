"""A case's mask as its files hold it, before the data set's classes are known."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image
from unetkit.io import Source
from unetkit.io.options import ReadOptions
from unetkit.io.reading import read_labels
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import IGNORE, MAX_CLASSES, pack_colours, unpack_colours

NOT_A_NUMBER = -1
"""NaN is read as this. Negative values mean "not annotated"."""
_WHOLE_TOLERANCE = 0.02  # a NIfTI file's scale factor leaves about this much
_JPEG_TINT = 24
_PALETTE_TINT = 8


@dataclass(frozen=True, eq=False)
class MaskArray:
    """One array of whole numbers: label values, palette indices or packed colours."""

    runs: RunLengths
    palette: np.ndarray | None = None
    """The packed colour of each of `runs.values`."""
    is_colour: bool = False
    is_lossy: bool = False
    is_wide: bool = False
    """A picture of more than 8 bits, as instance labels tend to be."""
    was_thresholded: bool = False


@dataclass(frozen=True, eq=False)
class RawMask:
    name: str
    layers: tuple[MaskArray, ...]
    classes: tuple[str, ...] = ()
    """If given, each layer is the 0/1/IGNORE plane of one class."""
    objects: bool = False
    """The one layer was put together from one file per object."""
    overlap: float = 0.0
    """The share of the labelled voxels that lie in more than one class or object."""

    @property
    def nbytes(self) -> int:
        return sum(layer.runs.nbytes for layer in self.layers)


def read_raw_mask(
    files: MaskFiles, like: Image | None, reading: ReadOptions, kind: LabelKindName | None, ignore: int | None
) -> tuple[RawMask, Image]:
    """The mask on the grid of `like`, or else on that of its first file; and that grid."""
    first = read_labels(files.sources[0], like, reading)
    grid = first if like is None else like
    is_stack = first.channel_names or (first.channels > 1 and (kind == "overlapping" or not _is_rgb(first)))
    if len(files.sources) == 1 and not (files.classes or files.objects or is_stack):
        return RawMask(str(files), (_layer(first, files.sources[0]),)), grid
    planes = _planes(files, first, grid, reading, kind, ignore)
    if files.classes or (is_stack and not files.objects and kind != "instances"):
        return _as_classes(str(files), planes), grid
    return _as_objects(str(files), planes, numbered=files.objects or bool(is_stack)), grid


def read_roi(source: Source, like: Image, reading: ReadOptions) -> RunLengths:
    """0 outside the field of view and 1 inside."""
    mask = read_labels(source, like, reading)
    if (mask.channels > 1 and not _is_rgb(mask)) or mask.channel_names:
        mask = mask.with_array(mask.array.max(axis=-1))
    return RunLengths.of(_binary(_layer(mask, source), ignore=None))


def grey_levels(packed: np.ndarray) -> np.ndarray | None:
    """The colours' levels if they are all grey. A GIF's (4, 2, 4) and (252, 254, 252) are black and white."""
    channels = unpack_colours(packed).T
    tint, levels = np.ptp(channels, axis=0).max(), channels[1].astype(np.int64)
    if tint == 0:
        return levels
    is_extreme = (levels <= _PALETTE_TINT) | (levels >= 255 - _PALETTE_TINT)
    if tint <= _PALETTE_TINT and is_extreme.all() and len(set(levels > 127)) == len(packed):
        return (levels > 127) * 255
    return None


def _is_rgb(mask: Image) -> bool:
    """Three unlike channels of 0 and 1 are three classes."""
    if mask.channels != 3 or mask.channel_names:
        return False
    return bool(mask.array.max() > 1 or _is_grey(mask.array, 0))


def _layer(mask: Image, source: Source) -> MaskArray:
    is_lossy = isinstance(source, Path) and source.suffix.lower() in (".jpg", ".jpeg")
    values = mask.array
    if mask.channels == 3:
        if not _is_grey(values, _JPEG_TINT if is_lossy else 0):
            return _colour_layer(values, source, is_lossy)
        values = values[..., 1]
    runs, was_thresholded = _whole_runs(values, source)
    return MaskArray(
        runs,
        palette=None if mask.palette is None else pack_colours(mask.palette)[runs.values],
        is_lossy=is_lossy,
        is_wide=mask.spatial_dims == 2 and values.dtype.kind != "f" and values.itemsize > 1,
        was_thresholded=was_thresholded,
    )


def _is_grey(rgb: np.ndarray, tint: int) -> bool:
    if tint:  # JPEG smears colour over whole blocks, so a sample shows it
        return bool(np.ptp(rgb[::4, ::4].reshape(-1, 3).T.copy(), axis=0).max() <= tint)
    return np.array_equal(rgb[..., 0], rgb[..., 1]) and np.array_equal(rgb[..., 1], rgb[..., 2])


def _colour_layer(rgb: np.ndarray, source: Source, is_lossy: bool) -> MaskArray:
    if rgb.dtype == np.uint16:
        rgb = rgb >> 8 if rgb.max() > 255 else rgb
    elif rgb.dtype != np.uint8:
        raise UnetkitError(f"{source} holds colours as {rgb.dtype}. Save the mask with 8 bits a channel.")
    runs = RunLengths.of(pack_colours(rgb))
    if (levels := grey_levels(runs.values)) is not None:
        return MaskArray(RunLengths.of(runs.expand(levels)))
    return MaskArray(runs, is_colour=True, is_lossy=is_lossy)


def _whole_runs(values: np.ndarray, source: Source) -> tuple[RunLengths, bool]:
    """The runs of whole numbers, and whether fractions between 0 and 1 were cut at one half."""
    if values.dtype.kind == "f" and not np.isfinite(values.sum(dtype=np.float64)):
        values = np.nan_to_num(values, nan=NOT_A_NUMBER, posinf=NOT_A_NUMBER, neginf=NOT_A_NUMBER)
    runs = RunLengths.of(values)
    if np.abs(runs.values.astype(np.float64)).max() >= 2**32:
        raise UnetkitError(f"{source} holds the value {runs.values[-1]}. Use labels below {2**32:,}.")
    whole = (
        np.rint(runs.values).astype(np.int64) if values.dtype.kind == "f" else runs.values.astype(np.int64)
    )
    if np.array_equal(whole, runs.values):
        return replace(runs, values=whole), False
    is_fractional = np.abs(whole - runs.values).max() > _WHOLE_TOLERANCE
    if is_fractional and 1 < whole.max() < 32:
        example = runs.values[np.abs(whole - runs.values).argmax()]
        raise UnetkitError(
            f"{source} holds fractions such as {example:.3g} between its labels, as after resampling. "
            "Resample the mask with nearest-neighbour interpolation."
        )
    runs = RunLengths.of(runs.expand(whole.astype(np.int32 if whole.max() < 2**31 else np.int64)))
    return replace(runs, values=runs.values.astype(np.int64)), bool(is_fractional and whole.max() <= 1)


def _binary(layer: MaskArray, ignore: int | None) -> np.ndarray:
    """A file that shows one thing, as 0, 1 and IGNORE. One with smooth edges is cut halfway."""
    values = layer.runs.values
    colours = values if layer.is_colour else layer.palette
    levels = values if colours is None else unpack_colours(colours).max(axis=-1)
    is_smooth = layer.is_lossy or (levels.max() > 127 and np.count_nonzero(layer.runs.solid == 0) > 1)
    floor = _PALETTE_TINT if colours is not None and levels.max() > 127 else 0
    inside = levels > (max(levels.max() // 2, _JPEG_TINT) if is_smooth else floor)
    return layer.runs.expand(np.where((values < 0) | (values == ignore), IGNORE, inside).astype(np.uint8))


def _planes(
    files: MaskFiles,
    first: Image,
    grid: Image,
    reading: ReadOptions,
    kind: LabelKindName | None,
    ignore: int | None,
) -> Iterator[tuple[str, np.ndarray]]:
    """One plane at a time, since a case can have thousands."""
    for at, source in enumerate(files.sources):
        mask = read_labels(source, grid, reading) if at else first
        is_one_plane = mask.channels == 1 or (
            _is_rgb(mask) and (bool(files.classes) or kind != "overlapping")
        )
        if is_one_plane and not mask.channel_names:
            yield files.classes[at] if files.classes else "", _binary(_layer(mask, source), ignore)
            continue
        has_background = (
            not mask.channel_names and (np.count_nonzero(mask.array, axis=-1) == 1).all()
        )  # one-hot
        for number, channel in enumerate(range(int(has_background), mask.channels), start=1):
            name = mask.channel_names[channel] if mask.channel_names else str(number)
            yield name, _binary(_layer(mask.with_array(mask.array[..., channel]), source), ignore)


def _as_classes(name: str, planes: Iterator[tuple[str, np.ndarray]]) -> RawMask:
    layers: dict[str, RunLengths] = {}
    depth: np.ndarray | int = 0
    for class_name, plane in planes:
        if earlier := layers.get(class_name):  # two segments called "lesion" are one class
            before = earlier.expand(earlier.values.astype(np.uint8))
            depth -= (before == 1).view(np.uint8)
            plane = np.maximum(plane, before)
        if len(layers) == MAX_CLASSES and not earlier:
            raise UnetkitError(
                f"{name} holds more than {MAX_CLASSES} classes, which is the limit. "
                "If they are objects, add --label-kind instances."
            )
        depth += (plane == 1).view(np.uint8)
        layers[class_name] = RunLengths.of(plane)
    overlap = _share(np.asarray(depth) > 1, np.asarray(depth))
    return RawMask(name, tuple(map(MaskArray, layers.values())), classes=tuple(layers), overlap=overlap)


def _as_objects(name: str, planes: Iterator[tuple[str, np.ndarray]], numbered: bool) -> RawMask:
    """Where objects overlap, the first keeps the voxels. Unnumbered parts make one 0/255 mask."""
    _, plane = next(planes)
    objects = (plane == 1).astype(np.int32)
    shared = np.zeros(objects.shape, bool)
    for number, (_, plane) in enumerate(planes, start=2):
        inside = np.nonzero(plane == 1)
        taken = objects[inside]
        shared[inside] |= taken > 0
        objects[inside] = np.where(taken > 0, taken, number)
    overlap = _share(shared, objects)
    runs = RunLengths.of(objects if numbered else (objects > 0) * np.uint8(255))
    return RawMask(name, (MaskArray(runs),), objects=numbered, overlap=overlap if numbered else 0.0)


def _share(part: np.ndarray, whole: np.ndarray) -> float:
    return int(np.count_nonzero(part)) / max(int(np.count_nonzero(whole)), 1)
