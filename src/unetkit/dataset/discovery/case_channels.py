"""Turning a layout's pairs and unlabelled images into cases whose channel files have names and one order."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from unetkit.dataset.cases import Part
from unetkit.dataset.discovery.channel_files import Channels, group_by_names, stated_channels
from unetkit.dataset.discovery.channels import UNNAMED, choose_channels, is_known_channel, name_channels
from unetkit.dataset.discovery.files.content import computed_from_labels
from unetkit.dataset.discovery.files.listing import ListedFile, in_order
from unetkit.dataset.discovery.layout import Layout, ListedCase
from unetkit.dataset.discovery.pairing.name_keys import Member
from unetkit.dataset.discovery.pairing.name_matching import Matching, Pair
from unetkit.dataset.discovery.pairing.roles import COMPUTED
from unetkit.findings import Finding, option
from unetkit.io.options import ReadOptions
from unetkit.util.name_tokens import has_digit, name_words

_STAINS = frozenset({"nuc", "nuclei", "nucleus", "dna", "cyto", "membrane", "actin", "tubulin", "phase"})


class CaseChannels:
    """The channels that the labelled cases of a layout have, and the cases that follow from them.

    `tags` are the channels as the file names spell them, and `names` are what the user and the model call
    them. Both are empty if each case is one file. `chosen` is the `channels` option.
    """

    def __init__(self, layout: Layout, reading: ReadOptions, chosen: Sequence[str] = ()) -> None:
        self._layout = layout
        self._labelled = [
            (part, pair, files) for part, found in layout.parts.items() for pair, files in _named_files(found)
        ]
        self.tags: tuple[str, ...] = ()
        self.names: tuple[str, ...] = ()
        self.evidence = ""
        self.faults: list[Finding] = []
        self._dropped: dict[str, tuple[str, str]] = {}
        self._example = next(((pair, files) for _, pair, files in self._labelled if not pair.fault), None)
        if self._example and len(self._example[0].images) > 1:
            self._decide(*self._example, reading, chosen)

    @property
    def patterns(self) -> list[str]:
        """A glob for each file of a case's image."""
        if not self._example:
            return []
        pair, files = self._example
        patterns = {member.entry: member.pattern for member in pair.images}
        return [patterns[files[tag]] for tag in self.tags] or list(patterns.values())

    def labelled_cases(self) -> list[ListedCase]:
        """Return a case for each pair. One whose channels are ambiguous or incomplete has a fault."""
        cases = []
        for part, pair, files in self._labelled:
            if len(files) < len(pair.images) or not self.tags:
                case = ListedCase([member.entry for member in pair.images], part, fault=pair.fault)
            else:
                case = self._case(files, part)
            case.masks = pair.masks
            cases.append(case)
        return cases

    def unlabelled_cases(self) -> list[ListedCase]:
        """Return the cases that the images without a mask form. One that lacks a channel has a fault."""
        cases = []
        for part, found in self._layout.parts.items():
            entries = in_order(found.lone_images)
            grouped, rest = (
                group_by_names(entries, [*self.tags, *self._dropped]) if self.tags else ([], entries)
            )
            cases += [self._case(files, part) for files in grouped]
            missing = self.tags if len(self.tags) > 1 else ()  # one file can be any single channel
            cases += [ListedCase([entry], part, fault=self._lacks(entry, missing)) for entry in rest]
        return [case for case in cases if case.images]

    def _decide(self, pair: Pair, files: Channels, reading: ReadOptions, chosen: Sequence[str]) -> None:
        if len(files) < len(pair.images):  # such as raw/ and images/
            self.faults.append(_ambiguity(pair, ""))
            return
        tags = names = tuple(files)
        self.evidence = "the names of the files"
        if stated := stated_channels(tags, pair.masks[0].entry):
            names, self.evidence = stated, "dataset.json"
        if chosen:
            order, names = choose_channels(names, len(tags), chosen, pair.images[0].entry.folder)
            self.evidence, reason = (
                option("channels"),
                ("not_chosen", f"{option('channels')} names other channels."),
            )
        else:
            samples = [(list(f.values()), p.masks[0].entry) for _, p, f in self._labelled if tuple(f) == tags]
            computed = computed_from_labels(samples, reading)
            order, reason = tuple(at for at in range(len(tags)) if at not in computed), COMPUTED
            names = tuple(names[at] for at in order)
        self.tags = tuple(tags[at] for at in order)
        self._dropped = {tag: reason for tag in tags if tag not in self.tags}
        self.names = () if names == (UNNAMED,) or (all(map(str.isdecimal, names)) and not chosen) else names
        if not chosen and len(names) > 1 and _may_be_other_cases(names, [files[tag] for tag in self.tags]):
            remedy = f" If they are channels of one image, add {option('channels', ','.join(names))}."
            self.faults.append(_ambiguity(pair, remedy))

    def _case(self, files: Channels, part: Part | None) -> ListedCase:
        for tag in files.keys() - self.tags:
            reason = self._dropped.get(tag, ("other_channel", "The training cases do not have this channel."))
            self._layout.listing.unused.add(*reason, [files[tag]])
        images = [files[tag] for tag in self.tags if tag in files]
        fault = self._lacks(next(iter(files.values())), [tag for tag in self.tags if tag not in files])
        return ListedCase(images, part, () if fault else self.names, fault=fault)

    def _lacks(self, entry: ListedFile, missing: Sequence[str]) -> Finding | None:
        finding = f"The case of {entry} lacks a channel that others have: {', '.join(missing)}."
        remedy = f"Add the file, or choose other channels with {option('channels')}."
        return Finding("missing_channel", finding, remedy, [entry]) if missing else None


def _may_be_other_cases(names: Sequence[str], files: Sequence[ListedFile]) -> bool:
    """7_x.tif may be another image than 7.tif. Words before the number, as in alice_7, often name a case."""
    unknown = [name for name in names if not (is_known_channel(name) or name == UNNAMED)]
    if UNNAMED in names:
        return bool(unknown)
    is_in_front = all(
        name.isalpha() and name in takewhile(str.isalpha, name_words(file.stem)) and has_digit(file.stem)
        for name, file in zip(names, files, strict=True)
    )
    return is_in_front and len(unknown) == len(names) and _STAINS.isdisjoint(names)


def _named_files(found: Matching) -> list[tuple[Pair, Channels]]:
    """Name the image files of each pair. Files that would get the same name leave only one entry."""
    usual = found.pairs[0].images if found.pairs else []
    names = {}
    if len(usual) > 1:
        tags = list(map(_tag_chunks, usual))
        in_stems = [
            [c for c in tag if c in m.entry.stem.casefold()] for m, tag in zip(usual, tags, strict=True)
        ]
        own = name_channels(in_stems)
        if UNNAMED in own or len(set(own)) < len(own):  # the folders are needed to tell the files apart
            own = name_channels(tags)
        names = dict(zip((member.tag for member in usual), own, strict=True))
    pairs = sorted((*found.pairs, *found.faulty), key=lambda pair: pair.images[0].entry.sort_key)
    return [(pair, {names.get(each.tag, UNNAMED): each.entry for each in pair.images}) for pair in pairs]


def _tag_chunks(member: Member) -> list[str]:
    """The tag may hold t1 as the two words t and 1."""
    found = list(member.tag[:1])
    for before, word in pairwise(member.tag):
        if (
            before.isalpha()
            and word.isdecimal()
            and any(before + word in chunk for chunk in member.entry.chunks)
        ):
            found[-1] += word
        else:
            found.append(word)
    return found


def _ambiguity(pair: Pair, more: str) -> Finding:
    first, second = pair.images[:2]
    return Finding(
        "ambiguous_images",
        f"Both {first.entry} and {second.entry} could be the image of one case.",
        f"Choose with {option('images', first.pattern)} or {option('images', second.pattern)}.{more}",
        [member.entry for member in pair.images],
    )
