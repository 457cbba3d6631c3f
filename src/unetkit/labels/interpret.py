"""Deciding what the values in a data set's masks mean: classes, objects, blurred edges or strays."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.labels.histogram import ValueHistogram
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.scheme import MAX_CLASSES
from unetkit.util.text import some

UNLABELLED = -1
_WHITES = (1, 255, 65535)
_MIN_SOLID_SHARE = 0.1
_MAX_STRAY_SHARE = 0.01
_MIN_SLOPE_SHARE = 0.7
_JPEG_NOISE = 40
_MIN_BLUR_RANGE = 32
_FEW_CLASSES = 4
_MANY_CLASSES = 32


@dataclass
class ValueMapping:
    """What each code of a census stands for."""

    codes: np.ndarray
    targets: np.ndarray
    """For each code, the code of its class, or UNLABELLED."""
    background: int
    instances: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def classes(self) -> list[int]:
        return sorted(set(self.targets.tolist()) - {self.background, UNLABELLED})


def void_value(histogram: ValueHistogram, named: Collection[int]) -> int | None:
    """255 beside the classes 0, 1, 2 and so on marks what is not annotated, as in Pascal VOC."""
    if histogram.scale == "colours" or histogram.is_lossy or 255 in named or len(histogram.codes) < 3:
        return None
    *small, top = histogram.codes.tolist()
    is_void = top == 255 and small[-1] < min(2 * len(small), 128) and not _are_all_white(histogram)
    return 255 if is_void else None


def interpret(
    histogram: ValueHistogram,
    kind: LabelKindName | None,
    named: Collection[int] = (),
    background: int | None = None,
    keep_strays: bool = False,
) -> ValueMapping:
    """`named` values are classes whatever they look like."""
    if background is None:
        background = _background(histogram)
    meaning = ValueMapping(histogram.codes, histogram.codes.copy(), background)
    is_certain = (histogram.codes == background) | np.isin(histogram.codes, list(named))
    is_solid = is_certain | (histogram.solid >= _MIN_SOLID_SHARE * histogram.counts)
    if _are_all_white(histogram):
        whites = histogram.codes > 0
        meaning.targets[whites] = histogram.codes[whites][histogram.files[whites].argmax()]
        meaning.notes.append(
            "Some masks mark the foreground with "
            f"{' and some with '.join(map(str, histogram.codes[whites]))}; "
            "they are read as one class."
        )
    elif _is_blurred(histogram, is_solid):
        _sharpen(histogram, meaning, is_solid, is_certain)
    elif kind == "instances" or (kind is None and not named and _are_instances(histogram, background)):
        meaning.instances = True
        if kind is None and len(meaning.classes) <= MAX_CLASSES:
            meaning.notes.append(
                "The labels are read as numbered objects. If they are classes, add --label-kind classes."
            )
    elif not keep_strays:
        _drop_strays(histogram, meaning, is_solid)
    if not meaning.instances and len(meaning.classes) > MAX_CLASSES:
        raise UnetkitError(
            f"The masks hold {len(meaning.classes)} different labels; the limit is {MAX_CLASSES} classes. "
            "If they number objects, add --label-kind instances. If they are not masks, check --labels."
        )
    return meaning


def _background(histogram: ValueHistogram) -> int:
    if len(histogram.codes) < 2 or histogram.codes[0] == 0:
        return 0
    if histogram.scale == "colours":
        return int(histogram.codes[histogram.counts.argmax()])
    return int(histogram.codes[0])


def _are_all_white(histogram: ValueHistogram) -> bool:
    """0/1 in some files and 0/255 in others."""
    labels = histogram.codes[histogram.codes > 0]
    is_mixture = len(labels) > 1 and np.isin(labels, _WHITES).all() and histogram.codes[0] == 0
    return bool(is_mixture) and all(np.count_nonzero(own) <= 1 for own in histogram.by_file)


def _is_blurred(histogram: ValueHistogram, is_solid: np.ndarray) -> bool:
    """JPEG noise and smooth resizing make many values that fill no area, between a few that do."""
    if len(histogram.codes) < 3:
        return False
    if histogram.is_lossy:
        return True
    levels = histogram.points.max(axis=1)
    if np.ptp(levels) < _MIN_BLUR_RANGE:
        return False
    if histogram.scale != "colours" and _has_noisy_white(histogram):
        return True
    loose = histogram.counts[~is_solid]
    is_slope = histogram.between[~is_solid] > _MIN_SLOPE_SHARE * loose
    if is_solid.sum() == 2 and len(loose) > 1 and is_slope.all():  # one value alone may be an outline class
        return True
    are_numbered = histogram.scale != "colours" and _gapless_share(histogram) > 0.9  # tiny objects 1..N
    is_rim = loose.sum() > _MAX_STRAY_SHARE * (histogram.counts.sum() - histogram.counts.max())
    return len(loose) >= (3 if is_rim else 16) and 2 * len(loose) > len(levels) and not are_numbered


def _has_noisy_white(histogram: ValueHistogram) -> bool:
    """A JPEG mask that was saved again as PNG: values crowd at the top, where objects 1..N spread evenly."""
    codes, counts = histogram.codes, histogram.counts
    crowd = counts[codes >= 240]
    return bool(
        codes[-1] == 255 and len(crowd) > 3 and crowd.sum() > 0.25 * counts[codes > _JPEG_NOISE].sum()
    )


def _sharpen(
    histogram: ValueHistogram, meaning: ValueMapping, is_solid: np.ndarray, is_certain: np.ndarray
) -> None:
    points = histogram.points
    is_noisy = histogram.is_lossy or (histogram.scale != "colours" and _has_noisy_white(histogram))
    reach = _JPEG_NOISE if is_noisy else 0
    peaks = _peaks(histogram, is_solid, is_certain, reach)
    if len(peaks) == 1 and np.abs(points - points[peaks]).max() > _JPEG_NOISE:  # too thin to be solid
        peaks.append(int(np.abs(points - points[peaks]).sum(axis=1).argmax()))
    nearest, distance = np.zeros(len(points), int), np.full(len(points), np.inf)
    for peak in peaks:
        own = np.linalg.norm(points - points[peak], axis=1)
        nearest[own < distance] = peak
        distance = np.minimum(own, distance)
    is_noise_black = np.abs(points[nearest]).max(axis=1) <= reach
    meaning.targets = np.where(is_noise_black, 0, histogram.codes[nearest])
    if histogram.scale != "colours" and is_noisy:
        meaning.targets[meaning.targets >= 255 - reach // 2] = 255
    meaning.background = int(meaning.targets[histogram.codes == meaning.background].max(initial=0))
    levels = ", ".join(histogram.text(code) for code in sorted(set(meaning.targets.tolist())))
    if len(peaks) > 2:  # the edge between two classes can look like a third
        meaning.targets[distance > reach] = UNLABELLED
    action = "thresholded to" if len(peaks) <= 2 else "read without their blurred edges as"
    meaning.notes.append(f"The masks are JPEG-compressed or smoothly resized; they are {action} {levels}.")


def _peaks(histogram: ValueHistogram, is_solid: np.ndarray, is_certain: np.ndarray, reach: int) -> list[int]:
    """The solid values, less those within `reach` of a commoner one."""
    points = histogram.points
    floor = 16 if reach else 4  # noise and slopes make small flat patches too
    remaining = np.flatnonzero(is_certain | (is_solid & (histogram.solid >= floor)))
    peaks: list[int] = []
    while len(remaining) and len(peaks) <= MAX_CLASSES + 1:
        peaks.append(int(remaining[histogram.counts[remaining].argmax()]))
        remaining = remaining[np.abs(points[remaining] - points[peaks[-1]]).max(axis=1) > reach]
    return peaks


def _drop_strays(histogram: ValueHistogram, meaning: ValueMapping, is_solid: np.ndarray) -> None:
    """A stray value is scarce, forms no 2×2 block anywhere, and is not the next of the classes 1, 2, 3."""
    is_foreground = histogram.codes != meaning.background
    is_scarce = histogram.counts <= np.maximum(
        _MAX_STRAY_SHARE * histogram.counts[is_foreground].sum(), 2 * histogram.files
    )
    continues_series = histogram.codes == np.arange(len(histogram.codes))
    strays = ~is_solid & (histogram.solid == 0) & is_scarce & ~continues_series
    if strays.any() and (is_foreground & ~strays).any():
        meaning.targets[strays] = UNLABELLED
        meaning.notes.append(
            f"Stray mask values ({some(map(histogram.text, histogram.codes[strays]), 5)}) in "
            f"{int(histogram.counts[strays].sum())} scattered voxels are treated as not annotated. "
            "To keep them as classes, add --label-kind classes."
        )


def _gapless_share(histogram: ValueHistogram) -> float:
    """Of the files that hold labels, those that hold exactly 1..N."""
    labelled = [own[own > 0] for own in histogram.by_file if own.any()]
    return float(np.mean([own.max() == len(own) for own in labelled] or [0]))


def _are_instances(histogram: ValueHistogram, background: int) -> bool:
    """Classes recur from file to file. Objects are numbered 1..N with N changing, or never recur."""
    is_gapless = histogram.scale != "colours" and _gapless_share(histogram) > 0.9
    is_label = (histogram.codes != background) & (
        is_gapless | (histogram.solid > 0)
    )  # strays are no evidence
    count = int(is_label.sum())
    if count <= _FEW_CLASSES or count > MAX_CLASSES:
        return count > MAX_CLASSES
    labels = set(histogram.codes[is_label].tolist())
    sets = Counter(filter(None, (frozenset(own.tolist()) & labels for own in histogram.by_file)))
    files = sets.total()
    recurs = files > 1 and 2 * max(sets.values()) > files
    sizes = histogram.counts[is_label] / histogram.files[is_label]
    are_alike = count >= 8 and sizes.max() < 4 * np.median(sizes) and np.median(sizes) < 4 * sizes.min()
    if files > 2 and np.median(histogram.files[is_label]) == 1:
        return True
    if is_gapless:
        if (histogram.is_wide and not recurs) or (files > 2 and not recurs):
            return True
        is_unclear = are_alike or count > _MANY_CLASSES
    else:
        is_unclear = not recurs and count > _MANY_CLASSES
    if is_unclear:
        raise UnetkitError(
            f"The masks hold {count} labels, which could be classes or numbered objects. "
            "Add --label-kind classes or --label-kind instances."
        )
    return False
