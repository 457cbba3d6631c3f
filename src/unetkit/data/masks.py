"""Decoding masks for scoring and measuring, through one class table for truth and predictions."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from unetkit.data.annotating import SPARSE_NOTE, Annotator, looks_sparse
from unetkit.data.cases import CaseFiles, MaskFiles
from unetkit.data.census import Scale, codes, scale_of
from unetkit.data.class_table import ClassTable, class_table, map_layers
from unetkit.data.description import description_near
from unetkit.data.groups import group_cases
from unetkit.data.labels import IGNORE, MAX_CLASSES, Annotation, LabelKind, LabelScheme
from unetkit.data.names import some
from unetkit.data.pairing import LoneMask, MaskPair
from unetkit.data.raw_mask import RawMask, read_raw_mask, read_roi
from unetkit.data.reading import without_pixels
from unetkit.data.runs import Runs
from unetkit.data.threads import in_threads
from unetkit.errors import UnetkitError, raise_faults
from unetkit.io import Image, Series, read
from unetkit.io.names import file_format

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")
_WHITES = {1, 255, 65535, 0x010101, 0xFFFFFF}
_MAX_SMALL_LABEL = 32


@dataclass(frozen=True, eq=False)
class _ReadPair:
    predicted: RawMask
    truth: RawMask
    roi: Runs | None
    grid: Image


@dataclass(frozen=True, eq=False)
class MaskSurvey:
    scheme: LabelScheme
    groups: dict[str, str]
    """The patient group of each case name, found as for training."""
    _predicted: ClassTable
    _truth: Annotator
    _read: dict[str, _ReadPair]

    def load(self, pair: MaskPair) -> tuple[Annotation, Annotation, Image]:
        """The prediction, the truth, and their grid as an image without pixels. Only truth holds IGNORE."""
        case = self._read[pair.name]
        predicted = self._predicted.decode(case.predicted, unlabelled=0)
        return predicted, self._truth.annotate(case.truth, case.roi), case.grid


@dataclass(frozen=True, eq=False)
class LoneMaskSurvey:
    scheme: LabelScheme
    _table: ClassTable
    _read: dict[str, tuple[RawMask, Image]]

    def load(self, mask: LoneMask) -> tuple[Annotation, Image]:
        raw, grid = self._read[mask.name]
        return self._table.decode(raw), grid


def survey_masks(
    pairs: Sequence[MaskPair],
    label_kind: LabelKind | None = None,
    ignore: int | None = None,
    group: str | None = None,
    sparse: bool = False,
) -> MaskSurvey:
    """Read every pair once, and raise all faults together."""
    cases = _read_all(lambda pair: _read_pair(pair, label_kind, ignore), pairs)
    truths, predictions = [case.truth for case in cases], [case.predicted for case in cases]
    scale = scale_of(map_layers(truths + predictions))
    description = description_near(pairs[0].truth.sources[0])
    truth = class_table(truths, label_kind, ignore, description, scale)
    predicted = _prediction_table(predictions, truth, label_kind, scale)
    if predicted.scheme.kind == "instances" != truth.scheme.kind:
        truth = class_table(truths, "instances", ignore, description, scale)
    if truth.scheme.kind != "instances":
        truth, predicted = _joined(truth, predicted, predictions[0].name)
    notes = list(truth.notes)
    if not sparse and label_kind is None and truth.ignore is None and looks_sparse(truth, truths):
        sparse = True
        notes.append(SPARSE_NOTE)
    for note in dict.fromkeys([*notes, *predicted.notes]):
        log.info(note)
    names = [pair.name for pair in pairs]
    files = [CaseFiles(pair.name, (), pair.truth, group=pair.group) for pair in pairs]
    groups = group_cases(files, [case.grid.patient_id for case in cases], names, group)
    return MaskSurvey(
        truth.scheme,
        dict(zip(names, groups.names, strict=True)),
        predicted,
        Annotator(truth, sparse),
        dict(zip(names, cases, strict=True)),
    )


def survey_lone_masks(
    masks: Sequence[LoneMask], label_kind: LabelKind | None = None, ignore: int | None = None
) -> LoneMaskSurvey:
    def read_one(mask: LoneMask) -> tuple[RawMask, Image]:
        like = read(mask.image) if mask.image else None
        raw, grid = read_raw_mask(mask.mask, like, None, label_kind, ignore)
        return raw, without_pixels(grid)

    cases = _read_all(read_one, masks)
    description = description_near(masks[0].mask.sources[0])
    table = class_table([raw for raw, _ in cases], label_kind, ignore, description)
    for note in table.notes:
        log.info(note)
    return LoneMaskSurvey(table.scheme, table, dict(zip((mask.name for mask in masks), cases, strict=True)))


def _read_all(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    results = list(in_threads(work, items, "Reading masks"))
    raise_faults([str(result) for result in results if isinstance(result, UnetkitError)])
    return [result for result in results if not isinstance(result, UnetkitError)]


def _read_pair(pair: MaskPair, kind: LabelKind | None, ignore: int | None) -> _ReadPair:
    """The image gives the grid; failing that the truth, unless that is DICOM SEG, which may omit slices."""
    like = read(pair.image) if pair.image else None
    if like is None and _is_dicom(pair.truth):
        predicted, grid = read_raw_mask(pair.prediction, None, None, kind, None)
        truth, _ = read_raw_mask(pair.truth, grid, None, kind, ignore)
    else:
        truth, grid = read_raw_mask(pair.truth, like, None, kind, ignore)
        predicted, _ = read_raw_mask(pair.prediction, grid, None, kind, None)
    roi = read_roi(pair.roi, grid, None) if pair.roi else None
    return _ReadPair(predicted, truth, roi, without_pixels(grid))


def _is_dicom(files: MaskFiles) -> bool:
    source = files.sources[0]
    return isinstance(source, Series) or file_format(Path(source)) == "dicom"


def _prediction_table(
    masks: list[RawMask], truth: ClassTable, kind: LabelKind | None, scale: Scale
) -> ClassTable:
    scheme = truth.scheme
    values = {int(code) for layer in map_layers(masks) for code in codes(layer, scale)[:3]}
    ignore = None if values <= {0, truth.ignore} and truth.ignore else truth.ignore  # 0/255 is a plain mask
    if scheme.kind != "classes" or len(scheme.names) > 1:
        kind = scheme.kind
    return class_table(masks, kind, ignore, None, scale, scheme.background, keep_strays=True)


def _joined(truth: ClassTable, predicted: ClassTable, example: str) -> tuple[ClassTable, ClassTable]:
    """Both under one scheme. A predicted value that no truth has becomes a class, which scores 0."""
    own = truth.scheme.class_names if truth.has_labels else {}
    theirs = _in_values_of(truth, predicted, example) if predicted.has_labels else []
    values = sorted({*own, *theirs}) or list(truth.scheme.file_values)
    if len(values) > MAX_CLASSES:
        raise UnetkitError(
            f"Predictions such as {example} hold more than {MAX_CLASSES} classes. Check the folder."
        )
    names = dict(zip(theirs, predicted.scheme.names, strict=False)) | own
    if len(values) > 1:
        text = "#{:06x}" if truth.scheme.colours else "{}"
        names = {value: text.format(value) if name == "foreground" else name for value, name in names.items()}
    if own and (extra := [names[value] for value in values if value not in own]):
        log.warning("Predictions hold labels that no true mask has; they score 0: %s.", some(extra))
    scheme = truth.scheme.model_copy(
        update={
            "kind": "overlapping"
            if "overlapping" in (truth.scheme.kind, predicted.scheme.kind)
            else "classes",
            "names": tuple(names.get(value, "foreground") for value in values),
            "values": tuple(values),
        }
    )
    return _under(scheme, truth, list(own)), _under(scheme, predicted, theirs)


def _in_values_of(truth: ClassTable, predicted: ClassTable, example: str) -> list[int]:
    """The truth's value for each predicted class."""
    ours, theirs = truth.scheme, predicted.scheme
    if predicted.planes and truth.has_labels:
        if set(theirs.names) & set(ours.names) and not set(theirs.names) <= set(map(str, range(256))):
            known = dict(zip(ours.names, ours.file_values, strict=True))
            return [
                known.get(name, max(ours.file_values) + at) for at, name in enumerate(theirs.names, start=1)
            ]
        if set(theirs.names) < set(ours.names):
            return [ours.file_values[ours.names.index(name)] for name in theirs.names]
        if len(theirs.names) == len(ours.names):
            return list(ours.file_values)
        raise UnetkitError(
            f"{example} holds the classes {some(theirs.names)}, but the true masks hold {some(ours.names)}. "
            "Give them the same names."
        )
    both = {*ours.file_values, *theirs.file_values}
    are_binary = len(ours.names) == len(theirs.names) == 1 and truth.has_labels
    if are_binary and (truth.planes or (both & _WHITES and max(both) > _MAX_SMALL_LABEL)):
        return list(ours.file_values)
    return list(theirs.file_values)


def _under(scheme: LabelScheme, table: ClassTable, values: list[int]) -> ClassTable:
    indices = np.zeros(256, np.uint8)
    indices[1 : len(values) + 1] = [scheme.file_values.index(value) + 1 for value in values]
    indices[IGNORE] = IGNORE
    planes = {name: int(indices[index]) for name, index in table.planes.items()}
    return replace(table, scheme=scheme, indices=indices[table.indices], planes=planes)
