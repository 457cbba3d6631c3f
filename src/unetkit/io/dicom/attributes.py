"""Reading single attributes of a DICOM data set quickly."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian

Numbers = tuple[float, ...]

_MOST_CACHED_VALUES = 4096
_tag = lru_cache(maxsize=None)(Tag)
_parsed: dict[tuple[str, str | None, bool | None, bytes], Any] = {}
"""Parsing values takes most of the time of a header, and the slices of a series share nearly all values."""


def open_dataset(file: Path | BinaryIO, **options: Any) -> Dataset:
    """Open a file with `pydicom.dcmread` and its `options`. Old files without a meta header open too."""
    dataset = pydicom.dcmread(file, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def value(dataset: Dataset, keyword: str, default: Any = None) -> Any:
    """Return a number, code, UID or sequence, or `default` if it is absent or empty.

    Several values come as a tuple. Do not use this for free text, which depends on the character set.
    """
    tag = _tag(keyword)
    if tag not in dataset.keys():  # noqa: SIM118 (`in dataset` parses the tag again)
        return default
    if keyword.endswith("Sequence"):
        return dataset[tag].value or default
    element = dataset.get_item(tag, keep_deferred=True)
    if isinstance(element.value, bytes):
        key = (keyword, element.VR, dataset.original_encoding[1], element.value)
        if (found := _parsed.get(key)) is None:
            if len(_parsed) >= _MOST_CACHED_VALUES:
                _parsed.clear()
            found = _parsed[key] = _immutable(dataset[tag])
    else:
        found = _immutable(dataset[tag])
    return default if found is None or (isinstance(found, str) and not found) else found


def values(dataset: Dataset, keyword: str) -> tuple[Any, ...]:
    """Return all values of an attribute as a tuple, also if it has one value or none."""
    found = value(dataset, keyword, ())
    return found if isinstance(found, tuple) else (found,)


def numbers(dataset: Dataset, keyword: str, count: int | None = None) -> Numbers | None:
    """Return the attribute's finite numbers, or None if it holds anything else or not `count` of them."""
    try:
        found = tuple(map(float, values(dataset, keyword)))
    except (TypeError, ValueError):
        return None
    return found if found and count in (None, len(found)) and all(map(math.isfinite, found)) else None


def number(dataset: Dataset, keyword: str) -> float | None:
    """Return the attribute's only number, or None."""
    found = numbers(dataset, keyword, 1)
    return found[0] if found else None


def first_item(dataset: Dataset, keyword: str) -> Dataset | None:
    """Return the first item of a sequence, or None if there is none."""
    items = value(dataset, keyword)
    return items[0] if items else None


class FrameAttributes:
    """The attributes of one frame.

    An enhanced file keeps them in the frame's own functional groups or in the shared ones (C.7.6.16).
    A classic file keeps them at the top level.
    """

    def __init__(self, dataset: Dataset, own: Dataset | None = None, shared: Dataset | None = None) -> None:
        self.dataset, self.own, self.shared = dataset, own, shared

    def group(self, keyword: str) -> Dataset:
        """Return the functional group's item, or else the whole data set."""
        for groups in (self.own, self.shared):
            if groups is not None and (item := first_item(groups, keyword)) is not None:
                return item
        return self.dataset

    def has_own(self, *keywords: str) -> bool:
        """Return whether the frame has any of these functional groups for itself."""
        return self.own is not None and not self.own.keys().isdisjoint(map(_tag, keywords))


def _immutable(element: pydicom.DataElement) -> Any:
    return tuple(element.value) if element.VR != "SQ" and element.VM > 1 else element.value
