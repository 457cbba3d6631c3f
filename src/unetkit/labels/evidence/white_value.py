"""Deciding whether 255 beside the labels 0, 1, 2 is a class, or marks what is not annotated."""

from math import ceil

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.evidence.histogram import FileValues, ValueHistogram

_SAMPLE_FILES = 8
_MIN_AGREEING_FILES = 0.75
_MIN_MARGIN_BORDER = 0.25
_OUTLINE_REACH = 4
"""An outline lies within this many pixels of an object."""


def why_not_annotated(histogram: ValueHistogram, is_unlisted: bool) -> str | None:
    """Return the evidence that 255 marks what is not annotated, or None if it is an ordinary label.

    It is ordinary if most of its files hold no small label. If it could be either, this raises
    `UnetkitError`, because ignoring a class would raise the scores. `is_unlisted` says that a model or a
    dataset.json lists the classes, and 255 is not among them.
    """
    codes = histogram.codes
    series = max((code for at, code in enumerate(codes) if code < min(2 * at + 2, 128)), default=0)
    if histogram.scale == "colours" or 255 not in codes or not series or codes[0] == series:
        return None
    holders = [file for file in histogram.files if 255 in file.distinct]
    together = [file for file in holders if 0 < max(file.distinct - {255}, default=0) <= series]
    apart = len(holders) - len(together)
    lone_labels = {file.distinct - {0} for file in histogram.files}
    if apart >= 2 * len(together) and not {frozenset({1}), frozenset({255})} <= lone_labels:
        return None
    if together:
        sample = together[:: ceil(len(together) / _SAMPLE_FILES)]
        shapes = [_shape_of_white(file) for file in sample]
        found = list(dict.fromkeys(filter(None, shapes)))
        if len(together) > 3 * apart and shapes.count(None) <= (1 - _MIN_AGREEING_FILES) * len(sample):
            return f"it {' or '.join(found)}"
        if len(together) > 3 * apart and is_unlisted:
            return "it is not among the classes that the model or dataset.json lists"
    example = (together or holders)[0].mask.name
    finding = (
        f"Masks such as {example} hold 255, and the other labels are small numbers. So 255 could be a class "
        "of its own, the same class as 1, or a mark for what is not annotated."
    )
    remedy = (
        f"Add {option('label_kind', 'classes')}, {option('merge', 'foreground=1,255')} or "
        f"{option('ignore', 255)}, in that order."
    )
    raise UnetkitError(Finding("unclear_white", finding, remedy, [example]))


def _shape_of_white(file: FileValues) -> str | None:
    """Return what 255 does in one mask, if no structure in an image would do that."""
    from scipy import ndimage

    if file.border_fraction(255) >= _MIN_MARGIN_BORDER:
        return "fills the margins of the masks"
    white = file.array.runs.expand(file.codes == 255)
    axes = set(range(white.ndim))
    if any(white.all(axis=tuple(axes - {axis})).any() for axis in axes):
        return "fills whole rows or slices"
    objects = file.array.runs.expand((file.codes > 0) & (file.codes != 255))
    rims = ndimage.maximum_filter(objects, 3) & ~objects
    near = ndimage.maximum_filter(objects, 2 * _OUTLINE_REACH + 1)
    is_outline = rims.any() and white[rims].mean() > 0.5 and near[white].mean() > 0.6
    return "outlines the objects" if is_outline else None
