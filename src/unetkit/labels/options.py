"""What a user can say about masks, and how labels and class names are spelled."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, Self

from pydantic import field_validator

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.kinds import LABEL_KINDS, LabelKindName
from unetkit.settings import Settings

Label = int | str
"""What marks a class in a mask: a value such as 2, a colour such as "#ff0000", or a segment's name."""
Merges = Mapping[str, Sequence[Label]] | Sequence[str] | str
"""`{"liver": [1, 2]}`, or texts such as "liver=1,2"."""

NO_BACKGROUND = "none"
UNNAMED = "foreground"
"""The name of the only class of masks that name none."""

_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")
_PLACEHOLDER = re.compile(rf"{UNNAMED}|#[0-9a-f]{{6}}|(segment|label|class|channel)? ?\d+")


def as_label(value: object) -> Label:
    """Return a label in its one spelling. For example, "2" and 2.0 give 2, and "#FF0000" gives "#ff0000"."""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        value = str(int(float(value)))
    if not isinstance(value, str) or not (text := value.strip()):
        raise ValueError(f"{value!r} is not a whole number, a colour such as '#ff0000', or a name")
    if re.fullmatch(r"-?\d{1,10}(\.0*)?", text) and abs(float(text)) < 2**32:
        return int(float(text))
    return text.lower() if _COLOUR.fullmatch(text) else text


def colour_of(label: Label) -> int | None:
    """Return a colour label as the number 0xRRGGBB, and None for any other label."""
    return int(label[1:], 16) if isinstance(label, str) and _COLOUR.fullmatch(label) else None


def is_value(label: Label) -> bool:
    """Return whether a label is a number or a colour, and not a name."""
    return isinstance(label, int) or colour_of(label) is not None


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Return the form in which names are compared. "Left_Kidney" and "left kidney" give the same key."""
    return " ".join(re.split(r"[\s_]+|(?<=\w)-(?=\w)", unicodedata.normalize("NFC", name).casefold())).strip()


def is_placeholder(name: str) -> bool:
    """Return whether a class's name says nothing about it, as "2", "foreground" and "Segment_1" do."""
    return bool(_PLACEHOLDER.fullmatch(name_key(name)))


class LabelOptions(Settings):
    """The options that say what masks mean. Each also takes the text that is typed on the command line.

    Example: `LabelOptions.parse(ignore="#ffffff", classes="artery,vein", merge=["vessel=1,2"])`.
    """

    label_kind: LabelKindName | None = None
    ignore: tuple[Label, ...] = ()
    """The labels that mean "not annotated"."""
    sparse: bool = False
    """Slices without any label are not annotated, rather than empty."""
    background: Label | None = None
    """The label of the background, or "none" if every label is a class."""
    classes: tuple[Label, ...] = ()
    """The classes to keep, by name or by value. The others count as background."""
    merge: dict[str, tuple[Label, ...]] = {}  # noqa: RUF012 (pydantic copies it)
    """New classes, each with the names or values of its members."""

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """Return the options for values as users give them. A bad value raises `UnetkitError`."""
        return cls(**{name: value for name, value in given.items() if value is not None})

    @field_validator("label_kind", mode="before")
    @classmethod
    def _parse_kind(cls, name: Any) -> Any:
        if name is not None and name not in LABEL_KINDS:
            raise _bad_option("label_kind", name, f"Choose one of {', '.join(LABEL_KINDS)}.")
        return name and str(name)

    @field_validator("ignore", "classes", mode="before")
    @classmethod
    def _parse_list(cls, value: Any, info: Any) -> tuple[Label, ...]:
        return () if value is None else _labels(info.field_name, value)

    @field_validator("background", mode="before")
    @classmethod
    def _parse_background(cls, value: Any) -> Label | None:
        if value is None:
            return None
        labels = _labels("background", value)
        if len(labels) != 1 or (isinstance(labels[0], int) and not 0 <= labels[0] < 2**32):
            raise _bad_option("background", value, "Give one value such as 255 or '#ffffff', or give none.")
        return NO_BACKGROUND if str(labels[0]).casefold() == NO_BACKGROUND else labels[0]

    @field_validator("merge", mode="before")
    @classmethod
    def _parse_merges(cls, merges: Any) -> dict[str, tuple[Label, ...]]:
        if isinstance(merges, Mapping):
            pairs = [(str(name), members) for name, members in merges.items()]
        else:
            texts = [merges] if isinstance(merges, str) else merges or ()
            pairs = [text.partition("=")[::2] for text in texts]
        parsed: dict[str, tuple[Label, ...]] = {}
        for name, members in pairs:
            if not name.strip() or members in ("", (), []):
                raise _bad_option("merge", name, "Give a name and its labels, as in liver=1,2.")
            if name_key(name) in map(name_key, parsed):
                raise _bad_option("merge", name, "It is given twice. List all of its labels at once.")
            parsed[name.strip()] = _labels("merge", members)
        return parsed


NO_OPTIONS = LabelOptions.model_construct()


def _labels(name: str, value: object) -> tuple[Label, ...]:
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    try:
        return tuple(dict.fromkeys(map(as_label, items)))
    except ValueError as error:
        raise _bad_option(name, value, f"{error}.") from None


def _bad_option(name: str, value: object, remedy: str) -> UnetkitError:
    return UnetkitError(Finding("bad_option", f"{option(name, value)} cannot be used.", remedy))
