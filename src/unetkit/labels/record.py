"""The record of what a data set's masks mean. It is short, so that people can read it and edit it."""

from itertools import count
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PlainSerializer, field_validator, model_validator

from unetkit.labels.annotation import MAX_CLASSES
from unetkit.labels.kinds import LABEL_KINDS, LabelKind, LabelKindName
from unetkit.labels.options import NO_BACKGROUND, UNNAMED, Label, as_label, colour_of, is_value, name_key
from unetkit.labels.scheme import LabelScheme
from unetkit.settings import Settings

Scale = Literal["values", "greys", "colours"]
"""How a pixel becomes one number, its code. With "values" it is the stored number, also in a palette picture.
With "greys" a palette gives its grey level. With "colours" every pixel gives 0xRRGGBB."""

GREY = 0x010101
"""The factor that turns a grey level into its colour."""


def _as_labels(value: Any) -> tuple[Label, ...]:
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(dict.fromkeys(map(as_label, items)))


Labels = Annotated[
    tuple[Label, ...],
    BeforeValidator(_as_labels),
    PlainSerializer(lambda labels: labels[0] if len(labels) == 1 else list(labels)),
]


def label_key(label: Label, scale: Scale) -> Label:
    """Return the form in which a label is looked up: a value's code on the scale, or a name's key."""
    if isinstance(label, int):
        return label * GREY if scale == "colours" and 0 <= label < 256 else label
    colour = colour_of(label)
    return name_key(label) if colour is None else colour


def label_of(code: int, scale: Scale) -> Label:
    """Return a code as people write it. For example, 0xFF0000 on the scale of colours gives "#ff0000"."""
    return f"#{code:06x}" if scale == "colours" and code < 2**24 else code


class LabelRecord(Settings):
    """What each label of a data set's masks stands for. Masks are decoded through this alone.

    Example: `LabelRecord(label_kind="classes", background=0, classes={"liver": 1, "tumour": [2, 3]})`.
    """

    label_kind: LabelKindName
    background: Label
    """The label of the background, or "none" if every label is a class."""
    classes: dict[str, Labels]
    """The name of each class with its labels. Numbered objects have one class, which lists no labels."""
    ignore: Labels = ()
    """The labels that mean "not annotated"."""
    left_out: Labels = ()
    """The labels of classes that are not wanted. They count as background."""
    needs_all_parts: tuple[str, ...] = ()
    """Merged classes that count as annotated only in a mask that has a file or segment for each label."""
    sparse: bool = False
    """Whether the slices without any label are not annotated, rather than empty."""
    smooth_edges: bool = True
    """Whether a file with JPEG noise or smooth edges is thresholded."""
    palettes: Literal["indices", "greys"] = "indices"
    """What the values of a palette picture are, unless the labels are colours."""
    evidence: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    """The reason for each entry. It is only for people to read."""

    @field_validator("background", mode="before")
    @classmethod
    def _parse_background(cls, value: Any) -> Label:
        if value is None:  # YAML reads an unquoted colour as a comment
            raise ValueError("give a value, a colour in quotes such as '#ffffff', or none")
        return NO_BACKGROUND if str(value).casefold() == NO_BACKGROUND else as_label(value)

    @field_validator("classes", mode="before")
    @classmethod
    def _parse_classes(cls, classes: Any) -> Any:
        if not isinstance(classes, dict):
            return classes
        if empty := [name for name, labels in classes.items() if labels is None]:
            raise ValueError(f"give the labels of {empty[0]}, and put a colour in quotes, as in '#ff0000'")
        return {str(name): labels for name, labels in classes.items()}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.classes) > (1 if self.kind.stores_object_numbers else MAX_CLASSES):
            raise ValueError(f"there can be {MAX_CLASSES} classes at most, or one for numbered objects")
        if len(set(map(name_key, self.classes))) < len(self.classes):
            raise ValueError("two classes have the same name, apart from letter case")
        owners: dict[Label, str] = {}
        roles = {"background": self.background_labels, "ignore": self.ignore, "left_out": self.left_out}
        scale = self.scale
        for owner, labels in (*roles.items(), *((f"class {k}", v) for k, v in self.classes.items())):
            for label in labels:
                if isinstance(label, int) and not 0 <= label < 2**32:
                    raise ValueError(f"the value {label} must lie between 0 and {2**32 - 1}")
                first = owners.setdefault(label_key(label, scale), owner)
                if first != owner and (first in roles or not self.kind.has_planes):
                    hint = "" if first in roles else ", which needs label_kind: overlapping"
                    raise ValueError(f"the label {label} is in both {first} and {owner}{hint}")
        return self

    def changed(self, **entries: Any) -> Self:
        """Return a checked copy with other entries, as in `record.changed(sparse=True)`."""
        return type(self)(**(dict(self) | entries))

    @property
    def kind(self) -> LabelKind:
        """The entry of the table of label kinds that `label_kind` names."""
        return LABEL_KINDS[self.label_kind]

    @property
    def background_labels(self) -> tuple[Label, ...]:
        """The background's label, or nothing if there is no background."""
        return () if self.background == NO_BACKGROUND else (self.background,)

    @property
    def scale(self) -> Scale:
        """The scale on which the values of this record lie."""
        groups = (self.background_labels, self.ignore, self.left_out, *self.classes.values())
        if any(colour_of(label) is not None for labels in groups for label in labels):
            return "colours"
        return "greys" if self.palettes == "greys" else "values"

    def codes(self, labels: tuple[Label, ...]) -> list[int]:
        """Return the codes of those labels that are values or colours."""
        scale = self.scale
        return [int(label_key(label, scale)) for label in labels if is_value(label)]

    def scheme(self) -> LabelScheme:
        """Return the classes as a model stores them. A class is written in the first of its values."""
        names = tuple(self.classes) or (UNNAMED,)
        if not self.kind.stores_class_values:
            return LabelScheme(kind=self.label_kind, names=names)
        own = [self.codes(labels)[:1] for labels in self.classes.values()] or [[]]
        taken = {code for codes in own for code in codes}
        # Without a background, this value fills what lies outside the field of view.
        spare = (*self.codes((self.background, *self.ignore, *self.left_out, 0, 255)), *range(256))
        background = next(code for code in spare if code not in taken) if taken else 0
        free = (code for code in count(1) if code not in taken and code != background)
        return LabelScheme(
            kind=self.label_kind,
            names=names,
            values=tuple(codes[0] if codes else next(free) for codes in own) if taken else (),
            background=background,
            colours=self.scale == "colours" and bool(taken) and not self.kind.has_types,
            has_background=bool(self.background_labels or self.left_out),
        )
