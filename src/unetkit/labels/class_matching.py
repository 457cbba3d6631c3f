"""Which of our classes each class of another side stands for. Classes meet by name, or else by value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.labels.options import UNNAMED, Label, is_placeholder, is_value, name_key
from unetkit.labels.reading.mask_array import WHITES
from unetkit.labels.scheme import LabelScheme
from unetkit.labels.selection import RecordDraft
from unetkit.util.text import some

_MAX_SMALL_LABEL = 32


@dataclass(frozen=True)
class _Class:
    name: str
    keys: frozenset[str]
    """The keys of its names. A class with only a placeholder for a name has none."""
    values: frozenset[int]
    """Its values in label maps. A class that has only planes has none."""
    place: int


@dataclass
class ClassMatch:
    """How the classes of two sides correspond."""

    targets: list[list[int]]
    """For each of their classes, the positions of ours that it belongs to."""
    conflicts: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of our name and their name that stand in each other's place, but differ."""
    notes: list[Finding] = field(default_factory=list)

    @property
    def indices(self) -> list[int | None]:
        """For each of their classes, its position among ours from 0, or None if we do not have it."""
        return [own[0] if own else None for own in self.targets]

    def refuse_conflicts(self, ours: str, theirs: str) -> None:
        """Raise `UnetkitError` if names conflict. `ours` and `theirs` name the sides in the message."""
        if self.conflicts:
            own, other = self.conflicts[0]
            pairs = some(f"'{own}' and '{other}'" for own, other in self.conflicts)
            finding = f"The class names of {ours} and of {theirs} conflict: {pairs}."
            remedy = (
                f"If they are the same class, join them, as in {option('merge', f'{own}={own},{other}')}. "
                f"Otherwise choose the classes that both have with {option('classes')}."
            )
            raise UnetkitError(Finding("class_names_conflict", finding, remedy))


def match_classes(ours: LabelScheme, theirs: LabelScheme) -> ClassMatch:
    """Match the classes of two schemes, such as those of a model and of a data set.

    Names match whatever their letter case. A class without a name matches by value, with a note. Two names
    conflict if they have the same value, or if the sides share no name at all.

    Example: for ours ("liver", "spleen") and theirs ("Spleen", "Liver", "kidney"), `indices` is [1, 0, None].
    """
    return _match(_of_scheme(ours), _of_scheme(theirs))


def join_classes(truth: RecordDraft, predicted: RecordDraft) -> ClassMatch:
    """Give both drafts the same classes. A predicted class that the truth lacks is added, so it scores 0."""
    match = _match(_of_draft(truth), _of_draft(predicted))
    names = list(truth.classes)
    joined: dict[str, tuple[Label, ...]] = dict.fromkeys(names, ())
    taken = truth.class_keys | truth.keys([truth.background, *truth.ignore, *truth.left_out])
    has_values = not names or any(isinstance(key, int) for key in truth.class_keys)
    for (name, labels), targets in zip(predicted.classes.items(), match.targets, strict=True):
        if targets:
            joined |= {names[at]: (*joined[names[at]], *labels) for at in targets}
            continue
        if truth.keys(labels if is_placeholder(name) else [name]) & truth.keys(truth.left_out):
            predicted.left_out += labels
            continue
        new = str(labels[0]) if name == UNNAMED and names and labels else name
        new += " (predicted)" * bool(truth.named(new))
        # It takes its value with it if that is free, so that the options can name it by that.
        free = tuple(
            each for each in labels if has_values and is_value(each) and not truth.keys([each]) & taken
        )
        joined[new], truth.classes[new] = labels, free or (f"predicted {new}",)
    order = list(joined)
    if all(
        is_placeholder(name) and is_value(truth.classes[name][0]) for name in order if truth.classes[name]
    ):
        order.sort(key=lambda name: sorted(truth.keys(truth.classes[name][:1])))
    # Among several classes, "foreground" no longer says which one it is.
    renamed = {UNNAMED: str(own[0])} if len(order) > 1 and (own := truth.classes.get(UNNAMED)) else {}
    truth.classes = {renamed.get(name, name): truth.classes[name] for name in order}
    predicted.classes = {renamed.get(name, name): joined[name] for name in order}
    return match


def _of_scheme(scheme: LabelScheme) -> list[_Class]:
    has_values = scheme.label_kind.stores_class_values and bool(scheme.values)
    return [
        _Class(name, _keys([name]), frozenset([value] * has_values), place)
        for place, (value, name) in enumerate(scheme.class_names.items(), start=1)
    ]


def _of_draft(draft: RecordDraft) -> list[_Class]:
    return [
        _Class(
            name,
            _keys([name, *labels]),
            frozenset(k for k in draft.keys(labels) if isinstance(k, int)),
            place,
        )
        for place, (name, labels) in enumerate(draft.classes.items(), start=1)
    ]


def _keys(labels: Sequence[Label]) -> frozenset[str]:
    return frozenset(name_key(str(label)) for label in labels if not is_placeholder(str(label)))


def _match(ours: list[_Class], theirs: list[_Class]) -> ClassMatch:
    match = ClassMatch([[at for at, own in enumerate(ours) if own.keys & other.keys] for other in theirs])
    named = {at for targets in match.targets for at in targets}
    free = [(at, own) for at, own in enumerate(ours) if at not in named]
    is_binary = len(ours) == len(theirs) == 1
    by_value = []
    for other, targets in zip(theirs, match.targets, strict=True):
        for at, own in [] if targets else free:
            if own.keys and other.keys:
                if own.values & other.values or not named:
                    match.conflicts.append((own.name, other.name))
            elif _have_one_value(own, other, is_binary, len(ours) == len(theirs)):
                targets.append(at)
                by_value.append(f"{other.name} is {own.name}")
    is_plain = all(not each.keys for each in (*ours, *theirs))
    if by_value and not is_binary:
        detail = "" if is_plain else f": {some(by_value, 8)}"
        finding = f"The classes have no names on at least one side, so they are matched by value{detail}."
        match.notes.append(Finding("matched_by_value", finding, "Check that both sides number them alike."))
    return match


def _have_one_value(own: _Class, other: _Class, is_binary: bool, are_as_many: bool) -> bool:
    """A class without a value is known by its place. A lone white stands for the other side's lone class."""
    both = own.values | other.values
    if is_binary and not (own.values and other.values):
        return True
    if is_binary and both & WHITES and max(both) > _MAX_SMALL_LABEL:
        return True
    if are_as_many and not other.values:
        return own.place == other.place
    return bool((own.values or {own.place}) & (other.values or {other.place}))
