"""OME-Zarr 0.4 and 0.5 in local folders: images in, and label images with a pyramid out."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.atomic import atomic_folder
from unetkit.errors import UnetkitError, needing_extra
from unetkit.geometry.boxes import Box, blocks, whole
from unetkit.geometry.image import Header, Image, known_spacing, placeholder, size_text
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, to_canonical
from unetkit.geometry.raster import Raster, decoded_bytes
from unetkit.geometry.units import mm_per_unit
from unetkit.io import limits
from unetkit.io.names import ZARR
from unetkit.io.writing import ZARR_CHUNKS

with needing_extra("OME-Zarr", "scale"):
    import numcodecs
    import zarr
    from zarr.codecs import BloscCodec


@dataclass(frozen=True)
class Axis:
    scale: float
    offset: float = 0.0
    unit: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ZarrHeader(Header):
    version: str
    axes: tuple[Axis, ...]  # the file's own numbers, for (z,) y and x


@dataclass(frozen=True)
class ZarrPixels:
    path: Path
    name: str  # of the array
    letters: str  # of its axes, with "-" for those of length 1 that are left out

    def __getitem__(self, box: Box) -> np.ndarray:
        with limits.decoding(self.path):
            return read_box(zarr.open_array(self.path, path=self.name, mode="r"), self.letters, box)


def read_box(array: Any, letters: str, box: Box) -> np.ndarray:
    """A canonical box of a Zarr array, with any channels last."""
    sides = dict(zip("xyz", reversed(box), strict=False))
    values = array[tuple(0 if letter == "-" else sides.get(letter, slice(None)) for letter in letters)]
    kept = letters.replace("-", "")
    values = values.transpose([kept.index(letter) for letter in "zyxc" if letter in kept])
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def open_zarr(path: Path) -> tuple[Image, Raster]:
    """The outline and the pixels of the finest level."""
    group, multiscale = _only_image(path)
    dataset = multiscale["datasets"][0]
    array = group[dataset["path"]]
    letters = _letters(path, multiscale, array.shape)
    places = [letters.index(letter) for letter in "zyxc" if letter in letters]
    shape = tuple(array.shape[place] for place in places)
    dims = len(places) - ("c" in letters)
    limits.check_size(path, shape[:dims], math.prod(shape[dims:]), limits.MAX_TILED_VOXELS)
    if array.dtype.kind not in "uif":
        raise UnetkitError(f"{path} holds {array.dtype} values. Save it with real numbers.")
    axes = tuple(_axis(multiscale, dataset, place) for place in places[:dims])
    version = "0.5" if group.metadata.zarr_format == 3 else "0.4"
    image = Image(
        placeholder(shape, array.dtype),
        "".join(letters[place] for place in places),
        spacing=known_spacing([axis.scale * mm_per_unit(axis.unit or "") for axis in axes]),
        source=ZarrHeader(
            path=path, mask_suffix=ZARR, is_tiled=True, reading_copies=1.2, version=version, axes=axes
        ),
    )
    pixels = ZarrPixels(path.absolute(), array.path, letters)
    return image, Raster(
        pixels, shape[:dims], image.array.dtype, decoded_bytes(array.chunks, array.shape, array.dtype)
    )


def _only_image(path: Path) -> tuple[Any, dict[str, Any]]:
    """The folder's own, or the largest of the numbered ones that bioformats2raw puts in it."""

    def image_in(group: Any) -> list[tuple[Any, dict[str, Any]]]:
        return [(group, each) for each in group.attrs.get("ome", group.attrs).get("multiscales", [])[:1]]

    if not any((path / name).is_file() for name in ("zarr.json", ".zgroup")):
        raise UnetkitError(
            f"{path} is no OME-Zarr image: it has no Zarr group. Check the path, or export it again."
        )
    root = zarr.open_group(path, mode="r")
    found = image_in(root) or [
        each for name, group in root.groups() if name.isdigit() for each in image_in(group)
    ]
    sizes = [group[multiscale["datasets"][0]["path"]].size for group, multiscale in found]
    if sizes.count(max(sizes, default=0)) != 1:
        what = f"{len(sizes)} images" if sizes else "no image with OME `multiscales`"
        raise UnetkitError(
            f"{path} holds {what}. Save each image, or each field of a plate, as its own OME-Zarr."
        )
    return found[sizes.index(max(sizes))]


def _letters(path: Path, multiscale: dict[str, Any], shape: tuple[int, ...]) -> str:
    axes = multiscale.get("axes", [])
    if len(axes) != len(shape) or not all(isinstance(axis, dict) for axis in axes):
        raise UnetkitError(f"{path} does not describe its axes as OME-Zarr 0.4 and 0.5 do. Export it again.")
    names = [str(axis["name"]).lower() for axis in axes]
    spatial = [
        name for name, axis in zip(names, axes, strict=True) if axis.get("type", name) in ("space", *"zyx")
    ]
    usual = "zyx"[-len(spatial) :]
    known = dict(zip(spatial, spatial if set(spatial) == set(usual) else usual, strict=False))
    known |= {
        name: "c"
        for name, axis in zip(names, axes, strict=True)
        if axis.get("type", name) in ("channel", "c")
    }
    letters = "".join(
        letter if (letter := known.get(name, "?")) in "yx" or size > 1 else "-"
        for name, size in zip(names, shape, strict=True)
    )
    if "?" in letters or letters.count("c") > 1 or not {*"yx"} <= {*letters}:
        raise UnetkitError(
            f"{path} is {size_text(shape)} ({', '.join(names)}), not slices, channels, y and x. "
            "Save each time point in its own file."
        )
    return letters


def _axis(multiscale: dict[str, Any], dataset: dict[str, Any], place: int) -> Axis:
    scale, offset = 1.0, 0.0
    for step in (
        *dataset.get("coordinateTransformations", ()),
        *multiscale.get("coordinateTransformations", ()),
    ):
        if step["type"] == "scale":
            scale, offset = scale * step["scale"][place], offset * step["scale"][place]
        elif step["type"] == "translation":
            offset += step["translation"][place]
    return Axis(scale, offset, multiscale["axes"][place].get("unit"))


@dataclass(frozen=True)
class Level:
    """An array that stores its planes first, and takes and gives them last."""

    array: Any
    letters: str

    def __getitem__(self, box: Box) -> np.ndarray:
        return read_box(self.array, self.letters, box)

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        planes_first = np.moveaxis(values, -1, 0) if values.ndim > len(box) else values
        self.array[..., *box] = planes_first.astype(self.array.dtype, copy=False)


@contextmanager
def writing_zarr(
    path: Path, grid: Image, planes: int, dtype: Any, class_names: Mapping[int, str] | None = None
) -> Iterator[Level]:
    """The finest level of a new image, to be filled. It is a label image if `class_names` are given.

    The pyramid and the OME metadata come last, and only then does the folder get its name.
    """
    if grid.affine is not None:
        raise UnetkitError("OME-Zarr cannot hold this image's orientation. Choose another --format.")
    version, axes = _version_and_axes(grid)
    shape, letters = canonical_shape(grid), "c" * bool(planes) + "zyx"[-len(axes) :]
    with atomic_folder(path) as partial:
        group = zarr.open_group(partial, mode="a", zarr_format=3 if version == "0.5" else 2)
        level, factors = _new_level(group, 0, shape, planes, letters, dtype), [np.ones(len(axes), int)]
        yield level
        while max(shape) > ZARR_CHUNKS[len(axes)]:
            steps = _halved_axes(shape, factors[-1] * [axis.scale for axis in axes])
            shape = tuple((-(-np.array(shape) // steps)).tolist())
            finer, level = level, _new_level(group, len(factors), shape, planes, letters, dtype)
            _subsample(finer, level, steps)
            factors.append(factors[-1] * steps)
        group.attrs.update(_metadata(version, letters, axes, factors, None if planes else class_names))


def write_zarr(path: Path, image: Image, class_names: Mapping[int, str] | None) -> None:
    planes = image.channels * image.axes.endswith("c")
    with writing_zarr(path, image, planes, image.array.dtype, class_names) as level:
        values = to_canonical(image.array, image)
        level[whole(values.shape[: image.spatial_dims])] = values


def _version_and_axes(grid: Image) -> tuple[str, tuple[Axis, ...]]:
    if isinstance(grid.source, ZarrHeader):
        return grid.source.version, grid.source.axes
    if spacing := canonical_spacing(grid):
        return "0.4", tuple(Axis(round(1000 * mm, 12), unit="micrometer") for mm in spacing)
    return "0.4", (Axis(1.0),) * grid.spatial_dims


def _new_level(
    group: Any, number: int, shape: tuple[int, ...], planes: int, letters: str, dtype: Any
) -> Level:
    first = (planes,) if planes else ()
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
    """Thick slices stay until the other axes have caught up with them."""
    is_long = np.array(shape) > 1
    return 1 + (is_long & (np.abs(spacing) <= 2 * np.abs(spacing[is_long]).min()))


def _subsample(finer: Level, coarser: Level, steps: np.ndarray) -> None:
    """Labels cannot be averaged. A coarse voxel is its first fine one, so all levels have one origin."""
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
) -> dict[str, Any]:
    channel = len(letters) - len(axes)
    described = [{"name": "c", "type": "channel"}] * channel + [
        {"name": letter, "type": "space"} | ({"unit": axis.unit} if axis.unit else {})
        for letter, axis in zip(letters[channel:], axes, strict=True)
    ]
    shift = [{"type": "translation", "translation": [0.0] * channel + [axis.offset for axis in axes]}]
    scales = [[1.0] * channel + (each * [float(axis.scale) for axis in axes]).tolist() for each in factors]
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
