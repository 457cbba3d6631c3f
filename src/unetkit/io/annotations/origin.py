"""What an annotation file that unetkit wrote says about the mask that it was made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from unetkit.geometry.image import Header, Image, StatedLabels, placeholder

KEY = "unetkit"
INSTANCES, OVERLAPPING, CLASSES = "instances", "overlapping", "classes"
TYPED_INSTANCES, TYPED_PLANES = "typed_instances", ("object", "class")
TYPES = 256
"""The value of an object that has a class is this times its number, plus the place of its class from 1."""


@dataclass(frozen=True)
class StatedOrigin:
    """With this, the file is read back as the very mask, also when the image is not at hand."""

    labels: StatedLabels
    grid: Mapping[str, Any] | None = None
    """The axes, shape, spacing, affine and downsampling of the image, in a form that JSON can hold."""
    are_colours: bool = False

    @classmethod
    def of(cls, labels: StatedLabels, image: Image, are_colours: bool) -> Self:
        """Return the origin of a mask that lies on the grid of `image`."""
        grid = {
            "axes": image.spatial_axes,
            "shape": image.spatial_shape,
            "spacing": image.spacing,
            "affine": None if image.affine is None else image.affine.round(9).tolist(),
            "downsampling": image.source and image.source.downsampling,
        }
        is_uneven = image.source is not None and image.source.slice_origins is not None
        return cls(labels, None if is_uneven else grid, are_colours)

    def to_dict(self) -> dict[str, Any]:
        labels = self.labels
        return {
            "kind": labels.kind,
            "names": [(int(value), name) for value, name in labels.names],
            "background": None if labels.background is None else int(labels.background),
            "by_model": labels.by_model,
            "colours": self.are_colours,
            "grid": self.grid,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        names = tuple((int(value), str(name)) for value, name in fields["names"])
        labels = StatedLabels(fields["kind"], names, fields["background"], bool(fields["by_model"]))
        return cls(labels, fields["grid"], bool(fields["colours"]))

    def describes(self, names: Sequence[str], classes: np.ndarray, values: np.ndarray) -> bool:
        """Return whether all objects still have the classes that their mask values stood for."""
        own = {value: name.strip() for value, name in self.labels.names}
        if self.labels.kind == INSTANCES:
            return not own or set(names) <= set(own.values())
        if self.labels.kind == TYPED_INSTANCES:
            own, values = dict(enumerate(own.values(), start=1)), values % TYPES
        pairs = set(zip(classes.tolist(), values.tolist(), strict=True))
        return all(own.get(value) == names[at] for at, value in pairs)

    def image(self, path: Path) -> Image | None:
        """Return a header-only image of the grid, if the file at `path` states it."""
        if not self.grid:
            return None
        grid, downsampling = self.grid, self.grid["downsampling"]
        source = Header(path=path, mask_suffix=".tif", downsampling=downsampling and tuple(downsampling))
        array = placeholder(tuple(grid["shape"]), np.uint8)
        return Image(array, grid["axes"], grid["affine"], grid["spacing"], source=source)


def checksum(points: np.ndarray, values: np.ndarray) -> list[int]:
    """Return numbers that change when somebody edits outlines, from their corners and their mask values."""
    return [len(values), int(values.sum()), *np.rint(points * 100).astype(np.int64).sum(axis=0).tolist()]
