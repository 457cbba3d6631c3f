"""`unetkit check`."""

import json as jsonlib
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from unetkit import notes
from unetkit.cli import options
from unetkit.cli.output.console import out as terminal
from unetkit.errors import raise_faults
from unetkit.findings import for_command

_EXAMPLES = 3


@options.taking_data
def check(
    source: options.Source,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for dataset.yaml and the contact sheet.",
            metavar="DIR",
            show_default="a temporary folder",
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print everything, with every case, as JSON.")] = False,
) -> None:
    """Show how the files pair up, what they mean and every fault. Write dataset.yaml and a contact sheet."""
    from unetkit.api.check import check

    if out is None and not json:
        out = Path(tempfile.gettempdir(), f"unetkit-check-{secrets.token_hex(4)}")  # made only if needed
    with _notes_held_back():
        result = check(source, out).to_dict()
    if json:
        typer.echo(jsonlib.dumps(result, indent=2))
    else:
        _show(result)
    raise_faults(result["faults"])
    if not json:
        terminal.print("No faults found.", style="green")


@contextmanager
def _notes_held_back() -> Iterator[None]:
    """Keep notes from being logged as they arise, because the result shows them all in one place."""
    notes.log.disabled = True
    try:
        yield
    finally:
        notes.log.disabled = False


def _show(result: dict[str, Any]) -> None:
    if result["cases"]:
        _show_tables(result)
    for note in result["notes"]:
        terminal.print(for_command(note), soft_wrap=True)
    for title, key in (("Contact sheet", "contact_sheet"), ("Record", "record")):
        if result[key]:
            terminal.print(f"{title}: {result[key]}", soft_wrap=True)


def _show_tables(result: dict[str, Any]) -> None:
    from rich.table import Table
    from rich.text import Text

    from unetkit.labels.kinds import LABEL_KINDS

    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    for label, text in _facts(result):
        facts.add_row(label, Text(text))
    terminal.print(facts)
    classes = Table("Class", "Value", "Share", "Cases", box=None, pad_edge=False)
    has_objects = LABEL_KINDS[result["label_kind"]].stores_object_numbers
    for index, row in enumerate(result["classes"]):
        value = "1..N" if has_objects and index else "none" if row["value"] is None else str(row["value"])
        classes.add_row(Text(row["name"]), value, f"{100 * row['share']:.3g}%", str(row["cases"]))
    terminal.print("", classes, "")


def _facts(result: dict[str, Any]) -> list[tuple[str, str]]:
    cases, channels, dims = result["cases"], result["channels"], result["spatial_dims"]
    kind = " ".join(filter(None, [f"{dims}D", result["modality"]]))
    names = f" ({', '.join(result['channel_names'])})" if result["channel_names"] else ""
    axes = ", ".join("zyx"[-dims:])
    shared = [group for group in result["groups"] if len(group) > 1]
    return [
        ("Layout", result["layout"]),
        *(("Pairs" * (case is cases[0]), _pair(case)) for case in cases[:_EXAMPLES]),
        ("Cases", f"{len(cases)}, {kind}, {channels} channel{'s' * (channels > 1)}{names}"),
        ("Parts", _parts(result)),
        ("Size", f"{_span(result['shape'], '.0f')} ({axes})"),
        ("Spacing", f"{_span(result['spacing_mm'], '.3g')} mm" if result["spacing_mm"] else "not stated"),
        ("Groups", f"{len(result['groups'])}" + (f", such as {_sets(shared[:1])}" if shared else "")),
        ("Duplicates", _sets(result["duplicates"]) or "none"),
        ("Labels", result["label_kind"]),
    ]


def _parts(result: dict[str, Any]) -> str:
    cases = result["cases"]
    counts = {
        "train": sum(case["part"] == "train" for case in cases),
        "validation": sum(case["part"] == "validation" for case in cases),
        "test": len(result["test"]),
        "unlabelled": len(result["unlabelled"]),
    }
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _pair(case: dict[str, Any]) -> str:
    from unetkit.util.text import some

    images, labels = (some([Path(file).name for file in case[side]], 1) for side in ("images", "labels"))
    return f"{images} with {labels}"


def _sets(sets: list[list[str]]) -> str:
    from unetkit.util.text import some

    return some([f"({some(names)})" for names in sets], 10)


def _span(sizes: dict[str, list[float]], style: str) -> str:
    low, middle, high = ("×".join(format(size, style) for size in sizes[key]) for key in sizes)
    return middle if low == high else f"{low} to {high}, median {middle}"
