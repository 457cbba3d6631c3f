"""The values of a data set's label maps, counted on one scale, and what they show about the background."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.annotation import connected_objects
from unetkit.labels.options import NO_BACKGROUND
from unetkit.labels.reading.mask_array import WHITES, MaskArray
from unetkit.labels.reading.raw_mask import RawMask
from unetkit.labels.record import Scale, label_of
from unetkit.util.text import some

_CLEAR_MAJORITY, _CLEAR_MINORITY = 0.75, 0.4
"""Between these fractions of the files, unetkit asks. So one edit cannot turn one reading into the other."""
_MAX_STRAY_FRACTION = 0.01
_ENCLOSED_FRACTION = 0.02
_MOSTLY = 0.7


@dataclass(frozen=True, eq=False)
class FileValues:
    """The code of each distinct value of one label map. It is negative where the value is not counted."""

    mask: RawMask
    codes: np.ndarray
    distinct: frozenset[int]

    @classmethod
    def of(cls, mask: RawMask, codes: np.ndarray) -> Self:
        return cls(mask, codes, frozenset(codes[codes >= 0].tolist()))

    @property
    def array(self) -> MaskArray:
        return self.mask.arrays[0]

    def border_fraction(self, code: int) -> float:
        """Return the fraction of the image's border that has this code."""
        return float(self.array.border[self.codes == code].sum() / self.array.border.sum())


@dataclass(frozen=True, eq=False)
class ValueHistogram:
    """The values of many label maps. Each method finds one thing that they show."""

    scale: Scale
    files: list[FileValues]
    codes: list[int]
    """The distinct codes, in ascending order."""

    @classmethod
    def of(cls, masks: Sequence[RawMask], scale: Scale, known: Collection[int], trust_thin: bool) -> Self:
        """Count the values of label maps, each without its own noise and smooth edges.

        `known` codes are classes for sure. With `trust_thin`, so are a few thin values that could be edges.
        """
        codes = [mask.arrays[0].codes(scale) for mask in masks]
        edges = [mask.arrays[0].edges for mask in masks]
        known = set(known)
        for own, found in zip(codes, edges, strict=True):
            if not found or (trust_thin and not found.is_certain):
                known.update(own.tolist())
        smooth = [
            at for at, mask in enumerate(masks)
            if edges[at] and (mask.arrays[0].is_lossy or not known.issuperset(codes[at].tolist()))
        ]  # fmt: skip
        # A faint level stands for a value that other files show in full, so those come first.
        for at in sorted(smooth, key=lambda at: getattr(edges[at], "faint", None) is not None):
            codes[at] = masks[at].arrays[0].sharp_codes(scale, [code for code in known if code >= 0])
            known.update(np.unique(codes[at]).tolist())
        return cls._of_files(scale, list(map(FileValues.of, masks, codes)))

    @classmethod
    def _of_files(cls, scale: Scale, files: list[FileValues]) -> Self:
        return cls(scale, files, sorted(set().union(*(file.distinct for file in files))))

    def without(self, codes: Collection[int]) -> Self:
        """Return the histogram with these codes not counted."""
        dropped = frozenset(codes)
        if dropped.isdisjoint(self.codes):
            return self
        files = [
            file if dropped.isdisjoint(file.distinct)
            else FileValues.of(file.mask, np.where(np.isin(file.codes, list(dropped)), -1, file.codes))
            for file in self.files
        ]  # fmt: skip
        return self.only(files)

    def only(self, files: list[FileValues]) -> Self:
        """Return the histogram of some of the files."""
        return self._of_files(self.scale, files)

    def text(self, code: int) -> str:
        """Return a code as people write it."""
        return str(label_of(code, self.scale))

    def common_white(self) -> int | None:
        """Return the commonest foreground if some files are 0/1 and others 0/255, and none holds both."""
        labels = [file.distinct - {0} for file in self.files]
        whites = set(self.codes) - {0}
        if 0 not in self.codes or len(whites) < 2 or not whites <= WHITES or max(map(len, labels)) > 1:
            return None
        return max(sorted(whites, reverse=True), key=lambda white: labels.count(frozenset({white})))

    def surround(self) -> int | None:
        """Return the code that surrounds the lowest code in nearly every mask, if it is white."""
        files = [file for file in self.files if len(file.distinct) > 1 and self.codes[0] in file.distinct]
        found = [code for file in files if (code := self._surround_in(file)) is not None]
        code = max(sorted(set(found)), key=found.count, default=None)
        if code is None or found.count(code) < _CLEAR_MINORITY * len(files):
            return None
        if found.count(code) >= _CLEAR_MAJORITY * len(files) and code >= 255 and code in WHITES:
            return code
        raise self.unclear_background(code)

    def mostly_white(self) -> bool:
        """Return whether white fills most of the area and of the border in nearly every mask with black."""
        white = self.codes[-1]
        files = [file for file in self.files if 0 in file.distinct]
        filled = [
            file.border_fraction(white) > 0.5
            and np.average(file.codes == white, weights=file.array.runs.counts) > _MOSTLY
            for file in (files if white in WHITES - {1} else ())
        ]
        if sum(filled) < _CLEAR_MAJORITY * max(len(files), 1):
            return False
        # A background is one piece. White cells between black membranes are many.
        file = files[filled.index(True)]
        pieces = np.bincount(connected_objects(file.array.runs.expand(file.codes == white)).ravel())[1:]
        return bool(pieces.max() > _MOSTLY * pieces.sum())

    def check_rare_zero(self) -> None:
        """Refuse a 0 that only a few masks hold, if the next value is the background of the others."""
        others = [file for file in self.files if len(file.distinct) > 1 and 0 not in file.distinct]
        if len(self.codes) > 2 and 3 * len(others) >= 2 * len(self.files):
            code = self.codes[1]
            if sum(file.border_fraction(code) > 0.5 for file in others) >= _CLEAR_MAJORITY * len(others):
                raise self.unclear_background(code)

    def _surround_in(self, file: FileValues) -> int | None:
        lowest = self.codes[0]
        if file.codes[0] == lowest and file.array.border[0] > _ENCLOSED_FRACTION * file.array.border.sum():
            return None
        code, counts = int(file.codes[file.array.border.argmax()]), file.array.runs.counts
        is_enclosed = file.border_fraction(lowest) <= _ENCLOSED_FRACTION
        is_framed = code >= 0 and file.border_fraction(code) > 0.5
        return (
            code
            if is_enclosed and is_framed and 2 * counts[file.codes == lowest].sum() < counts.sum()
            else None
        )

    def unclear_background(self, other: int) -> UnetkitError:
        """Return the error that asks whether the lowest code or `other` is the background."""
        lowest, framing = (label_of(code, self.scale) for code in (self.codes[0], other))
        example = next(file.mask.name for file in self.files if other in file.distinct)
        finding = (
            f"In masks such as {example}, {framing} surrounds the other values, so the background could be "
            f"{framing} or {lowest}."
        )
        remedy = (
            f"Add {option('background', framing)} or {option('background', lowest)}. If {framing} marks what "
            f"is not annotated, add {option('ignore', framing)}."
        )
        return UnetkitError(Finding("unclear_background", finding, remedy, [example]))

    def background_without_zero(self) -> int:
        """Return the background of masks that hold no 0 or black: the code that lies along their borders."""
        votes = [int(file.codes[file.array.border.argmax()]) for file in self.files]
        commonest = max(sorted(set(votes)), key=votes.count)
        code = commonest if self.scale == "colours" or commonest in WHITES else self.codes[0]
        lining = [file.border_fraction(code) > 0.5 for file in self.files]
        if code >= 0 and sum(lining) >= _CLEAR_MAJORITY * len(lining):
            return code
        example, label = self.files[0].mask.name, label_of(code if code >= 0 else self.codes[0], self.scale)
        finding = (
            f"The masks, such as {example}, hold {some(map(self.text, self.codes), 5)} and no 0, so it is "
            "unclear whether one of these is the background."
        )
        remedy = (
            f"If every value is a class, add {option('background', NO_BACKGROUND)}. Otherwise name the "
            f"background, as in {option('background', label)}."
        )
        raise UnetkitError(Finding("unclear_background", finding, remedy, [example]))

    def totals(self, column: str) -> np.ndarray:
        """Return the sum over all files of a column of `RunLengths`, such as "counts", for each code."""
        codes = np.concatenate([file.codes for file in self.files])
        weights = np.concatenate([getattr(file.array.runs, column) for file in self.files])
        return np.bincount(
            np.searchsorted(self.codes, codes[codes >= 0]), weights[codes >= 0], len(self.codes)
        )

    def strays(self, background: int | None, known: Collection[int]) -> dict[int, int]:
        """Return the scarce values that fill no 2×2 block anywhere, each with its voxels.

        The next of the numbers 1, 2, 3 is a class however small it is, and so is a `known` code.
        """
        codes = np.array(self.codes)
        if len(codes) < 3:
            return {}
        counts, is_label = self.totals("counts"), codes != background
        holders = Counter(code for file in self.files for code in file.distinct)
        files = np.array([holders[code] for code in self.codes])
        foreground = counts[is_label].sum()
        is_stray = is_label & (self.totals("solid") == 0) & (codes != np.arange(len(codes)))
        is_stray &= (counts <= np.maximum(_MAX_STRAY_FRACTION * foreground, 2 * files)) & ~np.isin(
            codes, list(known)
        )
        if 4 * counts[is_stray].sum() > foreground:
            return {}
        return dict(zip(codes[is_stray].tolist(), counts[is_stray].astype(int).tolist(), strict=True))

    def check_thin_classes(self) -> None:
        """Refuse thin grey values that recur from mask to mask, which resizing would hardly give."""
        thresholded = [
            file for file in self.files
            if file.array.edges and not file.array.edges.is_certain and len(file.distinct) < len(file.codes)
        ]  # fmt: skip
        thin = {frozenset(file.array.codes(self.scale).tolist()) - file.distinct for file in thresholded}
        if len(thresholded) < 3 or len(thin) > 1 or self.scale == "colours":
            return
        values, top = np.array(sorted(thin.pop())), self.codes[-1]
        if np.abs(values - np.rint(values * 16 / top) * top / 16).max(initial=0) <= 1:
            return  # halving a mask gives quarters and sixteenths
        example = thresholded[0].mask.name
        finding = (
            f"Masks such as {example} hold the values {some(values, 8)} only along edges. They could be thin "
            "classes, or smooth edges from resizing."
        )
        remedy = (
            f"For classes, add {option('label_kind', 'classes')}. For smooth edges, name the real classes "
            f"with {option('classes', ','.join(map(str, self.codes[1:])))}."
        )
        raise UnetkitError(Finding("thin_classes_or_edges", finding, remedy, [example]))
