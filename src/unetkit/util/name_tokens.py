"""What file and folder names say: their words, their numbers and their order."""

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
HELD_OUT_WORDS = _set("test testing testset ts val valid validation")
OBSERVER_WORDS = _set(
    "st nd rd th v version observer rater reader expert annotator grader radiologist old new final draft "
    "corrected copy backup auto"
)
ROLE_WORDS = (
    LABEL_WORDS | IMAGE_WORDS | FIELD_OF_VIEW_WORDS | DERIVED_WORDS | TRAINING_WORDS | HELD_OUT_WORDS
) | {"ground"}
"""Words that say what a file is for, not which case it belongs to."""

_MAX_RUNS = 4


@lru_cache(maxsize=2**17)
def chunks(name: str) -> tuple[str, ...]:
    """The parts between separators and at capitals, in lower case: "imagesTr_01L" has images, tr and 01l."""
    found = []
    for part in re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name)):
        found += [part] if _is_random(part) else re.split(r"(?<=[a-z])(?=[A-Z])", part)
    return tuple(part.casefold() for part in found)


@lru_cache(maxsize=2**17)
def words(chunk: str) -> tuple[str, ...]:
    """A chunk's runs of letters and of digits. A random identifier stays whole: its letters mean nothing."""
    return (chunk,) if _is_random(chunk) else tuple(_runs(chunk))


def words_in(names: Iterable[str]) -> frozenset[str]:
    return frozenset(word for name in names for chunk in chunks(name) for word in words(chunk))


def has_digit(text: str) -> bool:
    return not text.isalpha() and any(map(str.isdecimal, text))


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key that puts 2 before 10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name.casefold())]


def _runs(text: str) -> list[str]:
    return re.findall(r"\d+|\D+", text)


def _is_random(text: str) -> bool:
    return len(_runs(text)) > _MAX_RUNS
