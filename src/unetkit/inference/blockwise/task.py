"""Labelling one block of an image, on a thread or on a cluster's worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from unetkit.geometry.boxes import Box, Crop, Shape, grown, inside
from unetkit.geometry.resample import Resizing
from unetkit.inference import postprocess
from unetkit.inference.blockwise.components import Faces, Packed, with_seams
from unetkit.inference.decode import Decoder, within_view
from unetkit.inference.ensemble import Ensemble
from unetkit.inference.instances import first_voxels
from unetkit.inference.review_info import dice_terms
from unetkit.preprocessing.preprocess import Channels


@dataclass(frozen=True)
class BlockObjects:
    """What is needed to give the objects of a block the numbers that they have in the whole image."""

    faces: Faces
    first_voxels: np.ndarray
    exceed_margin: bool
    type_votes: np.ndarray | None


@dataclass(frozen=True)
class BlockStats:
    """The little that is kept of each block after it has been written."""

    any_found: bool
    dice_terms: np.ndarray | None
    judged_masks: list[Packed]
    objects: BlockObjects | None


@dataclass(frozen=True)
class Block:
    labels: np.ndarray
    probabilities: np.ndarray | None
    stats: BlockStats


@dataclass(frozen=True)
class BlockTask:
    """All that a thread or a worker must know to label one box of the image."""

    decoder: Decoder
    grid: Shape  # the working grid
    shape: Shape  # the image's grid
    box: Box
    call_fraction: float
    channels: Sequence[Channels] = ()
    scores: np.ndarray | None = None  # of `resizing.source`, if they are known already
    unwanted: Sequence[np.ndarray] = ()  # what the clean-up erases there, once that is known
    field_of_view: np.ndarray | None = None  # of `box`
    with_judged_masks: bool = False
    with_dice_terms: bool = False
    with_probabilities: bool = False

    @property
    def resizing(self) -> Resizing:
        """The resizing from the working grid to the box with its margins."""
        around = grown(self.box, margins(self.decoder, self.grid, self.shape), self.shape)
        return Resizing(self.grid, self.shape, around)

    @property
    def working_box(self) -> Box:
        """The part of the working grid that belongs to this block and to no other."""
        sides = zip(self.box, self.grid, self.shape, strict=True)
        return tuple(
            slice(-(-side.start * old // new), -(-side.stop * old // new)) for side, old, new in sides
        )

    def __call__(self, ensemble: Ensemble) -> Block:
        resizing, decoder, scores = self.resizing, self.decoder, self.scores
        if scores is None:
            scores = ensemble.scores(self.channels, self.grid, resizing.source, self.call_fraction)
        if self.unwanted:
            postprocess.erase(scores, self.unwanted, decoder)
        held = Crop(scores, resizing.source, self.grid)
        around = Crop(decoder.labels(scores, resizing), resizing.box, self.shape)
        labels = within_view(around.array[inside(self.box, around.box)], self.field_of_view)
        own_scores = held[self.working_box]
        judged = postprocess.judged_masks(own_scores, decoder) if self.with_judged_masks else []
        has_objects = decoder.targets.scheme.label_kind.has_objects
        stats = BlockStats(
            any_found=bool(labels.any()),
            dice_terms=dice_terms(decoder.class_planes(own_scores)) if self.with_dice_terms else None,
            judged_masks=[Packed.of(mask) for mask in judged],
            objects=self._objects(around, labels, held) if has_objects else None,
        )
        return Block(labels, self._probabilities(held) if self.with_probabilities else None, stats)

    def _probabilities(self, scores: Crop) -> np.ndarray:
        resizing = Resizing(self.grid, self.shape, self.box)
        return within_view(self.decoder.probabilities(scores[resizing.source], resizing), self.field_of_view)

    def _objects(self, around: Crop, own: np.ndarray, scores: Crop) -> BlockObjects:
        count, corner = int(around.array.max()), [side.start for side in self.box]
        margin_edges = [
            around.array.take(end, axis).ravel()
            for axis, (side, size) in enumerate(zip(around.box, self.shape, strict=True))
            for end, is_cut in ((0, side.start > 0), (-1, side.stop < size))
            if is_cut and self.decoder.instances.margins
        ]
        first = first_voxels(own, count, corner, self.shape)
        is_own = np.r_[False, first < prod(self.shape)]
        faces = Faces.of(around[with_seams(self.box, self.shape)], count, self.box)
        votes = None
        if self.decoder.targets.scheme.label_kind.has_types:
            resizing = Resizing(self.grid, self.shape, self.box)
            votes = self.decoder.type_votes(scores[resizing.source], resizing, own, count)
        return BlockObjects(faces, first, any(is_own[edge].any() for edge in margin_edges), votes)


def margins(decoder: Decoder, grid: Shape, shape: Shape) -> Shape:
    """Return for each axis how many of the image's voxels around a block are labelled with it."""
    if (working_margins := decoder.instances.margins) is None:
        return (int(decoder.targets.scheme.label_kind.has_objects),) * len(shape)
    return tuple(ceil(working_margins[len(shape)] * new / old) for old, new in zip(grid, shape, strict=True))
