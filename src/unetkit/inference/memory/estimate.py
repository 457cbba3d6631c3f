"""Choosing how an image is cut, so that the peak memory of the process stays below a limit.

Three choices trade speed for memory: whether the scores of the whole image are held, how many voxels the
network takes in one call, and the size of the blocks. `MemoryEstimate` tries them, the fastest first.

Every byte count is an upper estimate. `benchmarks/memory.py` and the tests compare them with real peaks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf, prod
from typing import NamedTuple

from unetkit.geometry.boxes import Shape
from unetkit.geometry.image import Image
from unetkit.geometry.raster import PIECE_VOXELS, Raster
from unetkit.inference.blockwise.task import margins
from unetkit.inference.decode import Decoder
from unetkit.inference.ensemble import Ensemble
from unetkit.inference.memory.files import FileMemory
from unetkit.inference.predictor import Predictor, voxel_bytes
from unetkit.inference.tiling import Tiler
from unetkit.preprocessing.preprocess import PLANE_AXES, Plane

# These are bytes for each voxel.
_FLOAT = 4
_CLEAN_UP_BYTES = 4 + 8 + 2  # int32 component numbers, NumPy's int64 copy while it counts them, two masks
_RESAMPLING_BYTES = 2 * _FLOAT + 2  # a piece of a channel before and after resizing, and two masks of NaN
_PROBABILITY_BYTES = 3 * _FLOAT  # for each class: resized, clipped, and limited to the field of view

_RESIZING_COPIES = 3  # while scores are resized axis by axis: the source, the bands, and their join
_SCRATCH_BYTES = 2**24  # for all that is too small to count, such as the pieces that `decide` enlarges

_NETWORK_FRACTION = 0.3  # of the free memory goes to the network's calls, where blocks want the rest
_CALL_SHRINKAGE = 0.7  # from one size of call that is tried to the next
_BLOCK_GROWTH = 1.25  # of the number of blocks along an axis, from one size that is tried to the next
_LEAST_BLOCK_VOXELS = 2**16
_USUAL_BLOCK_VOXELS = 2**24  # a block is larger only where that saves work
_MOST_REPEATED_WORK = 8.0  # times what the network would do for the whole image in one piece


@dataclass(frozen=True)
class MemoryPlan:
    """How one image is cut, and the memory that this takes."""

    block: Shape
    """The size of a block on the image's grid."""
    holds_scores: bool
    """Whether the scores of the whole working grid are held. If not, each block runs the network itself."""
    call_fraction: float
    """The fraction of a runtime's largest call that the network may take at once."""
    call_bytes: int
    """The buffers of the networks, which they may keep afterwards."""
    task_bytes: int
    """The peak for one block."""
    case_bytes: int
    """The peak of everything but the networks."""

    @property
    def total(self) -> int:
        return self.call_bytes + self.case_bytes

    def is_one_piece(self, shape: Shape) -> bool:
        """Return whether an image of this canonical shape is labelled without blocks."""
        return self.holds_scores and self.block == shape


class _View(NamedTuple):
    """One model's look at the image along one anatomical plane."""

    predictor: Predictor
    plane: Plane
    grid: Shape  # the model's working grid, with the axis through the plane first

    @property
    def tiler(self) -> Tiler:
        return self.predictor.tilers[0]

    def network_axes(self, size: Shape) -> Shape:
        """Return the sides that the network sees. A slice-wise network does not see the first one."""
        return size[-self.predictor.card.network.spatial_dims :]

    def covering(self, size: Shape, canonical_grid: Shape) -> Shape:
        """Return the size of the part of this view's grid that covers `size` voxels of a canonical grid."""
        sides = zip(PLANE_AXES[self.plane], self.grid, strict=False)
        return tuple(min(ceil((size[a] + 1) * side / canonical_grid[a]) + 1, side) for a, side in sides)


@dataclass(frozen=True)
class MemoryEstimate:
    """The memory that one image needs under each plan."""

    ensemble: Ensemble
    image: Image
    raster: Raster
    files: FileMemory
    with_probabilities: bool
    chunk: int = 1
    """The side of the chunks of an output that is written in parts. Blocks are multiples of it."""
    blocks_at_once: int = 1

    def fastest_within(self, room: int) -> MemoryPlan | None:
        """Return the fastest plan that fits into so many bytes, or None if no plan fits."""
        return next((plan for plan in self._plans(room) if plan.total <= room), None)

    def least_bytes(self) -> int:
        """Return the memory of the plan that needs the least."""
        return min(plan.total for plan in self._plans(0))

    def _plans(self, room: int) -> Iterator[MemoryPlan]:
        """Yield the plans that are worth trying, the fastest first."""
        grid_voxels = prod(self._grid)
        # Blocks of an image on disk overlap reading with computing and can go to a cluster, so it is
        # faster not to hold its scores.
        if self.chunk == 1 or grid_voxels <= _USUAL_BLOCK_VOXELS:
            for fraction in self._call_fractions(inf):
                yield from (self._plan(block, True, fraction) for block in self._block_sizes(True))
        for fraction in self._call_fractions(_NETWORK_FRACTION * (room - self.files.kept_bytes)):
            yield from (self._plan(block, False, fraction) for block in self._block_sizes(False))

    def _plan(self, block: Shape, holds_scores: bool, call_fraction: float) -> MemoryPlan:
        task_bytes = self._labelling_bytes(block)
        if holds_scores:
            labelling = self._held_score_bytes(self._grid) + self.blocks_at_once * task_bytes
            working = max(self._whole_scoring_bytes, labelling)
        else:
            size = self._lead_view.covering(self._with_margins(block), self.raster.shape)
            task_bytes = max(self._scoring_bytes(size), self._held_score_bytes(size) + task_bytes)
            working = self.blocks_at_once * task_bytes
        case_bytes = max(self.files.kept_bytes + working, self.files.peak_bytes) + _SCRATCH_BYTES
        call_bytes = self._call_bytes(call_fraction)
        return MemoryPlan(block, holds_scores, call_fraction, call_bytes, task_bytes, case_bytes)

    # The sizes of the network's calls

    def _call_fractions(self, most_bytes: float) -> Iterator[float]:
        """Yield ever smaller sizes of call that take at most `most_bytes`, and last the smallest of all."""
        fraction = self._fraction_for(Tiler.ample_call)
        if self._call_bytes(fraction) <= most_bytes:
            yield fraction
        least = self._fraction_for(Tiler.smallest_call)
        while (fraction := _CALL_SHRINKAGE * fraction) > least:
            if self._call_bytes(fraction) <= most_bytes:
                yield fraction
        yield least

    def _fraction_for(self, call_voxels: Callable[[Tiler, Shape], int]) -> float:
        """Return the fraction of the largest call that lets every view have its `call_voxels`."""
        # Half a voxel is added, so that rounding cannot make the call one voxel too small.
        return max(
            (call_voxels(view.tiler, view.network_axes(view.grid)) + 0.5) / view.tiler.runtime.max_voxels
            for view in self._views
        )

    # The sizes of the blocks

    def _block_sizes(self, holds_scores: bool) -> Iterator[Shape]:
        """Yield ever smaller blocks, until the network would repeat too much of its work."""
        has_objects = self._decoder.targets.scheme.label_kind.has_objects
        large_blocks_save_work = self.chunk == 1 and (has_objects or not holds_scores)
        block: Shape | None = self.raster.shape
        any_offered = False
        while block:
            if any_offered and not holds_scores and self._repeated_work(block) > _MOST_REPEATED_WORK:
                return
            if large_blocks_save_work or prod(block) <= _USUAL_BLOCK_VOXELS:
                any_offered = True
                yield block
            block = self._next_smaller(block, holds_scores)

    def _next_smaller(self, block: Shape, holds_scores: bool) -> Shape | None:
        """Return the block shortened along the axis where that adds the least work, if it may be smaller."""
        if prod(block) <= _LEAST_BLOCK_VOXELS or max(block) <= self.chunk:
            return None
        candidates = []
        for axis, (side, size) in enumerate(zip(block, self.raster.shape, strict=True)):
            if side > self.chunk:
                even_side = ceil(size / ceil(_BLOCK_GROWTH * size / side))
                shorter = max(min(even_side, side - 1) // self.chunk, 1) * self.chunk
                candidates.append((*block[:axis], shorter, *block[axis + 1 :]))
        if holds_scores:  # then no work is repeated
            return min(candidates, key=max)
        work = self._repeated_work(block)

        def added_work_per_saving(smaller: Shape) -> tuple[float, int]:
            return (self._repeated_work(smaller) / work - 1) / (1 - prod(smaller) / prod(block)), max(smaller)

        return min(candidates, key=added_work_per_saving)

    def _repeated_work(self, block: Shape) -> float:
        """Return how many voxels the network sees for each one that it labels, with blocks of this size."""
        around = self._with_margins(block)
        return (prod(around) / prod(block)) * max(
            view.tiler.work(
                view.network_axes(view.grid), view.network_axes(view.covering(around, self.raster.shape))
            )
            for view in self._views
        )

    def _with_margins(self, block: Shape) -> Shape:
        sides = zip(block, margins(self._decoder, self._grid, self.raster.shape), strict=True)
        return tuple(map(min, (side + 2 * margin for side, margin in sides), self.raster.shape))

    # The bytes of each step

    def _call_bytes(self, fraction: float) -> int:
        """Return the buffers of all networks. Each fold of each model keeps its own."""
        runtimes = [(each.card, tiler.runtime) for each in self.ensemble.predictors for tiler in each.tilers]
        return int(fraction * sum(each.max_voxels * voxel_bytes(card, each) for card, each in runtimes))

    @cached_property
    def _whole_scoring_bytes(self) -> int:
        return self._scoring_bytes(self._grid)

    def _scoring_bytes(self, size: Shape) -> int:
        """Return the peak while the scores of so much of the working grid are made."""
        running_mean = self._score_voxel_bytes * prod(size) if len(self._views) > 1 else 0
        return max(self._view_scoring_bytes(view, size) for view in self._views) + running_mean

    def _view_scoring_bytes(self, view: _View, size: Shape) -> int:
        """Return the peak for one view: its input, and the larger of reading that and holding its scores."""
        predictor, own = view.predictor, view.covering(size, self._grid)
        sides = zip(own, predictor.context(view.grid), view.grid, strict=True)
        input_voxels = prod(min(side + 2 * context, most) for side, context, most in sides)
        # Folds and flips are averaged as they come, so at most two of their results are held at a time.
        results = min(len(predictor.tilers) * len(predictor.flips), 2)
        if predictor.card.network.spatial_dims == len(view.grid):
            score_voxels = results * prod(own)
        else:
            score_voxels = prod(own) + results * max(prod(own[1:]), view.tiler.runtime.batch_voxels)
        if view.grid != tuple(self._grid[axis] for axis in PLANE_AXES[view.plane][: len(view.grid)]):
            resized_voxels = prod(map(max, sorted(own), sorted(size)))
            score_voxels = max(score_voxels, prod(own) + _RESIZING_COPIES * resized_voxels)
        input_bytes = _FLOAT * predictor.card.preprocessing.working_channels * input_voxels
        reading = self._reading_bytes(input_voxels * prod(self.raster.shape) // prod(view.grid))
        return input_bytes + max(self._score_voxel_bytes * score_voxels, reading)

    def _reading_bytes(self, voxels: int) -> int:
        """Return the peak while so many of the image's voxels are brought to the working grid."""
        # A piece that comes from a file is held as it was decoded, and once more in canonical order.
        from_file = 2 * self.image.channels * self.raster.dtype.itemsize if self.raster.chunk_bytes else 0
        return min(PIECE_VOXELS, voxels) * (_RESAMPLING_BYTES + from_file) + self.raster.chunk_bytes

    def _held_score_bytes(self, size: Shape) -> int:
        """Return the bytes of the finished scores, with what a clean-up takes beside them."""
        return prod(size) * (self._score_voxel_bytes + _CLEAN_UP_BYTES)

    def _labelling_bytes(self, block: Shape) -> int:
        """Return the peak while the scores of one block become labels and probabilities."""
        targets = self._decoder.targets
        each = targets.scheme.label_kind.labelling_bytes_per_voxel(targets.planes)
        each += self._decoder.instances.bytes_per_voxel
        each += _PROBABILITY_BYTES * targets.planes if self.with_probabilities else 0
        return prod(self._with_margins(block)) * each

    @property
    def _score_voxel_bytes(self) -> int:
        return _FLOAT * self._decoder.targets.planes

    # The models, and the grids on which they see this image

    @cached_property
    def _lead_view(self) -> _View:
        """The view whose grid holds the ensemble's scores."""
        lead = self.ensemble.lead(self.image)
        return _View(lead, "axial", lead.grid(self.image))

    @cached_property
    def _views(self) -> list[_View]:
        return [_View(each, plane, each.grid(self.image, plane)) for each, plane in self.ensemble.views]

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self._lead_view.predictor.card.targets)

    @property
    def _grid(self) -> Shape:
        return self._lead_view.grid
