"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options
from unetkit.cli.output.console import out as console
from unetkit.cli.output.tables import show_rows
from unetkit.cli.train import MODELS, Device, Preset, Seed, Steps


@options.taking_data
def compare(
    source: options.Source,
    models: Annotated[
        str, typer.Option(help=f"Plan files or methods, separated by commas. The methods are {MODELS}.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the runs and the report.")],
    time: Annotated[
        str | None, typer.Option(help="The time for each model, such as 90s or 5m.", show_default="10m")
    ] = None,
    steps: Steps = None,
    preset: Preset = None,
    seed: Seed = None,
    folds: Annotated[
        int | None, typer.Option(help="Cross-validate with this many folds, so that every case is scored.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the comparison in --out. Finished models are kept.")
    ] = False,
    device: Device = None,
) -> None:
    """Train several models with the same split and budget, and see which suits the data."""
    from unetkit.api.compare import compare

    done = compare(
        source,
        models,
        out,
        time=time,
        steps=steps,
        preset=preset,
        seed=seed,
        folds=folds,
        resume=resume,
        device=device,
    )
    show_rows(done.rows(), "Validation")
    console.print(f"Report: {out / 'report.html'}", soft_wrap=True)
