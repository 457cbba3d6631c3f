"""Labels as the package sees them, and the way back to the values in the user's masks."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from unetkit.settings import Settings

IGNORE = 255
MAX_CLASSES = 254
"""Foreground classes that fit in a byte beside the background and IGNORE."""

LabelKind = Literal["classes", "instances", "overlapping"]


@dataclass(frozen=True)
class Annotation:
    """The labels of one image, on its own grid and in its own axis order."""

    classes: np.ndarray
    """uint8: 0 background, k the k-th class, IGNORE not annotated or outside the field of view.
    Overlapping classes have a trailing axis with one 0/1/IGNORE plane each."""
    instances: np.ndarray | None = None
    """Objects 1..N, where the labels are instances. `classes` is then 0/1/IGNORE."""


class LabelScheme(Settings):
    """A data set's class table. It goes into the model file, so it holds no path or case name."""

    kind: LabelKind = "classes"
    names: tuple[str, ...] = ("foreground",)
    """Foreground classes, in index order 1..K."""
    values: tuple[int, ...] = ()
    """Each class's value in the files; 1..K if empty. Colours are 0xRRGGBB."""
    background: int = 0
    colours: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not 1 <= len(self.names) <= MAX_CLASSES:
            raise ValueError(f"there must be 1 to {MAX_CLASSES} classes")
        table = {self.background, *self.file_values}
        if len(table) != len(self.names) + 1 or len(self.file_values) != len(self.names):
            raise ValueError("each class needs a value of its own")
        if not all(0 <= value < 2**32 for value in table):
            raise ValueError("values must lie between 0 and 2**32 - 1")
        return self

    @property
    def file_values(self) -> tuple[int, ...]:
        return self.values or tuple(range(1, len(self.names) + 1))

    @property
    def class_names(self) -> dict[int, str]:
        return dict(zip(self.file_values, self.names, strict=True))

    def encode(self, annotation: Annotation) -> np.ndarray:
        """The mask to write, in the training masks' own values. IGNORE becomes background."""
        if self.kind == "overlapping":
            return (annotation.classes == 1).astype(np.uint8)
        if self.kind == "instances":
            objects = annotation.instances
            if objects is None:
                objects = connected_objects(annotation.classes == 1)
            return objects.astype(np.uint16 if objects.max(initial=0) < 2**16 else np.uint32)
        table = np.full(256, self.background, np.uint32)
        table[1 : len(self.names) + 1] = self.file_values
        if self.colours:
            return unpack_colours(table).astype(np.uint8)[annotation.classes]
        return table.astype(np.min_scalar_type(int(table.max())))[annotation.classes]


def connected_objects(foreground: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    return ndimage.label(foreground)[0]


def pack_colours(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def unpack_colours(packed: np.ndarray) -> np.ndarray:
    return np.stack([packed >> 16, packed >> 8 & 255, packed & 255], axis=-1)
