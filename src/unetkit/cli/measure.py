"""The command `unetkit measure`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unetkit.cli import options, result_options
from unetkit.cli.console import err


def measure(
    masks: Annotated[
        list[Path],
        typer.Argument(help="Masks, folders of them, a manifest or a dataset.yaml.", show_default=False),
    ],
    images: Annotated[
        Path | None, typer.Option(help="Measure mean intensities in these images.", metavar="DIR")
    ] = None,
    merge: options.Merge = None,
    min_size: Annotated[int, typer.Option(help="Leave out objects of fewer pixels.", min=0, metavar="N")] = 0,
    spacing: result_options.Spacing = None,
    json: result_options.Json = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Write classes.csv, objects.csv and measurements.json here.", metavar="DIR"),
    ] = None,
    overwrite: result_options.Overwrite = False,
    axes: options.Axes = None,
    label_kind: options.LabelKind = None,
    ignore: options.Ignore = None,
    background: options.Background = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
) -> None:
    """Count the objects in masks, and measure their sizes, diameters, centroids and intensities."""
    from unetkit.api import measure as api
    from unetkit.cli.tables import show_rows
    from unetkit.util.tables import to_json

    result = api.measure(
        masks,
        images=images,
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
    if out:
        err.print(f"Wrote {', '.join(api.OUTPUTS)} in {out}.")
    elif not json:
        err.print("For every column, and a row for each object, add --out DIR or --json.")


def _brief(row: dict[str, Any]) -> dict[str, Any]:
    """Return the columns of a row that fit a terminal."""
    from unetkit.report.wording import shortened

    kept = {key: row[key] for key in row if not key.startswith(("centroid", "mean_uncut", "mean_intensity_"))}
    return kept | {"case": shortened(row["case"], 28)}
