"""Reading a file's name as a key, which says which case it is, and a tag, which says which file of the case.

Beside each other, t1/case_7.nii and seg/case_7_liver.nii have the key (case, 7), and the tags (t1) and
(seg, liver). A chunk is a tag if it is common in one list of files and absent from the other.
"""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise

from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.util.name_tokens import (
    BATCH,
    OBSERVER_WORDS,
    ROLE_WORDS,
    TEST_WORDS,
    TRAINING_WORDS,
    VALIDATION_WORDS,
    chunks,
    name_form,
    name_words,
    unpadded,
    words,
    words_in,
)

Key = tuple[str, ...]
_NO_TAG: Key = ()
_SERIAL_NUMBER = re.compile(r"0\d\d+")
# Two names conflict if they choose different alternatives from one of these.
_ALTERNATIVES: list[list[Set[str]]] = [
    [TRAINING_WORDS - {"tr"}, VALIDATION_WORDS - {"va"}, TEST_WORDS - {"ts"}],
    [{"left", "lt", "l", "os"}, {"right", "rt", "r", "od"}],
    [{"ed", "diastole"}, {"es", "systole"}],
    [{"ctrl", "control", "untreated", "vehicle"}, {"treated", "treatment", "drug"}],
    [{"wt", "wildtype"}, {"ko", "knockout", "mutant"}],
    [{"cc"}, {"mlo"}],
    [{"ap", "pa", "frontal"}, {"lat", "lateral"}],
    [{"pre", "before", "baseline"}, {"post", "after", "followup"}],
    [{"axial"}, {"coronal"}, {"sagittal"}],
]


@dataclass(eq=False, slots=True)
class Member:
    """A file, with its name read as a key and a tag."""

    entry: ListedFile
    key: Key
    tag: tuple[str, ...] = ()
    is_extension: bool = False
    """Its name goes on after the key of its case, as that of a numbered channel or object does."""

    @property
    def pattern(self) -> str:
        """A glob for the files that play the same part in each case."""
        key, tag = set(self.key), {word for chunk in self.tag for word in words(chunk)}

        def star(part: re.Match[str]) -> str:
            own = words_in([part[0]])
            is_tag = own <= tag if len(own) > 1 else own <= set(self.tag)  # the 1 of rater1 is no tag alone
            return "*" if any({word, word.lstrip("0")} & key for word in own) and not is_tag else part[0]

        name, stem, ending = self.entry.place.rpartition(self.entry.stem)
        return re.sub(r"\*([_. -]*\*)+", "*", re.sub(r"[^\W_]+", star, name + stem)) + ending


class KeyReader:
    """Reads the names of images and masks in the light of each other."""

    def __init__(self, images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> None:
        ours, theirs = _Vocabulary(images), _Vocabulary(masks)
        # scan_1 and image_1 are two cases if both lists tell them apart.
        self._roles = {w for w in ROLE_WORDS if not (ours.has_sometimes(w) and theirs.has_sometimes(w))}
        self._roles |= ours.prefixes(theirs) | theirs.prefixes(ours)
        self._sides = (images, ours.tags(theirs, are_masks=False)), (masks, theirs.tags(ours, are_masks=True))

    def members(self, once: bool, ignores_zeros: bool) -> tuple[list[Member], list[Member]]:
        """Return the images and the masks with their keys.

        With `once`, a folder is dropped if its name comes again further in. With `ignores_zeros`, 007 is 7.
        """
        images, masks = (self._read(entries, tags, once, ignores_zeros) for entries, tags in self._sides)
        return images, masks

    def _read(
        self, entries: Sequence[ListedFile], tags: set[str], once: bool, ignores_zeros: bool
    ) -> list[Member]:
        @cache
        def split(name: str) -> tuple[Key, Key]:
            key: list[str] = []
            tag: list[str] = []
            for chunk in chunks(name):
                for word in (chunk,) if chunk in tags else words(chunk):
                    (tag if chunk in tags or word in self._roles else key).append(word)
            return tuple(map(unpadded, key) if ignores_zeros else key), tuple(tag)

        members = []
        for entry in entries:
            keys, tag = [], _NO_TAG
            for name in (*entry.folders, entry.stem):
                own_key, own_tag = split(name)
                keys.append(own_key)
                tag += own_tag
            if once:
                texts = [f" {' '.join(key)} " for key in keys]
                keys = [k for at, k in enumerate(keys) if not any(texts[at] in t for t in texts[at + 1 :])]
            members.append(Member(entry, sum(keys, ()), tag))
        return members


def names_conflict(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether two sets of stems contradict each other, as 7_left and 7_right or day1 and day2 do."""
    start = name_words(first[0])
    if start == name_words(second[0])[: len(start)]:
        return False
    ours, theirs = words_in(first), words_in(second)
    for alternatives in _ALTERNATIVES:
        chosen = [{at for at, own in enumerate(alternatives) if own & side} for side in (ours, theirs)]
        if all(chosen) and chosen[0].isdisjoint(chosen[1]):
            return True
    numbered, other = _numbered_words(first), _numbered_words(second)
    return any(numbers.isdisjoint(other.get(word, numbers)) for word, numbers in numbered.items())


def share_folder_names(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> bool:
    """Return whether both lists are sorted into folders of one kind, so that the folders tell cases apart."""

    def varying(entries: Sequence[ListedFile]) -> set[str]:
        each = [
            {chunk for name in folders if not BATCH.search(name) for chunk in chunks(name)}
            for folders in {entry.folders for entry in entries}
        ]
        return {name_form(chunk) for chunk in set.union(*each) - set.intersection(*each) - ROLE_WORDS}

    return not varying(images).isdisjoint(varying(masks))


def _numbered_words(stems: Sequence[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for own in map(name_words, stems):
        for word, number in pairwise(own):
            if (
                number.isdecimal()
                and word.isalpha()
                and word not in ROLE_WORDS
                and word not in OBSERVER_WORDS
            ):
                found.setdefault(word, set()).add(unpadded(number))
    return found


class _Vocabulary:
    """In how many names of one list each chunk and each word occurs."""

    def __init__(self, entries: Sequence[ListedFile]) -> None:
        self.size = len(entries)
        self.chunks = Counter(chain.from_iterable(set(entry.chunks) for entry in entries))
        self.words = Counter(chain.from_iterable(entry.words for entry in entries))
        self.numbered_roles = {_without_roles(c) for c in self.chunks if not ROLE_WORDS.isdisjoint(words(c))}

    def has_sometimes(self, word: str) -> bool:
        return 0 < self.words[word] < self.size

    def tags(self, other: "_Vocabulary", are_masks: bool) -> set[str]:
        """Return the chunks that the other list lacks and that name a kind of file, not a case."""
        found = {
            chunk
            for chunk, count in self.chunks.items()
            if chunk not in other.chunks
            and not chunk.isdecimal()
            and (self._is_common(count, other) or (chunk.isalpha() and (are_masks or other.size == 1)))
            and not (chunk.isalpha() and chunk in other.words)
            and (chunk.isalpha() or _without_roles(chunk) not in other.numbered_roles)  # img07 and mask07
        }
        # Beside seg004, the chunk t004 numbers a case, and so do t005 and the other chunks of its form.
        serial = {
            name_form(chunk)
            for chunk in (self.chunks if found else ())
            if any(word in other.words and _SERIAL_NUMBER.fullmatch(word) for word in words(chunk))
        }
        return {chunk for chunk in found if name_form(chunk) not in serial}

    def prefixes(self, other: "_Vocabulary") -> set[str]:
        """Return the letters that most names have before a number, and the other list lacks: x in x01."""
        firsts = {words(chunk)[0] for chunk in self.chunks if len(words(chunk)) == 2}
        return {
            w
            for w in firsts
            if w.isalpha() and w not in other.words and self._is_common(self.words[w], other)
        }

    def _is_common(self, count: int, other: "_Vocabulary") -> bool:
        return count > max(1, min(self.size, other.size) / 2)


def _without_roles(chunk: str) -> tuple[str, ...]:
    return tuple(word for word in words(chunk) if word not in ROLE_WORDS)
