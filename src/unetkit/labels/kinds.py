"""The table of label kinds. Other code asks a kind for its properties, and never compares its name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unetkit.labels.annotation import Annotation, connected_objects

LabelKindName = Literal["classes", "instances", "typed_instances", "overlapping"]
"""The names that options take and that model files, records and masks store."""
TYPED_PLANES = ("object", "class")
"""The names of the two channels of a written mask of typed objects."""
TYPE_BITS = 8
"""A label array of typed objects holds the class index in so many low bits, and the object's number above."""


@dataclass(frozen=True)
class LabelKind:
    """One way in which a mask describes an image.

    A label array is what a prediction gives before it is written: class indices, object numbers, or a last
    axis with a 0/1 plane for each class.
    """

    name: LabelKindName
    description: str
    """What such masks hold, in words for a message."""
    encode: Callable[[Annotation, np.ndarray], np.ndarray]
    """Return the mask to write, given an annotation and the file value of each class index."""
    has_objects: bool = False
    """Each object has a number of its own, so that touching objects stay apart."""
    has_planes: bool = False
    """Each class has a plane of its own, so that a voxel can belong to several classes."""
    has_types: bool = False
    """Each object also has a class. A written mask has a plane of numbers, and then one of classes."""
    main_metric: str = "dice"
    """The score by which one prediction is better than another."""
    dtype: type[np.generic] = np.uint8
    """The type of a label array."""
    labelling_bytes: int = 2
    """The working memory for each voxel while scores are turned into labels, beside that of any planes."""

    @property
    def stores_class_values(self) -> bool:
        """Whether a written mask holds each class's own value, and not object numbers or 0/1 planes."""
        return not (self.stores_object_numbers or self.has_planes)

    @property
    def stores_object_numbers(self) -> bool:
        """Whether all values of a mask are the numbers of objects, which are of one class."""
        return self.has_objects and not self.has_types

    def plane_count(self, classes: int) -> int:
        """Return the length of a label array's last axis for so many classes, or 0 if it has no such axis."""
        return classes if self.has_planes else 0

    def labelling_bytes_per_voxel(self, classes: int) -> int:
        """Return the working memory for each voxel while the scores of so many classes become labels."""
        return self.labelling_bytes + 2 * self.plane_count(classes)

    def spatial_shape(self, annotation: Annotation) -> tuple[int, ...]:
        """Return the shape of the image that an annotation describes."""
        return annotation.classes.shape[:-1] if self.has_planes else annotation.classes.shape

    def annotation(self, labels: np.ndarray) -> Annotation:
        """Return a label array as an annotation, if possible without copying it."""
        if self.has_types:
            return Annotation(labels.astype(np.uint8), labels >> TYPE_BITS)
        return Annotation((labels > 0).view(np.uint8), labels) if self.has_objects else Annotation(labels)


def _encode_classes(annotation: Annotation, file_values: np.ndarray) -> np.ndarray:
    return file_values[annotation.classes]


def _encode_objects(annotation: Annotation, _: np.ndarray) -> np.ndarray:
    objects = annotation.instances
    if objects is None:
        objects = connected_objects(annotation.classes == 1)
    return objects.astype(np.uint16 if objects.max(initial=0) < 2**16 else np.uint32)


def _encode_typed_objects(annotation: Annotation, file_values: np.ndarray) -> np.ndarray:
    return np.stack([_encode_objects(annotation, file_values), _encode_classes(annotation, file_values)], -1)


def _encode_planes(annotation: Annotation, _: np.ndarray) -> np.ndarray:
    return (annotation.classes == 1).astype(np.uint8)


CLASSES = LabelKind("classes", "classes", _encode_classes)
INSTANCES = LabelKind(
    "instances",
    "numbered objects",
    _encode_objects,
    has_objects=True,
    main_metric="object_f1",
    dtype=np.uint32,
    labelling_bytes=12,
)
TYPED_INSTANCES = LabelKind(
    "typed_instances",
    "numbered objects that each have a class",
    _encode_typed_objects,
    has_objects=True,
    has_types=True,
    main_metric="panoptic_quality",
    dtype=np.uint32,
    labelling_bytes=24,
)
OVERLAPPING = LabelKind(
    "overlapping", "classes that may overlap", _encode_planes, has_planes=True, labelling_bytes=1
)

LABEL_KINDS: dict[str, LabelKind] = {
    kind.name: kind for kind in (CLASSES, INSTANCES, TYPED_INSTANCES, OVERLAPPING)
}
