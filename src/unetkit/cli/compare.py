from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options
from unetkit.cli.console import out as console
from unetkit.cli.tables import show_rows
from unetkit.cli.train import MODELS, Device, Preset, Seed, Steps


@options.taking_data
def compare(
    source: options.Source,
    models: Annotated[str, typer.Option(help=f"Plan files or names, between commas: {MODELS}.")],
    out: Annotated[Path, typer.Option(help="A new folder for the runs and the report.")],
    time: Annotated[str | None, typer.Option(help="For each model: 90s, 5m.", show_default="10m")] = None,
    steps: Steps = None,
    preset: Preset = None,
    seed: Seed = None,
    folds: Annotated[int | None, typer.Option(help="Score on every case, by cross-validation.")] = None,
    device: Device = None,
) -> None:
    """Train several models with the same split and budget, and see which suits the data."""
    from unetkit.api.compare import compare

    done = compare(
        source, models, out, time=time, steps=steps, preset=preset, seed=seed, folds=folds, device=device
    )
    show_rows(done.rows(), "Validation")
    console.print(f"Report: {out / 'report.html'}", soft_wrap=True)
