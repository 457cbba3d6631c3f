"""Reading OME-Zarr images and their label images, whole or box by box."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.errors import needing_extra
from unetkit.geometry.boxes import Box, whole
from unetkit.geometry.image import Header, Image, StatedLabels, known_spacing, placeholder, size_text
from unetkit.geometry.raster import Raster, decoded_bytes
from unetkit.geometry.units import mm_per_unit
from unetkit.io import limits, statement
from unetkit.io.formats.channel_names import real_names
from unetkit.io.names import ZARR, is_zarr_group, label_images
from unetkit.io.options import ReadOptions, ReadRequest

with needing_extra("OME-Zarr", "scale"):
    import zarr


@dataclass(frozen=True)
class Axis:
    scale: float
    offset: float = 0.0
    unit: str | None = None

    @property
    def mm(self) -> float:
        return self.scale * mm_per_unit(self.unit or "")


@dataclass(frozen=True, eq=False, kw_only=True)
class ZarrHeader(Header):
    version: str
    axes: tuple[Axis, ...]  # the file's own numbers, for (z,) y and x


@dataclass(frozen=True)
class ZarrPixels:
    path: Path
    name: str  # of the array
    letters: str  # of its axes, with "-" for those of length 1 that are left out
    chunk_bytes: int
    frame: int = 0

    def __getitem__(self, box: Box) -> np.ndarray:
        with limits.decoding(self.path):
            return read_box(
                zarr.open_array(self.path, path=self.name, mode="r"), self.letters, box, self.frame
            )


def read_box(array: Any, letters: str, box: Box, frame: int = 0) -> np.ndarray:
    """Return a canonical box of a Zarr array, with any channels last."""
    sides = {"-": 0, "t": frame, **dict(zip("xyz", reversed(box), strict=False))}
    values = array[tuple(sides.get(letter, slice(None)) for letter in letters)]
    kept = letters.replace("-", "").replace("t", "")
    values = values.transpose([kept.index(letter) for letter in "zyxc" if letter in kept])
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def read_zarr(path: Path, request: ReadRequest) -> Image:
    path = image_or_labels(path, request.as_mask)
    image, pixels, attributes = _open_still(path, request.options)
    return with_values(image, pixels, attributes, request, lambda _: chunk_digest(path / pixels.name))


def image_or_labels(path: Path, as_mask: bool) -> Path:
    """As a mask, an image that has a `labels` group stands for the label image in that group."""
    if as_mask and (inner := label_images(path)):
        if len(inner) > 1:
            found = f"holds {len(inner)} label images: {', '.join(each.name for each in inner)}"
            raise limits.unsupported(path, found, f"Name one of them, such as {inner[0]}.")
        return inner[0]
    return path


def with_values(
    image: Image,
    pixels: ZarrPixels,
    attributes: dict[str, Any],
    request: ReadRequest,
    digest: Callable[[Image], str],
) -> Image:
    """Return the header-only image with its pixels, and with what the attributes say about them."""
    if request.pixels:
        limits.check_size(pixels.path, image.spatial_shape, image.channels)
        image = replace(image, array=pixels[whole(image.spatial_shape)])
    if request.as_mask and image.channels == 1:
        image = replace(image, channel_names=None)
    text = attributes.get(statement.KEY)
    if not text and (described := attributes.get("ome", attributes).get("image-label")) is not None:
        return replace(image, stated_labels=_stated_labels(described))
    return statement.apply(image, text, request, digest)


def _stated_labels(image_label: dict[str, Any]) -> StatedLabels:
    """Return the names of the label values. The format leaves their key open, and two keys are in use."""
    names = {
        int(value): name
        for each in image_label.get("properties", ())
        if (value := each.get("label-value")) is not None
        and isinstance(name := each.get("name") or (value and each.get("class")), str)
        and (value or name.lower() != "background")
    }
    return StatedLabels(names=tuple(names.items()), background=None if 0 in names else 0)


def chunk_digest(folder: Path) -> str:
    """Return a hash of an array's stored chunks, because its pixels may not fit in memory."""
    digest = hashlib.sha256()
    for chunk in sorted(folder.rglob("[0-9]*"), key=lambda each: each.parts):
        if chunk.is_file():
            digest.update(chunk.relative_to(folder).as_posix().encode() + chunk.read_bytes())
    return digest.hexdigest()[:32]


def open_zarr(path: Path, options: ReadOptions) -> tuple[Image, Raster]:
    """Return the header-only image and its pixels, to be read box by box."""
    image, pixels, _ = _open_still(path, options)
    return image, Raster(pixels, image.spatial_shape, image.array.dtype, pixels.chunk_bytes)


def _open_still(path: Path, options: ReadOptions) -> tuple[Image, ZarrPixels, dict[str, Any]]:
    image, pixels, attributes, time = open_image(path, options)
    if time:
        raise limits.is_time_series(path, (time[0], *image.array.shape))
    return image, pixels, attributes


def open_image(
    path: Path, options: ReadOptions
) -> tuple[Image, ZarrPixels, dict[str, Any], tuple[int, Axis] | None]:
    """Return a frame's header, the pixels, the attributes, and the length and the step of any time axis."""
    group, multiscale = _only_image(path)
    datasets = multiscale["datasets"]
    finest = group[datasets[0]["path"]]
    x = _letters(path, multiscale, finest.shape).index("x")
    widths = [_axis(multiscale, each, x) for each in datasets]
    level = options.pyramid_level(widths[0].mm, [each.scale / (widths[0].scale or 1) for each in widths])
    dataset = datasets[level]
    array = group[dataset["path"]] if level else finest
    letters = _letters(path, multiscale, array.shape)
    places = [letters.index(letter) for letter in "zyxc" if letter in letters]
    shape = tuple(array.shape[place] for place in places)
    dims = len(places) - ("c" in letters)
    limits.check_size(path, shape[:dims], math.prod(shape[dims:]), limits.MAX_TILED_VOXELS)
    limits.check_real(path, array.dtype)
    axes = tuple(_axis(multiscale, dataset, place) for place in places[:dims])
    version = "0.5" if group.metadata.zarr_format == 3 else "0.4"
    factors = tuple(finest.shape[place] / array.shape[place] for place in places[:dims])
    header = ZarrHeader(
        path=path,
        mask_suffix=ZARR,
        is_tiled=True,
        is_pyramid=len(datasets) > 1,
        reading_copies=1.2,
        downsampling=factors if level else None,
        version=version,
        axes=axes,
    )
    attributes = dict(group.attrs)
    channels = attributes.get("ome", attributes).get("omero", {}).get("channels", ())
    image = Image(
        placeholder(shape, array.dtype),
        "".join(letters[place] for place in places),
        spacing=known_spacing([axis.mm for axis in axes]),
        source=header,
        channel_names=real_names([each.get("label") for each in channels], math.prod(shape[dims:])),
    )
    chunk_bytes = decoded_bytes(array.chunks, array.shape, array.dtype)
    at = letters.find("t")
    time = (array.shape[at], _axis(multiscale, dataset, at)) if at >= 0 else None
    return image, ZarrPixels(path.absolute(), array.path, letters, chunk_bytes), attributes, time


def _only_image(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the folder's own image, or the largest of the numbered ones that bioformats2raw puts in it."""

    def image_in(group: Any) -> list[tuple[Any, dict[str, Any]]]:
        return [(group, each) for each in group.attrs.get("ome", group.attrs).get("multiscales", [])[:1]]

    if not is_zarr_group(path):
        found_text = "is no OME-Zarr image: it has no Zarr group"
        raise limits.unsupported(path, found_text, "Check the path, or export it again.")
    root = zarr.open_group(path, mode="r")
    found = image_in(root) or [
        each for name, group in root.groups() if name.isdigit() for each in image_in(group)
    ]
    sizes = [group[multiscale["datasets"][0]["path"]].size for group, multiscale in found]
    if sizes.count(max(sizes, default=0)) != 1:
        what = f"{len(sizes)} images" if sizes else "no image with OME `multiscales`"
        remedy = "Save each image, or each field of a plate, as its own OME-Zarr."
        raise limits.unsupported(path, f"holds {what}", remedy)
    return found[sizes.index(max(sizes))]


def _letters(path: Path, multiscale: dict[str, Any], shape: tuple[int, ...]) -> str:
    axes = multiscale.get("axes", [])
    if len(axes) != len(shape) or not all(isinstance(axis, dict) for axis in axes):
        raise limits.unsupported(
            path, "does not describe its axes as OME-Zarr 0.4 and 0.5 do", "Export it again."
        )
    names = [str(axis["name"]).lower() for axis in axes]
    spatial = [
        name for name, axis in zip(names, axes, strict=True) if axis.get("type", name) in ("space", *"zyx")
    ]
    usual = "zyx"[-len(spatial) :]
    known = dict(zip(spatial, spatial if set(spatial) == set(usual) else usual, strict=False))
    known |= {
        name: kind[0]
        for name, axis in zip(names, axes, strict=True)
        if (kind := axis.get("type", name)) in ("channel", "c", "time", "t")
    }
    letters = "".join(
        letter if (letter := known.get(name, "?")) in "yx" or size > 1 else "-"
        for name, size in zip(names, shape, strict=True)
    )
    if "?" in letters or max(map(letters.count, "ct")) > 1 or not {*"yx"} <= {*letters}:
        found = f"is {size_text(shape)} ({', '.join(names)}), not time, slices, channels, y and x"
        raise limits.unsupported(path, found, "Save it with only these axes.")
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
