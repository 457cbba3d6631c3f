"""Sorting a folder's DICOM files into series."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.io import limits
from unetkit.io.dicom.attributes import open_dataset
from unetkit.io.dicom.geometry import has_position, is_same_plane
from unetkit.io.dicom.headers import VARIANT_KEYWORDS, DicomFile, OtherObject, read_header
from unetkit.io.dicom.source import Series, SeriesListing
from unetkit.io.names import stem

Stack = list[DicomFile]
_CONTRAST_KEYWORDS = ("EchoNumbers", "EchoTime", "ImageType", "DiffusionBValue")
_TIME_KEYWORDS = ("TemporalPositionIdentifier", "TriggerTime")


def lone_file(path: Path) -> Series:
    """Return the one file at `path` as a series. A file that holds no image raises `UnetkitError`."""
    header = read_header(path)
    if isinstance(header, OtherObject):
        found = f"{path} is a DICOM file ({header.kind}), but it is neither an image nor a SEG."
        raise UnetkitError(Finding("dicom_not_a_scan", found, "Name the folder of the images.", [path]))
    return _series(stem(path), [header])


def group_into_series(folder: Path, paths: list[Path], join_frames: bool) -> SeriesListing:
    """Sort the DICOM files `paths` of `folder` into series, and say why any file is left out."""
    headers, faults = [], {}
    others: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        try:
            header = read_header(path)
        except UnetkitError as error:
            faults[path] = error.faults[0]
            continue
        if isinstance(header, OtherObject):
            others[header.kind].append(path)
        elif header.is_dose:
            others["RT Dose"].append(path)
        else:
            headers.append(header)
    left_out = [
        _left_out("dicom_not_a_scan", files, f"it is no scan ({kind})") for kind, files in others.items()
    ]
    stacks = _stacks(headers, join_frames)
    kept = {header.path for stack in stacks for header in stack}
    if copies := [header.path for header in headers if header.path not in kept]:
        left_out.append(_left_out("dicom_copy", copies, "it is an exact copy of another slice"))
    if any(_is_volume(stack) and not _is_by_product(stack[0]) for stack in stacks):
        if extras := [header.path for stack in stacks if _is_by_product(stack[0]) for header in stack]:
            reason = "it is a localizer or a screen capture beside a scan"
            left_out.append(_left_out("dicom_localizer", extras, reason))
        stacks = [stack for stack in stacks if not _is_by_product(stack[0])]
    stacks.sort(key=lambda stack: (stack[0].series_number or 0, stack[0].series_uid, _variant_order(stack)))
    found = [_series(name, stack) for name, stack in zip(_names(folder, stacks), stacks, strict=True)]
    return SeriesListing(_with_faults(found, faults), left_out)


def _left_out(kind: str, files: list[Path], reason: str) -> Finding:
    more = f" The same holds for {len(files) - 1} more in its folder." if len(files) > 1 else ""
    return Finding(kind, f"{files[0]} is left out, because {reason}.{more}", files=files)


def _series(name: str, stack: Stack) -> Series:
    first = stack[0]
    files = tuple(header.path for header in stack)
    return Series(name, first.path.parent, files, first.patient_id, first.is_segmentation, tuple(stack))


def _stacks(headers: list[DicomFile], join_frames: bool) -> list[Stack]:
    """Radiographs, SEGs and multi-frame files stand alone, even where they share a series."""
    stacks = [[header] for header in headers if not _is_slice(header)]
    for series in _split(filter(_is_slice, headers), lambda each: (each.series_uid, each.patient_id)):
        for parallel in _parallel_stacks(series):
            stacks += map(_without_copies, _split_repeats(parallel, join_frames))
    return stacks


def _is_slice(header: DicomFile) -> bool:
    return len(header.frames) == 1 and has_position(header.frames[0]) and not header.is_segmentation


def _is_volume(stack: Stack) -> bool:
    first = stack[0]
    return len(stack) > 1 or (
        len({frame.position for frame in first.frames}) > 1 and not first.is_segmentation
    )


def _is_by_product(header: DicomFile) -> bool:
    """Scanners export scout views and pictures of dose reports along with a scan."""
    return header.is_localizer or (header.is_screenshot and not _is_slice(header))


def _split(headers: Iterable[DicomFile], key: Callable[[DicomFile], Hashable]) -> list[Stack]:
    groups = defaultdict(list)
    for header in headers:
        groups[key(header)].append(header)
    return list(groups.values())


def _parallel_stacks(series: Stack) -> list[Stack]:
    stacks: list[Stack] = []
    for header in series:
        for stack in stacks:
            if stack[0].shape_yx == header.shape_yx and is_same_plane(stack[0].frames[0], header.frames[0]):
                stack.append(header)
                break
        else:
            stacks.append([header])
    return stacks


def _position(header: DicomFile) -> Hashable:
    return tuple(round(each, 3) for each in header.frames[0].position or ())


def _split_repeats(stack: Stack, join_frames: bool, start: int = 0) -> list[Stack]:
    """Split a stack by echo, phase and so on, but only where that separates slices with one position.

    The same attributes also vary within ordinary stacks: a CT's acquisition number does.
    """
    places = len(set(map(_position, stack)))
    if join_frames and places < len(stack) and (cine := _as_cine(stack)):
        return [cine]
    for index in range(start, len(VARIANT_KEYWORDS) if places < len(stack) else 0):
        parts = _split(stack, lambda header: header.variant[index])  # noqa: B023 (called at once)
        separates = sum(len(set(map(_position, part))) for part in parts) > places
        if separates and (places == 1 or any(len(part) > 1 for part in parts)):
            return [each for part in parts for each in _split_repeats(part, join_frames, index + 1)]
    return [stack]


def _as_cine(stack: Stack) -> Stack | None:
    """Number the slices in time, if each position has the same number of them, which differ only in time."""
    places = _split(stack, _position)
    if len(set(map(len, places))) > 1:
        return None
    cine = []
    for headers in places:
        variants = [dict(zip(VARIANT_KEYWORDS, header.variant, strict=True)) for header in headers]
        contrasts = {tuple(each[keyword] for keyword in _CONTRAST_KEYWORDS) for each in variants}
        moments = [tuple(_number(each[keyword]) for keyword in _TIME_KEYWORDS) for each in variants]
        if len(contrasts) > 1 or len(set(moments)) < len(headers):
            return None
        for rank, at in enumerate(sorted(range(len(headers)), key=moments.__getitem__)):
            time_ms = moments[at][-1] if variants[at]["TriggerTime"] else None
            frame = replace(headers[at].frames[0], sort_key=((rank,),), time_point=rank, time_ms=time_ms)
            cine.append(replace(headers[at], frames=(frame,)))
    return cine


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return 0.0


def _without_copies(stack: Stack) -> Stack:
    return [
        header
        for first, *others in _split(stack, _position)
        for header in (first, *(each for each in others if not filecmp.cmp(first.path, each.path, False)))
    ]


def _variant_order(stack: Stack) -> list[tuple[int, str]]:
    """Return a key that puts echo 2 before echo 10, whatever the files are called."""
    return min([(len(text.partition(".")[0]), text) for text in header.variant] for header in stack)


def _names(folder: Path, stacks: list[Stack]) -> list[str]:
    several = sum(not stack[0].is_segmentation for stack in stacks) > 1
    base = folder.name if folder.name not in ("", "..") else folder.resolve().name

    def name(stack: Stack) -> str:
        if len(stack) == 1:
            return stem(stack[0].path)
        number = stack[0].series_number
        return f"{base}_{int(number)}" if several and number is not None else base

    names = list(map(name, stacks))
    totals, seen = Counter(names), Counter[str]()
    for index, each in enumerate(names):
        seen[each] += 1
        names[index] = f"{each}_{seen[each]}" if totals[each] > 1 else each
    return names


def _with_faults(found: list[Series], faults: dict[Path, Finding]) -> list[Series]:
    """Give each damaged file to every series that it may belong to, which would look whole without it."""
    uids = {path: _series_uid(path) for path in faults}
    claimed: set[Path] = set()
    for index, series in enumerate(found):
        own = series.headers[0]
        # A file cut inside its UID gives the start of it, or nothing.
        paths = [path for path, uid in uids.items() if _is_slice(own) and own.series_uid.startswith(uid)]
        if len(series.files) == 1:
            paths = [path for path in paths if uids[path] == own.series_uid]
        found[index] = replace(series, faults=tuple(faults[path] for path in paths))
        claimed.update(paths)
    unclaimed = [path for path in faults if path not in claimed]
    return found + [Series(stem(path), path.parent, (path,), faults=(faults[path],)) for path in unclaimed]


def _series_uid(path: Path) -> str:
    with suppress(UnetkitError), limits.decoding(path):
        return str(open_dataset(path, specific_tags=["SeriesInstanceUID"]).get("SeriesInstanceUID") or "")
    return ""
