"""Decoding masks for scoring and measuring. Truth and predictions get the same classes, matched by name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unetkit import notes
from unetkit.dataset.case_reading import without_pixels
from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.discovery.for_evaluation import LoneMask, MaskPair
from unetkit.dataset.patient_groups import group_cases
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.alignment import align
from unetkit.geometry.image import Image
from unetkit.io import Series, Source, read_header_only
from unetkit.io.names import file_format
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.io.reading import read_image, read_labels
from unetkit.labels.annotation import Annotation
from unetkit.labels.dataset_json import dataset_json_near
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.options import NO_OPTIONS, LabelOptions
from unetkit.labels.predictions import PredictionDecoder, interpret_predictions
from unetkit.labels.proposal import interpret_masks
from unetkit.labels.raw_mask import RawMask, read_raw_mask, read_roi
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


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """Predicted and true masks that have been read and understood."""

    groups: dict[str, str]
    """The patient group of each case name, found as for training."""
    _predicted: PredictionDecoder
    _truth: MaskDecoder
    _read: dict[str, _ReadPair]

    @property
    def scheme(self) -> LabelScheme:
        """The classes that are scored."""
        return self._truth.scheme

    def load(self, pair: MaskPair) -> tuple[Annotation, Annotation, Image]:
        """Return the prediction, the truth, and their grid. Only the truth holds IGNORE."""
        case = self._read[pair.name]
        return self._predicted.decode(case.predicted), self._truth.annotate(case.truth, case.roi), case.grid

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
        probabilities = self._predicted.probabilities(case.predicted, channels)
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

    _decoder: MaskDecoder
    _read: dict[str, tuple[RawMask, Image]]

    @property
    def scheme(self) -> LabelScheme:
        """The classes that are measured."""
        return self._decoder.scheme

    def load(self, mask: LoneMask) -> tuple[Annotation, Image]:
        """Return a mask's annotation, in which objects keep their own numbers, and its grid."""
        raw, grid = self._read[mask.name]
        return self._decoder.decode(raw, own_numbers=True), grid

    def object_numbers(self, mask: LoneMask) -> dict[str, np.ndarray]:
        """Return the object numbers of each class that has a file or channel of numbered objects."""
        return self._decoder.numbers_in_planes(self._read[mask.name][0])


def load_evaluation_set(
    pairs: Sequence[MaskPair],
    options: LabelOptions = NO_OPTIONS,
    group: str | None = None,
    reading: ReadOptions = AS_STATED,
    stored: LabelRecord | None = None,
) -> EvaluationSet:
    """Read every pair once, and raise all faults together. `stored` says what the true masks mean.

    Example: `predicted, truth, grid = load_evaluation_set(pairs).load(pairs[0])`.
    """
    cases = for_each(lambda pair: _read_pair(pair, options, stored, reading), pairs, "Reading masks")
    predicted, truth = interpret_predictions(
        [case.predicted for case in cases],
        [case.truth for case in cases],
        options,
        dataset_json_near(pairs[0].truth.sources[0]),
        stored,
    )
    names = [pair.name for pair in pairs]
    files = [CaseFiles(pair.name, (), pair.truth, patient=pair.group, folders=pair.folders) for pair in pairs]
    groups = group_cases(files, [case.grid.patient_id for case in cases], names, group)
    for note in truth.notes:
        notes.tell(note)
    return EvaluationSet(
        dict(zip(names, groups.names, strict=True)), predicted, truth, dict(zip(names, cases, strict=True))
    )


def load_measurement_set(
    masks: Sequence[LoneMask],
    options: LabelOptions = NO_OPTIONS,
    reading: ReadOptions = AS_STATED,
    stored: LabelRecord | None = None,
) -> MeasurementSet:
    """Read every mask once, and raise all faults together. `stored` says what the masks mean.

    Example: `annotation, grid = load_measurement_set(masks).load(masks[0])`.
    """

    def read_one(mask: LoneMask) -> tuple[RawMask, Image]:
        like = _grid_of(mask.image, reading) if mask.image else None
        raw, grid = read_raw_mask(mask.mask, like, reading, options, stored)
        return raw, without_pixels(grid)

    cases = for_each(read_one, masks, "Reading masks")
    description = dataset_json_near(masks[0].mask.sources[0])
    decoder = interpret_masks(
        [raw for raw, _ in cases], options, description, stored=stored, for_training=False
    )
    for note in decoder.notes:
        notes.tell(note)
    return MeasurementSet(decoder, dict(zip((mask.name for mask in masks), cases, strict=True)))


def _read_pair(
    pair: MaskPair, options: LabelOptions, stored: LabelRecord | None, reading: ReadOptions
) -> _ReadPair:
    """The image gives the grid. Without one the truth does, unless it may cover only a part of the image."""
    like = _grid_of(pair.image, reading) if pair.image else None
    for_predictions = options.model_copy(update={"ignore": ()})
    if like is None and _may_be_cropped(pair.truth.sources[0], reading):
        predicted, grid = read_raw_mask(pair.prediction, None, reading, for_predictions)
        truth, _ = read_raw_mask(pair.truth, grid, reading, options, stored)
    else:
        truth, grid = read_raw_mask(pair.truth, like, reading, options, stored)
        predicted, _ = read_raw_mask(pair.prediction, grid, reading, for_predictions)
    roi = read_roi(pair.roi, grid, reading) if pair.roi else None
    return _ReadPair(predicted, truth, roi, without_pixels(grid))


def _grid_of(image: Source, reading: ReadOptions) -> Image:
    """A volume's header gives its grid. A PNG may state its orientation after its pixels."""
    header = read_header_only([image], reading)
    return header if header.spatial_dims == 3 else read_image(image, reading)


def _may_be_cropped(source: Source, reading: ReadOptions) -> bool:
    """A DICOM SEG may omit slices, and 3D Slicer may crop a segmentation to its segments."""
    if isinstance(source, Series) or file_format(source) == "dicom":
        return True
    if not source.name.lower().endswith(".nrrd"):
        return False
    return getattr(read_labels(source, None, reading).source, "is_cropped", False)
