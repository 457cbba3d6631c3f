"""The plan as a YAML file, with each reason as a comment above its value."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from unetkit.atomic import write_text
from unetkit.config.migrations import migrate
from unetkit.config.plan import Plan
from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding

_HEADER = """\
# A unetkit plan. Edit it and give it back with `unetkit train DATA --config FILE`.
# Delete a value, and the planner chooses it again to suit the others.
"""
# These follow from the data, so a plan that leaves them out also suits another data set.
_FROM_THE_DATA = {"in_channels", "out_channels", "overlapping", "pruned_strides"}


def plan_values(plan: Plan) -> dict[str, Any]:
    """Return the values that a plan file holds, by section."""
    return plan.model_dump(mode="json", exclude={"reasons": True, "network": _FROM_THE_DATA})


def is_edited(path: Path, plan: Plan) -> bool:
    """Return whether the file at `path` exists and holds other settings than `plan`.

    A setting that the file lacks counts as its default, since an earlier release may have written it.
    """
    if not path.exists():
        return False
    values = read_plan(path)
    try:
        values["network"] = plan.network.model_dump(include=_FROM_THE_DATA) | values["network"]
        return plan_values(Plan.model_validate(values)) != plan_values(plan)
    except (KeyError, TypeError, ValidationError, UnetkitError):
        return True


def write_plan(path: Path, plan: Plan) -> None:
    """Write the plan as YAML that users can edit."""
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
    """Return the values that a plan file sets, in today's format. The file may set only some of them."""
    try:
        values = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        finding = f"Cannot read the plan {path}: {error}"
        raise UnetkitError(Finding("bad_plan", finding, files=[path])) from error
    if not isinstance(values, dict):
        remedy = "Start from the plan.yaml of a run."
        raise UnetkitError(Finding("bad_plan", f"{path} is not a plan.", remedy, [path]))
    with naming(path):
        return migrate("plan", values)


def plan_rows(plan: Plan) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the value and the reason of each setting for which the planner gave a reason."""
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
