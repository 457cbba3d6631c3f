"""The one path from an image to its mask: plan the memory, read, score, clean up and decode.

The command, `unetkit.predict`, `Model.predict` and the scoring of `optimize` all go through `predicting`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from unetkit import progress
from unetkit.config.plan import PostProcessing
from unetkit.errors import naming
from unetkit.findings import Finding
from unetkit.geometry.boxes import whole
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.raster import Raster, Spread
from unetkit.inference import channels, review_info
from unetkit.inference.blockwise.labelling import Labelling, RunTasks
from unetkit.inference.blockwise.task import Block, BlockTask
from unetkit.inference.case_image import CaseImage
from unetkit.inference.decode import Decoder
from unetkit.inference.ensemble import Ensemble
from unetkit.inference.memory.estimate import MemoryEstimate, MemoryPlan
from unetkit.inference.memory.files import RequestedOutputs
from unetkit.inference.memory.limit import MemoryLimit
from unetkit.inference.options import PredictOptions
from unetkit.inference.outputs import Destination, Thumbnail, needs_encoding, plane_names, stated_labels
from unetkit.inference.review_info import LabelStats, ReviewInfo
from unetkit.inference.whole_image import label_whole
from unetkit.io import limits
from unetkit.labels.kinds import TYPED_PLANES
from unetkit.labels.scheme import Annotation, LabelScheme

_DEFAULTS, _MASK_ONLY = PredictOptions(), RequestedOutputs()


@dataclass(frozen=True)
class Segmentation:
    """Everything that the prediction of one image gives."""

    scheme: LabelScheme
    image: Image
    labels: np.ndarray
    """Class indices, object numbers, or a last axis with a 0/1 plane for each class."""
    probabilities: Image | None
    notes: list[Finding]
    """What is unusual about the image or its mask. They do not name the image, and nobody was told yet."""
    review: ReviewInfo | None

    @cached_property
    def annotation(self) -> Annotation:
        return self.scheme.label_kind.annotation(self.labels)

    @property
    def mask(self) -> Image:
        """The mask in the training masks' own values, with its classes and its label kind."""
        is_ready = not (needs_encoding(self.scheme) or self.scheme.label_kind.has_objects)
        mask = self.image.with_array(self.labels if is_ready else self.scheme.encode(self.annotation))
        names = TYPED_PLANES if self.scheme.label_kind.has_types else plane_names(self.scheme)
        return replace(mask, stated_labels=stated_labels(self.scheme), channel_names=names)


class Pipeline:
    """Opened models with their options and a limit on memory. Threads may share a pipeline.

    `open_ensemble` is called again whenever the networks must give up their buffers to make room.
    """

    def __init__(
        self,
        open_ensemble: Callable[[], Ensemble],
        options: PredictOptions = _DEFAULTS,
        weight_bytes: int = 0,
    ) -> None:
        def reopen() -> None:
            self.ensemble = open_ensemble()

        self.options = options
        self.memory = MemoryLimit(options.memory, weight_bytes, reopen)
        self.ensemble = open_ensemble()
        self.card = self.ensemble.predictors[0].card

    def predict(self, case: CaseImage, outputs: RequestedOutputs = _MASK_ONLY) -> Segmentation:
        """Return the segmentation of one image."""
        with self.predicting(case, outputs) as segmentation:
            return segmentation

    @contextmanager
    def predicting(self, case: CaseImage, outputs: RequestedOutputs) -> Iterator[Segmentation]:
        """Yield the segmentation of one image. Its memory stays reserved while the block writes it."""
        plan = self.plan(case.header, outputs, case.roi is not None)
        with self.memory.reserved_for(case.header.name, plan):
            image = case.read()
            image = channels.in_order(image, self.channel_order(case, image))
            yield self.segment(image, plan, outputs, case.field_of_view(image))

    def channel_order(self, case: CaseImage, image: Image) -> channels.Order:
        """Return which channels of the case's image the models take."""
        if case.is_in_model_order:
            return None
        return channels.order_in_image(image, channels.reference(self.ensemble.cards), self.options.channels)

    def plan(self, header: Image, outputs: RequestedOutputs, has_field_of_view: bool = False) -> MemoryPlan:
        """Check that the models can take the image, and decide how it is cut to fit into memory."""
        limits.check_size(Path(header.name), header.spatial_shape, header.channels)
        with naming(header.name):
            may_reorder = header.channels > 1 and bool(header.channel_names or self.options.channels)
            files = outputs.memory(header, self.card.labels, has_field_of_view, may_reorder)
            estimate = MemoryEstimate(self.ensemble, header, Raster.of(header), files, outputs.probabilities)
            return self.memory.plan(estimate, header.source is not None and header.source.is_tiled)

    def segment(
        self,
        image: Image,
        plan: MemoryPlan,
        outputs: RequestedOutputs = _MASK_ONLY,
        field_of_view: np.ndarray | None = None,
    ) -> Segmentation:
        """Label an image that is in memory. The field of view is in canonical order."""
        scheme, raster = self.card.labels, Raster.of(image)
        with naming(image.name):
            labels, planes = outputs.arrays(image, scheme)
            thumbnail = Thumbnail(image, raster, scheme) if outputs.review else None
            destination = Destination(labels, planes, thumbnail)
            if plan.is_one_piece(raster.shape):
                scores = self.ensemble.whole_scores(image, raster, plan.call_fraction)
                stats = label_whole(scores, raster.shape, self.decoder(image), destination, field_of_view)
                del scores
            else:
                stats = self.label_in_blocks(image, raster, plan, destination, field_of_view)
            review = self.review(stats, thumbnail)
            probabilities = (
                replace(image.with_array(planes.array), channel_names=scheme.names) if planes else None
            )
            return Segmentation(scheme, image, labels.array, probabilities, self.notes(image, stats), review)

    def decoder(self, image: Image) -> Decoder:
        """Return how the scores of this image become labels."""
        card = self.ensemble.lead(image).card
        clean_up = card.prediction.clean_up if self.options.clean_up else PostProcessing()
        return Decoder(card.targets, clean_up, self.options.thresholds)

    def label_in_blocks(
        self,
        image: Image,
        raster: Raster,
        plan: MemoryPlan,
        destination: Destination,
        field_of_view: np.ndarray | None = None,
        spread: Spread = map,
        run: RunTasks | None = None,
    ) -> LabelStats:
        """Label an image that is too large for one piece. `spread` and `run` say where the work is done."""
        scores, measured = None, []
        if plan.holds_scores:
            scores = self.ensemble.whole_scores(image, raster, plan.call_fraction)
        else:
            measured = [each.measured(spread) for each in self.ensemble.channels(image, raster)]
        grid, box = self.ensemble.lead(image).grid(image), whole(raster.shape)
        task = BlockTask(
            self.decoder(image),
            grid,
            raster.shape,
            box,
            plan.call_fraction,
            measured,
            scores,
            (),
            field_of_view,
        )
        labelling = Labelling(task, plan.block, run or partial(spread, self.label_block), destination)
        if plan.holds_scores:  # the network has run already, so the blocks are quick
            return labelling(lambda done: None)
        with progress.task(f"Labelling {Path(image.name).name}") as update:
            return labelling(lambda done: update(done, ""))

    def label_block(self, task: BlockTask) -> Block:
        return task(self.ensemble)

    def notes(self, image: Image, stats: LabelStats, thumbnail: Image | None = None) -> list[Finding]:
        """Return what is unusual about an image and its mask. A header needs a `thumbnail` for its values."""
        cards, found = self.ensemble.cards, list[Finding]()
        for card in cards:
            header, values = image, thumbnail
            if order := channels.order_in_ensemble(card, cards):  # only a thumbnail is copied for this
                values = thumbnail or Thumbnail(image, Raster.of(image), card.labels).picture()
                header = image.with_array(placeholder((*image.spatial_shape, len(order)), image.array.dtype))
                values = channels.in_order(values, order)
            found += review_info.image_notes(card, header, values)
        return list(dict.fromkeys([*found, *review_info.mask_notes(stats)]))

    def review(
        self, stats: LabelStats, thumbnail: Thumbnail | None, spread: Spread = map
    ) -> ReviewInfo | None:
        """Return what the review page shows of an image, if a thumbnail was asked for."""
        if thumbnail is None or stats.dice_terms is None:
            return None
        annotation = self.card.labels.label_kind.annotation(thumbnail.labels)
        return ReviewInfo(review_info.uncertainty(stats.dice_terms), thumbnail.picture(spread), annotation)
