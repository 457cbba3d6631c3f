"""Treating several labels as one class, as liver and tumour are in "liver Dice"."""

from collections.abc import Mapping, Sequence

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.labels.kinds import LABEL_KINDS
from unetkit.labels.scheme import IGNORE, Annotation, LabelScheme

Merges = Mapping[str, Sequence[int | str]] | Sequence[str] | str
"""`{"liver": [1, 2]}`, or texts such as "liver=1,2". A member is a value in the files or a class's name."""


class MergedScheme:
    """The classes of a scheme once each merge has taken the place of its members.

    A label may be in several merges (whole tumour, tumour core); the classes then overlap.
    """

    def __init__(self, scheme: LabelScheme, merges: Merges = ()) -> None:
        regions = {name: _members(name, labels, scheme) for name, labels in _parsed(merges).items()}
        merged = [index for members in regions.values() for index in members]
        for index, name in enumerate(scheme.names):
            if index not in merged:
                if name in regions:
                    raise UnetkitError(
                        f"--merge {name}: another class is already called so. Choose a new name."
                    )
                regions[name] = [index]
        self.original = scheme
        self.names = tuple(regions)
        self.kind: str = "overlapping" if len(set(merged)) < len(merged) else scheme.kind
        self.label_kind = LABEL_KINDS[self.kind]
        self._regions = list(regions.values())
        self._unchanged = not merged or scheme.kind == "instances"

    def apply(self, annotation: Annotation) -> Annotation:
        classes = annotation.classes
        if self._unchanged:
            return annotation
        if self.original.kind == "overlapping":
            # IGNORE is the greatest value: a region is known only where all of its members are.
            return Annotation(
                np.stack([classes[..., members].max(axis=-1) for members in self._regions], axis=-1)
            )
        overlapping = self.kind == "overlapping"
        table = np.zeros((256, len(self.names) if overlapping else 1), np.uint8)
        table[IGNORE] = IGNORE
        for index, members in enumerate(self._regions):
            table[np.add(members, 1), index if overlapping else 0] = 1 if overlapping else index + 1
        return Annotation(table[classes] if overlapping else table[:, 0][classes])

    def apply_to_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Exclusive classes add up. Of overlapping ones the likeliest stands for the region."""
        if self._unchanged:
            return probabilities
        combine = np.max if self.original.kind == "overlapping" else np.sum
        return np.stack([combine(probabilities[..., members], axis=-1) for members in self._regions], axis=-1)


def _parsed(merges: Merges) -> Mapping[str, Sequence[int | str]]:
    if isinstance(merges, Mapping):
        return merges
    parsed: dict[str, list[str]] = {}
    for text in [merges] if isinstance(merges, str) else merges:
        name, _, labels = (part.strip() for part in text.partition("="))
        if not (name and labels):
            raise UnetkitError(f"--merge {text}: give a name and its labels, as in --merge liver=1,2.")
        if name in parsed:
            raise UnetkitError(f"--merge {name} is given twice. List all of its labels at once.")
        parsed[name] = [label.strip() for label in labels.split(",")]
    return parsed


def _members(name: str, labels: Sequence[int | str], scheme: LabelScheme) -> list[int]:
    known = {each: index for index, each in enumerate(scheme.names)}
    known |= {str(value): index for index, value in enumerate(scheme.file_values)}
    found = sorted({known[str(label)] for label in labels if str(label) in known})
    absent = [str(label) for label in labels if str(label) not in known]
    listing = ", ".join(f"{value} ({each})" for value, each in scheme.class_names.items())
    # A number that no mask holds is ordinary (a cohort without tumours); an unknown name is a slip.
    if not found or not all(label.isdecimal() and int(label) != scheme.background for label in absent):
        raise UnetkitError(f"--merge {name}: no class is '{', '.join(absent)}'. The masks hold {listing}.")
    return found
