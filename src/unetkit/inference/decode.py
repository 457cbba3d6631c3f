"""Turning the network's scores on the working grid into labels on the image's own grid."""

from dataclasses import dataclass, field

import numpy as np

from unetkit.config.plan import PostProcessing
from unetkit.geometry.boxes import Crop, extent, inside
from unetkit.geometry.resample import Resizing
from unetkit.inference.instances import INSTANCE_DECODERS, InstanceDecoder
from unetkit.preprocessing.targets import Separation, Targets

_PIECE_VOXELS = 2**19  # so many are decided at once, which stays in the processor's cache


@dataclass(frozen=True)
class Decoder:
    """Everything that decides which labels the scores give.

    Scores have one plane for each foreground class, and then any planes that help to separate objects.
    """

    targets: Targets
    clean_up: PostProcessing = field(default_factory=PostProcessing)
    thresholds: tuple[float | None, ...] = ()
    """One for each class. Without a threshold, a class is chosen where it is the most probable one."""

    @property
    def separation(self) -> Separation | None:
        """How touching objects are told apart. A model with flows also has cores, and may use those."""
        return "core" if self.clean_up.ignore_flows and self.targets.has_cores else self.targets.separation

    @property
    def instances(self) -> InstanceDecoder:
        return INSTANCE_DECODERS[self.separation]

    def class_planes(self, scores: np.ndarray) -> np.ndarray:
        """Return the planes that hold the probabilities of the classes."""
        return scores[: len(self.targets.scheme.names)]

    def object_planes(self, scores: np.ndarray) -> np.ndarray:
        """Return the planes that find and separate objects: their foreground, and any cores and flows."""
        return scores[self.targets.first_object_plane :]

    def foreground_planes(self, scores: np.ndarray) -> tuple[np.ndarray, tuple[float | None, ...]]:
        """Return the planes that decide which voxels get any class, and their thresholds.

        Typed objects are found before they get their class, so the lowest threshold serves all of them.
        """
        if not self.targets.scheme.label_kind.has_types:
            return self.class_planes(scores), self.thresholds
        return self.object_planes(scores)[:1], (min((each or 0.5 for each in self.thresholds), default=0.5),)

    def type_votes(
        self, scores: np.ndarray, resizing: Resizing, objects: np.ndarray, count: int
    ) -> np.ndarray:
        """Count for each object and class the voxels in `resizing.box` where the class is most probable."""
        planes, inside = self.class_planes(scores), objects > 0
        best = decide(planes, resizing, has_background=False)[inside].clip(1) - 1
        codes = (objects[inside].astype(np.int64) - 1) * len(planes) + best
        return np.bincount(codes, minlength=count * len(planes)).reshape(count, len(planes))

    def labels(self, scores: np.ndarray, resizing: Resizing) -> np.ndarray:
        """Return the label array of `resizing.box`, given the scores of `resizing.source`.

        It holds class indices, object numbers with gaps, or a last axis with a 0/1 plane for each class.
        """
        kind, (planes, thresholds) = self.targets.scheme.label_kind, self.foreground_planes(scores)
        if kind.has_planes:
            labels = np.empty((len(planes), *extent(resizing.box)), np.uint8)
            for index, plane in enumerate(planes):
                labels[index] = decide(plane[None], resizing, thresholds[index : index + 1])
            return np.moveaxis(labels, 0, -1)
        classes = decide(planes, resizing, thresholds, self.targets.scheme.has_background)
        if kind.has_objects:
            scores = self.object_planes(scores)
            return self.instances.split(classes.view(bool), scores, resizing, self.clean_up.min_voxels)
        return classes

    def probabilities(self, scores: np.ndarray, resizing: Resizing) -> np.ndarray:
        """Return the probabilities of the classes in `resizing.box`, with the classes on the last axis."""
        return np.moveaxis(resizing(self.class_planes(scores)).clip(0, 1), 0, -1)

    def foreground(self, scores: np.ndarray) -> np.ndarray:
        """Return the mask of the working voxels that get any class."""
        planes, thresholds = self.foreground_planes(scores)
        rival = 0.5 if self.targets.independent or len(planes) == 1 else 1 - planes.sum(axis=0)
        mask = np.zeros(planes.shape[1:], bool)
        for plane, threshold in zip(planes, thresholds or [None] * len(planes), strict=True):
            mask |= plane > (threshold or rival)
        return mask

    def foreground_probability(self, scores: np.ndarray) -> np.ndarray:
        """Return the probability that a working voxel belongs to any class."""
        planes, _ = self.foreground_planes(scores)
        if len(planes) == 1:
            return planes[0]
        return planes.max(axis=0) if self.targets.independent else planes.sum(axis=0)


def decide(
    scores: np.ndarray,
    resizing: Resizing,
    thresholds: tuple[float | None, ...] = (),
    has_background: bool = True,
) -> np.ndarray:
    """Return the class index of each voxel, for classes that exclude each other.

    A class with a threshold takes the voxels where its probability is above it, and no others. Where several
    classes qualify, the most probable one wins. The scores are enlarged piece by piece, so that an array of
    classes × voxels is never held. Without a background, every voxel gets its most probable class.
    """
    classes, held = np.zeros(extent(resizing.box), np.uint8), Crop(scores, resizing.source, resizing.old)
    thresholds = thresholds or (None,) * len(scores)
    for piece in resizing.pieces(_PIECE_VOXELS):
        planes, out = held[piece.source], classes[inside(piece.box, resizing.box)]
        if len(planes) == 1:
            np.greater(piece(planes[0]), thresholds[0] or 0.5, out=out.view(bool))
            continue
        background = 1 - planes.sum(axis=0) if has_background else np.full_like(planes[0], -2)
        best = None
        for index, threshold in enumerate(thresholds):
            # Resizing takes weighted means, so a class that wins nowhere before it wins nowhere after it.
            if not (planes[index] > (threshold or background)).any():
                continue
            plane = piece(planes[index])
            if threshold:
                plane = np.where(plane > threshold, plane + 1, np.float32(-1))  # above or below all others
            best = np.array(piece(background)) if best is None else best
            np.maximum(out, (plane > best).view(np.uint8) * np.uint8(index + 1), out=out)
            np.maximum(best, plane, out=best)
    return classes


def within_view(values: np.ndarray, field_of_view: np.ndarray | None) -> np.ndarray:
    """Return labels or probabilities with 0 outside the field of view."""
    if field_of_view is None:
        return values
    return values * field_of_view[..., *[None] * (values.ndim - field_of_view.ndim)]
