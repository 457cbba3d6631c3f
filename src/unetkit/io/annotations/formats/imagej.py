"""ImageJ ROIs and ROI sets. The layout is that of ij.io.RoiDecoder, and coordinates count from a corner."""

import json
import re
import struct
import zipfile
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.fit import other_image
from unetkit.io.annotations.formats.imagej_shapes import (
    HEADER,
    RECTANGLE,
    TRACED,
    RoiHeader,
    rings_of,
    segments_of,
)
from unetkit.io.annotations.origin import KEY, StatedOrigin
from unetkit.io.annotations.outlines import OutlineBuilder, Outlines, without_serial_number
from unetkit.io.annotations.traced_mask import MaskRuns, full_size_yx
from unetkit.io.names import stem

_SECOND_HEADER = struct.Struct(">4x5i6xB33x")
"""The channel, slice and frame, the offset and the length of the name, and the group."""
_NAME_WITH_SLICE = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}(-\d+)?")
_OWN_NAME = re.compile(r"(.*)-(\d+)-\d+", re.DOTALL)
_MOST_SINGLE_NAMES = 20
_VERSION = 228
_LARGEST_SHORT = 2**15 - 1


class _Roi(NamedTuple):
    name: str
    rings: list[np.ndarray]
    position: int
    """The place in a plain stack. Like `z` and `t`, it counts from 1, and is 0 if it is not stated."""
    z: int
    t: int
    group: int


def read_imagej(path: Path, like: Image | None) -> Outlines:
    """Read a .roi file, or a .zip file of them. A ROI's name without its serial number is its class."""
    builder, (files, stated) = OutlineBuilder(path), _files(path)
    rois = [roi for name, data in files if (roi := _decode(builder, name, data))]
    if stated and stated["count"] == len(rois):
        for roi in rois:
            name, value = _OWN_NAME.findall(roi.name)[0]
            builder.add_part(builder.add_object(name, int(value)), roi.rings, max(roi.position - 1, 0))
        origin, has_slices = StatedOrigin.from_dict(stated), stated["has_slices"]
        return builder.finished(origin=origin, size_yx=tuple(stated["size"]), has_slices=has_slices)
    for roi, name, depth in zip(rois, _classes(rois, like), _slices(path, rois, like), strict=True):
        builder.add_part(builder.add_object(name), roi.rings, depth)
    return builder.finished(has_slices=True)


def write_imagej(path: Path, mask: MaskRuns) -> None:
    """Write a ROI set with a ROI for each object in each slice. Its name is "class-value-serial number"."""
    traced, names, count = mask.traced(), mask.class_names, 0
    points = traced.full_resolution_points()
    rings, slices = traced.rings(points), traced.contours.slices.tolist()
    colours = {value: bytes([255, *mask.colour(value)]) for value in names}
    with zipfile.ZipFile(path, "w") as archive:
        for each, box in zip(traced.objects(), traced.boxes(points), strict=True):
            for depth, own in groupby(each.rings, slices.__getitem__):
                count += 1
                name = f"{names[each.class_value]}-{each.value}-{count}"
                position = depth + 1 if mask.grid.spatial_dims == 3 else 0
                data = _encode(name, [rings[at] for at in own], box, position, colours[each.class_value])
                archive.writestr(zipfile.ZipInfo(re.sub(r"[^\w -]", "_", name) + ".roi"), data)
        # ImageJ drops the comment when it saves a set, so a corrected set no longer counts as a model's.
        stated = mask.origin.to_dict() | {"size": full_size_yx(mask.grid), "count": count}
        stated["has_slices"] = mask.grid.spatial_dims == 3
        archive.comment = json.dumps({KEY: stated}).encode()


def _files(path: Path) -> tuple[list[tuple[str, bytes]], dict | None]:
    if path.suffix.lower() == ".roi":
        return [("", path.read_bytes())], None
    with zipfile.ZipFile(path) as archive:
        members = [
            each
            for each in archive.infolist()
            if each.filename.lower().endswith(".roi") and not each.filename.startswith("__MACOSX")
        ]
        if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
            raise limits.unsupported(path, "has a compression that ImageJ does not use", "Save it in ImageJ.")
        limits.check_expansion(path, sum(each.file_size for each in members))
        files = []
        for each in members:
            with archive.open(each) as member:  # The size keeps a member that understates it from expanding.
                files.append((each.filename.rpartition("/")[2][:-4], member.read(each.file_size + 1)))
        is_ours = archive.comment.startswith(b'{"%s"' % KEY.encode())
        return files, json.loads(archive.comment)[KEY] if is_ours else None


def _decode(builder: OutlineBuilder, name: str, data: bytes) -> _Roi | None:
    if len(data) < HEADER.size or not data.startswith(b"Iout"):
        raise limits.damaged(builder.path, f"{name or 'it'} is not an ImageJ ROI")
    header = RoiHeader._make(HEADER.unpack_from(data))
    z = t = group = 0
    if 0 < header.second_header <= len(data) - _SECOND_HEADER.size:
        _, z, t, offset, length, group = _SECOND_HEADER.unpack_from(data, header.second_header)
        if offset > 0 and length > 0:
            name = data[offset : offset + 2 * length].decode("utf-16-be")
    if not (rings := rings_of(header, data)):
        builder.without_area["line, point or text"] += 1
        return None
    named = _NAME_WITH_SLICE.fullmatch(name)
    return _Roi(name, rings, header.position or (int(named[1]) if named and not (z or t) else 0), z, t, group)


def _classes(rois: Sequence[_Roi], like: Image | None) -> list[str]:
    """A name is no class if it is the image's, or if nearly every one of many ROIs has another."""
    image = stem(like.source.path) if like is not None and like.source else None
    names = ["" if stem(roi.name) == image else without_serial_number(roi.name) for roi in rois]
    if len(set(names)) > max(_MOST_SINGLE_NAMES, len(names) / 2):
        names = [""] * len(names)
    return [
        name or (f"group {roi.group}" if roi.group else "") for name, roi in zip(names, rois, strict=True)
    ]


def _slices(path: Path, rois: Sequence[_Roi], like: Image | None) -> list[int]:
    """Return the slice of each ROI. The frames of a film count as slices, if the image has them as such."""
    if like is None or not rois:
        return [0] * len(rois)
    has_z, has_t = any(roi.z > 1 for roi in rois), any(roi.t > 1 for roi in rois)
    places = [(roi.t if has_t and not has_z else roi.z) or roi.position for roi in rois]
    if like.spatial_dims == 2:
        if len(set(places) - {0}) > 1 and (has_z or has_t or max(places) > like.channels):
            raise other_image(path, like, "its ROIs lie in several slices, but the image is a picture")
        return [0] * len(rois)
    depth = like.spatial_shape[like.axes.index("z")]
    if has_z and len({roi.t for roi in rois}) > 1:
        raise other_image(path, like, "its ROIs lie in several frames, but the image is one volume")
    if max(places) > depth:
        raise other_image(path, like, f"it has ROIs in slice {max(places)}, but the image has {depth} slices")
    if min(places) < 1:
        remedy = "In the ROI Manager, give each ROI its position under Properties."
        raise limits.unsupported(path, f"has ROIs that state no slice, but {like.name} is a stack", remedy)
    return [place - 1 for place in places]


def _encode(name: str, rings: list[np.ndarray], box: list[float], position: int, colour: bytes) -> bytes:
    """One ring of small whole numbers is a traced ROI. Anything else is a composite shape of floats."""
    left, top, right, bottom = (int(each) % 2**16 for each in box)
    is_plain = len(rings) == 1 and rings[0].dtype.kind == "i" and max(*box, len(rings[0])) <= _LARGEST_SHORT
    if is_plain:
        left, top = rings[0].min(axis=0).tolist() if position else (left, top)
        right, bottom = rings[0].max(axis=0).tolist() if position else (right, bottom)
        body = (rings[0] - (left, top)).astype(">i2").tobytes(order="F")
    else:
        body = segments_of(rings).tobytes()
    text, end = name.encode("utf-16-be"), HEADER.size + len(body)
    kind, count, floats = (TRACED, len(rings[0]), 0) if is_plain else (RECTANGLE, 0, len(body) // 4)
    header = RoiHeader(
        b"Iout", _VERSION, kind, top, left, bottom, right, count, floats, colour, 0, 0, 0, position, end
    )
    second = _SECOND_HEADER.pack(0, 0, 0, end + _SECOND_HEADER.size, len(text) // 2, 0)
    return HEADER.pack(*header) + body + second + text
