"""Pairing a list of images with a list of masks by their names."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile, groupby
from pathlib import Path

from unetkit.dataset.discovery.files.listing import ListedFile, as_slices
from unetkit.dataset.discovery.pairing.name_keys import (
    Key,
    KeyReader,
    Member,
    names_conflict,
    share_folder_names,
)
from unetkit.findings import Finding, option
from unetkit.io import Series
from unetkit.util.name_tokens import (
    LABEL_WORDS,
    ROLE_WORDS,
    chunks,
    has_digit,
    name_words,
    unpadded,
    words_in,
)

_FEW_CHANNELS = 8
_MAX_CANDIDATES = 200


@dataclass(slots=True)
class Pair:
    """The image files and the mask files of one case."""

    images: list[Member] = field(default_factory=list)
    masks: list[Member] = field(default_factory=list)
    fault: Finding | None = None
    """Why the images are not the channels of one case."""


@dataclass
class Matching:
    """Each file is in a pair, in a faulty pair, or in one of the lists of files that found no partner."""

    pairs: list[Pair] = field(default_factory=list)
    lone_images: list[ListedFile] = field(default_factory=list)
    lone_masks: list[ListedFile] = field(default_factory=list)
    faulty: list[Pair] = field(default_factory=list)
    extra_masks: list[ListedFile] = field(default_factory=list)
    """Numbered masks that cases have in a folder of their own, beside the mask that every case has."""

    @property
    def faults(self) -> list[Finding]:
        return [pair.fault for pair in self.faulty if pair.fault]

    @property
    def problems(self) -> tuple[int, int]:
        """An image may lack a mask, but a mask needs an image. So the first number matters more."""
        return len(self.lone_masks) + sum(len(pair.masks) for pair in self.faulty), len(self.lone_images)


def match(images: Sequence[ListedFile], masks: Sequence[ListedFile], by_folder: bool = True) -> Matching:
    """Pair images with masks. The strictest reading of the names is tried first, then looser ones.

    With `by_folder`, files whose names have nothing in common pair up if they share a folder of their own.
    """
    if not images or not masks:
        return Matching([], list(images), list(masks))
    if same := _by_equal_stems(images, masks):
        return same
    attempts = _attempts(images, masks)
    best = next(attempts)
    while not _is_settled(best) and (attempt := next(attempts, None)):
        if attempt.pairs and (attempt.problems < best.problems or not (best.pairs or best.faulty)):
            best = attempt
    if by_folder and not (best.pairs or best.faulty) and (attempt := _by_folder(images, masks)).pairs:
        best = attempt
    _pair_shortened_names(best)
    return best


def match_cases(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching:
    """Pair as `match` does, but make a case of each DICOM slice if the slices have a mask each."""
    found = match(images, masks)
    slices, flat_masks = (
        as_slices(images),
        [mask for mask in masks if len(mask.files) == 1 and mask.suffix != ".stl"],
    )
    if len(slices) > len(images) and len(flat_masks) > len(images):
        by_slice = match(slices, masks, by_folder=False)
        if 2 * len(by_slice.pairs) > len(masks) and len(by_slice.pairs) > len(found.pairs):
            return by_slice
    return found


def _is_settled(found: Matching) -> bool:
    """Masks that extend the names of a few images may really belong to the images that are left over."""
    has_extensions = any(member.is_extension for pair in found.pairs for member in pair.masks)
    return not found.problems[0] and not (found.lone_images and has_extensions)


def _attempts(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Iterator[Matching]:
    reader = KeyReader(images, masks)
    for once, ignores_zeros in ((False, False), (True, False), (True, True)):
        yield _by_key(*reader.members(once, ignores_zeros))
    if not share_folder_names(images, masks):
        yield _by_stem(images, masks)


def _by_equal_stems(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching | None:
    """If one folder's stems are all in another folder, they need no reading, so a-1 and a_1 stay apart."""
    if any(len({entry.folders for entry in side}) > 1 for side in (images, masks)):
        return None
    by_stem, stems = {entry.stem: entry for entry in masks}, {entry.stem for entry in images}
    if len(by_stem) < len(masks) or len(stems) < len(images) or not stems.issuperset(by_stem):
        return None
    lone = [entry for entry in images if entry.stem not in by_stem]
    shortened = {cut for e in lone for cut in (chunks(e.stem)[:-1], chunks(e.stem)[1:])}
    if lone and 2 * sum(chunks(stem) in shortened for stem in by_stem) > len(masks):
        return None  # most cases have a second file
    found = Matching(lone_images=lone)
    for image in (entry for entry in images if entry.stem in by_stem):
        key = name_words(image.stem)
        found.pairs.append(Pair([Member(image, key)], [Member(by_stem[image.stem], key)]))
    return found


def _by_stem(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching:
    """Pair lists that are sorted into unlike folders, such as batches on one side only."""
    original = {replace(entry, folders=()): entry for entry in (*images, *masks)}
    flat = list(original)
    sides = KeyReader(flat[: len(images)], flat[len(images) :]).members(once=False, ignores_zeros=True)
    restored = ([replace(member, entry=original[member.entry]) for member in side] for side in sides)
    return _by_key(*restored)


def _by_folder(images: Sequence[ListedFile], masks: Sequence[ListedFile]) -> Matching:
    """Pair names that have nothing in common, as in DICOM exports, by the innermost folder that has both."""
    above = [{f for entry in side for f in (entry.folder, *entry.folder.parents)} for side in (images, masks)]
    shared = above[0] & above[1]

    def home(entry: ListedFile) -> Path | None:
        return next((folder for folder in (entry.folder, *entry.folder.parents) if folder in shared), None)

    homes = {entry: home(entry) for entry in (*images, *masks)}
    if len(set(homes.values())) == 1 and not any(isinstance(entry.source, Series) for entry in homes):
        return Matching([], list(images), list(masks))  # only the data folder itself holds both
    return _by_key(
        [Member(entry, (str(homes[entry]),)) for entry in images],
        [Member(entry, (str(homes[entry]),), chunks(entry.stem)) for entry in masks],
    )


def _pair_shortened_names(found: Matching) -> None:
    """Pair a mask that is left over with the only image whose name is the same but for some extra words."""
    if not (found.lone_masks and found.pairs) or len(found.pairs[0].images) > 1:
        return

    def own_words(entry: ListedFile) -> Key:
        return tuple(unpadded(word) for word in name_words(entry.stem) if word not in ROLE_WORDS)

    by_last_number = defaultdict(list)
    for image in found.lone_images:
        by_last_number[tuple(filter(str.isdecimal, own_words(image)))[-1:]].append(image)
    links = []
    for mask in found.lone_masks:
        key = own_words(mask)
        number = tuple(filter(str.isdecimal, key))[-1:]
        if number and len(candidates := by_last_number[number]) <= _MAX_CANDIDATES:
            links += [(image, mask, key) for image in candidates if _is_shortened(image, key)]
    uses = Counter(entry for link in links for entry in link[:2])
    links = [link for link in links if uses[link[0]] == uses[link[1]] == 1]
    paired = {entry for link in links for entry in link[:2]}
    found.pairs += [Pair([Member(image, key)], [Member(mask, key)]) for image, mask, key in links]
    found.lone_images = [entry for entry in found.lone_images if entry not in paired]
    found.lone_masks = [entry for entry in found.lone_masks if entry not in paired]


def _is_shortened(image: ListedFile, short: Key) -> bool:
    """Both must begin alike, and an extra number must lie between extra words, as in "covid-19-scan"."""
    long = list(dropwhile(ROLE_WORDS.__contains__, map(unpadded, name_words(image.stem))))
    rest, is_extra = list(short), []
    for word in long:
        is_extra.append(not rest or word != rest[0])
        rest = rest if is_extra[-1] else rest[1:]
    runs = [
        [word for _, word in run]
        for extra, run in groupby(zip(is_extra, long, strict=True), lambda e: e[0])
        if extra
    ]
    return (
        bool(runs) and not rest and not is_extra[0] and all(r[0].isalpha() and r[-1].isalpha() for r in runs)
    )


def _by_key(images: list[Member], masks: list[Member]) -> Matching:
    image_keys, mask_keys = {member.key for member in images}, {member.key for member in masks}
    is_lone_case = mask_keys == {()} and all(set(member.tag) <= ROLE_WORDS for member in masks)
    is_lone_case &= len(images) <= _FEW_CHANNELS and not any(each.entry.stem.isdecimal() for each in images)
    pairs: dict[Key, Pair] = defaultdict(Pair)
    for member in images:
        member = _cut_to_key(member, mask_keys, 0 if is_lone_case else 1)
        pairs[member.key].images.append(member)
    for member in masks:
        if member.key not in pairs:
            member = _cut_to_key(member, image_keys, 1)
        pairs[member.key].masks.append(member)
    found = Matching()
    for key, pair in pairs.items():
        stems = ([member.entry.stem for member in side] for side in (pair.images, pair.masks))
        # a.png is not the image of b_mask.png, although both have an empty key.
        if pair.images and pair.masks and (key or is_lone_case) and not names_conflict(*stems):
            found.pairs.append(pair)
        else:
            found.lone_images += [member.entry for member in pair.images]
            found.lone_masks += [member.entry for member in pair.masks]
    _drop_odd_images(found)
    _drop_extra_masks(found)
    _drop_odd_masks(found)
    return found


def _cut_to_key(member: Member, keys: set[Key], shortest: int) -> Member:
    """Move the end of the key to the tag, if the start is a key of the other list."""
    if member.key in keys:
        return member
    for length in range(len(member.key) - 1, shortest - 1, -1):
        if member.key[:length] in keys:
            return Member(member.entry, member.key[:length], member.tag + member.key[length:], True)
    return member


def _drop_odd_images(found: Matching) -> None:
    """Several images are channels only if most cases have the same ones."""
    counts = Counter(tag for pair in found.pairs for tag in {member.tag for member in pair.images})
    usual = {tag for tag, count in counts.items() if 2 * count > len(found.pairs)}
    pairs, found.pairs = found.pairs, []
    for pair in pairs:
        kept = [each for each in pair.images if each.tag in usual]
        kept = kept or [each for each in pair.images if not each.is_extension]
        found.lone_images += [each.entry for each in pair.images if each not in kept]
        if kept:
            pair.images, pair.fault = kept, _channel_fault(kept, usual)
            (found.faulty if pair.fault else found.pairs).append(pair)
        else:
            found.lone_masks += [member.entry for member in pair.masks]


def _channel_fault(images: list[Member], usual: set[tuple[str, ...]]) -> Finding | None:
    if len(images) == 1 and len(usual) <= 1:
        return None
    tags, files = {member.tag for member in images}, [member.entry for member in images]
    if len(tags) < len(images) or not (len(images) == 1 or tags <= usual):
        return Finding(
            "ambiguous_images",
            f"{files[0]} and {files[1]} have the name of the same case, so its mask could belong to either.",
            f"Remove or rename one, or choose with {option('images')}.",
            files,
        )
    if len(usual) > 1 and tags != usual:
        missing = ", ".join(sorted("_".join(tag) for tag in usual - tags))
        finding = f"The case of {files[0]} lacks a channel that others have: {missing}."
        return Finding(
            "missing_channel", finding, f"Add the file, or choose with {option('channels')}.", files
        )
    return None


def _drop_extra_masks(found: Matching) -> None:
    """Beside a main mask, numbered masks are extras if they lie below it or differ from case to case."""
    several = [pair for pair in found.pairs if len(pair.masks) > 1]
    mains = [main for pair in several if (main := _main_mask(pair))]
    if not several or len(mains) < len(several):
        return
    extras = [
        (main.entry, each.entry)
        for p, main in zip(several, mains, strict=True)
        for each in p.masks
        if each is not main
    ]
    differ = len({frozenset(member.tag for member in pair.masks) for pair in found.pairs}) > 1
    if differ or all(main.folder in extra.folder.parents for main, extra in extras):
        found.extra_masks = [extra for _, extra in extras]
        for pair, main in zip(several, mains, strict=True):
            pair.masks = [main]


def _main_mask(pair: Pair) -> Member | None:
    """Return the only mask without a number of its own, if it has a folder of the case to itself."""
    plain = [member for member in pair.masks if not has_digit("".join(member.tag))]
    if len(plain) != 1:
        return None
    folders = plain[0].entry.folders
    is_case_folder = words_in(folders).issuperset(plain[0].key[-1:])
    is_alone = sum(member.entry.folders == folders for member in pair.masks) == 1
    is_class = not LABEL_WORDS.isdisjoint(words_in(folders[-1:])) and not set(plain[0].tag) <= ROLE_WORDS
    return plain[0] if is_case_folder and is_alone and not is_class else None


def _drop_odd_masks(found: Matching) -> None:
    """If most cases have one mask, 7_2.png is not a second mask of 7.png, although 7_mask_2.png is."""
    if 2 * sum(len(pair.masks) > 1 for pair in found.pairs) > len(found.pairs):
        return
    for pair in (pair for pair in found.pairs if len(pair.masks) > 1):
        plain = [member for member in pair.masks if not member.is_extension]
        if plain and not LABEL_WORDS.intersection(chunks(plain[0].entry.stem)[-1:]):
            found.lone_masks += [member.entry for member in pair.masks if member.is_extension]
            pair.masks = plain
