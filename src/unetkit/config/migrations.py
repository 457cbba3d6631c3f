"""Bringing stored model files, plans and checkpoints up to today's format. It works on plain dicts.

To change what is stored, add a step to `STEPS` under the format that has the change:

    Renamed("plan.training.foreground_share", "foreground_fraction")
    Added("preprocessing.clip", False)
    Converted("model.domain.size", lambda sizes: [round(size) for size in sizes])
    Removed("network.coarse_head")

A path starts with the document: `model`, `plan` or `checkpoint`. Models and plans share the sections
`network`, `preprocessing` and `prediction`, so a path that starts with one of these covers both. `*` stands
for every item of a list. A new setting whose default behaves as earlier releases did needs no step.
"""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from unetkit.errors import UnetkitError
from unetkit.findings import Finding

FORMAT = 3
Document = Literal["model", "plan", "checkpoint"]
Values = dict[str, Any]
_SHARED_SECTIONS = ("network", "preprocessing", "prediction")


@dataclass(frozen=True)
class Renamed:
    """The key at `path` is now called `name`, in the same section."""

    path: str
    name: str

    def apply(self, section: Values, key: str) -> None:
        if key in section and self.name not in section:
            section[self.name] = section.pop(key)


@dataclass(frozen=True)
class Added:
    """The key at `path` is new, and `value` is what earlier releases did."""

    path: str
    value: Any

    def apply(self, section: Values, key: str) -> None:
        section.setdefault(key, deepcopy(self.value))


@dataclass(frozen=True)
class Converted:
    """The value at `path` has a new form. `convert` must return a value of the new form unchanged."""

    path: str
    convert: Callable[[Any], Any]

    def apply(self, section: Values, key: str) -> None:
        if key in section:
            section[key] = self.convert(section[key])


@dataclass(frozen=True)
class Removed:
    """The key at `path` is no longer stored."""

    path: str

    def apply(self, section: Values, key: str) -> None:
        section.pop(key, None)


STEPS: dict[int, list[Renamed | Added | Converted | Removed]] = {
    # Format 2 only added settings that have defaults.
    3: [
        Renamed("checkpoint.order", "options"),
    ],
}


def migrate(document: Document, stored: Mapping[str, Any]) -> Values:
    """Return a copy of the `stored` values of a model file, a plan or a checkpoint, in today's format.

    A plan may be partial. One that states no format may use the keys of any format, and gains no values,
    so that the planner chooses what it leaves out. A format newer than `FORMAT` raises `UnetkitError`.

    >>> migrate("plan", {"format": 1, "model": "unet"})
    {'format': 3, 'model': 'unet'}
    """
    values = deepcopy(dict(stored))
    stated = _stated_format(document, values)
    for number, steps in STEPS.items():
        for step in steps:
            if (number > stated) if stated else not isinstance(step, Added):
                _apply(step, document, values)
    if stated:
        values["format"] = FORMAT
    if document == "checkpoint":
        values["plan"] = migrate("plan", values["plan"])
        if config := values["options"].get("config"):
            values["options"]["config"] = migrate("plan", config)
    return values


def _stated_format(document: Document, values: Values) -> int | None:
    if "format" not in values:
        return None
    stated = values["format"]
    if type(stated) is not int or not 1 <= stated <= FORMAT:
        raise UnetkitError(
            Finding(
                "unknown_format",
                f"The {document} has format {stated}, and this unetkit reads up to {FORMAT}.",
                "Upgrade unetkit.",
            )
        )
    return stated


def _apply(step: Renamed | Added | Converted | Removed, document: Document, values: Values) -> None:
    *parents, key = step.path.removeprefix(f"{document}.").split(".")
    if not step.path.startswith((f"{document}.", *_SHARED_SECTIONS)):
        return
    for section in _sections(values, parents):
        step.apply(section, key)
    # A plan files the reason for each setting under its dotted name.
    reasons, name = values.get("reasons"), ".".join([*parents, key])
    if isinstance(step, Renamed | Removed) and isinstance(reasons, dict) and name in reasons:
        reason = reasons.pop(name)
        if isinstance(step, Renamed):
            reasons[".".join([*parents, step.name])] = reason


def _sections(values: object, path: list[str]) -> Iterator[Values]:
    """Yield each dict that `path` leads to. A partial plan may have none."""
    if not path and isinstance(values, dict):
        yield values
    elif path and path[0] == "*" and isinstance(values, list):
        for item in values:
            yield from _sections(item, path[1:])
    elif path and isinstance(values, dict):
        yield from _sections(values.get(path[0]), path[1:])
