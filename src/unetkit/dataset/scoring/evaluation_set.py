"""Decoding masks for scoring and measuring. Truth and predictions get the same classes, matched by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from unetkit import notes
from unetkit.dataset.case_reading import without_pixels
from unetkit.dataset.cases import CaseFiles, FoundCases
from unetkit.dataset.discovery.channels import choose_channels
from unetkit.dataset.discovery.for_evaluation import LoneMask, MaskPair, find_masks, pair_masks
from unetkit.dataset.in_memory import Cases, as_list, holds_arrays, lone_masks, mask_pairs
from unetkit.dataset.outlined_slides import with_annotated_areas
from unetkit.dataset.record.content import DatasetRecord
from unetkit.dataset.record.lookup import cases_or_path
from unetkit.dataset.splitting.patient_groups import group_cases
from unetkit.dataset.time_series import measured_frames, scored_frames
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.alignment import align
from unetkit.geometry.image import Image
from unetkit.io import Series, Source, read_channels, read_header_only
from unetkit.io.names import annotation_format, file_format
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.io.reading import read_image, read_labels
from unetkit.io.sources import DerivedSource
from unetkit.labels.annotation import IGNORE, Annotation
from unetkit.labels.dataset_json import dataset_json_near
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.options import NO_OPTIONS, LabelOptions
from unetkit.labels.predictions import PredictionDecoder, interpret_predictions
from unetkit.labels.proposal import interpret_masks
from unetkit.labels.reading.raw_mask import RawMask, read_raw_mask, read_roi
from unetkit.labels.record import LabelRecord
from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import LabelScheme
from unetkit.util.threads import for_each


@dataclass(frozen=True, eq=False)
class _ReadPair:
    predicted: RawMask
    truth: RawMask
    roi: RunLengths | None
    grid: Image
    not_drawn: tuple[str, ...] = ()
    """The classes that a record says were not drawn in this case."""


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """Predicted and true masks that have been read and understood."""

    pairs: Sequence[MaskPair]
    groups: dict[str, str]
    """The patient group of each case name, found as for training."""
    _predicted: PredictionDecoder
    _truth: MaskDecoder
    _read: dict[str, _ReadPair]
    _reading: ReadOptions

    @property
    def scheme(self) -> LabelScheme:
        """The classes that are scored."""
        return self._truth.scheme

    def load(self, pair: MaskPair) -> tuple[Annotation, Annotation, Image]:
        """Return the prediction, the truth, and their grid. Only the truth holds IGNORE."""
        case = self._read[pair.name]
        predicted, truth = self._predicted.decode(case.predicted), self._truth.annotate(case.truth, case.roi)
        for at in (at for at, name in enumerate(self.scheme.names) if name in case.not_drawn):
            if self.scheme.label_kind.has_planes:
                truth.classes[..., at] = IGNORE
            else:  # only this class goes unscored, so that the errors of the others still count
                truth.classes[(predicted.classes == at + 1) & (truth.classes == 0)] = IGNORE
        return predicted, truth, case.grid

    def image(self, pair: MaskPair) -> Image | None:
        """Read the image of a case, if it has one."""
        if not pair.images:
            return None
        image = read_channels(pair.images, self._reading)
        return image if len(pair.images) == 1 else image.with_array(image.array[..., 0])

    def probabilities(self, pair: MaskPair) -> np.ndarray | None:
        """Return a case's probability map with one channel for each class of `scheme`, if it has one."""
        if pair.probabilities is None:
            return None
        case = self._read[pair.name]
        image = align(read_image(pair.probabilities), case.grid)
        if not np.isfinite(image.array).all():
            finding = f"{pair.probabilities} holds NaN or infinite values."
            raise UnetkitError(
                Finding("bad_probabilities", finding, "Predict this case again.", [pair.probabilities])
            )
        channels = image.array.reshape(*case.grid.spatial_shape, image.channels)
        probabilities = self._predicted.probabilities(case.predicted, channels, image.channel_names or ())
        if probabilities is None:
            finding = (
                f"{pair.name} has no AUC, because it is unknown which classes its {image.channels} "
                "probability channels are."
            )
            notes.tell(Finding("unknown_probabilities", finding, files=[pair.probabilities]))
        return probabilities


@dataclass(frozen=True, eq=False)
class MeasurementSet:
    """Masks that have been read and understood."""

    masks: Sequence[LoneMask]
    _decoder: MaskDecoder
    _read: dict[str, tuple[RawMask, Image]]
    _reading: ReadOptions
    _channels: Sequence[str]

    @property
    def scheme(self) -> LabelScheme:
        """The classes that are measured."""
        return self._decoder.scheme

    def load(self, mask: LoneMask) -> tuple[Annotation, Image]:
        """Return a mask's annotation, in which objects keep their own numbers, and its grid."""
        raw, grid = self._read[mask.name]
        return self._decoder.decode(raw, own_numbers=True), grid

    def image(self, mask: LoneMask) -> Image | None:
        """Read the chosen channels of a mask's image with their names, if it has an image."""
        if not mask.images:
            return None
        image = read_channels(mask.images, self._reading)
        found = mask.channel_names if len(mask.channel_names) == image.channels else image.channel_names
        order, names = choose_channels(found, image.channels, self._channels, mask.images[0])
        if order != tuple(range(image.channels)):
            image = image.with_array(image.array[..., list(order)])
        return replace(image, channel_names=names if len(names) > 1 else None)

    def object_numbers(self, mask: LoneMask) -> dict[str, np.ndarray]:
        """Return the object numbers of each class that has a file or channel of numbered objects."""
        return self._decoder.numbers_in_planes(self._read[mask.name][0])


def open_evaluation_set(
    predictions: Cases,
    truth: Cases,
    options: LabelOptions = NO_OPTIONS,
    *,
    roi: Cases = None,
    images: Cases = None,
    group: str | None = None,
    axes: str | None = None,
    cases: FoundCases | None = None,
) -> EvaluationSet:
    """Find, pair and read the masks that `evaluate` scores. The arguments are those of `evaluate`.

    `cases` are the cases of `truth`, if they were found and chosen already.
    """
    if holds_arrays(predictions, truth, roi, images):
        reading = ReadOptions(axes)
        return load_evaluation_set(
            mask_pairs(predictions, truth, roi, images, reading), options, group, reading
        )
    predictions, (listed, record) = Path(predictions), cases_or_path(Path(truth))
    reading = _reading(axes, record)
    probabilities = (predictions.parent if predictions.is_file() else predictions) / "probabilities"
    pairs = pair_masks(
        predictions,
        cases or listed,
        roi=None if roi is None else Path(roi),
        images=None if images is None else Path(images),
        probabilities=probabilities if probabilities.is_dir() else None,
        label_kind=options.label_kind,
        reading=reading,
    )
    return load_evaluation_set(pairs, options, group, reading, record)


def open_measurement_set(
    masks: Cases,
    options: LabelOptions = NO_OPTIONS,
    *,
    images: Cases = None,
    channels: str | Sequence[str] = (),
    axes: str | None = None,
) -> MeasurementSet:
    """Find and read the masks that `measure` measures. The arguments are those of `measure`."""
    chosen = [name.strip() for name in (channels.split(",") if isinstance(channels, str) else channels)]
    masks = as_list(masks)
    if holds_arrays(*(masks if isinstance(masks, list) else [masks]), images):
        reading = ReadOptions(axes)
        return load_measurement_set(lone_masks(masks, images, reading), options, reading, None, chosen)
    paths = [Path(masks)] if not isinstance(masks, list) else [Path(each) for each in masks]
    if not paths:
        raise UnetkitError(
            Finding("no_masks", "There is nothing to measure.", "Give a mask, or a folder of them.")
        )
    sources, records = zip(*map(cases_or_path, paths), strict=True)
    record = next(filter(None, records), None)
    if record and any(each and each.labels != record.labels for each in records):
        finding = "The records give their masks different meanings."
        raise UnetkitError(Finding("several_records", finding, "Measure each on its own.", paths))
    reading = _reading(axes, record)
    found = find_masks(sources, None if images is None else Path(images), reading)
    if chosen and not any(mask.images for mask in found):
        finding = f"{option('channels')} chooses the channels of images, but these masks have none."
        raise UnetkitError(Finding("no_images", finding, f"Give the images with {option('images')}."))
    return load_measurement_set(found, options, reading, record.labels if record else None, chosen)


def load_evaluation_set(
    pairs: Sequence[MaskPair],
    options: LabelOptions = NO_OPTIONS,
    group: str | None = None,
    reading: ReadOptions = AS_STATED,
    record: DatasetRecord | None = None,
) -> EvaluationSet:
    """Read every pair once, and raise all faults together. A `record` says what the true masks mean.

    Example: `predicted, truth, grid = load_evaluation_set(pairs).load(pairs[0])`.
    """
    stored = record.labels if record else None

    def read_frames(pair: MaskPair) -> list[tuple[MaskPair, _ReadPair]]:
        return [
            (each, _read_pair(each, options, stored, reading))
            for each in scored_frames(pair, reading, options)
        ]

    listed, read = pairs, for_each(read_frames, with_annotated_areas(pairs, reading), "Reading masks")
    owners = [at for at, frames in enumerate(read) for _ in frames]
    pairs, cases = zip(*chain.from_iterable(read), strict=True)
    predicted, truth = interpret_predictions(
        [case.predicted for case in cases],
        [case.truth for case in cases],
        options,
        dataset_json_near(pairs[0].truth.sources[0]),
        stored,
    )
    files = [
        CaseFiles(pair.name, (), pair.truth, patient=pair.group, folders=pair.folders) for pair in listed
    ]
    patient_ids = [frames[0][1].grid.patient_id for frames in read]
    groups = group_cases(files, patient_ids, [pair.name for pair in listed], group, from_record=bool(record))
    for note in truth.notes:
        notes.tell(note)
    not_drawn = {case.labels: case.not_drawn for case in record.cases if case.not_drawn} if record else {}
    by_name = {
        pair.name: replace(case, not_drawn=not_drawn.get(listed[at].truth, ()))
        for pair, case, at in zip(pairs, cases, owners, strict=True)
    }
    group_of = {pair.name: groups.names[at] for pair, at in zip(pairs, owners, strict=True)}
    return EvaluationSet(pairs, group_of, predicted, truth, by_name, reading)


def load_measurement_set(
    masks: Sequence[LoneMask],
    options: LabelOptions = NO_OPTIONS,
    reading: ReadOptions = AS_STATED,
    stored: LabelRecord | None = None,
    channels: Sequence[str] = (),
) -> MeasurementSet:
    """Read every mask once, and raise all faults together. `stored` says what the masks mean.

    Example: `annotation, grid = load_measurement_set(masks).load(masks[0])`.
    """

    def read_one(mask: LoneMask) -> tuple[RawMask, Image]:
        like = _grid_of(mask.images, reading) if mask.images else None
        raw, grid = read_raw_mask(mask.mask, like, reading, options, stored)
        return raw, replace(without_pixels(grid), frame=mask.frame)

    def read_frames(mask: LoneMask) -> list[tuple[LoneMask, tuple[RawMask, Image]]]:
        return [(each, read_one(each)) for each in measured_frames(mask, reading, options)]

    masks, cases = zip(*chain.from_iterable(for_each(read_frames, masks, "Reading masks")), strict=True)
    description = dataset_json_near(masks[0].mask.sources[0])
    decoder = interpret_masks(
        [raw for raw, _ in cases], options, description, stored=stored, for_training=False
    )
    for note in decoder.notes:
        notes.tell(note)
    by_name = dict(zip((mask.name for mask in masks), cases, strict=True))
    return MeasurementSet(masks, decoder, by_name, reading, channels)


def _reading(axes: str | None, record: DatasetRecord | None) -> ReadOptions:
    return ReadOptions(axes or record.axes, record.spacing) if record else ReadOptions(axes)


def _read_pair(
    pair: MaskPair, options: LabelOptions, stored: LabelRecord | None, reading: ReadOptions
) -> _ReadPair:
    """The image gives the grid. Without one the truth does, unless it may cover only a part of the image."""
    like = _grid_of(pair.images, reading) if pair.images else None
    for_predictions = options.model_copy(update={"ignore": ()})
    if like is None and _may_be_cropped(pair.truth.sources[0], reading):
        predicted, grid = read_raw_mask(pair.prediction, None, reading, for_predictions)
        truth, _ = read_raw_mask(pair.truth, grid, reading, options, stored)
    else:
        truth, grid = read_raw_mask(pair.truth, like, reading, options, stored)
        predicted, _ = read_raw_mask(pair.prediction, grid, reading, for_predictions)
    roi = read_roi(pair.roi, grid, reading) if pair.roi else None
    return _ReadPair(predicted, truth, roi, replace(without_pixels(grid), frame=pair.frame))


def _grid_of(images: Sequence[Source], reading: ReadOptions) -> Image:
    """A volume's header gives its grid. A PNG may state its orientation after its pixels."""
    header = read_header_only(images, reading)
    return header if header.spatial_dims == 3 else read_channels(images, reading)


def _may_be_cropped(source: Source, reading: ReadOptions) -> bool:
    """A DICOM SEG may omit slices, 3D Slicer may crop a segmentation, and outlines have no grid."""
    if isinstance(source, DerivedSource):
        return False
    if isinstance(source, Series) or file_format(source) == "dicom" or annotation_format(source):
        return True
    if not source.name.lower().endswith(".nrrd"):
        return False
    return getattr(read_labels(source, None, reading).source, "is_cropped", False)
