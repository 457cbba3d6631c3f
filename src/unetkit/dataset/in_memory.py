"""Cases that a Python program gives as arrays and `Image`s, and not as a folder."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unetkit import notes
from unetkit.dataset.cases import CaseFiles, FoundCases
from unetkit.dataset.discovery.for_evaluation import LoneMask, MaskPair
from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding, option
from unetkit.geometry.image import FrameInfo, Header, Image, size_text
from unetkit.io import Frames, Source, read_header_only, stem
from unetkit.io.options import ReadOptions
from unetkit.io.sources import InMemory
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.text import counted

Cases = Any
"""A path, an array or an `Image`, or a list of them, or a dict of them by the names of the cases."""
_MOST_COLOURS = 4


class _Case(NamedTuple):
    name: str
    sources: dict[str, Source]
    """The source for each role, such as "mask"."""
    frame: FrameInfo | None


def holds_arrays(*given: Any) -> bool:
    """Return whether any argument is more than one path, so that its cases need no discovery."""
    return not all(each is None or _is_path(each) for each in given)


def as_list(given: Cases) -> Cases:
    """Return a generator, a set or a dict's values as a list, and anything else unchanged."""
    is_one = _is_path(given) or hasattr(given, "__array__") or not isinstance(given, Iterable)
    return given if is_one or isinstance(given, Mapping) else list(given)


def training_cases(pairs: Any, reading: ReadOptions) -> FoundCases:
    """Return the cases of a list or dict of (image, mask), or of a tuple of all images and all masks."""
    if (
        isinstance(pairs, tuple)
        and len(pairs) == 2
        and all(isinstance(each, list | Frames) for each in pairs)
    ):
        images, masks = pairs
    else:
        keys, listed = _items(pairs)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed):
            raise _error("The data is neither a path nor a list of pairs.", "Give [(image, mask), ...].")
        columns = [[pair[at] for pair in listed] for at in range(2)]
        images, masks = (dict(zip(keys, each, strict=True)) if keys else each for each in columns)
    cases = [
        CaseFiles(name, (own["image"],), MaskFiles((own["mask"],)), patient=frame.sequence if frame else None)
        for name, own, frame in _cases({"image": images, "mask": masks}, reading)
    ]
    return FoundCases(cases, evidence={"pairing": "as given in Python"})


def mask_pairs(predictions: Any, truth: Any, roi: Any, images: Any, reading: ReadOptions) -> list[MaskPair]:
    """Return the pairs that `evaluate` scores. Each argument is one case, a list, or a dict by name."""
    columns = {"prediction": predictions, "true mask": truth, "image": images, "field of view": roi}
    return [
        MaskPair(
            name,
            MaskFiles((own["prediction"],)),
            MaskFiles((own["true mask"],)),
            roi=own.get("field of view"),
            images=(own["image"],) if "image" in own else (),
            group=frame.sequence if frame else None,
            frame=frame,
        )
        for name, own, frame in _cases(columns, reading)
    ]


def lone_masks(masks: Any, images: Any, reading: ReadOptions) -> list[LoneMask]:
    """Return the masks that `measure` measures. Each argument is one case, a list, or a dict by name."""
    return [
        LoneMask(name, MaskFiles((own["mask"],)), (own["image"],) if "image" in own else (), frame=frame)
        for name, own, frame in _cases({"mask": masks, "image": images}, reading)
    ]


def partners_of(masks: Sequence[LoneMask], given: Cases, role: str, reading: ReadOptions) -> list[LoneMask]:
    """Return for each mask the same case with the array or `Image` that `given` holds for it."""
    grids = {mask.name: read_header_only(mask.images or mask.mask.sources[:1], reading) for mask in masks}
    cases = _cases({"mask": grids, role: given}, reading)
    return [
        replace(mask, mask=MaskFiles((case.sources[role],)), images=mask.images or mask.mask.sources[:1])
        for mask, case in zip(masks, cases, strict=True)
    ]


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _items(given: Any) -> tuple[list[Any], list[Any]]:
    """Return the keys, if there are any, and the cases. An array is always one case."""
    if isinstance(given, Mapping):
        return list(given), list(given.values())
    return [], listed if isinstance(listed := as_list(given), list) else [given]


def _cases(columns: dict[str, Any], reading: ReadOptions) -> list[_Case]:
    """Match the arguments case by case: by key if they are dicts, and else by their order."""
    (first_role, first), *others = ((role, each) for role, each in columns.items() if each is not None)
    keys, leading = _items(first)
    if not leading:
        raise _error(f"No {first_role} was given.", "Give at least one.")
    rows = [{first_role: item} for item in leading]
    for role, given in others:
        own_keys, items = _items(given)
        if keys and own_keys:
            if odd := set(keys) ^ set(own_keys):
                finding = f"The case '{min(map(str, odd))}' lacks its {first_role} or its {role}."
                raise _error(finding, "Give dicts with the same keys.")
            items = [given[key] for key in keys]
        items = items * len(rows) if role == "field of view" and len(items) == 1 else items
        if len(items) != len(rows):
            finding = f"Found {counted(len(rows), first_role)}, but {len(items)} for the {role}."
            raise _error(
                finding, "Give lists of the same length, with one array, Image or file for each case."
            )
        keys = keys or own_keys
        for row, item in zip(rows, items, strict=True):
            row[role] = item
    frames = [next((each.frame for each in row.values() if isinstance(each, Image)), None) for row in rows]
    names = list(map(str, keys)) or [
        frame.name if frame else _file_name(row) for row, frame in zip(rows, frames, strict=True)
    ]
    if len(set(names) - {""}) < len(names):
        names, frames = [f"case_{at}" for at in range(len(rows))], [None] * len(rows)
    return [
        _Case(name, _sources(name, row, reading), frame)
        for name, row, frame in zip(names, rows, frames, strict=True)
    ]


def _file_name(row: dict[str, Any]) -> str:
    """Return the name of the file that the case comes from, or "" if it has none."""
    paths = (each.name if isinstance(each, Image) and each.source else each for each in row.values())
    return next((stem(path) for path in paths if _is_path(path)), "")


def _sources(name: str, row: dict[str, Any], reading: ReadOptions) -> dict[str, Source]:
    """An array takes its axes and its geometry from an `Image` or a file of the same case."""
    sources: dict[str, Source] = {role: Path(item) for role, item in row.items() if _is_path(item)}
    images = {role: item for role, item in row.items() if isinstance(item, Image)}
    arrays = {role: np.asarray(item) for role, item in row.items() if role not in {*sources, *images}}
    if arrays:
        with naming(name):
            grid = _grid(list(images.values()), list(sources.values()), list(arrays.values()), reading)
            images |= {role: _on_grid(array, grid, role, reading.axes) for role, array in arrays.items()}
    for role, image in images.items():
        label = f"the {role} of {name}"
        array = image.array.view(np.uint8) if image.array.dtype == bool else image.array
        header = image.source or Header(path=Path(label), mask_suffix=".nii.gz")
        sources[role] = InMemory(replace(image, array=array, source=header), label)
    return sources


def _grid(
    images: Sequence[Image], files: Sequence[Source], arrays: Sequence[np.ndarray], reading: ReadOptions
) -> Image:
    if images or files:
        return images[0] if images else read_header_only(files[:1], replace(reading, spacing=None))
    smallest = min(arrays, key=lambda array: array.ndim)
    if smallest.dtype.kind not in "buif" or smallest.ndim not in (2, 3, 4) or not smallest.size:
        finding = f"an array of {smallest.dtype} with the shape {smallest.shape} is no picture or volume."
        raise _error(finding, "Give one NumPy array of numbers for each case, and a list for several cases.")
    if axes := (reading.axes or "").lower():
        if smallest.ndim > len(axes):
            finding = f"the axes '{axes}' do not describe an array of {size_text(smallest.shape)}."
            raise _error(finding, "Give a letter for each axis, or `list(array)` if it holds several cases.")
        return Image(smallest, axes if len(axes) == smallest.ndim else axes.replace("c", ""))
    is_3d = all(array.ndim == 3 for array in arrays)
    axes = (
        "yxc"
        if is_3d and smallest.shape[-1] <= _MOST_COLOURS
        else {2: "yx", 3: "zyx", 4: "zyxc"}[smallest.ndim]
    )
    if is_3d:
        finding = f"An array with three axes is taken to have the axes '{axes}'."
        remedy = f"If it has others, name them with {option('axes')}. For several pictures, give a list."
        notes.tell(Finding("axes_assumed", finding, remedy))
    return Image(smallest, axes)


def _on_grid(array: np.ndarray, grid: Image, role: str, axes: str | None) -> Image:
    dims, shape = grid.spatial_dims, grid.spatial_shape
    if array.ndim == dims + 1:
        given = (axes or "").lower().find("c")
        array = np.moveaxis(array, given if given >= 0 else -1 if array.shape[:-1] == shape else 0, -1)
    if array.shape[:dims] != shape or array.ndim > dims + 1:
        finding = f"the {role} is {size_text(array.shape)}, but its case is {size_text(shape)}."
        raise UnetkitError(Finding("sizes_disagree", finding, "Give arrays of one size and axis order."))
    return grid.with_array(array)


def _error(finding: str, remedy: str) -> UnetkitError:
    return UnetkitError(Finding("bad_arrays", finding, remedy))
