"""Recognising a second copy of a data set, as a download that was unpacked twice has."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence

from unetkit.dataset.discovery.files.listing import ListedFile, Unused
from unetkit.dataset.discovery.files.parts import part_of_names
from unetkit.util.name_tokens import LABEL_WORDS, words_in

_MIN_FILES = 4
_MAX_COPIES = 8
"""More folders than this with the same file names are the folders of cases."""

Folder = tuple[str, ...]


def without_copies(entries: Sequence[ListedFile], unused: Unused) -> list[ListedFile]:
    """Return the entries without the folders whose files all equal those of another folder, byte for byte."""
    contents: dict[Folder, list[ListedFile]] = defaultdict(list)
    for entry in entries:
        for depth in range(1, len(entry.folders) + 1):
            contents[entry.folders[:depth]].append(entry)
    alike = defaultdict(list)
    for folder in sorted(contents, key=lambda each: (len(each), len("".join(each)))):
        start = len("/".join(folder))
        alike[tuple(entry.place[start:] for entry in contents[folder])].append(folder)
    copies: set[ListedFile] = set()
    for folders in (folders for folders in alike.values() if len(folders) <= _MAX_COPIES):
        for at, folder in enumerate(folders):
            for original in folders[:at]:
                ours, theirs = contents[folder], contents[original]
                if copies.isdisjoint((ours[0], theirs[0])) and _is_copy(folder, ours, original, theirs):
                    copies.update(ours)
                    reason = f"The folder {'/'.join(folder)} is a second copy of {'/'.join(original)}."
                    unused.add("second_copy", reason, ours)
    return [entry for entry in entries if entry not in copies]


def _is_copy(folder: Folder, ours: list[ListedFile], original: Folder, theirs: list[ListedFile]) -> bool:
    """Equal masks of two classes are no copy. A copy holds images and masks, or repeats a name deeper in."""
    if part_of_names(folder) != part_of_names(original):
        return False
    is_nested = folder[-1] == original[-1] and len(folder) > len(original) and len(ours) > 1
    label_words = LABEL_WORDS - words_in(set(folder[:-1]) & set(original[:-1]))
    has_both = any(len({label_words.isdisjoint(e.words) for e in side}) == 2 for side in (ours, theirs))
    if not (is_nested or (has_both and len(ours) >= _MIN_FILES)):
        return False
    files, originals = ([file for entry in side for file in entry.files] for side in (ours, theirs))
    try:
        return len(files) == len(originals) and all(
            filecmp.cmp(file, other, shallow=False) for file, other in zip(files, originals, strict=True)
        )
    except OSError:  # reading the case reports it
        return False
