"""How the memory of one process is shared out, so that its peak stays below a limit.

Every figure here is an upper estimate, which `benchmarks/memory.py` and the tests hold against real peaks.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf, prod

from unetkit.errors import UnetkitError
from unetkit.geometry.boxes import Shape
from unetkit.geometry.image import Image
from unetkit.geometry.raster import PIECE_VOXELS, Raster
from unetkit.inference.blockwise.labelling import margins
from unetkit.inference.ensemble import Ensemble
from unetkit.inference.predictor import Predictor, voxel_bytes
from unetkit.inference.tiling import Tiler
from unetkit.preprocessing.preprocess import PLANE_AXES, Plane

_CALL_SHARE = 0.3  # of the free memory, where blocks want the rest
_LEAST_BLOCK_VOXELS, _USUAL_BLOCK_VOXELS = 2**16, 2**24  # a block is larger only where that saves work
_MOST_WORK = 8.0  # times what the whole image would cost the network
_SCRATCH_BYTES = 2**24


@dataclass(frozen=True)
class MemoryPlan:
    block: Shape  # on the image's grid
    holds_scores: bool  # of the whole working grid; otherwise each block runs the network on its own part
    share: float  # of `RUNTIME_BYTES`
    call_bytes: int  # the network's, which it may keep afterwards
    task_bytes: int  # one block's
    case_bytes: int  # the peak of everything but the network

    @property
    def total(self) -> int:
        return self.call_bytes + self.case_bytes


@dataclass(frozen=True)
class MemoryEstimate:
    """What one image asks of memory."""

    ensemble: Ensemble
    image: Image
    raster: Raster
    kept_bytes: int  # the image and its outputs, while it is labelled
    file_bytes: int  # the peak while it is read or written
    with_probabilities: bool
    chunk: int = 1  # of an output on disk; blocks are multiples of it
    blocks_at_once: int = 1

    def within(self, room: int) -> MemoryPlan | None:
        """The fastest layout that fits."""
        return next((layout for layout in self._layouts(room) if layout.total <= room), None)

    def least(self) -> int:
        return min(layout.total for layout in self._layouts(0))

    def _layouts(self, room: int) -> Iterator[MemoryPlan]:
        # The blocks of an image on disk overlap reading with computing, and can go to a cluster.
        may_hold = self.chunk == 1 or prod(self._grid) <= _USUAL_BLOCK_VOXELS
        for holds_scores in (True, False) if may_hold else (False,):
            for each in self._shares(inf if holds_scores else _CALL_SHARE * (room - self.kept_bytes)):
                call_bytes = self._call_bytes(each)
                for block in self._blocks(holds_scores):
                    task_bytes = self._task_bytes(block, holds_scores)
                    busy = self.blocks_at_once * task_bytes
                    if holds_scores:
                        busy = max(self._scoring_bytes(self._grid), self._score_bytes(self._grid) + busy)
                    case_bytes = max(self.kept_bytes + busy, self.file_bytes) + _SCRATCH_BYTES
                    yield MemoryPlan(block, holds_scores, each, call_bytes, task_bytes, case_bytes)

    def _shares(self, most_bytes: float) -> Iterator[float]:
        share = self._share_for(Tiler.ample_call)
        if self._call_bytes(share) <= most_bytes:
            yield share
        least = self._share_for(Tiler.smallest_call)
        while share > least:
            share = max(0.7 * share, least)
            if share > least and self._call_bytes(share) <= most_bytes:
                yield share
        yield least

    def _share_for(self, voxels: Callable[[Tiler, Shape], int]) -> float:
        tilers = ((predictor.tilers[0], shape) for predictor, shape in self._network_shapes)
        return max((voxels(tiler, shape) + 0.5) / tiler.runtime.max_voxels for tiler, shape in tilers)

    def _blocks(self, holds_scores: bool) -> Iterator[Shape]:
        targets = self._lead.card.targets
        may_be_huge = self.chunk == 1 and (targets.scheme.label_kind.has_objects or not holds_scores)
        offered = False
        for block in self._cuts(holds_scores):
            if offered and not holds_scores and self._work(block) > _MOST_WORK:
                return
            if may_be_huge or prod(block) <= _USUAL_BLOCK_VOXELS:
                offered = True
                yield block

    def _cuts(self, holds_scores: bool) -> Iterator[Shape]:
        """Ever smaller blocks, each cut where the network has to repeat the least."""
        block = shape = self.raster.shape
        yield block
        while prod(block) > _LEAST_BLOCK_VOXELS and max(block) > self.chunk:
            options = []
            for axis, (side, size) in enumerate(zip(block, shape, strict=True)):
                if side > self.chunk:
                    even = ceil(size / ceil(1.25 * size / side))
                    shorter = max(min(even, side - 1) // self.chunk, 1) * self.chunk
                    options.append((*block[:axis], shorter, *block[axis + 1 :]))
            if holds_scores:  # then nothing is repeated
                block = min(options, key=max)
            else:
                work, voxels = self._work(block), prod(block)
                block = min(
                    options, key=lambda o: ((self._work(o) / work - 1) / (1 - prod(o) / voxels), max(o))
                )
            yield block

    @cached_property
    def _lead(self) -> Predictor:
        return self.ensemble.lead(self.image)

    @cached_property
    def _grid(self) -> Shape:
        return self._lead.grid(self.image)

    @cached_property
    def _views(self) -> list[tuple[Predictor, Plane, Shape]]:
        return [(each, plane, each.grid(self.image, plane)) for each, plane in self.ensemble.views]

    @property
    def _network_shapes(self) -> list[tuple[Predictor, Shape]]:
        return [(each, shape[-each.card.network.spatial_dims :]) for each, _, shape in self._views]

    def _around(self, block: Shape) -> Shape:
        """A block with its margins."""
        sides = zip(block, margins(self._lead.card.targets, self._grid, self.raster.shape), strict=True)
        return tuple(map(min, (side + 2 * margin for side, margin in sides), self.raster.shape))

    def _seen(self, size: Shape, of: Shape, plane: Plane, view: Shape) -> Shape:
        """What it takes of a view's grid to cover `size` on the canonical grid `of`."""
        sides = zip(PLANE_AXES[plane], view, strict=False)
        return tuple(min(ceil((size[axis] + 1) * side / of[axis]) + 1, side) for axis, side in sides)

    def _work(self, block: Shape) -> float:
        works = []
        for predictor, plane, view in self._views:
            dims = predictor.card.network.spatial_dims
            around = self._around(block)
            size = self._seen(around, self.raster.shape, plane, view)
            works.append(predictor.tilers[0].work(view[-dims:], size[-dims:]) * prod(around) / prod(block))
        return max(works)

    def _call_bytes(self, share: float) -> int:
        """Each fold of each model keeps its own buffers."""
        runtimes = [(each.card, tiler.runtime) for each in self.ensemble.predictors for tiler in each.tilers]
        return int(sum(share * runtime.max_voxels * voxel_bytes(card, runtime) for card, runtime in runtimes))

    def _score_bytes(self, size: Shape) -> int:
        """With what a clean-up or a tally takes beside them."""
        return prod(size) * (4 * self._lead.card.targets.planes + 14)

    def _scoring_bytes(self, size: Shape) -> int:
        """The peak while the scores of this much of the working grid are made."""
        plane_bytes, peaks = 4 * self._lead.card.targets.planes, []
        for predictor, plane, view in self._views:
            own = self._seen(size, self._grid, plane, view)
            context = prod(
                min(a + 2 * b, c) for a, b, c in zip(own, predictor.context(view), view, strict=True)
            )
            copies = min(len(predictor.tilers) * len(predictor.flips), 2)
            if predictor.card.network.spatial_dims == len(view):
                voxels = copies * prod(own)
            else:
                voxels = prod(own) + copies * max(prod(own[1:]), predictor.tilers[0].runtime.batch_voxels)
            if view != tuple(self._grid[axis] for axis in PLANE_AXES[plane][: len(view)]):
                voxels = max(voxels, prod(own) + 3 * prod(map(max, sorted(own), sorted(size))))
            values = 4 * predictor.card.preprocessing.channels * context
            reading = self._reading_bytes(context * prod(self.raster.shape) // prod(view))
            peaks.append(values + max(plane_bytes * voxels, reading))
        return max(peaks) + plane_bytes * prod(size) * (len(peaks) > 1)

    def _reading_bytes(self, voxels: int) -> int:
        each = self.image.channels * self.raster.dtype.itemsize * bool(self.raster.chunk_bytes)
        return min(PIECE_VOXELS, voxels) * (10 + 2 * each) + self.raster.chunk_bytes

    def _task_bytes(self, block: Shape, holds_scores: bool) -> int:
        targets, around = self._lead.card.targets, self._around(block)
        each = targets.scheme.label_kind.labelling_bytes_per_voxel(targets.planes)
        each += 52 * (targets.separation == "core") + 12 * targets.planes * self.with_probabilities
        labelling = prod(around) * each
        if holds_scores:
            return labelling
        size = self._seen(around, self.raster.shape, "axial", self._grid)
        return max(self._scoring_bytes(size), self._score_bytes(size) + labelling)


def parse_bytes(size: str | int) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt])i?b?", str(size).strip().lower())
    count = int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1)) if match else size
    if not isinstance(count, int) or count < 1:
        raise UnetkitError(f"Cannot read the memory size {size!r}. Write it with a unit: 500M or 2G.")
    return count


def bytes_text(count: int) -> str:
    """Rounded up, in the form that `parse_bytes` reads."""
    return f"{ceil(count / 2**20)}M" if count < 2**30 else f"{ceil(count * 10 / 2**30) / 10:g}G"
