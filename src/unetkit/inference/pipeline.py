"""From an image to its mask, within a limit on memory."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from unetkit import io, progress
from unetkit.config.model_metadata import ModelMetadata
from unetkit.errors import naming
from unetkit.geometry.boxes import whole
from unetkit.geometry.image import Image
from unetkit.geometry.raster import Raster, Spread
from unetkit.inference import postprocess
from unetkit.inference.blockwise.labelling import OBJECT_MARGINS, Block, BlockTask, Labelling, OutputSink
from unetkit.inference.blockwise.sinks import (
    THUMBNAIL_VALUES,
    EncodingSink,
    OutputArray,
    ThumbnailSink,
    is_own_code,
)
from unetkit.inference.ensemble import Ensemble
from unetkit.inference.memory.estimate import MemoryEstimate, MemoryPlan
from unetkit.inference.memory.limit import MemoryLimit
from unetkit.inference.memory.outputs import PREVIEW_BYTES, RequestedOutputs, stored_as
from unetkit.io import limits
from unetkit.io.writing import ZARR_CHUNKS
from unetkit.labels.scheme import Annotation
from unetkit.util.threads import ahead

log = logging.getLogger(__name__)

_THREADS = 2  # so that one block is read while the network has another


class BlockCluster(Protocol):
    def spread(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]: ...

    def label(self, tasks: Iterable[BlockTask], layout: MemoryPlan) -> Iterator[Block]: ...


@dataclass(frozen=True)
class ReviewInfo:
    uncertainty: float
    warnings: list[str]
    picture: Image  # perhaps smaller than the image
    annotation: Annotation  # of `picture`


@dataclass(frozen=True)
class Result:
    """Everything that one prediction gives."""

    card: ModelMetadata
    image: Image
    labels: np.ndarray
    probabilities: Image | None
    findings: ReviewInfo | None

    @cached_property
    def annotation(self) -> Annotation:
        return postprocess.annotation(self.labels, self.card.targets)

    @property
    def mask(self) -> Image:
        scheme = self.card.labels
        is_ready = is_own_code(scheme) and not scheme.label_kind.has_objects
        return self.image.with_array(self.labels if is_ready else scheme.encode(self.annotation))


class Pipeline:
    """Threads may share one. Each takes its turn through `admitted` before it reads an image."""

    def __init__(
        self, open_ensemble: Callable[[], Ensemble], weight_bytes: int, memory: str | int | None
    ) -> None:
        def reopen() -> None:
            self.ensemble = open_ensemble()

        self.budget = MemoryLimit(memory, weight_bytes, reopen)
        self.ensemble = open_ensemble()
        self.card = self.ensemble.predictors[0].card

    @contextmanager
    def admitted(self, outline: Image, outputs: RequestedOutputs) -> Iterator[None]:
        limits.check_size(Path(outline.name), outline.spatial_shape, outline.channels)
        with self._reserved(outline, self._layout(outline, outputs)):
            yield

    def run(self, image: Image, outputs: RequestedOutputs, field_of_view: np.ndarray | None = None) -> Result:
        layout, scheme = self._layout(image, outputs), self.card.labels
        with naming(image.name):
            labels = OutputArray(image, *stored_as(scheme), outputs.spill_folder(image, scheme, 0))
            planes = None
            if outputs.probabilities:
                planes = OutputArray(
                    image, len(scheme.names), np.float32, outputs.spill_folder(image, scheme, 1)
                )
            job = _Job(self, image, Raster.of(image), layout, map, partial(map, self.label))
            inside = None if field_of_view is None else io.to_canonical(field_of_view, image)
            review = job.run(labels, planes, outputs.review, inside)
        return Result(
            self.card, image, labels.array, image.with_array(planes.array) if planes else None, review
        )

    def write_large(
        self,
        image: Image,
        raster: Raster,
        paths: list[Path],
        cluster: BlockCluster | None,
        make_room: Callable[[], None],
    ) -> ReviewInfo:
        """The mask, and the probabilities if there is a second path, as OME-Zarr. `image` is an outline.

        `make_room` is called when all is labelled, before the files take their names.
        """
        from unetkit.io.formats.ome_zarr import writing_zarr

        scheme, (planes, dtype) = self.card.labels, stored_as(self.card.labels)
        if not is_own_code(scheme):
            planes, dtype = 3 * scheme.colours, scheme.encode(Annotation(np.zeros(1, np.uint8))).dtype.type
        kept = THUMBNAIL_VALUES * (4 + raster.dtype.itemsize) + image.array.nbytes * (not raster.chunk_bytes)
        chunk, at_once = ZARR_CHUNKS[image.spatial_dims], _THREADS + 1
        files = kept + PREVIEW_BYTES * THUMBNAIL_VALUES + _THREADS * raster.chunk_bytes
        with naming(image.name), ExitStack() as stack:
            layout = self.budget.layout(
                MemoryEstimate(self.ensemble, image, raster, kept, files, len(paths) > 1, chunk, at_once)
            )
            stack.enter_context(self._reserved(image, layout))
            names = {} if scheme.label_kind.has_objects else scheme.class_names
            labels = stack.enter_context(writing_zarr(paths[0], image, planes, dtype, names))
            probabilities = None
            if len(paths) > 1:
                probabilities = stack.enter_context(
                    writing_zarr(paths[1], image, len(scheme.names), np.float32)
                )
            spread = cluster.spread if cluster else partial(ahead, threads=_THREADS)
            run = partial(cluster.label, layout=layout) if cluster else partial(spread, self.label)
            review = _Job(self, image, raster, layout, spread, run).run(
                EncodingSink(labels, scheme), probabilities, True
            )
            make_room()
        assert review is not None
        return review

    def label(self, task: BlockTask) -> Block:
        return task(self.ensemble)

    def departures(self, image: Image, sample: Image | None = None) -> list[str]:
        """How the image differs from those that the models learned from."""
        cards = (predictor.card for predictor in self.ensemble.predictors)
        found = (card.domain.departures(image, card.preprocessing.size is not None, sample) for card in cards)
        return list(dict.fromkeys(departure for each in found for departure in each))

    def _reserved(self, image: Image, layout: MemoryPlan) -> AbstractContextManager[None]:
        if needed := self.budget.excess(layout):
            log.info("%s needs more memory than the default, and will take up to %s.", image.name, needed)
        return self.budget.reserved(layout.case_bytes, layout.call_bytes)

    def _layout(self, image: Image, outputs: RequestedOutputs) -> MemoryPlan:
        kept, files = outputs.memory(image, self.card.labels)
        can_stream = image.source is not None and image.source.is_tiled
        with naming(image.name):
            self.ensemble.lead(image)
            demand = MemoryEstimate(
                self.ensemble, image, Raster.of(image), kept, files, outputs.probabilities
            )
            return self.budget.layout(
                demand, ", or `predict --format ome-zarr`, which reads it in parts" * can_stream
            )


@dataclass(frozen=True)
class _Job:
    pipeline: Pipeline
    image: Image
    raster: Raster
    layout: MemoryPlan
    spread: Spread
    label: Callable[[Iterable[BlockTask]], Iterator[Block]]

    def run(
        self,
        labels: OutputSink,
        probabilities: OutputSink | None,
        review: bool,
        inside: np.ndarray | None = None,
    ) -> ReviewInfo | None:
        image, card = self.image, self.pipeline.ensemble.lead(self.image).card
        thumbnail = ThumbnailSink(labels, image, self.raster, *stored_as(card.labels)) if review else None
        wishes = {
            "with_tally": review,
            "with_probabilities": probabilities is not None,
            "field_of_view": inside,
        }
        task = replace(self._whole_task(), **wishes)  # type: ignore[arg-type]
        labelling = Labelling(
            task, self.layout.block, card.prediction.clean_up, self.label, thumbnail or labels, probabilities
        )
        is_long = not self.layout.holds_scores
        with progress.task(f"Labelling {Path(image.name).name}") if is_long else nullcontext() as update:
            notes = labelling(lambda done: update and update(done, ""))
        del task, labelling  # and with them the scores
        warnings = []
        if any(each.cuts_object for each in notes):
            warnings.append(
                f"it was labelled in blocks, and objects over {OBJECT_MARGINS[image.spatial_dims]} "
                "working voxels wide may be parted otherwise than in one pass"
            )
        if thumbnail is None:
            for warning in warnings:
                log.warning("%s: %s.", image.name, warning)
            return None
        picture = thumbnail.picture(self.spread)
        warnings += self.pipeline.departures(image, picture if self.raster.chunk_bytes else None)
        warnings += ["nothing was found"] * (not any(each.any_found for each in notes))
        uncertainty = postprocess.uncertainty(np.sum([each.tally for each in notes], axis=0))  # type: ignore[arg-type]
        return ReviewInfo(
            uncertainty, warnings, picture, postprocess.annotation(thumbnail.labels, card.targets)
        )

    def _whole_task(self) -> BlockTask:
        ensemble, shape, share = self.pipeline.ensemble, self.raster.shape, self.layout.share
        lead, channels = ensemble.lead(self.image), ensemble.channels(self.image, self.raster)
        grid = lead.grid(self.image)
        task = BlockTask(lead.card.targets, grid, shape, whole(shape), share)
        if self.layout.holds_scores:
            return replace(task, scores=ensemble.scores(channels, grid, whole(grid), share))
        return replace(task, channels=[each.measured(self.spread) for each in channels])
