"""Telling numbered objects from classes.

A class's number means the same in every mask, so it tells the size and the place of what it marks, and a
class may have many pieces. An object is one piece, and its number is a running count that tells nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.annotation import MAX_CLASSES
from unetkit.labels.evidence.histogram import FileValues, ValueHistogram

_FEW_LABELS, _SEVERAL_LABELS, _MANY_LABELS = 4, 8, 32
_SAMPLE_FILES = 12
_SAMPLE_VOXELS = 2_000_000


@dataclass(frozen=True)
class _Shapes:
    """What the labels of some masks look like."""

    are_single_pieces: bool
    size_ratio: float
    """A large label's usual size over a small label's."""
    keep_their_sizes: bool
    keep_their_places: bool


def counts_up(histogram: ValueHistogram, background: int | None, least: float = 0.75) -> bool:
    """Return whether nearly every mask holds at least this fraction of the numbers from 1 to its highest."""
    sets = [own for file in histogram.files if (own := file.distinct - {background, 0})]
    is_counted = [
        len(own) >= least * max(own) or (least < 1 and len(own) + 1 == max(own) > 2) for own in sets
    ]
    return histogram.scale != "colours" and bool(sets) and sum(is_counted) >= 0.8 * len(sets)


def why_objects(histogram: ValueHistogram, background: int | None, notes: list[Finding]) -> str | None:
    """Return the evidence that the labels number objects, or None if they are classes.

    If both readings remain, this raises `UnetkitError`. If objects are unlikely but possible, it adds to
    the `notes`.
    """
    count = len(set(histogram.codes) - {background})
    if count > MAX_CLASSES:
        return f"the masks hold {count} different labels"
    if count < 2:
        return None
    files = [file for file in histogram.files if file.distinct - {background}]
    sets = [file.distinct - {background} for file in files]
    is_wide, is_counted = all(file.array.is_wide for file in files), counts_up(histogram, background)
    highest = Counter(map(max, sets))
    varies = 2 * max(highest.values()) <= len(sets)
    is_series = varies and counts_up(histogram, background, least=1)
    is_crowded = np.median([len(own) for own in sets]) > _FEW_LABELS
    recurrences = Counter(code for own in sets for code in own)
    never_recur = (
        count > max(len(sets), _FEW_LABELS) and len(sets) > 2 and np.median([*recurrences.values()]) == 1
    )
    if count <= _FEW_LABELS and not (is_counted and (is_wide or len(highest) > 1)):
        return None
    if not (is_counted or is_crowded or never_recur):
        return None
    # Two 8-bit masks of many labels already show whether each label keeps its size and its place.
    shapes = _shapes(files, background, 2 if len(sets) == 2 and is_crowded and not is_wide else 3)
    are_alike = shapes.size_ratio < 4
    # Equal things on a fixed grid in a picture, such as wells, are objects although they keep their places.
    is_grid = shapes.size_ratio < 1.05 and len(files[0].array.runs.shape) == 2
    have_identity = shapes.keep_their_sizes or (shapes.keep_their_places and not is_grid)
    is_possible = shapes.are_single_pieces and are_alike and is_counted
    if not shapes.are_single_pieces:
        is_unclear = count > _MANY_LABELS and is_counted and varies
    elif count <= _FEW_LABELS:
        is_possible &= not (shapes.keep_their_places or have_identity)
        is_unclear = is_possible and is_series and len(sets) > 2 and (is_wide or count > 2)
        if is_unclear and is_wide and count > 2:
            return "each 16-bit mask counts a few similar pieces from 1, at places that change"
    elif never_recur and not have_identity:
        return "most labels occur in one mask only"
    elif have_identity:  # so do the tracked cells of a film
        is_several = count >= _SEVERAL_LABELS
        is_possible &= is_several or is_wide
        is_unclear = is_series or (is_possible and varies)
        is_unclear |= are_alike and is_wide and (is_several or not is_counted)
    elif is_counted and (is_wide or (varies and len(sets) > 2)) and (varies or not shapes.keep_their_places):
        return "each mask counts single pieces from 1, and a number tells neither size nor place"
    else:
        are_anywhere = len(sets) > 2 and are_alike and not shapes.keep_their_places
        is_unclear = (
            count > _MANY_LABELS or are_anywhere or (are_alike and (is_wide or count >= _SEVERAL_LABELS))
        )
    if is_unclear:
        raise unclear_kind(histogram, background)
    if is_possible:
        finding = f"The {count} labels are read as classes, although each is one piece of a similar size."
        remedy = f"If they number objects, add {option('label_kind', 'instances')}."
        notes.append(Finding("classes_guessed", finding, remedy))
    return None


def could_be_objects(histogram: ValueHistogram, background: int | None) -> bool:
    """Return whether nothing speaks against numbered objects, for masks that are expected to hold them."""
    files = [file for file in histogram.files if len(file.distinct - {background}) > 1]
    if not files:
        return True
    shapes, is_few = _shapes(files, background), len(histogram.codes) <= _FEW_LABELS + 1
    are_classes = is_few and (shapes.keep_their_sizes or (shapes.keep_their_places and shapes.size_ratio > 2))
    return shapes.are_single_pieces and not are_classes


def unclear_kind(histogram: ValueHistogram, background: int | None) -> UnetkitError:
    """Return the error that asks whether the labels are classes or objects."""
    example = max(histogram.files, key=lambda file: len(file.distinct)).mask.name
    finding = (
        f"The masks, such as {example}, hold {len(set(histogram.codes) - {background})} labels, which could "
        "be classes or numbered objects."
    )
    remedy = f"Add {option('label_kind', 'classes')} or {option('label_kind', 'instances')}."
    return UnetkitError(Finding("classes_or_instances", finding, remedy, [example]))


def _shapes(files: Sequence[FileValues], background: int | None, repeats: int = 3) -> _Shapes:
    """Look at a few masks. Only a label that occurs in `repeats` of them can keep its size or its place."""
    files = [file for file in files if len(file.distinct - {background}) > 1] or files
    sizes, relative_sizes = defaultdict(list), defaultdict(list)
    # An offset runs from the first label of its mask, in units of the width of the two labels.
    offsets: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)
    is_one_piece: list[bool] = []
    for file in files[:: ceil(len(files) / _SAMPLE_FILES)]:
        codes, counts, centres, largest = _pieces(file, background)
        is_one_piece += (largest >= 0.8 * counts).tolist()
        for at, code in enumerate(codes.tolist()):
            sizes[code].append(counts[at])
            relative_sizes[code].append(np.log(counts[at] / np.median(counts)))
            width = np.sqrt(float(counts[at]) * counts[0]) ** (1 / centres.shape[1])
            offsets[code, codes[0]] += [(centres[at] - centres[0]) / width] * (at > 0)
    usual = sorted(float(np.median(each)) for each in sizes.values()) or [1.0]
    extremes = len(usual) // 6  # the edge of the image cuts some objects
    recurring = [each for each in relative_sizes.values() if len(each) >= repeats]
    total = np.var(np.concatenate([*recurring, [0]]))
    within = np.mean([np.var(each, ddof=1) for each in recurring] or [np.inf])
    scatter = [
        np.linalg.norm(np.std(each, axis=0, ddof=1)) / max(np.linalg.norm(np.mean(each, axis=0)) / 3, 1.0)
        for each in offsets.values()
        if len(each) >= repeats
    ]
    return _Shapes(
        are_single_pieces=sum(is_one_piece) >= 0.7 * len(is_one_piece),
        size_ratio=usual[-1 - extremes] / usual[extremes],
        keep_their_sizes=bool(total > 0.01 and within < 0.4 * total),
        keep_their_places=bool(scatter and np.median(scatter) < 0.75),
    )


def _pieces(file: FileValues, background: int | None) -> tuple[np.ndarray, ...]:
    """Return one mask's labels, and for each its voxels, its centre and the voxels of its largest piece."""
    from skimage.measure import label

    runs = file.array.runs
    codes, slots = np.unique(
        np.append(np.where(file.codes == background, -1, file.codes), -1), return_inverse=True
    )
    step = ceil((np.prod(runs.shape) / _SAMPLE_VOXELS) ** (1 / len(runs.shape)))
    numbers = runs.expand(slots.astype(np.min_scalar_type(len(codes))))[
        (slice(None, None, step),) * len(runs.shape)
    ]
    places = np.nonzero(numbers)
    owners, pieces = numbers[places], label(numbers)[places]
    counts, largest = np.bincount(owners, minlength=len(codes)), np.zeros(len(codes), np.int64)
    np.maximum.at(largest, owners, np.bincount(pieces)[pieces])
    sums = np.stack([np.bincount(owners, axis, len(codes)) for axis in places], axis=-1)
    seen = counts > 0
    return (
        codes[seen],
        counts[seen] * step ** len(places),
        sums[seen] / counts[seen, None] * step,
        largest[seen] * step ** len(places),
    )
