"""Aperio ImageScope XML: layers of regions, in pixels from the top left corner of the full resolution."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np

from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.outlines import (
    OutlineBuilder,
    Outlines,
    ellipse,
    rectangle,
    without_serial_number,
)

_RECTANGLE, _ELLIPSE = "1", "2"
_WITHOUT_AREA = {"3": "arrow", "4": "ruler", "5": "point"}
_MANY_REGIONS = 100


@dataclass
class _Region:
    attributes: dict[str, str]
    coordinates: list[float] = field(default_factory=list)

    def ring(self) -> list[float]:
        """ImageScope stores an ellipse as two corners of its box."""
        kind = self.attributes.get("Type")
        if len(self.coordinates) == 4 and kind in (_RECTANGLE, _ELLIPSE):
            return rectangle(*self.coordinates) if kind == _RECTANGLE else ellipse(*self.coordinates).tolist()
        return [] if kind in _WITHOUT_AREA or len(self.coordinates) < 6 else self.coordinates


@dataclass
class _Layer:
    name: str
    regions: list[_Region] = field(default_factory=list)


def read_aperio(path: Path, like: Image | None) -> Outlines:
    """Read the regions. The name of a layer, or else the text of a region, is the class."""
    builder, layers = OutlineBuilder(path), _layers(path)
    # People put each class of tissue into a layer of its own, but hundreds of nuclei into any layer.
    are_classes = sum(len(layer.regions) for layer in layers) < _MANY_REGIONS
    for place, layer in enumerate(layers, start=1):
        unnamed = f"layer {place}" if are_classes and place > 1 else ""
        owners, rings, holes = [], [], []
        for region in layer.regions:
            if not (ring := region.ring()):
                if kind := _WITHOUT_AREA.get(region.attributes.get("Type", "")):
                    builder.without_area[kind] += 1
            elif region.attributes.get("NegativeROA") == "1":
                holes.append(ring)
            else:
                name = layer.name or without_serial_number(region.attributes.get("Text", "")) or unnamed
                owners.append(builder.add_object(name))
                builder.add_part(owners[-1], [ring])
                rings.append(ring)
        boxes = np.array(list(map(_box, rings)) if holes else []).reshape(-1, 4)
        for ring, box in zip(holes, map(_box, holes), strict=True):
            meets = (boxes[:, :2] < box[2:]).all(axis=1) & (boxes[:, 2:] > box[:2]).all(axis=1)
            is_island = (boxes[:, :2] > box[:2]).all(axis=1) & (boxes[:, 2:] < box[2:]).all(axis=1)
            for at in np.flatnonzero(meets & ~is_island):
                builder.add_part(owners[at], [ring], is_hole=True)
    return builder.finished()


def _box(ring: list[float]) -> tuple[float, ...]:
    return min(ring[::2]), min(ring[1::2]), max(ring[::2]), max(ring[1::2])


def _layers(path: Path) -> list[_Layer]:
    layers: list[_Layer] = []
    coordinates: list[float] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal coordinates
        if tag in ("Vertex", "V"):
            x, y = attributes["X"], attributes["Y"]  # ImageScope writes the system's decimal sign.
            coordinates += float(x.replace(",", ".")), float(y.replace(",", "."))
        elif tag == "Region":
            layers[-1].regions.append(_Region(attributes, coordinates := []))
        elif tag == "Annotation":
            layers.append(_Layer(attributes.get("Name", "").strip()))
        elif tag == "Attribute" and layers and not (layers[-1].name or layers[-1].regions):
            name = attributes.get("Name", "").strip()
            layers[-1].name = attributes.get("Value", "").strip() or ("" if name == "Description" else name)

    def refuse_entity(*_: object) -> None:
        remedy = "Export it again from ImageScope, which writes none."
        raise limits.unsupported(path, "declares XML entities, which can expand without limit", remedy)

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EntityDeclHandler = start, refuse_entity
    with path.open("rb") as file:
        parser.ParseFile(file)
    return layers
