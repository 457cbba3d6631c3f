"""The names of channels: reading them from file names, and matching them with those of a model."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from unetkit import notes
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.util.name_tokens import ROLE_WORDS, chunks, words

# Each group of spellings means one channel. The first spelling stands for the group.
_SPELLINGS = (
    "t1 t1w t1n t1wi, t2 t2w t2wi, t1ce t1c t1gd t1wce, flair t2f t2flair, pd pdw, adc, dwi, swi, t2star, "
    "ct, cta, pet, suv, mr mri, dapi, hoechst, gfp, yfp, cfp, rfp, mcherry, fitc, tritc, cy3, cy5, "
    "brightfield bf, dic, red, green, blue, rgb, nir, depth"
)
_KNOWN = {name: group.split()[0] for group in _SPELLINGS.split(",") for name in group.split()}
_NUMBERED = re.compile(r"(|c|ch|chan|channel|w|band|image|img)(\d+)")
_MAX_NAME_WORDS = 6
UNNAMED = "image"
"""The name of a file that has no channel name, in a case whose other files have one."""


@lru_cache(maxsize=2**12)
def plain_name(name: str) -> str:
    """Return the spelling by which channel names are compared: "T2w" and "t2" both give "t2"."""
    joined = "".join(chunks(name))
    return _KNOWN.get(joined, joined)


def is_known_channel(name: str) -> bool:
    """Return whether the name is that of a common sequence, modality or stain."""
    return plain_name(name) in _KNOWN


def is_channel_number(name: str) -> bool:
    """Return whether the name only counts channels, as "0001", "ch2" and "w1" do."""
    return bool(_NUMBERED.fullmatch(plain_name(name)))


def name_channels(files: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Name each file of one case by the chunks of its name that the case's other files do not all have."""
    own = [[chunk for chunk in dict.fromkeys(file) if chunk not in ROLE_WORDS] for file in files]
    shared = set.intersection(*map(set, own))
    if shortest := next((file for file in own if file and set(file) == shared), None):
        shared -= {shortest[-1]} if is_known_channel(shortest[-1]) else set()  # t1 beside t1_ce
    return tuple("_".join(chunk for chunk in file if chunk not in shared) or UNNAMED for file in own)


def split_off_channel(name: str, wanted: Collection[str]) -> tuple[str, tuple[str, ...]] | None:
    """Find one of the `wanted` plain names in a file's name, and return it with the other words.

    The longest reading counts, so "p7_t1_ce" holds "t1ce" and not "t1". A name that holds several of the
    wanted channels holds none. For example, ("p7_T2w", {"t2"}) gives ("t2", ("p", "7")).
    """
    flat: list[str] = []
    ends = []
    for chunk in chunks(name):
        flat += words(chunk)
        ends.append(len(flat))
    found: dict[str, tuple[str, ...]] = {}
    taken_from = len(flat)
    for end in reversed(ends):
        for start in range(max(0, end - _MAX_NAME_WORDS), end if end <= taken_from else 0):
            text = "".join(flat[start:end])
            channel = _KNOWN.get(text, text)
            starts_chunk = start == 0 or start in ends
            if channel in wanted and (starts_chunk or flat[start].isalpha()):
                rest = (*flat[:start], *flat[end:])
                if is_channel_number(channel):  # a number further left is that of the case
                    return channel, rest
                found.setdefault(channel, rest)
            elif not (channel in _KNOWN and starts_chunk):
                continue
            taken_from = start
            break
    return next(iter(found.items())) if len(found) == 1 else None


def channel_order(
    found: Sequence[str] | None,
    count: int,
    model_names: Sequence[str] = (),
    chosen: Sequence[str] = (),
    subject: object = "The input",
) -> tuple[int, ...]:
    """Return the indices of an input's channels, in the order in which the model takes them.

    `found` names the `count` channels of the input, if it names them. `model_names` are those of the model,
    if it has any. `chosen` is the user's `channels` option: it picks channels by name, or it names channels
    that have only numbers. Names that conflict raise `UnetkitError`. If only one side has names, the order
    stays and a note says so.

    For example, `channel_order(["ADC", "T2w"], 2, ["t2", "adc"])` gives (1, 0).
    """
    order, names = choose_channels(found, count, chosen, subject)
    if model_names and (matched := _positions(model_names, names)) is not None:
        return tuple(order[at] for at in matched)
    if chosen or len(order) == 1:
        return order
    if _conflict(model_names, names):
        raise UnetkitError(
            Finding(
                "channel_conflict",
                f"{subject} has the channels {', '.join(names)}, but the model takes "
                f"{', '.join(model_names)}.",
                f"Give the input's own names, in the model's order, with {option('channels')}.",
                [subject],
            )
        )
    if _are_words(names) or (_are_words(model_names) and names and not names[0].isdecimal()):
        why = f"The model takes {', '.join(model_names)}" if model_names else "The model names no channels"
        notes.tell(
            Finding(
                "channel_order_assumed",
                f"{why}, so the channels are given to it in the order {', '.join(names)}.",
                f"If it was trained in another order, give that order with {option('channels')}.",
            )
        )
    return order


def choose_channels(
    found: Sequence[str] | None, count: int, chosen: Sequence[str], subject: object
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Apply the `channels` option, and return the indices and the names of the channels to use.

    For example, `choose_channels(["flair", "t1", "t2"], 3, ["T2", "T1"], "data")` gives (2, 1) and
    ("t2", "t1"). Without names in `found`, the option names all `count` channels.
    """
    names = tuple(found) if found and len(found) == count else ()
    if not chosen:
        return tuple(range(count)), names
    if (picked := _positions(chosen, names)) is not None:
        return picked, tuple(names[at] for at in picked)
    if len(set(map(plain_name, chosen))) == len(chosen) == count and not _conflict(chosen, names):
        return tuple(range(count)), tuple(chosen)
    has = f"the channels {', '.join(names)}" if names else f"{count} unnamed channel{'s' * (count != 1)}"
    advice = "Choose among these names" if names else "Give one name for each channel"
    raise UnetkitError(
        Finding(
            "unknown_channel",
            f"{subject} has {has}, but {option('channels')} asks for {', '.join(chosen)}.",
            f"{advice}, and give no name twice.",
            [subject],
        )
    )


def _positions(wanted: Sequence[str], names: Sequence[str]) -> tuple[int, ...] | None:
    """Return where each wanted channel is, or None unless each is there exactly once."""
    keys = list(map(plain_name, wanted))
    held = list(map(plain_name, names))
    if not set(keys) <= set(held):  # "s7_flair" holds "flair"
        held = [(split_off_channel(name, keys) or (plain_name(name),))[0] for name in names]
    if keys == held:
        return tuple(range(len(keys)))
    if len(set(keys)) < len(keys) or any(held.count(key) != 1 for key in keys):
        return None
    return tuple(map(held.index, keys))


def _are_words(names: Sequence[str]) -> bool:
    return not all(map(is_channel_number, names))


def _conflict(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Unequal names conflict unless one side only counts. So do w1, w2 and w2, w3, which count alike."""
    if _are_words(ours) and _are_words(theirs):
        return True
    return bool(set(map(plain_name, ours)) & set(map(plain_name, theirs)))
