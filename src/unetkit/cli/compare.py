from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options
from unetkit.cli.console import out as console
from unetkit.cli.tables import show_rows
from unetkit.cli.train import MODELS, Device, Preset, Seed, Steps


def compare(
    models: Annotated[str, typer.Option(help=f"Plan files or names, between commas: {MODELS}.")],
    out: Annotated[Path, typer.Option(help="A new folder for the runs and the report.")],
    data: options.Data = None,
    time: Annotated[str | None, typer.Option(help="For each model: 90s, 5m.", show_default="10m")] = None,
    steps: Steps = None,
    preset: Preset = None,
    seed: Seed = None,
    folds: Annotated[int | None, typer.Option(help="Score on every case, by cross-validation.")] = None,
    device: Device = None,
    images: options.Images = None,
    labels: options.Labels = None,
    roi: options.Roi = None,
    group: options.Group = None,
    axes: options.Axes = None,
    label_kind: options.LabelKind = None,
    ignore: options.Ignore = None,
    sparse: options.Sparse = False,
) -> None:
    """Train several models with the same split and budget, and see which suits the data."""
    from unetkit.api.compare import compare

    source = options.data_source(data, images, labels, roi, group, axes, label_kind, ignore, sparse)
    done = compare(
        source, models, out, time=time, steps=steps, preset=preset, seed=seed, folds=folds, device=device
    )
    show_rows(done.rows(), "Validation")
    console.print(f"Report: {out / 'report.html'}", soft_wrap=True)
