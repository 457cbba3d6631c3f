"""The command `unetkit measure`."""

from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options, result_options
from unetkit.cli.output.console import err


def measure(
    masks: Annotated[
        list[Path],
        typer.Argument(help="Masks, folders of them, a manifest or a dataset.yaml.", show_default=False),
    ],
    images: Annotated[
        Path | None,
        typer.Option(help="Measure intensities in these images, for each channel.", metavar="DIR"),
    ] = None,
    vessels: Annotated[
        bool,
        typer.Option("--vessels", help="Also measure length, width, tortuosity, density and branch points."),
    ] = False,
    inside: Annotated[
        Path | None,
        typer.Option(
            help="Find the object in these masks, such as a cell, that holds each object.", metavar="DIR"
        ),
    ] = None,
    roi: Annotated[
        Path | None,
        typer.Option(help="Measure only inside these masks, such as fields of view.", metavar="DIR"),
    ] = None,
    merge: options.Merge = None,
    min_size: Annotated[int, typer.Option(help="Leave out objects of fewer pixels.", min=0, metavar="N")] = 0,
    spacing: result_options.Spacing = None,
    json: result_options.Json = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Write a report here, with the tables as CSV and JSON files.", metavar="DIR"),
    ] = None,
    overwrite: result_options.Overwrite = False,
    axes: options.Axes = None,
    label_kind: options.LabelKind = None,
    ignore: options.Ignore = None,
    background: options.Background = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
) -> None:
    """Count the objects in masks, and measure their sizes, shapes and intensities."""
    from unetkit.api import measure as api
    from unetkit.cli.output.tables import show_rows
    from unetkit.report.measurement import brief
    from unetkit.report.wording import shortened
    from unetkit.util.tables import to_json

    result = api.measure(
        masks,
        images=images,
        vessels=vessels,
        inside=inside,
        roi=roi,
        merge=merge or (),
        min_size=min_size,
        spacing=result_options.parse_spacing(spacing),
        out=out,
        overwrite=overwrite,
        axes=axes,
        label_kind=label_kind.value if label_kind else None,
        ignore=ignore,
        background=background,
        classes=classes or (),
        channels=channels or (),
    )
    if json:
        typer.echo(to_json(result.to_dict()))
    else:
        show_rows(
            [brief(row) | {"case": shortened(row["case"], 28)} for row in result.classes], "Measurements"
        )
        if result.curves:
            show_rows(result.curves, "Time series")
    if out:
        tables = ", ".join(f"{name}.csv" for name in result.tables())
        err.print(f"Wrote {out / 'measurements.html'}, with {tables} and measurements.json beside it.")
    elif not json:
        err.print("For every column, and a row for each object, add --out DIR or --json.")
