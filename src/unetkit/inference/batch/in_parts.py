"""Predicting an image that is larger than memory. It is read and written in parts."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unetkit.errors import naming
from unetkit.findings import Finding
from unetkit.geometry.boxes import Box
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.raster import Raster
from unetkit.geometry.spacing import on_file_grid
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
from unetkit.io.writing import outline_writer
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
        labels = stack.enter_context(_writing_mask(paths[0], header, scheme))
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


def _writing_mask(path: Path, header: Image, scheme: LabelScheme) -> AbstractContextManager[OutputSink]:
    from unetkit.io.annotations.in_parts import writing_outlines
    from unetkit.io.formats.ome_zarr.writing import writing_zarr

    (planes, dtype), labels, names = _file_layout(scheme), stated_labels(scheme), plane_names(scheme)
    if (writer := outline_writer(path)) is None:
        return writing_zarr(path, header, planes, dtype, stated_labels=labels, channel_names=names)
    mask = on_file_grid(header).with_array(
        placeholder((*header.spatial_shape, *[planes] * bool(planes)), dtype)
    )
    labels = replace(labels, names=tuple(scheme.class_names.items()))
    return writing_outlines(path, writer, replace(mask, stated_labels=labels, channel_names=names))


def _file_layout(scheme: LabelScheme) -> tuple[int, type[np.generic]]:
    """Return the number of planes and the type of the mask's file."""
    if not needs_encoding(scheme):
        return label_layout(scheme)
    return 3 if scheme.colours else 0, scheme.encode(Annotation(np.zeros(1, np.uint8))).dtype.type
