"""The plan as a YAML file, with each reason as a comment above its value."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from unetkit.atomic import write_text
from unetkit.config.plan import Plan
from unetkit.errors import UnetkitError

_HEADER = """\
# A unetkit plan. Edit it and give it back with `unetkit train DATA --config FILE`.
# Delete a value, and the planner chooses it again to suit the others.
"""
# These follow from the data, so a plan that leaves them out also suits another data set.
_DERIVED = {"reasons": True, "network": {"in_channels", "out_channels", "overlapping", "pruned_strides"}}


def plan_values(plan: Plan, only_stored: bool = False) -> dict[str, Any]:
    return plan.model_dump(mode="json", exclude=_DERIVED, exclude_unset=only_stored)  # type: ignore[arg-type]


def is_edited(path: Path, plan: Plan) -> bool:
    """A run from an earlier release lacks the settings that came later, in its file and its checkpoint."""
    return path.exists() and read_plan(path) not in (plan_values(plan), plan_values(plan, only_stored=True))


def write_plan(path: Path, plan: Plan) -> None:
    lines = [_HEADER]
    for name, section in plan_values(plan).items():
        if isinstance(section, dict):
            lines.append(f"\n{name}:")
            for key, value in section.items():
                lines += _entry(key, value, plan.reasons.get(f"{name}.{key}"), "  ")
        else:
            lines += _entry(name, section, plan.reasons.get(name), "")
    write_text(path, "\n".join(lines) + "\n")


def read_plan(path: Path) -> dict[str, Any]:
    """The values that a plan file sets. It may set as few as it likes."""
    try:
        values = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise UnetkitError(f"Cannot read the plan {path}: {error}") from error
    if not isinstance(values, dict):
        raise UnetkitError(f"{path} is not a plan. Start from the plan.yaml of a run.")
    return values


def plan_rows(plan: Plan) -> Iterator[tuple[str, str, str]]:
    """(setting, value, reason) for each value that the planner gave a reason for."""
    values = plan.model_dump(mode="json")
    for name, reason in plan.reasons.items():
        section, _, key = name.partition(".")
        yield name, _inline(values[section][key] if key else values[section]), reason


def _entry(key: str, value: object, reason: str | None, indent: str) -> list[str]:
    comment = textwrap.wrap(reason or "", 100, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
    if isinstance(value, dict) and len(value) > 3:
        return [*comment, f"{indent}{key}:", *(f"{indent}  {k}: {_inline(v)}" for k, v in value.items())]
    return [*comment, f"{indent}{key}: {_inline(value)}"]


def _inline(value: object) -> str:
    text = yaml.safe_dump(value, default_flow_style=True, width=10_000, sort_keys=False)
    return re.sub(r"\n(\.\.\.\n)?$", "", text)
