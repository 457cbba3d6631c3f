"""From a raw mask to the annotation that is learned and scored, with what does not count left out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from unetkit.labels import sparse
from unetkit.labels.class_table import ClassTable
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.raw_mask import RawMask
from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import IGNORE, Annotation

_SPARSE_NOTE = (
    "The masks label single slices with gaps between, so the other slices count as not annotated. "
    "If they are truly empty, add --label-kind classes."
)


@dataclass(frozen=True)
class MaskDecoder:
    table: ClassTable
    is_sparse: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, table: ClassTable, masks: Iterable[RawMask], kind: LabelKindName | None, is_sparse: bool
    ) -> Self:
        """Sparse annotation is guessed only where the user has said nothing about the labels."""
        if not is_sparse and kind is None and table.ignore is None and _looks_sparse(table, masks):
            return cls(table, True, (_SPARSE_NOTE,))
        return cls(table, is_sparse)

    def annotate(self, mask: RawMask, roi: RunLengths | None) -> Annotation:
        annotation = self.table.decode(mask)
        if self.is_sparse and _is_volume(mask):
            sparse.ignore_other_slices(annotation.classes, _profiles(annotation))
        if roi is not None:
            outside = roi.expand(roi.values != 1)
            annotation.classes[outside] = IGNORE
            if annotation.instances is not None:
                annotation.instances[outside] = 0
        return annotation


def _looks_sparse(table: ClassTable, masks: Iterable[RawMask]) -> bool:
    """Stops at the first mask that shows otherwise, so that ordinary data pays for one."""
    seen: list[sparse.Profiles] = []
    for mask in masks:
        if not _is_volume(mask):
            return False
        seen.append(_profiles(table.decode(mask)))
        if not sparse.is_drawn_by_slice(seen[-1]):
            return False
    return sparse.have_several_slices(seen)


def is_labelled(annotation: Annotation, spatial_dims: int) -> np.ndarray:
    labelled = (annotation.classes != 0) & (annotation.classes != IGNORE)
    return labelled.any(axis=-1) if labelled.ndim > spatial_dims else labelled


def class_voxels(annotation: Annotation, classes: int, spatial_dims: int) -> tuple[int, ...]:
    """Annotated voxels of the background, then of each class."""
    values = annotation.classes
    if values.ndim > spatial_dims:
        background = ~is_labelled(annotation, spatial_dims) & (values == 0).any(axis=-1)
        planes = [background, *(values[..., k] == 1 for k in range(classes))]
        return tuple(int(np.count_nonzero(plane)) for plane in planes)
    if classes <= 4:
        return tuple(int(np.count_nonzero(values == index)) for index in range(classes + 1))
    runs = RunLengths.of(values)
    return tuple(np.bincount(runs.values, runs.counts, 256)[: classes + 1].astype(int).tolist())


def _is_volume(mask: RawMask) -> bool:
    return len(mask.layers[0].runs.shape) == 3


def _profiles(annotation: Annotation) -> sparse.Profiles:
    return sparse.labelled_slices(is_labelled(annotation, 3))
