"""Decoding masks for scoring and measuring, through one class table for truth and predictions."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unetkit.dataset.case_reading import without_pixels
from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.discovery.for_evaluation import LoneMask, MaskPair
from unetkit.dataset.patient_groups import group_cases
from unetkit.geometry.image import Image
from unetkit.io import Series, Source, read_header_only
from unetkit.io.names import file_format
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.io.reading import read_image
from unetkit.labels.class_matching import joined_tables, prediction_table
from unetkit.labels.class_table import ClassTable, class_table, map_layers
from unetkit.labels.dataset_json import dataset_json_near
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.histogram import scale_of
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.raw_mask import RawMask, read_raw_mask, read_roi
from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.util.threads import for_each

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _ReadPair:
    predicted: RawMask
    truth: RawMask
    roi: RunLengths | None
    grid: Image


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    scheme: LabelScheme
    groups: dict[str, str]
    """The patient group of each case name, found as for training."""
    _predicted: ClassTable
    _truth: MaskDecoder
    _read: dict[str, _ReadPair]

    def load(self, pair: MaskPair) -> tuple[Annotation, Annotation, Image]:
        """The prediction, the truth, and their grid as an image without pixels. Only truth holds IGNORE."""
        case = self._read[pair.name]
        predicted = self._predicted.decode(case.predicted, unlabelled=0)
        return predicted, self._truth.annotate(case.truth, case.roi), case.grid


@dataclass(frozen=True, eq=False)
class MeasurementSet:
    scheme: LabelScheme
    _table: ClassTable
    _read: dict[str, tuple[RawMask, Image]]

    def load(self, mask: LoneMask) -> tuple[Annotation, Image]:
        raw, grid = self._read[mask.name]
        return self._table.decode(raw), grid


def load_evaluation_set(
    pairs: Sequence[MaskPair],
    label_kind: LabelKindName | None = None,
    ignore: int | None = None,
    group: str | None = None,
    sparse: bool = False,
    reading: ReadOptions = AS_STATED,
) -> EvaluationSet:
    """Read every pair once, and raise all faults together."""
    cases = for_each(lambda pair: _read_pair(pair, label_kind, ignore, reading), pairs, "Reading masks")
    truths, predictions = [case.truth for case in cases], [case.predicted for case in cases]
    scale = scale_of(map_layers(truths + predictions))
    description = dataset_json_near(pairs[0].truth.sources[0])
    truth = class_table(truths, label_kind, ignore, description, scale)
    predicted = prediction_table(predictions, truth, label_kind, scale)
    if predicted.scheme.kind == "instances" != truth.scheme.kind:
        truth = class_table(truths, "instances", ignore, description, scale)
    if truth.scheme.kind != "instances":
        truth, predicted = joined_tables(truth, predicted, predictions[0].name)
    decoder = MaskDecoder.of(truth, truths, label_kind, sparse)
    for note in dict.fromkeys([*truth.notes, *decoder.notes, *predicted.notes]):
        log.info(note)
    names = [pair.name for pair in pairs]
    files = [CaseFiles(pair.name, (), pair.truth, patient=pair.group) for pair in pairs]
    groups = group_cases(files, [case.grid.patient_id for case in cases], names, group)
    return EvaluationSet(
        truth.scheme,
        dict(zip(names, groups.names, strict=True)),
        predicted,
        decoder,
        dict(zip(names, cases, strict=True)),
    )


def load_measurement_set(
    masks: Sequence[LoneMask],
    label_kind: LabelKindName | None = None,
    ignore: int | None = None,
    reading: ReadOptions = AS_STATED,
) -> MeasurementSet:
    def read_one(mask: LoneMask) -> tuple[RawMask, Image]:
        like = _grid_of(mask.image, reading) if mask.image else None
        raw, grid = read_raw_mask(mask.mask, like, reading, label_kind, ignore)
        return raw, without_pixels(grid)

    cases = for_each(read_one, masks, "Reading masks")
    description = dataset_json_near(masks[0].mask.sources[0])
    table = class_table([raw for raw, _ in cases], label_kind, ignore, description)
    for note in table.notes:
        log.info(note)
    return MeasurementSet(table.scheme, table, dict(zip((mask.name for mask in masks), cases, strict=True)))


def _read_pair(
    pair: MaskPair, kind: LabelKindName | None, ignore: int | None, reading: ReadOptions
) -> _ReadPair:
    """The image gives the grid; failing that the truth, unless that is DICOM SEG, which may omit slices."""
    like = _grid_of(pair.image, reading) if pair.image else None
    if like is None and _is_dicom(pair.truth):
        predicted, grid = read_raw_mask(pair.prediction, None, reading, kind, None)
        truth, _ = read_raw_mask(pair.truth, grid, reading, kind, ignore)
    else:
        truth, grid = read_raw_mask(pair.truth, like, reading, kind, ignore)
        predicted, _ = read_raw_mask(pair.prediction, grid, reading, kind, None)
    roi = read_roi(pair.roi, grid, reading) if pair.roi else None
    return _ReadPair(predicted, truth, roi, without_pixels(grid))


def _grid_of(image: Source, reading: ReadOptions) -> Image:
    """A volume's header tells all. A PNG may state its orientation after its pixels."""
    outline = read_header_only([image], reading)
    return outline if outline.spatial_dims == 3 else read_image(image, reading)


def _is_dicom(files: MaskFiles) -> bool:
    source = files.sources[0]
    return isinstance(source, Series) or file_format(Path(source)) == "dicom"
