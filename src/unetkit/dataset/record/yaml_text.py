"""Reading YAML with line numbers and without guessed types, and writing values on one line."""

import base64
import difflib
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from unetkit.errors import UnetkitError
from unetkit.findings import Finding

# The base loaders keep every value as text, so that 007 and no stay names. The C one is ten times as fast.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PLAIN = re.compile(r"[A-Za-z_][\w./-]*(?: [\w./-]+)*", re.ASCII)
_NOT_TEXT = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})
_MAX_DEPTH = 4


class EntryError(Exception):
    """A mistake in one entry. It becomes a fault once the file's name is known."""

    def __init__(self, node: Node, finding: str, remedy: str = "") -> None:
        super().__init__(finding)
        self.line, self.finding, self.remedy = node.start_mark.line + 1, finding, remedy

    def fault(self, path: Path) -> Finding:
        return Finding("bad_record", f"{path}, line {self.line}: {self.finding}", self.remedy, [path])


def parse(path: Path) -> Node | None:
    """Return the tree of a YAML file, or None if the file is empty."""
    try:
        content = path.read_bytes()
        return yaml.compose(content, _LOADER)
    except OSError as error:
        finding, remedy = f"Cannot read {path}: {error.strerror}.", "Check the path."
    except yaml.MarkedYAMLError as error:
        marks = [mark for mark in (error.context_mark, error.problem_mark) if mark]
        lines = " to ".join(dict.fromkeys(str(mark.line + 1) for mark in marks))
        first = content.decode(errors="replace").splitlines()[marks[0].line :][:1] if marks else []
        shown = f" The line starts with {first[0][:60]!r}." if first else ""
        finding = f"{path}, line {lines}: this is not valid YAML ({error.problem}).{shown}"
        remedy = (
            "Use ordinary spaces and not tabs or no-break spaces, close each bracket and quote, and put "
            "single quotes around text that holds a comma, a colon, a # or a backslash."
        )
    except yaml.YAMLError as error:
        finding, remedy = f"{path} is not UTF-8 text ({' '.join(str(error).split())}).", "Save it as UTF-8."
    raise UnetkitError(Finding("bad_record", finding, remedy, [path]))


def is_empty(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in ("", "~", "null")


def text(node: Node) -> str:
    """Return a single value as text."""
    if not isinstance(node, ScalarNode):
        raise EntryError(node, "a single value is expected here, and not a list or a mapping.")
    if node.tag == "tag:yaml.org,2002:binary":
        try:
            return os.fsdecode(base64.b64decode(node.value))
        except ValueError as error:
            raise EntryError(node, f"the encoded name is damaged ({error}).") from error
    return str(node.value)


def items(node: Node) -> list[Node]:
    """Return the items of a list. A single value counts as a list of one."""
    return list(node.value) if isinstance(node, SequenceNode) else [node]


def entries(node: Node, known: Collection[str] | None = None) -> dict[str, Node]:
    """Return the entries of a mapping. With `known`, other keys are errors, and empty values are dropped."""
    if not isinstance(node, MappingNode):
        raise EntryError(node, "entries of the form 'key: value' are expected here.")
    found = {}
    for key_node, value in node.value:
        key = text(key_node)
        if known is not None and key not in known and (key := key.casefold()) not in known:
            similar = difflib.get_close_matches(key, list(known), 1)
            remedy = f"Did you mean '{similar[0]}'?" if similar else f"The keys are {', '.join(known)}."
            raise EntryError(key_node, f"the key '{text(key_node)}' is unknown.", remedy)
        if key in found:
            raise EntryError(key_node, f"the key '{key}' is given twice.", "Keep one of the two.")
        found[key] = value
    return found if known is None else {key: value for key, value in found.items() if not is_empty(value)}


def plain(node: Node, depth: int = 0) -> object:
    """Return a node as dicts, lists, whole numbers and text. Keys are always text."""
    if depth > _MAX_DEPTH:
        raise EntryError(node, "the value is nested too deeply.")
    if isinstance(node, MappingNode):
        return {key: plain(value, depth + 1) for key, value in entries(node).items()}
    if isinstance(node, SequenceNode):
        return [plain(value, depth + 1) for value in node.value]
    assert isinstance(node, ScalarNode)
    if not node.value and not node.style:
        raise EntryError(node, "a value is missing.", "Put quotes around a colour, as in '#ff0000'.")
    if is_empty(node):
        return None
    return int(node.value) if not node.style and re.fullmatch(r"[0-9]{1,18}", node.value) else text(node)


def inline(value: object) -> str:
    """Return a value as one line of YAML that every YAML reader takes for the same value."""
    if isinstance(value, Mapping):
        return "{" + ", ".join([f"{inline(key)}: {inline(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT:
        return value
    if value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    if re.search("[\ud800-\udfff]", value):  # a file name that is not UTF-8
        return f"!!binary '{base64.b64encode(os.fsencode(value)).decode()}'"
    return yaml.safe_dump(value, default_style='"', width=2**30).strip()
