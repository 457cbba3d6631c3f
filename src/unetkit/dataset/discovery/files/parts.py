"""The user's own training, validation and test parts, as folders, file names and lists state them."""

import csv
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from unetkit.dataset.cases import Part
from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.io import stem
from unetkit.util.name_tokens import (
    HELD_OUT_WORDS,
    ROLE_WORDS,
    TEST_WORDS,
    TRAINING_WORDS,
    VALIDATION_WORDS,
    has_digit,
    name_words,
    words_in,
)

PARTS: tuple[Part | None, ...] = ("train", None, "validation", "test")
_WORDS: dict[Part, frozenset[str]] = {
    "train": TRAINING_WORDS,
    "validation": VALIDATION_WORDS,
    "test": TEST_WORDS,
}
_PART_WORDS = TRAINING_WORDS | HELD_OUT_WORDS
_ABBREVIATIONS = frozenset({"tr", "va", "ts"})
_FILLERS = frozenset({"set", "sets", "data", "split"})
# These have other meanings too, so they count only as a whole name.
_WHOLE_NAMES: dict[str, Part] = {
    **dict.fromkeys(("trainval", "fit", "learn"), "train"),
    **dict.fromkeys(("dev", "tune", "tuning", "validate"), "validation"),
    **dict.fromkeys(("holdout", "heldout", "eval", "evaluation", "external"), "test"),
}
_SPLIT_TITLES = frozenset({"split", "partition", "subset", "set"})
_UNLABELLED = frozenset({"unlabelled", "unlabeled", "unannotated"})


def part_of_value(text: str) -> Part | None:
    """Return the part that a manifest's cell names, such as "Val" or "hold-out", or None if it names none."""
    text = unicodedata.normalize("NFKC", text)
    return _part_of_whole_name(text) or _part_of_words(words_in([text]))


def part_of_names(folders: Iterable[str]) -> Part | None:
    """Return the part that nested folders state. The outermost name decides, so train/test/ is training."""
    for folder in folders:
        if part := _part_of_whole_name(folder) or _part_of_name(folder):
            return part
    return None


def says_unlabelled(entry: ListedFile) -> bool:
    """Return whether the file's path says that it has no labels."""
    return not _UNLABELLED.isdisjoint(entry.words)


def stated_parts(entries: Sequence[ListedFile], root: Path | None) -> dict[ListedFile, Part]:
    """Return the part of each file that states one. The result is empty unless the data comes divided."""
    by_stem = not (root and _is_one_part(root))
    in_folder = {folders: part_of_names(folders) for folders in {entry.folders for entry in entries}}
    found = {
        e: part for e in entries if (part := in_folder[e.folders] or (by_stem and _part_of_name(e.stem)))
    }
    parts = set(found.values())
    if not parts - {"train"} or (len(parts) == 1 and len(found) == len(entries)):
        return {}
    if "train" not in parts:  # test_7.png states a part, but test_tube.png does not
        return {e: part for e, part in found.items() if in_folder[e.folders] or _is_role_and_number(e.stem)}
    return found


def outside_parts(entries: Sequence[ListedFile], parts: dict[ListedFile, Part]) -> list[ListedFile]:
    """Return the files that lie beside a train/ folder which is complete without them."""
    tops = {entry.folders[0] for entry, part in parts.items() if part == "train" and entry.folders}
    own = [top for top in tops if part_of_names([top])]
    if len(own) != 1 or not words_in(own) <= _PART_WORDS | _FILLERS:
        return []
    inside = [entry for entry in parts if entry.folders[:1] == (own[0],)]
    if len({(entry.folders[1:], entry.suffix, len(name_words(entry.stem))) for entry in inside}) == 1:
        return []  # files of one kind are images whose masks lie elsewhere
    at_top = {part_of_names(entry.folders[:1]) for entry in parts} | {None}
    return [
        entry
        for entry in entries
        if parts.get(entry) in at_top and not (part_of_names(entry.folders[:1]) or says_unlabelled(entry))
    ]


def listed_parts(
    text_files: Sequence[Path], cases: Sequence[ListedFile]
) -> tuple[list[Part | None], list[Path]]:
    """Read lists such as train.txt, and tables with a column "split", which name cases or their folders.

    Return the part of each case, and the lists that were used. Nothing is used unless some list holds cases
    out and no case is in two parts, because several sets of lists are folds and not one split.
    """
    lists = {path: columns for path in text_files if (columns := _columns_of_names(path))}
    by_name = defaultdict(set)
    for at, case in enumerate(cases if lists else ()):
        for name in (*case.folders, case.stem):
            by_name[name].add(at)
    found: dict[int, Part] = {}
    used = []
    for path, columns in lists.items():
        column = max(columns, key=lambda rows: len(by_name.keys() & {name for name, _ in rows}))
        listed = [(at, part) for name, part in column for at in by_name.get(name, ())]
        if any(found.setdefault(at, part) != part for at, part in listed):
            return [None] * len(cases), []
        used += [path] if listed else []
    if not set(found.values()) - {"train"}:
        return [None] * len(cases), []
    return [found.get(at, "train") for at in range(len(cases))], used


def _is_role_and_number(name: str) -> bool:
    return has_digit(name) and all(len(w) == 1 or w.isdecimal() or w in ROLE_WORDS for w in name_words(name))


def _columns_of_names(path: Path) -> list[list[tuple[str, Part]]]:
    """Return each column of a list or a table that may name cases, with the part of each name."""
    part, is_table = _part_of_name(path.stem), path.suffix != ".txt"
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace") if part or is_table else ""
        lines = [line.strip() for line in text.replace("\\", "/").splitlines() if line.strip()]
        if not (is_table and lines):
            names = [stem(name) for line in lines for name in (line, line.split()[0])]
            return [[(name, part) for name in names]] if part else []
        header, *rows = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))
    except (OSError, csv.Error):  # it stays among the files that are left out
        return []
    splits = [at for at, title in enumerate(header) if words_in([title]) & _SPLIT_TITLES]
    if len(splits) != 1:
        return []
    parts = [(row, own) for row in rows if len(row) == len(header) and (own := part_of_value(row[splits[0]]))]
    return [[(stem(row[at].strip()), own) for row, own in parts] for at in range(len(header))]


def _is_one_part(root: Path) -> bool:
    """Inside test/, with train/ beside it, a name such as train_7.png no longer states a part."""
    for folder in (root.absolute(), root.absolute().parent):
        if words_in([folder.name]) <= _PART_WORDS and (part := part_of_names([folder.name])):
            others = {part_of_names([each.name]) for each in folder.parent.glob("*/")}
            return bool(others - {part, None})
    return False


@lru_cache(maxsize=2**12)
def _part_of_whole_name(name: str) -> Part | None:
    return _WHOLE_NAMES.get("".join(word for word in name_words(name) if word not in _FILLERS))


def _part_of_name(name: str) -> Part | None:
    if _PART_WORDS.isdisjoint(name_words(name)):
        return None
    found = words_in([name])
    if not (len(found) > 1 and found <= ROLE_WORDS):
        found -= _ABBREVIATIONS  # they count in imagesTs, but not in BraTS
    return _part_of_words(found)


def _part_of_words(found: frozenset[str]) -> Part | None:
    parts = [part for part, own in _WORDS.items() if found & own]
    if parts == ["validation", "test"]:
        return "test"
    return parts[0] if len(parts) == 1 else None
