"""GeoJSON as QuPath writes it: pixels of the full resolution, counted from the image's top left corner."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from unetkit import notes
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.fit import other_image
from unetkit.io.annotations.origin import KEY, checksum
from unetkit.io.annotations.outlines import OutlineBuilder, Outlines, without_serial_number
from unetkit.io.annotations.traced_mask import MaskRuns, full_size_yx

_DETECTIONS = ("detection", "cell", "PathDetectionObject", "PathCellObject")


def read_geojson(path: Path, like: Image | None) -> Outlines:
    """Read a FeatureCollection, a list of features, one feature or one geometry."""
    content = json.loads(path.read_bytes())
    features = content if isinstance(content, list) else content.get("features", [content])
    builder = OutlineBuilder(path)
    for feature in _without_parents(path, features):
        geometry = feature.get("geometry", feature) or {"type": "no geometry"}
        properties, plane = feature.get("properties") or {}, geometry.get("plane") or {}
        depth = int(plane.get("z") or plane.get("t") or 0)
        if depth and like is not None and like.spatial_dims == 2:
            raise other_image(path, like, f"it has outlines in plane {depth + 1}, but the image is a picture")
        if polygons := list(_polygons(geometry, builder)):
            number = properties.get("mask_value")
            owner = builder.add_object(_class_name(properties), number if isinstance(number, int) else 0)
            for rings in polygons:
                builder.add_part(owner, list(map(_flat, rings)), depth)
    stated = content.get(KEY) if isinstance(content, dict) else None
    return builder.finished(has_slices=not stated).with_origin(stated)


def write_geojson(path: Path, mask: MaskRuns) -> None:
    """Write a FeatureCollection with one feature for each object, or for each connected region of a class."""
    traced = mask.traced()
    points, is_hole = traced.full_resolution_points(), traced.contours.is_hole.tolist()
    rings, firsts = traced.rings(points), np.cumsum(traced.contours.sizes) - traced.contours.sizes
    stated = mask.origin.to_dict() | {
        "size": full_size_yx(mask.grid),
        "checksum": checksum(np.concatenate([points, points[firsts]]), traced.contours.values),
    }
    # QuPath stays quick with many detections, and lets people edit annotations.
    kind = "detection" if mask.has_objects else "annotation"
    classes = {
        value: json.dumps({"name": name, "color": mask.colour(value)})
        for value, name in mask.class_names.items()
    }
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"type":"FeatureCollection","{KEY}":{json.dumps(stated)},"features":[')
        for place, each in enumerate(traced.objects()):
            polygons: list[str] = []
            for at in each.rings:
                flat = rings[at].ravel().tolist()
                text = ("[" + "[%s,%s]," * len(rings[at]) + "[%s,%s]]") % (*flat, *flat[:2])
                polygons.append(f"{polygons.pop()},{text}" if is_hole[at] else text)
            shape, text = ("Polygon", polygons[0])
            if len(polygons) > 1:
                shape, text = "MultiPolygon", f"[{'],['.join(polygons)}]"
            file.write(
                f'{"," * bool(place)}\n{{"type":"Feature",'
                f'"geometry":{{"type":"{shape}","coordinates":[{text}]}},'
                f'"properties":{{"objectType":"{kind}","classification":{classes[each.class_value]},'
                f'"mask_value":{each.value}}}}}'
            )
        file.write("\n]}\n")


def _without_parents(path: Path, features: list[Any]) -> list[Any]:
    """Leave out the unclassified regions in which QuPath was asked to detect cells."""

    def is_detection(feature: Any) -> bool:
        properties = feature.get("properties") or {}
        return (
            properties.get("objectType") or properties.get("object_type") or feature.get("id")
        ) in _DETECTIONS

    if not any(map(is_detection, features)):
        return features
    kept = [
        each
        for each in features
        if is_detection(each) or (each.get("properties") or {}).get("classification")
    ]
    if len(kept) < len(features):
        finding = f"{path} has detections, so its annotations without a class are taken to be their regions."
        notes.tell(Finding("parent_regions", finding, "To use them as labels, give them a class.", [path]))
    return kept


def _polygons(geometry: Any, builder: OutlineBuilder) -> Iterator[Any]:
    kind = geometry.get("type")
    if kind == "Polygon":
        yield geometry["coordinates"]
    elif kind == "MultiPolygon":
        yield from geometry["coordinates"]
    elif kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _polygons(member, builder)
    elif kind in ("Point", "MultiPoint", "LineString", "MultiLineString", "no geometry"):
        builder.without_area[kind] += 1
    else:
        raise limits.damaged(builder.path, f"it has a geometry of the unknown type {kind!r}")


def _flat(ring: list[Any]) -> list[float]:
    """A position may have a height as its third number."""
    flat = list(chain.from_iterable(ring))
    return flat if len(flat) == 2 * len(ring) else [each for x, y, *_ in ring for each in (x, y)]


def _class_name(properties: dict[str, Any]) -> str:
    found = properties.get("classification") or properties.get("class") or properties.get("label")
    if isinstance(found, dict):
        return str(found.get("name") or ": ".join(found.get("names", ())))
    return str(found) if found else without_serial_number(str(properties.get("name") or ""))
