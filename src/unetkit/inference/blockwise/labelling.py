"""Labelling an image block by block, with the result of labelling it whole. Most images are one block."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, prod
from typing import Protocol

import numpy as np

from unetkit.config.plan import PostProcessing
from unetkit.geometry.boxes import Box, Crop, Shape, blocks, grown, inside, whole
from unetkit.geometry.resample import Resizing
from unetkit.inference import postprocess
from unetkit.inference.blockwise.components import BlockMask, Faces, Packed, join, with_seams
from unetkit.inference.ensemble import Ensemble
from unetkit.preprocessing.preprocess import Channels
from unetkit.preprocessing.targets import Targets

OBJECT_MARGINS = {2: 128, 3: 32}  # working voxels around a block in which its objects are grown


class OutputSink(Protocol):
    """Where blocks go. Boxes are canonical, and any planes come last."""

    def __getitem__(self, box: Box, /) -> np.ndarray: ...

    def __setitem__(self, box: Box, values: np.ndarray, /) -> None: ...


@dataclass(frozen=True)
class Block:
    labels: np.ndarray
    probabilities: np.ndarray | None
    notes: "BlockStats"


@dataclass(frozen=True)
class BlockStats:
    """The little that is kept of each block."""

    any_found: bool
    tally: np.ndarray | None
    marks: list[Packed]
    faces: Faces | None = None
    first_voxels: np.ndarray | None = None
    cuts_object: bool = False


@dataclass(frozen=True)
class BlockTask:
    """All that a thread or a worker must know to label one box."""

    targets: Targets
    grid: Shape  # the working one
    shape: Shape  # the image's
    box: Box
    share: float
    channels: Sequence[Channels] = ()
    scores: np.ndarray | None = None  # of `resizing.source`, if they are known already
    unwanted: Sequence[np.ndarray] = ()  # likewise
    field_of_view: np.ndarray | None = None  # of `box`
    with_marks: bool = False
    with_tally: bool = False
    with_probabilities: bool = False

    @property
    def resizing(self) -> Resizing:
        return Resizing(
            self.grid, self.shape, grown(self.box, margins(self.targets, self.grid, self.shape), self.shape)
        )

    @property
    def own(self) -> Box:
        """Its part of the working grid, which no other box shares."""
        sides = zip(self.box, self.grid, self.shape, strict=True)
        return tuple(
            slice(-(-side.start * old // new), -(-side.stop * old // new)) for side, old, new in sides
        )

    def __call__(self, ensemble: Ensemble) -> Block:
        resizing, targets = self.resizing, self.targets
        scores = self.scores
        if scores is None:
            scores = ensemble.scores(self.channels, self.grid, resizing.source, self.share)
        if self.unwanted:
            postprocess.erase(scores, self.unwanted, targets)
        held, around = Crop(scores, resizing.source, self.grid), postprocess.label(scores, resizing, targets)
        labels = self._in_view(around[inside(self.box, resizing.box)])
        notes = BlockStats(
            any_found=bool(labels.any()),
            tally=postprocess.tally(held[self.own], targets) if self.with_tally else None,
            marks=postprocess.marks(held[self.own], targets) if self.with_marks else [],
        )
        if targets.scheme.label_kind.has_objects:
            notes = self._with_objects(notes, Crop(around, resizing.box, self.shape), labels)
        return Block(labels, self._probabilities(held) if self.with_probabilities else None, notes)

    def _in_view(self, values: np.ndarray) -> np.ndarray:
        if self.field_of_view is None:
            return values
        return values * self.field_of_view[..., *[None] * (values.ndim - len(self.box))]

    def _probabilities(self, scores: Crop) -> np.ndarray:
        resizing = Resizing(self.grid, self.shape, self.box)
        planes = resizing(postprocess.class_planes(scores[resizing.source], self.targets))
        return self._in_view(np.moveaxis(planes.clip(0, 1), 0, -1))

    def _with_objects(self, notes: BlockStats, around: Crop, own: np.ndarray) -> BlockStats:
        count, corner = int(around.array.max()), [side.start for side in self.box]
        rims = [
            around.array.take(end, axis).ravel()
            for axis, (side, size) in enumerate(zip(around.box, self.shape, strict=True))
            for end, is_cut in ((0, side.start > 0), (-1, side.stop < size))
            if is_cut and self.targets.separation == "core"
        ]
        first_voxels = postprocess.first_voxels(own, count, corner, self.shape)
        is_own = np.r_[False, first_voxels < prod(self.shape)]
        return replace(
            notes,
            faces=Faces.of(around[with_seams(self.box, self.shape)], count, self.box),
            first_voxels=first_voxels,
            cuts_object=any(is_own[rim].any() for rim in rims),
        )


def margins(targets: Targets, grid: Shape, shape: Shape) -> Shape:
    """How many of the image's voxels around a block are labelled with it."""
    if targets.separation != "core":
        return (int(targets.scheme.label_kind.has_objects),) * len(shape)
    return tuple(ceil(OBJECT_MARGINS[len(shape)] * new / old) for old, new in zip(grid, shape, strict=True))


@dataclass
class Labelling:
    """`run` maps tasks to their blocks in order, here or on a cluster."""

    whole_task: BlockTask
    size: Shape  # of a block
    clean_up: PostProcessing
    run: Callable[[Iterable[BlockTask]], Iterator[Block]]
    labels: OutputSink
    probabilities: OutputSink | None = None
    _notes: dict[int, BlockStats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._boxes = list(blocks(whole(self.whole_task.shape), self.size))

    def __call__(self, report: Callable[[float], None]) -> list[BlockStats]:
        everything = self.whole_task
        cleans_later = everything.scores is None and self.clean_up != PostProcessing()
        if everything.scores is not None:
            postprocess.clean(everything.scores, everything.targets, self.clean_up, in_place=True)
        indices = range(len(self._boxes))
        tasks = (replace(self._task(index), with_marks=cleans_later) for index in indices)
        for done in self._store(indices, tasks):
            report(done / len(indices))
        if cleans_later:
            self._clean()
        if everything.targets.scheme.label_kind.has_objects:
            self._number_objects()
        return list(self._notes.values())

    def _task(self, index: int) -> BlockTask:
        everything, box = self.whole_task, self._boxes[index]
        task = replace(everything, box=box)
        if everything.scores is not None:
            task = replace(task, scores=everything.scores[:, *task.resizing.source])
        return (
            task
            if everything.field_of_view is None
            else replace(task, field_of_view=everything.field_of_view[box])
        )

    def _store(self, indices: Sequence[int], tasks: Iterable[BlockTask]) -> Iterator[int]:
        made = self.run(tasks)
        for done, index in enumerate(indices, start=1):
            block = next(made)
            self.labels[self._boxes[index]], self._notes[index] = block.labels, block.notes
            if self.probabilities is not None and block.probabilities is not None:
                self.probabilities[self._boxes[index]] = block.probabilities
            del block  # before the next one is made
            yield done

    def _clean(self) -> None:
        """Only now is it known which parts must go, so the blocks that hold any are labelled again."""
        everything, indices = self.whole_task, range(len(self._boxes))
        owned = [replace(everything, box=box).own for box in self._boxes]
        marked = [
            BlockMask(everything.grid, zip(owned, marks, strict=True))
            for marks in zip(*(self._notes[index].marks for index in indices), strict=True)
        ]
        unwanted = postprocess.unwanted(marked, everything.targets, self.clean_up)

        def cleaning(index: int) -> BlockTask:
            task = self._task(index)
            return replace(task, unwanted=[mask[task.resizing.source] for mask in unwanted])

        stale = [index for index in indices if any(mask.any() for mask in cleaning(index).unwanted)]
        list(self._store(stale, map(cleaning, stale)))

    def _number_objects(self) -> None:
        """In the order of their first voxels, which does not depend on the blocks."""
        notes, absent = list(self._notes.values()), prod(self.whole_task.shape)
        faces = [each.faces for each in notes if each.faces]
        indices, count = join(faces, by_majority=self.whole_task.targets.separation == "core")
        first = np.full(count, absent)
        for each, own in zip(notes, indices, strict=True):
            np.minimum.at(first, own, each.first_voxels)  # type: ignore[arg-type]
        numbers = np.empty(count, np.uint32)
        numbers[np.argsort(first)] = np.arange(1, count + 1)
        for box, own, each in zip(self._boxes, indices, notes, strict=True):
            if each.any_found:
                self.labels[box] = np.r_[np.uint32(0), numbers[own]][self.labels[box]]
