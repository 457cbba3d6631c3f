"""Predicting an image that is larger than memory. It is read in parts, and written in parts as OME-Zarr."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unetkit.errors import naming
from unetkit.findings import Finding
from unetkit.geometry.boxes import Box
from unetkit.geometry.image import Image
from unetkit.geometry.raster import Raster
from unetkit.inference.memory.estimate import MemoryEstimate
from unetkit.inference.memory.files import memory_in_parts
from unetkit.inference.outputs import (
    Destination,
    OutputSink,
    Thumbnail,
    label_layout,
    needs_encoding,
    plane_names,
    stated_labels,
)
from unetkit.inference.pipeline import Pipeline
from unetkit.inference.review_info import ReviewInfo
from unetkit.io.registry import ZARR_CHUNKS
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.util.threads import ahead

if TYPE_CHECKING:
    from unetkit.inference.batch.cluster import Cluster

_THREADS = 2  # so that one block is read while the network has another


@dataclass(frozen=True)
class _EncodingSink:
    """Writes class indices as the training masks' own values."""

    sink: OutputSink
    scheme: LabelScheme

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.sink[box]

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        self.sink[box] = self.scheme.encode(Annotation(values))


def write_in_parts(
    pipeline: Pipeline,
    header: Image,
    raster: Raster,
    paths: Sequence[Path],
    cluster: "Cluster | None",
    make_room: Callable[[], None],
) -> tuple[ReviewInfo, list[Finding]]:
    """Write the mask to the first path and the probabilities to any second one. Return the review and notes.

    `make_room` is called when everything is labelled, just before the files take their names.
    """
    from unetkit.io.formats.ome_zarr.writing import writing_zarr

    scheme, with_probabilities = pipeline.card.labels, len(paths) > 1
    files, chunk = memory_in_parts(header, raster, _THREADS), ZARR_CHUNKS[header.spatial_dims]
    with naming(header.name), ExitStack() as stack:
        plan = pipeline.memory.plan(
            MemoryEstimate(pipeline.ensemble, header, raster, files, with_probabilities, chunk, _THREADS + 1)
        )
        stack.enter_context(pipeline.memory.reserved_for(header.name, plan))
        labels: OutputSink = stack.enter_context(
            writing_zarr(
                paths[0],
                header,
                *_file_layout(scheme),
                stated_labels=stated_labels(scheme),
                channel_names=plane_names(scheme),
            )
        )
        probabilities = None
        if with_probabilities:
            probabilities = stack.enter_context(
                writing_zarr(paths[1], header, len(scheme.names), np.float32, channel_names=scheme.names)
            )
        if needs_encoding(scheme):
            labels = _EncodingSink(labels, scheme)
        destination = Destination(labels, probabilities, Thumbnail(header, raster, scheme))
        spread = cluster.spread if cluster else partial(ahead, threads=_THREADS)
        run = partial(cluster.label, plan=plan) if cluster else None
        stats = pipeline.label_in_blocks(header, raster, plan, destination, spread=spread, run=run)
        review = pipeline.review(stats, destination.thumbnail, spread)
        assert review is not None
        notes = pipeline.notes(header, stats, review.picture)
        make_room()
    return review, notes


def _file_layout(scheme: LabelScheme) -> tuple[int, type[np.generic]]:
    """Return the number of planes and the type of the mask's file."""
    if not needs_encoding(scheme):
        return label_layout(scheme)
    return 3 if scheme.colours else 0, scheme.encode(Annotation(np.zeros(1, np.uint8))).dtype.type
