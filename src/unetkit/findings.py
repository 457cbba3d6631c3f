"""Faults and notes as records, and the one place that words them for Python, the command and a browser."""

import re
import shlex
from collections.abc import Iterable
from typing import Any, Self

# This matches what `option` writes. Its groups are the Python name and the command's spelling.
_OPTION = re.compile(r"`(\w+)(?:=[^`]*)?` \(`(--[^`]+)`\)")


def option(name: str, value: object = None) -> str:
    """Name an option in a message, by its Python name, with a value if the advice needs one.

    `option("label_kind")` gives "`label_kind` (`--label-kind`)". The command shows only its own spelling.
    """
    flag = "--" + name.replace("_", "-")
    if value is None:
        return f"`{name}` (`{flag}`)"
    if value is True:
        return f"`{name}=True` (`{flag}`)"
    if value is False:
        return f"`{name}=False` (`--no-{flag[2:]}`)"
    return f"`{name}={value!r}` (`{flag} {shlex.quote(str(value))}`)"


def for_command(text: str) -> str:
    """Return the text with each option spelled only as the command takes it."""
    return _OPTION.sub(lambda match: match[2], text)


class Finding(str):
    """A fault or a note. It is a sentence, and it also keeps the parts that the sentence is made of.

    `kind` is a short, stable name such as "mask_without_image". `finding` says what was found, and `remedy`
    says what would help. Both are whole sentences. `files` are the files that it is about.
    """

    kind: str
    finding: str
    remedy: str
    files: tuple[str, ...]

    def __new__(cls, kind: str, finding: str, remedy: str = "", files: Iterable[object] = ()) -> Self:
        self = super().__new__(cls, f"{finding} {remedy}" if remedy else finding)
        self.kind, self.finding, self.remedy, self.files = kind, finding, remedy, tuple(map(str, files))
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.kind, self.finding, self.remedy, self.files

    @property
    def options(self) -> tuple[str, ...]:
        """The Python names of the options that would help."""
        return tuple(dict.fromkeys(match[1] for match in _OPTION.finditer(self)))

    def about(self, subject: object) -> "Finding":
        """Return the same finding with the file or case that it concerns named first."""
        return Finding(self.kind, f"{subject}: {self.finding}", self.remedy, (subject, *self.files))

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "files": list(self.files),
            "finding": self.finding,
            "remedy": self.remedy,
            "options": list(self.options),
        }


def as_finding(text: str) -> Finding:
    """Return a finding as it is, and a plain sentence as a finding of the kind "other"."""
    return text if isinstance(text, Finding) else Finding("other", text)
