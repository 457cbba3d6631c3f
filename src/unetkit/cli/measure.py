"""The command `unetkit measure`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unetkit.cli import options, result_options
from unetkit.cli.console import err

# The columns that a terminal shows, without their units.
_OBJECTS = (
    "case", "frame", "class", "count", "cut_by_edge", "area", "volume", "largest_diameter", "mean_intensity",
)  # fmt: skip
_VESSELS = ("case", "frame", "class", "length", "width", "tortuosity", "vessel_density", "branch_points")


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
        typer.Option(help="Write the tables here, as CSV files and as measurements.json.", metavar="DIR"),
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
    from unetkit.cli.tables import show_rows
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
        show_rows([_brief(row) for row in result.classes], "Measurements")
        if result.curves:
            show_rows(result.curves, "Time series")
    if out:
        err.print(
            f"Wrote {', '.join(f'{name}.csv' for name in result.tables())} and measurements.json in {out}."
        )
    elif not json:
        err.print("For every column, and a row for each object, add --out DIR or --json.")


def _brief(row: dict[str, Any]) -> dict[str, Any]:
    """Return the columns of a row that fit a terminal."""
    from unetkit.report.wording import shortened

    names = _VESSELS if "tortuosity" in row else _OBJECTS
    units = (
        ("um", "um2", "um3")
        if {"area_um2", "volume_um3"} & row.keys()
        else ("mm", "mm2", "ml", "px", "voxels")
    )
    shown = {*names, *(f"{name}_{unit}" for name in names for unit in units)}
    kept = {key: value for key, value in row.items() if key in shown}
    return kept | {"case": shortened(row["case"], 28)}
