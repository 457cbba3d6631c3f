"""Which class of the truth each predicted class stands for."""

import logging
from dataclasses import replace

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.labels.class_table import ClassTable, class_table, map_layers
from unetkit.labels.histogram import Scale, codes
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.raw_mask import RawMask
from unetkit.labels.scheme import IGNORE, MAX_CLASSES, LabelScheme
from unetkit.util.text import some

log = logging.getLogger(__name__)

_WHITES = {1, 255, 65535, 0x010101, 0xFFFFFF}
_MAX_SMALL_LABEL = 32


def prediction_table(
    masks: list[RawMask], truth: ClassTable, kind: LabelKindName | None, scale: Scale
) -> ClassTable:
    scheme = truth.scheme
    values = {int(code) for layer in map_layers(masks) for code in codes(layer, scale)[:3]}
    ignore = None if values <= {0, truth.ignore} and truth.ignore else truth.ignore  # 0/255 is a plain mask
    if scheme.kind != "classes" or len(scheme.names) > 1:
        kind = scheme.kind
    return class_table(masks, kind, ignore, None, scale, scheme.background, keep_strays=True)


def joined_tables(truth: ClassTable, predicted: ClassTable, example: str) -> tuple[ClassTable, ClassTable]:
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
