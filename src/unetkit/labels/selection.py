"""Changing which classes a record has: merging some, keeping only some, and giving labels another role."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ValidationError

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.annotation import MAX_CLASSES
from unetkit.labels.kinds import LABEL_KINDS, OVERLAPPING, LabelKind, LabelKindName
from unetkit.labels.options import NO_BACKGROUND, UNNAMED, Label, is_placeholder, is_value, name_key
from unetkit.labels.record import LabelRecord, Scale, label_key
from unetkit.util.text import some


@dataclass
class RecordDraft:
    """A label record while it is put together. Unlike a record, it may have too many classes."""

    scale: Scale
    label_kind: LabelKindName = "classes"
    background: Label = 0
    classes: dict[str, tuple[Label, ...]] = field(default_factory=dict)
    ignore: tuple[Label, ...] = ()
    left_out: tuple[Label, ...] = ()
    needs_all_parts: tuple[str, ...] = ()
    sparse: bool = False
    smooth_edges: bool = True
    evidence: dict[str, str] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)

    @classmethod
    def of(cls, record: LabelRecord) -> Self:
        """Return a draft that starts from a finished record."""
        entries: dict[str, Any] = dict(record) | {
            "classes": dict(record.classes),
            "evidence": dict(record.evidence),
        }
        del entries["palettes"]
        return cls(record.scale, **entries)

    @property
    def kind(self) -> LabelKind:
        """The entry of the table of label kinds that `label_kind` names."""
        return LABEL_KINDS[self.label_kind]

    @property
    def class_keys(self) -> set[Label]:
        """The labels of all classes, in the form in which they are compared."""
        return self.keys([label for labels in self.classes.values() for label in labels])

    def finished(self) -> LabelRecord:
        """Return the record. If a label is in two classes, they overlap."""
        if len(self.classes) > MAX_CLASSES:
            finding = (
                f"The masks hold {len(self.classes)} classes ({some(self.classes)}), and the limit is "
                f"{MAX_CLASSES}."
            )
            remedy = (
                f"If they number objects, add {option('label_kind', 'instances')}. If they are not masks, "
                "check "
                f"{option('labels')}. To keep only some of them, add {option('classes')}."
            )
            raise UnetkitError(Finding("too_many_classes", finding, remedy))
        keys = [key for labels in self.classes.values() for key in self.keys(labels)]
        if len(set(keys)) < len(keys) and not self.kind.has_planes:
            self.label_kind = OVERLAPPING.name
            self.evidence["label_kind"] = "Some labels belong to several classes."
        entries = {name: getattr(self, name) for name in LabelRecord.model_fields if name != "palettes"}
        try:
            return LabelRecord(**entries, palettes="greys" if self.scale == "greys" else "indices")
        except ValidationError as error:
            finding = (
                f"The labels contradict each other: {error.errors()[0]['msg'].removeprefix('Value error, ')}."
            )
            raise UnetkitError(
                Finding("conflicting_labels", finding, "Check the options about labels.")
            ) from None

    def note(self, entry: str, kind: str, finding: str, remedy: str = "") -> None:
        """Keep a guess as the evidence for an entry of the record, and as a note for the user."""
        self.evidence[entry] = finding
        self.notes.append(Finding(kind, finding, remedy))

    def keys(self, labels: Collection[Label]) -> set[Label]:
        """Return the labels in the form in which they are compared."""
        return {label_key(label, self.scale) for label in labels}

    def named(self, label: Label) -> str | None:
        """Return the class that has this name, or whose files or segments have it."""
        key = name_key(str(label))
        names = [name for name in self.classes if name_key(name) == key]
        if not is_value(label):
            names += [name for name, labels in self.classes.items() if key in self.keys(labels)]
        return names[0] if names else None

    def labels_of(self, given: Label) -> tuple[Label, ...]:
        """Return the labels that a class's name or a value stands for. An unknown name stands for none."""
        if not is_value(given):
            return self.classes.get(self.named(given) or "", ())
        for labels in self.classes.values():
            if self.keys([label for label in labels if is_value(label)]) == self.keys([given]):
                return labels
        by_number = self.classes.get(str(given), ())  # a channel without a name is known by its number
        return by_number if by_number and not any(map(is_value, by_number)) else (given,)

    def withdraw(self, labels: Collection[Label]) -> None:
        """Take labels out of every class and role. A class that is left without a label goes."""
        keys = self.keys(labels)

        def rest(own: tuple[Label, ...]) -> tuple[Label, ...]:
            return tuple(label for label in own if label_key(label, self.scale) not in keys)

        self.classes = {name: rest(own) for name, own in self.classes.items() if rest(own) or not own}
        self.ignore, self.left_out = rest(self.ignore), rest(self.left_out)
        self.background = self.background if rest((self.background,)) else NO_BACKGROUND

    def merge(
        self, merges: Mapping[str, Sequence[Label]], occur_together: Callable[[set[Label]], bool] = bool
    ) -> None:
        """Put each merge in the place of its members, as "liver=1,2" does for liver and tumour.

        A label may be in several merges. `occur_together` says whether a mask has planes for two of some
        labels. If none has, they are different names for one thing and not its parts.
        """
        if not merges:
            return
        merged = {name: self._members(name, members) for name, members in merges.items()}
        taken = self.keys([label for labels in merged.values() for label in labels])
        kept = {name: own for name, own in self.classes.items() if not (own and self.keys(own) <= taken)}
        for name, labels in merged.items():
            if name_key(name) in map(name_key, kept):
                finding = f"{option('merge', name)} cannot be used, because another class has that name."
                raise UnetkitError(
                    Finding("bad_merge", finding, "Choose a new name, or list that class too.")
                )
            parts: set[Label] = {key for key in self.keys(labels) if isinstance(key, str)}
            if len(parts) > 1 and occur_together(parts) and name not in self.needs_all_parts:
                self.needs_all_parts += (name,)
        self.classes = merged | kept
        self.left_out = tuple(label for label in self.left_out if not self.keys([label]) <= taken)
        self.evidence["merge"] = f"The option merge made {some(merged, 8)}."

    def _members(self, name: str, members: Sequence[Label]) -> tuple[Label, ...]:
        found = [self.labels_of(member) for member in members]
        if not all(found) and self.named(name) and "merge" in self.evidence:
            return self.labels_of(name)  # a stored record has this merge already
        labels = tuple(dict.fromkeys(label for each in found for label in each))
        known = self.keys([label for own in (*self.classes.values(), self.left_out) for label in own])
        # A value that no mask holds is ordinary, as in a cohort without tumours. An unknown name is not.
        reserved = self.keys((self.background, *self.ignore))
        wrong = [
            each for each, own in zip(members, found, strict=True) if not own or self.keys(own) & reserved
        ]
        if (
            wrong
            or any(isinstance(label, int) and label < 0 for label in labels)
            or not self.keys(labels) & known
        ):
            raise self.no_such_class("merge", name, wrong or members)
        return labels

    def keep(self, wanted: Sequence[Label]) -> None:
        """Keep only the wanted classes, in that order. Names that are new name classes that have none."""
        if not wanted:
            return
        found = [self.named(each) or self._holder(each) for each in wanted]
        are_new_names = not any(found) and not any(map(is_value, wanted))
        are_unnamed = all(map(is_placeholder, self.classes)) and len(wanted) == max(len(self.classes), 1)
        if are_new_names and are_unnamed:
            pairs = some(
                (f"{new} is {old}" for new, old in zip(wanted, self.classes or [UNNAMED], strict=True)), 8
            )
            self.note(
                "classes",
                "classes_named",
                f"The masks name no classes, so in the order of their values, {pairs}.",
            )
            self.classes = dict(zip(map(str, wanted), self.classes.values() or [()], strict=True))
            return
        if missing := [each for each, name in zip(wanted, found, strict=True) if name is None]:
            raise self.no_such_class("classes", ",".join(map(str, wanted)), missing)
        kept = {name: self.classes[name] for name in found if name}
        taken = self.keys([label for labels in kept.values() for label in labels])
        dropped = {name: labels for name, labels in self.classes.items() if name not in kept}
        self.left_out += tuple(
            each for own in dropped.values() for each in own if not self.keys([each]) <= taken
        )
        # The names stay in the record, so that masks that state them are understood.
        known = taken | self.keys(self.left_out)
        self.left_out += tuple(
            name for name in dropped if not (is_placeholder(name) or name_key(name) in known)
        )
        self.classes = kept
        if dropped:
            finding = f"These classes were not chosen, and count as background: {some(dropped, 8)}."
            self.note("left_out", "classes_left_out", finding)

    def _holder(self, value: Label) -> str | None:
        holders = [name for name, labels in self.classes.items() if self.keys([value]) <= self.keys(labels)]
        return min(holders, key=lambda name: len(self.classes[name]), default=None)

    def no_such_class(self, name: str, value: str, missing: Sequence[Label]) -> UnetkitError:
        """Return the error for an option whose value names classes that do not exist."""
        listing = [
            f"{each} ({', '.join(values)})" if values and values != [each] else each
            for each, labels in self.classes.items()
            for values in [[str(label) for label in labels if is_value(label)]]
        ]
        finding = f"{option(name, value)} cannot be used, because no class is {some(missing)}."
        return UnetkitError(
            Finding(f"bad_{name}", finding, f"Choose among {some(listing, 20) or 'no classes'}.")
        )
