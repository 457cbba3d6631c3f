"""Writing NRRD and MetaImage. SimpleITK's writers state no units, and they overlook a full disk."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from isal import isal_zlib

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import LPS_TO_RAS, Image
from unetkit.geometry.orientation import in_axis_order
from unetkit.geometry.units import unit_symbol
from unetkit.io import statement
from unetkit.io.formats.itk.header import ItkHeader, statement_entries
from unetkit.io.formats.itk.slicer import segment_entries
from unetkit.io.names import suffix
from unetkit.io.spill import slabs

_METAIMAGE_TYPES = {"uint8": "UCHAR", "uint16": "USHORT", "uint32": "UINT", "float32": "FLOAT"}
_ZLIB, _GZIP = 15, 31  # These are zlib's codes for the two containers.


def write_nrrd(path: Path, image: Image, as_segmentation: bool = False) -> None:
    header = _header_of(path, image)
    is_mask = as_segmentation or image.stated_labels is not None
    segments = segment_entries(image, header.size, as_segmentation) if is_mask else {}
    if segments is None and as_segmentation:
        finding = "A 3D Slicer segmentation cannot hold colours, or a background other than 0."
        raise UnetkitError(Finding("format_cannot_hold", finding, f"Use {option('format', 'nrrd')}."))
    size, steps, origin, units = header.size, header.steps, header.origin, header.units
    has_spacing = set(units) != {"pixel"} or not np.array_equal(steps, np.eye(len(size))) or any(origin)
    channel_axis = int(image.channels > 1)
    fields = {
        "type": image.array.dtype.name.removesuffix("32")
        if image.array.dtype.kind == "f"
        else image.array.dtype,
        "dimension": channel_axis + len(size),
        "sizes": _words([image.channels] * channel_axis + list(size)),
        "kinds": _words(["list" if segments else "vector"] * channel_axis + ["domain"] * len(size)),
        "endian": "little",
        "encoding": "gzip",
    }
    if has_spacing:
        fields |= {"space": "left-posterior-superior"} if len(size) == 3 else {"space dimension": 2}
        fields["space directions"] = _words(["none"] * channel_axis + [_vector(step) for step in steps.T])
        fields["space origin"] = _vector(origin)
        fields["space units"] = _words(f'"{unit}"' for unit in units)
    entries = (segments or {}) | statement_entries(statement.encode(image))
    lines = ["NRRD0004", *(f"{key}: {value}" for key, value in fields.items())]
    lines += [f"{key}:=" + value.replace("\\", "\\\\") for key, value in entries.items()]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        file.writelines(_compressed(image, _GZIP))


def write_segmentation(path: Path, mask: Image) -> None:
    """Write a NRRD file in which every value is listed as a segment, as 3D Slicer saves it."""
    write_nrrd(path, mask, as_segmentation=True)


def write_metaimage(path: Path, image: Image) -> None:
    header = _header_of(path, image)
    if len(set(map(unit_symbol, header.units))) > 1:  # MetaImage has one unit for all axes.
        header = _new_header(path, image)
    content = list(_compressed(image, _ZLIB))
    fields = {
        "ObjectType": "Image",
        "NDims": len(header.size),
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": sum(map(len, content)),
        "TransformMatrix": _words(np.reshape(header.direction, (len(header.size), -1)).T.flat),
        "Offset": _words(header.origin),
        "ElementSpacing": _words(header.spacing),
        "DistanceUnits": unit_symbol(header.units[0]),
        **statement_entries(statement.encode(image)),
        "DimSize": _words(header.size),
        "ElementNumberOfChannels": image.channels,
        "ElementType": f"MET_{_METAIMAGE_TYPES[image.array.dtype.name]}",
        "ElementDataFile": "LOCAL",
    }
    with path.open("wb") as file:
        file.write("".join(f"{key} = {value}\n" for key, value in fields.items()).encode())
        file.writelines(content)


def _header_of(path: Path, image: Image) -> ItkHeader:
    """Return the numbers of the image's own file if it has such a file, so that the mask overlays it."""
    return image.source if isinstance(image.source, ItkHeader) else _new_header(path, image)


def _new_header(path: Path, image: Image) -> ItkHeader:
    """Describe the image's grid. A picture that has a position becomes a volume of one slice, to keep it."""
    order = [image.axes.index(letter) for letter in "xyz"[: image.spatial_dims]]
    size = tuple(image.spatial_shape[axis] for axis in order)
    if image.affine is None:
        steps = np.diag([image.spacing[axis] if image.spacing else 1.0 for axis in order])
        origin = np.zeros(len(order))
    else:
        size, lps = (*size, 1)[:3], LPS_TO_RAS @ image.affine
        steps, origin = lps[:3, [*order, 2][:3]], lps[:3, 3]
    spacing = np.linalg.norm(steps, axis=0)
    return ItkHeader(
        path=path,
        mask_suffix=suffix(path),
        size=size,
        origin=tuple(origin),
        spacing=tuple(spacing),
        direction=tuple((steps / spacing).flat),
        units=("mm" if image.spacing else "pixel",) * len(size),
    )


def _compressed(image: Image, container: int) -> Iterator[bytes]:
    compressor = isal_zlib.compressobj(level=1, wbits=container)
    for slab in slabs(in_axis_order(image, "zyx")):
        yield compressor.compress(slab.astype(slab.dtype.newbyteorder("<"), copy=False).tobytes())
    yield compressor.flush()


def _words(values: Iterable[object]) -> str:
    return " ".join(map(str, values))


def _vector(values: Iterable[float]) -> str:
    return f"({','.join(str(float(value) + 0.0) for value in values)})"
