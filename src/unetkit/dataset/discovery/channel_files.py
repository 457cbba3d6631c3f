"""Grouping image files into cases, where each file holds one channel. Training and prediction share this."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from unetkit.dataset.discovery.channels import (
    UNNAMED,
    is_channel_number,
    is_known_channel,
    plain_name,
    split_off_channel,
)
from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.labels.dataset_json import dataset_json_near
from unetkit.util.name_tokens import ROLE_WORDS, chunks, has_digit, name_words

Channels = dict[str, ListedFile]
"""The files of one case, by the name of their channel."""

_NNUNET_CHANNEL = re.compile(r"(.+)_(\d{4})")
_CASE_NUMBER = re.compile(r"(?!000)\d+|(?!chan|band|echo)[a-z]{3,}\d+|[cps]\d+")
_BIDS_FOLDERS = ("anat", "dwi", "func", "perf", "pet")
_MAX_NUMBERED_CHANNELS = 8
_KEYS: list[Callable[[ListedFile], Hashable]] = [
    lambda entry: (entry.folder, chunks(entry.stem)[:-1]),  # case1_t1, case1_t2
    lambda entry: (entry.folder, re.split(r"[-_. ](?=[^-_. ]*$)", entry.stem)[0]),  # case1_T1w, case1_pdFs
    lambda entry: (entry.folder, chunks(entry.stem)[1:]),  # t1_case1, t2_case1
    lambda entry: (entry.folder.parent, entry.stem),  # t1/case1, t2/case1
    lambda entry: entry.folders or entry.folder,  # case1/t1, case1/t2
    lambda entry: tuple(re.findall(r"\d{2,}", entry.place)),
]


def group_by_names(
    entries: Sequence[ListedFile], names: Sequence[str]
) -> tuple[list[Channels], list[ListedFile]]:
    """Group the files whose paths are the same apart from one of the channel `names`.

    Return the cases, which may lack channels, and the files that name none of the channels. For example,
    p1_T2w.nii and p1_t1.nii with the names ("t1", "t2") give one case, in that order.
    """
    wanted = {plain_name(name): name for name in names}
    cases: dict[Hashable, Channels] = defaultdict(dict)
    rest = []
    for entry in entries:
        channel, key = _channel_and_key(entry, wanted)
        if channel is None and UNNAMED in wanted:
            channel = UNNAMED
        if channel is None or cases[key].setdefault(wanted[channel], entry) is not entry:
            rest.append(entry)
    return [{name: case[name] for name in names if name in case} for case in cases.values()], rest


def group_by_count(entries: Sequence[ListedFile], count: int) -> list[list[ListedFile]]:
    """Return as many cases of `count` files as the names allow. Files of two patients never form a case."""

    def complete_cases(key: Callable[[ListedFile], Hashable]) -> list[list[ListedFile]]:
        cases = defaultdict(list)
        for entry in entries:
            cases[key(entry)].append(entry)
        return [case for case in cases.values() if len(case) == count and _differ_as_channels(case)]

    return max(map(complete_cases, _KEYS), key=len)


def other_channels(entries: Sequence[ListedFile], cases: Sequence[Channels]) -> list[ListedFile]:
    """Return those of the entries that are named as a file of one of the cases is, but for the channel."""
    keys = {
        _channel_and_key(entry, {plain_name(name): name})[1] for case in cases for name, entry in case.items()
    }

    def is_other_channel(entry: ListedFile) -> bool:
        own = {plain_name(c): c for c in entry.chunks[-2:] if is_known_channel(c) or is_channel_number(c)}
        own |= {plain_name(c): c for c in entry.chunks if is_known_channel(c)}
        return any(_channel_and_key(entry, {name: name})[1] in keys for name in own)

    return list(filter(is_other_channel, entries))


def _channel_and_key(entry: ListedFile, wanted: dict[str, str]) -> tuple[str | None, Hashable]:
    """The innermost name that holds a channel decides. The key is the path without that channel."""
    channel, key = None, []
    for name in (entry.stem, *reversed(entry.folders)):
        candidates = wanted if channel is None else () if channel.isdecimal() else (channel,)
        found = split_off_channel(name, candidates) if candidates else None
        channel, rest = found or (channel, name_words(name))
        own = tuple(word for word in rest if word not in ROLE_WORDS)
        if own and (name is entry.stem or name not in _BIDS_FOLDERS):
            key.append(own)
    return channel, tuple(key)


def numbered_channels(entries: Sequence[ListedFile], count: int | None = None) -> tuple[str, ...]:
    """Return nnU-Net's endings 0000, 0001 and so on, if the files have them as `count` channels.

    Without a `count`, they must be few and the same in most cases, unlike the numbers of frames.
    """
    cases = defaultdict(list)
    for entry in entries:
        if not (found := _NNUNET_CHANNEL.fullmatch(entry.stem)):
            return ()
        cases[entry.folders, found[1]].append(found[2])
    names = max(cases.values(), key=len, default=[])
    if len(names) < 2 or sorted(names) != [f"{index:04}" for index in range(len(names))]:
        return ()
    agree = 2 * sum(len(case) == len(names) for case in cases.values()) > len(cases)
    has_cases = len(cases) > 1 or any(map(str.isdecimal, next(iter(cases))[1]))
    is_likely = agree and has_cases and len(names) <= _MAX_NUMBERED_CHANNELS
    return tuple(sorted(names)) if (is_likely if count is None else len(names) == count) else ()


def stated_channels(tags: Sequence[str], file: ListedFile) -> tuple[str, ...]:
    """Return the names that a dataset.json near the file gives to the endings 0000, 0001 and so on."""
    if len(tags) < 2 or list(tags) != [f"{index:04}" for index in range(len(tags))]:
        return ()
    names = dataset_json_near(file.source).channel_names
    return names if len(set(names)) == len(names) == len(tags) else ()


def _differ_as_channels(case: list[ListedFile]) -> bool:
    """Numbers tell cases apart, and words tell channels apart. Files that all say t1 are one channel."""
    own = [set(entry.chunks) for entry in case]
    shared = set.intersection(*own)
    differences = set.union(*own) - shared
    if len({frozenset(filter(is_known_channel, each - shared)) for each in own}) == len(case):
        # A scanner's series number may differ too, but only in a folder of the case's own.
        numbers = [{chunk for chunk in each - shared if _CASE_NUMBER.fullmatch(chunk)} for each in own]
        return not any(numbers) or (bool(case[0].folders) and len({entry.folders for entry in case}) == 1)
    has_case_name = any(has_digit(chunk) and not is_known_channel(chunk) for chunk in shared)
    if any(map(is_known_channel, shared)) and not has_case_name:
        return False
    ends = {entry.chunks[-1] for entry in case if entry.chunks}
    is_one_channel = len(ends) == 1 and is_channel_number(min(ends)) and not min(ends).isdecimal()
    if is_one_channel and any(map(has_digit, differences)):  # A1_w1 and A2_w1
        return False
    if differences == ends and all(map(is_channel_number, ends)):
        return has_case_name or not any(map(_CASE_NUMBER.fullmatch, ends))
    return bool(differences) and not any(
        _CASE_NUMBER.fullmatch(c) or is_channel_number(c) for c in differences
    )
