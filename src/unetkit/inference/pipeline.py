"""From an image to its mask, within a limit on memory."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from unetkit import io, progress
from unetkit.data.labels import Annotation, LabelScheme
from unetkit.data.threads import ahead
from unetkit.errors import naming
from unetkit.inference import postprocess
from unetkit.inference.budget import Budget
from unetkit.inference.canvas import SKETCH_VALUES, Encoded, Held, Sketch, is_own_code
from unetkit.inference.ensemble import Ensemble
from unetkit.inference.labelling import OBJECT_MARGINS, Block, Canvas, Labelling, Task
from unetkit.inference.memory import Demand, Layout
from unetkit.inference.model_file import Card
from unetkit.io import Image, limits
from unetkit.io.boxes import whole
from unetkit.io.raster import Raster, Spread
from unetkit.io.writing import ZARR_CHUNKS, writing_copies

log = logging.getLogger(__name__)

_SPILLED_BYTES = 2**27  # outputs with a plane for each class go to disk from this size, where they can
_THREADS = 2  # so that one block is read while the network has another
_ROI_BYTES, _PREVIEW_BYTES = 10, 10  # for each voxel, while a field of view is read or a preview drawn


class Cluster(Protocol):
    def spread(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]: ...

    def label(self, tasks: Iterable[Task], layout: Layout) -> Iterator[Block]: ...


@dataclass(frozen=True)
class Outputs:
    """What is wanted beside the mask, and where it will go."""

    probabilities: bool = False
    review: bool = False
    field_of_view: bool = False
    suffixes: tuple[str, ...] = ()  # of the mask's file and of the probabilities', if they are written
    folder: Path | None = None


@dataclass(frozen=True)
class Findings:
    uncertainty: float
    warnings: list[str]
    picture: Image  # perhaps smaller than the image
    annotation: Annotation  # of `picture`


@dataclass(frozen=True)
class Result:
    """Everything that one prediction gives."""

    card: Card
    image: Image
    labels: np.ndarray
    probabilities: Image | None
    findings: Findings | None

    @cached_property
    def annotation(self) -> Annotation:
        return postprocess.annotation(self.labels, self.card.targets)

    @property
    def mask(self) -> Image:
        scheme = self.card.labels
        is_ready = is_own_code(scheme) and scheme.kind != "instances"
        return self.image.with_array(self.labels if is_ready else scheme.encode(self.annotation))


class Pipeline:
    """Threads may share one. Each takes its turn through `admitted` before it reads an image."""

    def __init__(
        self, open_ensemble: Callable[[], Ensemble], weight_bytes: int, memory: str | int | None
    ) -> None:
        def reopen() -> None:
            self.ensemble = open_ensemble()

        self.budget = Budget(memory, weight_bytes, reopen)
        self.ensemble = open_ensemble()
        self.card = self.ensemble.predictors[0].card

    @contextmanager
    def admitted(self, outline: Image, outputs: Outputs) -> Iterator[None]:
        limits.check_size(Path(outline.name), outline.spatial_shape, outline.channels)
        with self._reserved(outline, self._layout(outline, outputs)):
            yield

    def run(self, image: Image, outputs: Outputs, field_of_view: np.ndarray | None = None) -> Result:
        layout, scheme = self._layout(image, outputs), self.card.labels
        with naming(image.name):
            labels = Held(image, *_stored(scheme), self._spill_folder(image, outputs, 0))
            planes = None
            if outputs.probabilities:
                planes = Held(image, len(scheme.names), np.float32, self._spill_folder(image, outputs, 1))
            job = _Job(self, image, Raster.of(image), layout, map, partial(map, self.label))
            inside = None if field_of_view is None else io.to_canonical(field_of_view, image)
            review = job.run(labels, planes, outputs.review, inside)
        return Result(
            self.card, image, labels.array, image.with_array(planes.array) if planes else None, review
        )

    def write_large(
        self, image: Image, raster: Raster, paths: list[Path], cluster: Cluster | None
    ) -> Findings:
        """The mask, and the probabilities if there is a second path, as OME-Zarr. `image` is an outline."""
        from unetkit.io.ome_zarr import writing_zarr

        scheme, (planes, dtype) = self.card.labels, _stored(self.card.labels)
        if not is_own_code(scheme):
            planes, dtype = 3 * scheme.colours, scheme.encode(Annotation(np.zeros(1, np.uint8))).dtype.type
        kept = SKETCH_VALUES * (4 + raster.dtype.itemsize) + image.array.nbytes * (not raster.chunk_bytes)
        chunk, at_once = ZARR_CHUNKS[image.spatial_dims], _THREADS + 1
        files = kept + _PREVIEW_BYTES * SKETCH_VALUES + _THREADS * raster.chunk_bytes
        with naming(image.name), ExitStack() as stack:
            layout = self.budget.layout(
                Demand(self.ensemble, image, raster, kept, files, len(paths) > 1, chunk, at_once)
            )
            stack.enter_context(self._reserved(image, layout))
            names = {} if scheme.kind == "instances" else scheme.class_names
            labels = stack.enter_context(writing_zarr(paths[0], image, planes, dtype, names))
            probabilities = None
            if len(paths) > 1:
                probabilities = stack.enter_context(
                    writing_zarr(paths[1], image, len(scheme.names), np.float32)
                )
            spread = cluster.spread if cluster else partial(ahead, threads=_THREADS)
            run = partial(cluster.label, layout=layout) if cluster else partial(spread, self.label)
            review = _Job(self, image, raster, layout, spread, run).run(
                Encoded(labels, scheme), probabilities, True
            )
        assert review is not None
        return review

    def label(self, task: Task) -> Block:
        return task(self.ensemble)

    def departures(self, image: Image, sample: Image | None = None) -> list[str]:
        """How the image differs from those that the models learned from."""
        cards = (predictor.card for predictor in self.ensemble.predictors)
        found = (card.domain.departures(image, card.preprocessing.size is not None, sample) for card in cards)
        return list(dict.fromkeys(departure for each in found for departure in each))

    def _reserved(self, image: Image, layout: Layout) -> AbstractContextManager[None]:
        if needed := self.budget.excess(layout):
            log.info("%s needs more memory than the default, and will take up to %s.", image.name, needed)
        return self.budget.reserved(layout.case_bytes, layout.call_bytes)

    def _layout(self, image: Image, outputs: Outputs) -> Layout:
        scheme, voxels = self.card.labels, prod(image.spatial_shape)
        sizes = self._output_bytes(image, outputs)
        held = sum(size for index, size in enumerate(sizes) if not self._spill_folder(image, outputs, index))
        kept = image.array.nbytes + held + voxels * outputs.field_of_view
        kept += 4 * min(voxels, SKETCH_VALUES) * outputs.review
        encoded = voxels * (
            6 if scheme.kind == "instances" else 0 if is_own_code(scheme) else _code_bytes(scheme)
        )
        copies = (writing_copies(suffix, len(scheme.names)) for suffix in outputs.suffixes)
        writing = [count * max(size, encoded) for count, size in zip(copies, sizes, strict=False)]
        files = max(
            image.array.nbytes * (image.source.reading_copies if image.source else 1),
            image.array.nbytes + _ROI_BYTES * voxels * outputs.field_of_view,
            kept + encoded + max(writing, default=0),
            kept + _PREVIEW_BYTES * min(voxels, SKETCH_VALUES) * outputs.review,
        )
        can_stream = image.source is not None and image.source.is_tiled
        with naming(image.name):
            self.ensemble.lead(image)
            demand = Demand(self.ensemble, image, Raster.of(image), kept, int(files), outputs.probabilities)
            return self.budget.layout(
                demand, ", or `predict --format ome-zarr`, which reads it in parts" * can_stream
            )

    def _output_bytes(self, image: Image, outputs: Outputs) -> list[int]:
        (planes, dtype), voxels = _stored(self.card.labels), prod(image.spatial_shape)
        probabilities = [4 * len(self.card.labels.names) * voxels] * outputs.probabilities
        return [max(planes, 1) * np.dtype(dtype).itemsize * voxels, *probabilities]

    def _spill_folder(self, image: Image, outputs: Outputs, index: int) -> Path | None:
        """For the mask (0) or the probabilities (1). It only helps where files are written plane by plane."""
        has_planes = index or self.card.labels.kind == "overlapping"
        if outputs.folder and has_planes and not writing_copies(outputs.suffixes[index], 1):
            return outputs.folder if self._output_bytes(image, outputs)[index] > _SPILLED_BYTES else None
        return None


@dataclass(frozen=True)
class _Job:
    pipeline: Pipeline
    image: Image
    raster: Raster
    layout: Layout
    spread: Spread
    label: Callable[[Iterable[Task]], Iterator[Block]]

    def run(
        self, labels: Canvas, probabilities: Canvas | None, review: bool, inside: np.ndarray | None = None
    ) -> Findings | None:
        image, card = self.image, self.pipeline.ensemble.lead(self.image).card
        sketch = Sketch(labels, image, self.raster, *_stored(card.labels)) if review else None
        wishes = {
            "with_tally": review,
            "with_probabilities": probabilities is not None,
            "field_of_view": inside,
        }
        task = replace(self._whole_task(), **wishes)  # type: ignore[arg-type]
        labelling = Labelling(
            task, self.layout.block, card.prediction.clean_up, self.label, sketch or labels, probabilities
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
        if sketch is None:
            for warning in warnings:
                log.warning("%s: %s.", image.name, warning)
            return None
        picture = sketch.picture(self.spread)
        warnings += self.pipeline.departures(image, picture if self.raster.chunk_bytes else None)
        warnings += ["nothing was found"] * (not any(each.any_found for each in notes))
        uncertainty = postprocess.uncertainty(np.sum([each.tally for each in notes], axis=0))  # type: ignore[arg-type]
        return Findings(uncertainty, warnings, picture, postprocess.annotation(sketch.labels, card.targets))

    def _whole_task(self) -> Task:
        ensemble, shape, share = self.pipeline.ensemble, self.raster.shape, self.layout.share
        lead, channels = ensemble.lead(self.image), ensemble.channels(self.image, self.raster)
        grid = lead.grid(self.image)
        task = Task(lead.card.targets, grid, shape, whole(shape), share)
        if self.layout.holds_scores:
            return replace(task, scores=ensemble.scores(channels, grid, whole(grid), share))
        return replace(task, channels=[each.measured(self.spread) for each in channels])


def _stored(scheme: LabelScheme) -> tuple[int, type[np.generic]]:
    """The planes (0 for no such axis) and the type of `postprocess.label`."""
    planes = len(scheme.names) * (scheme.kind == "overlapping")
    return planes, np.uint32 if scheme.kind == "instances" else np.uint8


def _code_bytes(scheme: LabelScheme) -> int:
    return scheme.encode(Annotation(np.zeros(1, np.uint8))).nbytes
