"""The classes as a model stores them, and the way back to the values in the user's masks."""

from typing import Self

import numpy as np
from pydantic import model_validator

from unetkit.labels.annotation import IGNORE, MAX_CLASSES, Annotation, connected_objects
from unetkit.labels.kinds import LABEL_KINDS, LabelKind, LabelKindName
from unetkit.settings import Settings

__all__ = ["IGNORE", "MAX_CLASSES", "Annotation", "LabelScheme", "connected_objects"]


class LabelScheme(Settings):
    """The classes of a data set. It goes into the model file, so it holds no path or case name."""

    kind: LabelKindName = "classes"
    names: tuple[str, ...] = ("foreground",)
    """The foreground classes, in the order of their indices 1 to K."""
    values: tuple[int, ...] = ()
    """The value of each class in the files. If it is empty, they are 1 to K. Colours are 0xRRGGBB."""
    background: int = 0
    colours: bool = False
    has_background: bool = True
    """If not, every voxel belongs to a class, and `background` only fills what is outside a field of view."""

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
        """The value of each class in a written mask."""
        return self.values or tuple(range(1, len(self.names) + 1))

    @property
    def class_names(self) -> dict[int, str]:
        """The name of the class that each value of a written mask stands for."""
        return dict(zip(self.file_values, self.names, strict=True))

    @property
    def label_kind(self) -> LabelKind:
        """The entry of the table of label kinds that `kind` names."""
        return LABEL_KINDS[self.kind]

    def encode(self, annotation: Annotation) -> np.ndarray:
        """Return the mask to write, in the training masks' own values. IGNORE becomes background."""
        table = np.full(256, self.background, np.uint32)
        table[1 : len(self.names) + 1] = self.file_values
        if self.colours:
            return self.label_kind.encode(annotation, unpack_colours(table).astype(np.uint8))
        return self.label_kind.encode(annotation, table.astype(np.min_scalar_type(int(table.max()))))


def pack_colours(rgb: np.ndarray) -> np.ndarray:
    """Return an array of red, green and blue as one of numbers 0xRRGGBB."""
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def unpack_colours(packed: np.ndarray) -> np.ndarray:
    """Return an array of numbers 0xRRGGBB with a last axis of red, green and blue."""
    return np.stack([packed >> 16, packed >> 8 & 255, packed & 255], axis=-1)
