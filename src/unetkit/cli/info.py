"""The `info` command."""

from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli.output.console import out

ModelPath = Annotated[Path, typer.Argument(help="A run folder or a model file.", show_default=False)]


def info(
    model: ModelPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of the model's metadata.")] = False,
) -> None:
    """Show a model's channels, modality and classes, and how it was trained."""
    from unetkit.inference.model import load

    loaded = load(model)
    lines = (f"{label:<17}{text}" for label, text in loaded.summary())
    out.print(loaded.card.model_dump_json(indent=2) if as_json else "\n".join(lines), soft_wrap=True)
