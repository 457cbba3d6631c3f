"""The header fields by which 3D Slicer describes the segments of a `.seg.nrrd` file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unetkit.geometry.alignment import uncropped
from unetkit.geometry.image import Header, Image, StatedLabels, is_usable_affine, placeholder
from unetkit.io import limits
from unetkit.io.colours import segment_colour


@dataclass(frozen=True)
class SlicerSegment:
    name: str
    layer: int
    value: int | None
    """Before Slicer 4.11, each segment had a layer of its own and no value."""


def segments_of(entries: Mapping[str, str]) -> list[SlicerSegment]:
    """Return the segments that a header's entries describe, in Slicer's order."""
    keys = (re.fullmatch(r"Segment(\d+)_(?:ID|Name)", key) for key in entries)
    segments = []
    for position, number in enumerate(sorted({int(key[1]) for key in keys if key})):
        name = entries.get(f"Segment{number}_Name") or entries.get(f"Segment{number}_ID", str(number + 1))
        value = entries.get(f"Segment{number}_LabelValue")
        layer = int(entries.get(f"Segment{number}_Layer", 0 if value else position))
        segments.append(SlicerSegment(name, layer, int(value) if value else None))
    return segments


def with_segments(path: Path, image: Image, segments: list[SlicerSegment], pixels: bool) -> Image:
    """Return one layer as a label map with names, and several as one named 0/1 channel for each segment."""
    labels = replace(image.stated_labels or StatedLabels(), background=0)
    # A header line cannot hold every name exactly, but our own statement can.
    exact = {_one_line(name): name for name in (*dict(labels.names).values(), *(image.channel_names or ()))}
    segments = [replace(each, name=exact.get(each.name, each.name)) for each in segments]
    layers = np.moveaxis(image.array, -1, 0)
    if len(layers) == 1 and not image.channel_names:
        largest = int(layers.max()) if pixels and segments[0].value is None else 1
        names = tuple((each.value or largest or 1, each.name) for each in segments if each.layer == 0)
        is_numbered = labels.kind is not None and not labels.names  # We numbered a mask's objects so.
        return replace(image, stated_labels=labels if is_numbered else replace(labels, names=names))
    if pixels:
        segments = segments + _unlisted_segments(layers, segments)
    limits.check_size(path, image.spatial_shape, len(segments))
    shape = (len(segments), *image.spatial_shape)
    planes = np.zeros(shape, np.uint8) if pixels else placeholder(shape, np.uint8)
    for plane, segment in zip(planes, segments, strict=True):
        if pixels and segment.layer < len(layers):  # The empty parts of a plane take no memory.
            layer = layers[segment.layer]
            plane[layer != 0 if segment.value is None else layer == segment.value] = 1
    channel_names = tuple(segment.name for segment in segments)
    return replace(image, array=np.moveaxis(planes, 0, -1), channel_names=channel_names, stated_labels=labels)


def _one_line(name: str) -> str:
    return name if name.isprintable() and name.strip() == name != "" else ascii(name)


def _unlisted_segments(layers: np.ndarray, segments: list[SlicerSegment]) -> list[SlicerSegment]:
    """Return a segment for each value that another program painted without listing it."""
    listed = {(segment.layer, segment.value) for segment in segments}
    return [
        SlicerSegment(f"value {value} of layer {number}", number, value)
        for number, layer in enumerate(layers)
        for value in np.unique(layer[layer != 0]).tolist()
        if not listed & {(number, value), (number, None)}
    ]


def on_reference_grid(image: Image, entries: Mapping[str, str]) -> Image:
    """Return a cropped segmentation on the grid that it was drawn on, if the file states that grid."""
    stated = re.search(
        r"Reference image geometry\|([^|]+)", entries.get("Segmentation_ConversionParameters", "")
    )
    numbers = np.array(stated[1].strip(";").split(";") if stated else [], float)
    if len(numbers) != 22 or image.source is None:
        return image
    ijk_to_ras, (first, last) = numbers[:16].reshape(4, 4), numbers[16:].reshape(3, 2).T
    affine, shape = ijk_to_ras[:, [2, 1, 0, 3]], tuple((last - first + 1).astype(int).tolist()[::-1])
    affine[:, 3] = ijk_to_ras @ (*first, 1)
    if min(shape) < 1 or shape == image.spatial_shape or not is_usable_affine(affine):
        return image
    limits.check_size(image.source.path, shape, image.channels)
    array = uncropped(image, Image(placeholder(shape, np.uint8), "zyx", affine))
    if array is None:
        return image
    header = Header(path=image.source.path, mask_suffix=".nrrd", reading_copies=2.2, is_cropped=True)
    return replace(image, array=array, affine=affine, spacing=None, source=header)


def segment_entries(mask: Image, size_xyz: tuple[int, ...], list_all_values: bool) -> dict[str, str] | None:
    """Return the header entries that make Slicer show the mask's classes by name.

    Return None for a mask that Slicer cannot describe: one of colours, or one in which 0 is a class.
    """
    labels = mask.stated_labels or StatedLabels()
    names = dict(labels.names)
    if (
        labels.background
        or 0 in names
        or (mask.channels == 3 and not mask.channel_names and mask.array.max() > 1)
    ):
        return None
    if mask.channel_names or mask.channels > 1:
        layers = np.moveaxis(mask.array, -1, 0) if mask.channels > 1 else [mask.array]
        unnamed = [str(number + 1) for number in range(mask.channels)] if list_all_values else []
        segments = [
            SlicerSegment(name, number, int(layers[number].max()) or 1)
            for number, name in enumerate(mask.channel_names or unnamed)
        ]
    else:
        present = np.unique(mask.array[mask.array != 0]).tolist() if list_all_values else []
        names |= {value: str(value) for value in present if value not in names}
        segments = [SlicerSegment(name, 0, value) for value, name in names.items()]
    extent = " ".join(f"0 {size - 1}" for size in (*size_xyz, 1)[:3])
    entries: dict[str, str] = {}
    for number, segment in enumerate(segments):
        colour = segment_colour(number + 1)
        entries |= {
            f"Segment{number}_ID": f"Segment_{number + 1}",
            f"Segment{number}_Name": _one_line(segment.name),
            f"Segment{number}_Layer": str(segment.layer),
            f"Segment{number}_LabelValue": str(segment.value),
            f"Segment{number}_Color": " ".join(f"{part:.3f}" for part in colour),
            f"Segment{number}_Extent": extent,
        }
    return entries | ({"Segmentation_MasterRepresentation": "Binary labelmap"} if entries else {})
