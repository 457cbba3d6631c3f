"""Labelling a large image block by block, with the result of labelling it whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from unetkit.geometry.boxes import Shape, blocks, whole
from unetkit.inference import postprocess
from unetkit.inference.blockwise.components import BlockMask, ConnectedComponents, join
from unetkit.inference.blockwise.task import Block, BlockObjects, BlockStats, BlockTask
from unetkit.inference.instances import ranks, with_types
from unetkit.inference.outputs import Destination
from unetkit.inference.review_info import LabelStats

RunTasks = Callable[[Iterable[BlockTask]], Iterator[Block]]
"""Gives the block of each task in order, on this machine or on a cluster."""


@dataclass
class Labelling:
    """The labelling of one image. `whole_task` describes all of it, and is cut into tasks of `block` size."""

    whole_task: BlockTask
    block: Shape
    run: RunTasks
    destination: Destination
    _stats: dict[int, BlockStats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._boxes = list(blocks(whole(self.whole_task.shape), self.block))

    def __call__(self, report: Callable[[float], None]) -> LabelStats:
        """Fill the destination, and `report` the fraction that is done after each block."""
        scores, decoder = self.whole_task.scores, self.whole_task.decoder
        cleans_later = scores is None and postprocess.is_active(decoder.clean_up)
        erased_objects = 0 if scores is None else postprocess.clean(scores, decoder)
        indices = range(len(self._boxes))
        tasks = (replace(self._task(index), with_judged_masks=cleans_later) for index in indices)
        for done in self._store(indices, tasks):
            report(done / len(indices))
        if cleans_later:
            erased_objects = self._clean()
        stats = list(self._stats.values())
        if objects := [each.objects for each in stats if each.objects]:
            self._number_objects(objects)
        terms = [each.dice_terms for each in stats if each.dice_terms is not None]
        margins = decoder.instances.margins if any(each.exceed_margin for each in objects) else None
        return LabelStats(
            any_found=any(each.any_found for each in stats),
            dice_terms=np.sum(terms, axis=0) if terms else None,
            erased_objects=erased_objects,
            exceeded_margin=margins[len(self.block)] if margins else 0,
        )

    def _task(self, index: int) -> BlockTask:
        everything, box = self.whole_task, self._boxes[index]
        task = replace(
            everything,
            box=box,
            field_of_view=None if everything.field_of_view is None else everything.field_of_view[box],
            with_dice_terms=self.destination.thumbnail is not None,
            with_probabilities=self.destination.probabilities is not None,
        )
        if everything.scores is None:
            return task
        return replace(task, scores=everything.scores[:, *task.resizing.source])

    def _store(self, indices: Sequence[int], tasks: Iterable[BlockTask]) -> Iterator[int]:
        """Run the tasks and write their blocks. Yield how many are done after each."""
        made = self.run(tasks)
        for done, index in enumerate(indices, start=1):
            block, box = next(made), self._boxes[index]
            self._stats[index] = block.stats
            self.destination.put_labels(box, block.labels)
            if self.destination.probabilities is not None and block.probabilities is not None:
                self.destination.probabilities[box] = block.probabilities
            del block  # before the next one is made
            yield done

    def _clean(self) -> int:
        """Find what the clean-up erases, now that all blocks are known, and label those blocks again."""
        everything, indices = self.whole_task, range(len(self._boxes))
        working_boxes = [replace(everything, box=box).working_box for box in self._boxes]
        judged = [
            BlockMask(everything.grid, zip(working_boxes, packed, strict=True))
            for packed in zip(*(self._stats[index].judged_masks for index in indices), strict=True)
        ]
        unwanted = postprocess.unwanted(judged, everything.decoder, ConnectedComponents, len(self.block))

        def cleaning(index: int) -> BlockTask:
            task = self._task(index)
            return replace(task, unwanted=[mask[task.resizing.source] for mask in unwanted.masks])

        stale = [index for index in indices if any(mask.any() for mask in cleaning(index).unwanted)]
        list(self._store(stale, map(cleaning, stale)))
        return unwanted.confident_objects

    def _number_objects(self, objects: Sequence[BlockObjects]) -> None:
        """Number the objects in the order of their first voxels, which does not depend on the blocks."""
        blocks_may_disagree = self.whole_task.decoder.instances.margins is not None
        indices, count = join([each.faces for each in objects], by_majority=blocks_may_disagree)
        first = np.full(count, prod(self.whole_task.shape))
        for each, own in zip(objects, indices, strict=True):
            np.minimum.at(first, own, each.first_voxels)
        numbers, scheme = ranks(first), self.whole_task.decoder.targets.scheme
        if scheme.label_kind.has_types:
            votes = np.zeros((count, len(scheme.names)), np.int64)
            np.add.at(votes, np.concatenate(indices), np.concatenate([each.type_votes for each in objects]))
            numbers = with_types(numbers, votes)
        for box, own, stats in zip(self._boxes, indices, self._stats.values(), strict=True):
            if stats.any_found:
                table = np.r_[np.uint32(0), numbers[own]]
                self.destination.put_labels(box, table[self.destination.labels[box]])
