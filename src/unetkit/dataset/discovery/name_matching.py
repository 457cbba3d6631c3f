"""Matching two lists of files by name.

A name is reduced to a key that says which case it is, and a tag that says which of the case's files it is:
t1/case_7.nii and seg/case_7_liver.nii have the key (case, 7) and the tags (t1) and (seg, liver).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from unetkit.dataset.discovery.listing import ListedFile
from unetkit.io import Series
from unetkit.util.name_tokens import LABEL_WORDS, ROLE_WORDS, chunks, words, words_in

Key = tuple[str, ...]
_FEW_CHANNELS = 8


@dataclass(frozen=True, eq=False)
class Member:
    entry: ListedFile
    key: Key
    tag: tuple[str, ...] = ()
    is_extension: bool = False
    """Its name goes on beyond the key of its case, as a channel's or an object's does."""

    @property
    def pattern(self) -> str:
        """A glob for the files that play this one's part in each case."""
        key, tag = set(self.key), {word for chunk in self.tag for word in words(chunk)}

        def star(part: re.Match[str]) -> str:
            own = words_in([part[0]])
            is_tag = own <= tag if len(own) > 1 else own <= set(self.tag)  # the 1 of rater1 is no tag alone
            return "*" if any({word, word.lstrip("0")} & key for word in own) and not is_tag else part[0]

        name, stem, ending = self.entry.place.rpartition(self.entry.stem)
        return re.sub(r"\*([_. -]*\*)+", "*", re.sub(r"[^\W_]+", star, name + stem)) + ending


@dataclass
class Bundle:
    """The files of one case."""

    images: list[Member] = field(default_factory=list)
    masks: list[Member] = field(default_factory=list)


@dataclass
class Matching:
    bundles: list[Bundle] = field(default_factory=list)
    lone_images: list[ListedFile] = field(default_factory=list)
    lone_masks: list[ListedFile] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def problems(self) -> int:
        return len(self.lone_images) + len(self.lone_masks) + len(self.faults)


def match(images: Sequence[ListedFile], masks: Sequence[ListedFile], by_folder: bool = True) -> Matching:
    """Try the strictest reading of the names first, and loosen it only while files are left over."""
    if not images or not masks:
        return Matching([], list(images), list(masks))
    if same := _by_equal_stems(images, masks):
        return same
    best = _best(_by_name(images, masks, *how) for how in [(False, False), (True, False), (True, True)])
    if best.bundles or best.faults:
        return best
    attempts = [_by_stem(images, masks), *([_by_folder(images, masks)] if by_folder else [])]
    return _best(iter([best, *attempts]))


def _by_equal_stems(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching | None:
    """Two folders with the very same names need no reading of them, so a-1 and a_1 stay apart."""
    by_stem = {entry.stem: entry for entry in masks}
    if len(images) != len(masks) or len(by_stem) < len(masks) or by_stem.keys() != {e.stem for e in images}:
        return None
    if any(len({entry.folders for entry in side}) > 1 for side in (images, masks)):
        return None
    pairs = ((entry, by_stem[entry.stem], tuple(words_in([entry.stem]))) for entry in images)
    return Matching([Bundle([Member(image, key)], [Member(mask, key)]) for image, mask, key in pairs])


def _best(attempts: Iterator[Matching]) -> Matching:
    best = next(attempts)
    while best.problems and (attempt := next(attempts, None)):
        if attempt.bundles and attempt.problems < best.problems:
            best = attempt
    return best


class _Side:
    """The vocabulary of one list: in how many names each chunk and each word occurs."""

    def __init__(self, entries: Sequence[ListedFile]) -> None:
        self.size = len(entries)
        self.chunks = Counter(
            chunk for e in entries for chunk in {c for name in (*e.folders, e.stem) for c in chunks(name)}
        )
        self.words = Counter(word for entry in entries for word in entry.words)
        self.numbered_roles = {_without_roles(c) for c in self.chunks if _without_roles(c) != words(c)}

    def has_only_sometimes(self, word: str) -> bool:
        return 0 < self.words[word] < self.size

    def tags(self, other: "_Side", are_masks: bool) -> set[str]:
        """Chunks that the other list lacks and that name a kind of file, not a case."""
        return {
            chunk
            for chunk, count in self.chunks.items()
            if chunk not in other.chunks
            and not chunk.isdecimal()
            and (self._is_most(count, other) or (chunk.isalpha() and (are_masks or other.size == 1)))
            and not (chunk.isalpha() and chunk in other.words)
            and (chunk.isalpha() or _without_roles(chunk) not in other.numbered_roles)  # img07 and mask07
        }

    def prefixes(self, other: "_Side") -> set[str]:
        """Letters before the number in most names, that the other list lacks: the x of x01 beside y01."""
        firsts = {words(chunk)[0] for chunk in self.chunks if len(words(chunk)) == 2}
        return {
            w for w in firsts if w.isalpha() and w not in other.words and self._is_most(self.words[w], other)
        }

    def _is_most(self, count: int, other: "_Side") -> bool:
        return count > max(1, min(self.size, other.size) / 2)


def _without_roles(chunk: str) -> tuple[str, ...]:
    return tuple(word for word in words(chunk) if word not in ROLE_WORDS)


def _by_name(
    images: Sequence[ListedFile], masks: Sequence[ListedFile], once: bool, unpadded: bool
) -> Matching:
    ours, theirs = _Side(images), _Side(masks)
    # scan_1 and image_1 are two cases if both lists tell them apart.
    roles = {w for w in ROLE_WORDS if not (ours.has_only_sometimes(w) and theirs.has_only_sometimes(w))}
    roles |= ours.prefixes(theirs) | theirs.prefixes(ours)
    image_tags, mask_tags = ours.tags(theirs, are_masks=False), theirs.tags(ours, are_masks=True)
    return _bundle(
        [_member(entry, image_tags, roles, once, unpadded) for entry in images],
        [_member(entry, mask_tags, roles, once, unpadded) for entry in masks],
    )


def _member(entry: ListedFile, tags: set[str], roles: set[str], once: bool, unpadded: bool) -> Member:
    """With `once`, a folder whose name comes again further in is left out; with `unpadded`, 007 is 7."""
    parts: list[list[str]] = []
    tag: list[str] = []
    for name in (*entry.folders, entry.stem):
        parts.append([])
        for chunk in chunks(name):
            if chunk in tags:
                tag.append(chunk)
                continue
            for word in words(chunk):
                (tag if word in roles else parts[-1]).append(word)
    if unpadded:
        parts = [[word.lstrip("0") or "0" if word.isdecimal() else word for word in part] for part in parts]
    if once:
        texts = [f" {' '.join(part)} " for part in parts]
        parts = [part for at, part in enumerate(parts) if not any(texts[at] in t for t in texts[at + 1 :])]
    return Member(entry, tuple(word for part in parts for word in part), tuple(tag))


def _by_stem(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching:
    """For lists that are sorted into unlike folders."""
    flat = {replace(entry, folders=()): entry for entry in (*images, *masks)}
    entries = list(flat)
    found = _by_name(entries[: len(images)], entries[len(images) :], once=False, unpadded=True)

    def restored(members: list[Member]) -> list[Member]:
        return [replace(member, entry=flat[member.entry]) for member in members]

    return Matching(
        [Bundle(restored(bundle.images), restored(bundle.masks)) for bundle in found.bundles],
        [flat[entry] for entry in found.lone_images],
        [flat[entry] for entry in found.lone_masks],
        found.faults,
    )


def _by_folder(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching:
    """For names that have nothing in common, as in DICOM exports: the innermost folder that holds both."""
    above = [{f for entry in side for f in (entry.folder, *entry.folder.parents)} for side in (images, masks)]
    shared = above[0] & above[1]

    def home(entry: ListedFile) -> Path | None:
        return next((folder for folder in (entry.folder, *entry.folder.parents) if folder in shared), None)

    homes = {entry: home(entry) for entry in (*images, *masks)}
    if len(set(homes.values())) == 1 and not any(isinstance(entry.source, Series) for entry in homes):
        return Matching([], list(images), list(masks))  # only the data folder itself holds both
    return _bundle(
        [Member(entry, (str(homes[entry]),)) for entry in images],
        [Member(entry, (str(homes[entry]),), chunks(entry.stem)) for entry in masks],
    )


def _bundle(images: list[Member], masks: list[Member]) -> Matching:
    image_keys, mask_keys = {member.key for member in images}, {member.key for member in masks}
    is_lone_case = mask_keys == {()} and all(set(member.tag) <= ROLE_WORDS for member in masks)
    is_lone_case &= (
        not any(member.entry.stem.isdecimal() for member in images) and len(images) <= _FEW_CHANNELS
    )
    bundles: dict[Key, Bundle] = defaultdict(Bundle)
    for member in images:
        member = _shortened(member, mask_keys, 0 if is_lone_case else 1)
        bundles[member.key].images.append(member)
    for member in masks:
        if member.key not in bundles:
            member = _shortened(member, image_keys, 1)
        bundles[member.key].masks.append(member)
    nameless = Bundle() if is_lone_case else bundles.pop((), Bundle())  # a.png is no image of b_mask.png
    found = Matching([*bundles.values(), Bundle(images=nameless.images), Bundle(masks=nameless.masks)])
    _drop_incomplete(found)
    _drop_odd_images(found)
    _drop_odd_masks(found)
    _drop_incomplete(found)
    return found


def _shortened(member: Member, keys: set[Key], shortest: int) -> Member:
    if member.key in keys:
        return member
    for length in range(len(member.key) - 1, shortest - 1, -1):
        if member.key[:length] in keys:
            return Member(member.entry, member.key[:length], member.tag + member.key[length:], True)
    return member


def _drop_incomplete(found: Matching) -> None:
    for bundle in found.bundles:
        if not (bundle.images and bundle.masks):
            found.lone_images += [member.entry for member in bundle.images]
            found.lone_masks += [member.entry for member in bundle.masks]
    found.bundles = [bundle for bundle in found.bundles if bundle.images and bundle.masks]


def _drop_odd_images(found: Matching) -> None:
    """Several images are channels only if most cases have the same ones."""
    counts = Counter(tag for bundle in found.bundles for tag in {member.tag for member in bundle.images})
    usual = {tag for tag, count in counts.items() if 2 * count > len(found.bundles)}
    for bundle in found.bundles:
        plain = [member for member in bundle.images if not member.is_extension]
        kept = [member for member in bundle.images if member.tag in usual] or plain
        if len(kept) < len(bundle.images):
            odd = set(bundle.images).difference(kept)
            found.lone_images += [member.entry for member in bundle.images if member in odd]
        bundle.images = kept
        if kept and (fault := _channel_fault(kept, usual)):
            found.faults.append(fault)
            bundle.images, bundle.masks = [], []


def _channel_fault(images: list[Member], usual: set[tuple[str, ...]]) -> str | None:
    tags = {member.tag for member in images}
    if len(tags) < len(images) or not (len(images) == 1 or tags <= usual):
        return (
            f"{images[0].entry} and {images[1].entry} go by one case's name, so its mask could belong to "
            "either. Remove or rename one, or choose with --images."
        )
    if len(usual) > 1 and tags != usual:
        missing = ", ".join(sorted("_".join(tag) for tag in usual - tags))
        return f"The case of {images[0].entry} lacks a channel that others have: {missing}. Add the file."
    return None


def _drop_odd_masks(found: Matching) -> None:
    """Where one mask a case is the rule, 7_2.png is no second mask of 7.png, though 7_mask_2.png is."""
    if 2 * sum(len(bundle.masks) > 1 for bundle in found.bundles) > len(found.bundles):
        return
    for bundle in found.bundles:
        plain = [member for member in bundle.masks if not member.is_extension]
        if plain and not LABEL_WORDS.intersection(chunks(plain[0].entry.stem)[-1:]):
            found.lone_masks += [member.entry for member in bundle.masks if member.is_extension]
            bundle.masks = plain
