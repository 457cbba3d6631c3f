"""Writing label images and probability maps as OME-Zarr, with a pyramid."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.atomic import atomic_folder
from unetkit.errors import UnetkitError, needing_extra
from unetkit.findings import Finding, option
from unetkit.geometry.boxes import Box, blocks, whole
from unetkit.geometry.image import Image, StatedLabels
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, to_canonical
from unetkit.io import statement
from unetkit.io.formats.ome_zarr.reading import Axis, ZarrHeader, chunk_digest, read_box
from unetkit.io.frame_access import FramesToWrite
from unetkit.io.registry import ZARR_CHUNKS

with needing_extra("OME-Zarr", "scale"):
    import numcodecs
    import zarr
    from zarr.codecs import BloscCodec


@dataclass(frozen=True)
class Level:
    """An array that stores its planes first, and takes and gives them last."""

    array: Any
    letters: str
    frame: int = 0

    def __getitem__(self, box: Box) -> np.ndarray:
        return read_box(self.array, self.letters, box, self.frame)

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        planes_first = np.moveaxis(values, -1, 0) if values.ndim > len(box) else values
        time = (self.frame,) * ("t" in self.letters)
        self.array[*time, ..., *box] = planes_first.astype(self.array.dtype, copy=False)


@contextmanager
def writing_zarr(
    path: Path,
    grid: Image,
    planes: int,
    dtype: Any,
    *,
    stated_labels: StatedLabels | None = None,
    channel_names: tuple[str, ...] | None = None,
    frames: FramesToWrite | None = None,
) -> Iterator[Level]:
    """Yield the finest level of a new image, to be filled. With `stated_labels`, it is a label image.

    The pyramid and the OME metadata come last, and only then does the folder get its name.
    """
    if grid.affine is not None:
        finding = f"OME-Zarr cannot hold the orientation of {grid.name}."
        raise UnetkitError(
            Finding("format_cannot_hold", finding, f"Choose another {option('format')}.", [path])
        )
    version, axes = _version_and_axes(grid)
    shape, letters = canonical_shape(grid), "t" * bool(frames) + "c" * bool(planes) + "zyx"[-len(axes) :]
    first = tuple(filter(None, (frames.count if frames else 0, planes)))
    with atomic_folder(path) as partial:
        group = zarr.open_group(partial, mode="a", zarr_format=3 if version == "0.5" else 2)
        level, factors = _new_level(group, 0, shape, first, letters, dtype), [np.ones(len(axes), int)]
        yield level
        while max(shape) > ZARR_CHUNKS[len(axes)]:
            steps = _halved_axes(shape, factors[-1] * [axis.scale for axis in axes])
            shape = tuple((-(-np.array(shape) // steps)).tolist())
            finer, level = level, _new_level(group, len(factors), shape, first, letters, dtype)
            _subsample(finer, level, steps)
            factors.append(factors[-1] * steps)
        is_label_map = not planes and np.dtype(dtype).kind != "f"
        names = dict(stated_labels.names if stated_labels else ()) if is_label_map else None
        attributes = _metadata(version, letters, axes, factors, names, frames.step_s if frames else None)
        described = replace(grid, stated_labels=stated_labels, channel_names=channel_names)
        text = (
            frames.statement if frames else statement.encode(described, lambda _: chunk_digest(partial / "0"))
        )
        if text:
            attributes[statement.KEY] = text
        group.attrs.update(attributes)


def write_zarr(path: Path, image: Image) -> None:
    planes, dtype = image.channels * image.axes.endswith("c"), image.array.dtype
    with writing_zarr(
        path, image, planes, dtype, stated_labels=image.stated_labels, channel_names=image.channel_names
    ) as level:
        values = to_canonical(image.array, image)
        level[whole(values.shape[: image.spatial_dims])] = values


def _version_and_axes(grid: Image) -> tuple[str, tuple[Axis, ...]]:
    if isinstance(grid.source, ZarrHeader):
        return grid.source.version, grid.source.axes
    if spacing := canonical_spacing(grid):
        # The centre of a coarser level's first pixel lies beside that of the finest level.
        factors = (grid.source and grid.source.downsampling) or (1.0,) * len(spacing)
        return "0.4", tuple(
            Axis(round(1000 * mm, 12), round(500 * mm * (1 - 1 / factor), 12), "micrometer")
            for mm, factor in zip(spacing, factors, strict=True)
        )
    return "0.4", (Axis(1.0),) * grid.spatial_dims


def _new_level(
    group: Any, number: int, shape: tuple[int, ...], first: tuple[int, ...], letters: str, dtype: Any
) -> Level:
    if group.metadata.zarr_format == 3:
        options = {
            "compressors": BloscCodec(cname="zstd", clevel=1),
            "dimension_names": tuple(letters),
        }
    else:
        options = {
            "compressors": numcodecs.Blosc("zstd", 1),
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        }
    chunks = (*[1] * len(first), *(min(size, ZARR_CHUNKS[len(shape)]) for size in shape))
    array = group.create_array(
        str(number), shape=(*first, *shape), chunks=chunks, dtype=dtype, fill_value=0, **options
    )
    return Level(array, letters)


def _halved_axes(shape: tuple[int, ...], spacing: np.ndarray) -> np.ndarray:
    """Return 2 for each axis to halve, and else 1. Thick slices are kept until the pixels are as large."""
    is_long = np.array(shape) > 1
    return 1 + (is_long & (np.abs(spacing) <= 2 * np.abs(spacing[is_long]).min()))


def _subsample(finer: Level, coarser: Level, steps: np.ndarray) -> None:
    """Fill the coarser level. Labels cannot be averaged, so a coarse voxel takes its first fine one."""
    dims = len(steps)
    for planes in np.ndindex(coarser.array.shape[:-dims]):
        for box in blocks(whole(coarser.array.shape[-dims:]), [2 * ZARR_CHUNKS[dims] // (4 - dims)] * dims):
            source = (
                slice(side.start * step, side.stop * step)
                for side, step in zip(box, steps.tolist(), strict=True)
            )
            coarser.array[*planes, *box] = finer.array[*planes, *source][
                *(slice(None, None, step) for step in steps)
            ]


def _metadata(
    version: str,
    letters: str,
    axes: tuple[Axis, ...],
    factors: list[np.ndarray],
    names: Mapping[int, str] | None,
    step_s: float | None,
) -> dict[str, Any]:
    channel = len(letters) - len(axes)
    time = {"name": "t", "type": "time"} | ({"unit": "second"} if step_s else {})
    steps = [(step_s or 1.0) if letter == "t" else 1.0 for letter in letters[:channel]]
    described = [
        time if letter == "t" else {"name": "c", "type": "channel"} for letter in letters[:channel]
    ] + [
        {"name": letter, "type": "space"} | ({"unit": axis.unit} if axis.unit else {})
        for letter, axis in zip(letters[channel:], axes, strict=True)
    ]
    shift = [{"type": "translation", "translation": [0.0] * channel + [axis.offset for axis in axes]}]
    scales = [steps + (each * [float(axis.scale) for axis in axes]).tolist() for each in factors]
    datasets = [
        {"path": str(number), "coordinateTransformations": [{"type": "scale", "scale": scale}, *shift]}
        for number, scale in enumerate(scales)
    ]
    stamp = {"version": version} if version == "0.4" else {}  # 0.5 states it once, at the top
    fields: dict[str, Any] = {
        "multiscales": [{"name": "", "axes": described, "datasets": datasets, "type": "nearest"} | stamp]
    }
    if names is not None:
        properties = [{"label-value": value, "name": name} for value, name in names.items()]
        fields["image-label"] = ({"properties": properties} if properties else {}) | stamp
    return fields if stamp else {"ome": {"version": version, **fields}}
