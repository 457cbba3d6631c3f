"""Splitting file and folder names into words and numbers, and the words that say what a file is for."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


LABEL_WORDS = _set(
    "mask masks msk label labels labelmap labelmaps lbl seg segs segm dseg segmentation segmentations "
    "segmented gt gts groundtruth truth manual annotation annotations anno annot target targets"
)
IMAGE_WORDS = _set(
    "image images img imgs im imaging picture pictures photo photos raw data scan scans volume volumes vol "
    "input inputs original originals dicom dicoms"
)
FIELD_OF_VIEW_WORDS = _set("fov fovs")
PREDICTION_WORDS = _set("prediction predictions pred preds")
DERIVED_WORDS = PREDICTION_WORDS | _set(
    "overlay overlays preview previews thumbnail thumbnails thumbs screenshot screenshots probabilities "
    "visualization visualizations visualisation visualisations"
)
TRAINING_WORDS = _set("train training trainset tr")
VALIDATION_WORDS = _set("val valid validation va")
TEST_WORDS = _set("test testing testset ts")
HELD_OUT_WORDS = VALIDATION_WORDS | TEST_WORDS
OBSERVER_WORDS = _set(
    "st nd rd th v version observer rater reader expert annotator grader radiologist old new final draft "
    "corrected copy backup auto"
)
ROLE_WORDS = (
    LABEL_WORDS | IMAGE_WORDS | FIELD_OF_VIEW_WORDS | DERIVED_WORDS | TRAINING_WORDS | HELD_OUT_WORDS
) | {"ground"}
"""Words that say what a file is for, not which case it belongs to."""
COMPUTED_WORDS = (DERIVED_WORDS - PREDICTION_WORDS) | _set(
    "flow flows superpixel superpixels illustration illustrations output outputs probability prob probs "
    "weight weights weightmap wmap wmaps distance distances dist edt sdf sdm heatmap heatmaps vis viz"
)
"""Words for a file that a program made from an image or from its labels."""
AUXILIARY_LABEL_WORDS = _set(
    "tra track tracks tracking marker markers seed seeds scribble scribbles st silver err res auto pseudo cp "
    "predicted outline outlines contour contours boundary boundaries border borders edge edges color colour "
    "watershed"
)
"""Words for a partial or machine-made form of the labels. Complete labels are preferred to it."""
BATCH = re.compile(
    r"(?<![a-z])(?:batch|part|fold|chunk|split|set|dataset|task|vol[a-z]*[-_ ]?pt)[-_ ]?\d+", re.IGNORECASE
)
"""The name of a folder that only divides a download, and says nothing about its cases."""

_MAX_RUNS = 4
_NUMBER = re.compile(r"\d+")
_RUN = re.compile(r"\d+|\D+")
_PART = re.compile(r"[^\W_]+")
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SORTED_NUMBER = re.compile(r"\d{1,18}")


@lru_cache(maxsize=2**17)
def chunks(name: str) -> tuple[str, ...]:
    """Split a name at separators and capitals, in lower case: "imagesTr_01L" gives images, tr and 01l."""
    found = []
    for part in _PART.findall(unicodedata.normalize("NFC", name)):
        found += [part] if part.islower() or part.isdecimal() or _is_random(part) else _CAPITAL.split(part)
    return tuple(part.casefold() for part in found)


@lru_cache(maxsize=2**17)
def words(chunk: str) -> tuple[str, ...]:
    """Split a chunk into letters and digits: "01l" gives 01 and l. A random identifier stays whole."""
    runs = _RUN.findall(chunk)
    return (chunk,) if len(runs) > _MAX_RUNS else tuple(runs)


def words_in(names: Iterable[str]) -> frozenset[str]:
    """Return all words of the names: ["imagesTr", "a1"] gives images, tr, a and 1."""
    return frozenset().union(*map(name_words, names))


@lru_cache(maxsize=2**17)
def name_words(name: str) -> tuple[str, ...]:
    """Return the words of one name in their order: "Case_07L" gives case, 07 and l."""
    return tuple(word for chunk in chunks(name) for word in words(chunk))


def unpadded(word: str) -> str:
    """Return a number without its leading zeros, and any other word as it is."""
    return word.lstrip("0") or "0" if word.isdecimal() else word


def name_form(name: str) -> str:
    """Return the name with "#" for each number, so that "case7_t1" and "case12_t2" have one form."""
    return _NUMBER.sub("#", name)


def has_digit(text: str) -> bool:
    """Return whether the text holds a decimal digit."""
    return not text.isalpha() and any(map(str.isdecimal, text))


def natural_order(name: str) -> str:
    """Return a sort key that puts 2 before 10."""
    return _SORTED_NUMBER.sub(lambda number: f"\0{int(number[0]):018}", name.casefold())


def _is_random(text: str) -> bool:
    return len(_RUN.findall(text)) > _MAX_RUNS
