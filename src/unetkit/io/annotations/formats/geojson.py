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

_TILES = ("tile", "PathTileObject")
_DETECTIONS = ("detection", "cell", "PathDetectionObject", "PathCellObject", *_TILES)
_LEAST_DETECTIONS_OF_PARENT = 5
"""A cell that was added by hand may touch a few detected cells."""


def read_geojson(path: Path, like: Image | None) -> Outlines:
    """Read a FeatureCollection, a list of features, one feature or one geometry."""
    content = json.loads(path.read_bytes())
    features = content if isinstance(content, list) else content.get("features", [content])
    builder, tiled = OutlineBuilder(path), dict[str, int]()
    for feature in _without_parents(path, _without_plain_tiles(path, features)):
        geometry = feature.get("geometry", feature) or {"type": "no geometry"}
        properties, plane = feature.get("properties") or {}, geometry.get("plane") or {}
        depth = int(plane.get("z") or plane.get("t") or 0)
        if depth and like is not None and like.spatial_dims == 2:
            raise other_image(path, like, f"it has outlines in plane {depth + 1}, but the image is a picture")
        if polygons := list(_polygons(geometry, builder)):
            name, number = _class_name(properties), properties.get("mask_value")
            if _object_type(feature) not in _TILES:
                owner = builder.add_object(name, number if isinstance(number, int) else 0)
            elif name in tiled:  # The tiles of a class are one area, and not many objects.
                owner = tiled[name]
            else:
                owner = tiled[name] = builder.add_object(name)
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


def _object_type(feature: Any) -> Any:
    properties = feature.get("properties") or {}
    return properties.get("objectType") or properties.get("object_type") or feature.get("id")


def _is_classified(feature: Any) -> bool:
    return bool((feature.get("properties") or {}).get("classification"))


def _without_plain_tiles(path: Path, features: list[Any]) -> list[Any]:
    """Leave out the tiles without a class, which only divide the work."""
    kept = [each for each in features if _is_classified(each) or _object_type(each) not in _TILES]
    if len(kept) < len(features):
        # The text names no file, so that a job shows it once.
        finding = "Tiles without a class are not used as labels."
        notes.tell(Finding("plain_tiles", finding, "To use them, give them a class.", [path]))
    return kept


def _without_parents(path: Path, features: list[Any]) -> list[Any]:
    """Leave out the regions in which QuPath was asked to detect cells."""
    detections = [each for each in features if _object_type(each) in _DETECTIONS]
    if len(detections) in (0, len(features)):
        return features
    boxes = np.array([box for each in detections if (box := _box(path, each)) is not None]).reshape(-1, 2, 2)

    def is_parent(feature: Any) -> bool:
        if not _is_classified(feature):
            return True
        if _class_name(feature["properties"]).endswith("*") or (box := _box(path, feature)) is None:
            return False  # "Ignore*" marks pixels as not annotated.
        return ((boxes >= box[0]) & (boxes <= box[1])).all(axis=(1, 2)).sum() >= _LEAST_DETECTIONS_OF_PARENT

    kept = [each for each in features if _object_type(each) in _DETECTIONS or not is_parent(each)]
    if len(kept) < len(features):
        finding = (
            "Where a GeoJSON file has detections, the annotations around them and those without a class are "
            "not used as labels."
        )
        remedy = "To use the annotations, export them without the detections."
        notes.tell(Finding("parent_regions", finding, remedy, [path]))
    return kept


def _box(path: Path, feature: Any) -> np.ndarray | None:
    """Return the lowest and the highest x and y of a feature's polygons, or None if it has none."""
    polygons = _polygons(feature.get("geometry") or {"type": "no geometry"}, OutlineBuilder(path))
    points = np.reshape([each for rings in polygons for ring in rings for each in _flat(ring)], (-1, 2))
    return np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else None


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
