"""The command `unetkit evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options, result_options
from unetkit.cli.output.console import err


def evaluate(
    predictions: Annotated[
        Path,
        typer.Argument(
            help="A predicted mask, a folder of them, or a model. A model predicts the test part, and never "
            "a case that it learned from.",
            show_default=False,
        ),
    ],
    truth: Annotated[
        Path,
        typer.Argument(
            help="The true masks, a data folder, a manifest or a dataset.yaml.", show_default=False
        ),
    ],
    against: Annotated[
        Path | None,
        typer.Option(
            help="Compare with these other masks, or this other model, by paired tests.", metavar="DIR"
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(help="Also score each value of this manifest column, such as site.", metavar="COLUMN"),
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(help="Take the columns for --by from this table of the cases.", metavar="CSV"),
    ] = None,
    roi: Annotated[
        Path | None,
        typer.Option(help="Score only inside these masks, such as fields of view.", metavar="DIR"),
    ] = None,
    merge: options.Merge = None,
    images: Annotated[
        Path | None, typer.Option(help="Show these images under the overlays.", metavar="DIR")
    ] = None,
    json: result_options.Json = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Write report.html, figure.png and the tables as CSV files here.", metavar="DIR"),
    ] = None,
    overwrite: result_options.Overwrite = False,
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="The tolerance of surface Dice, in mm, or in pixels if the spacing is unknown.",
            show_default="2",
        ),
    ] = None,
    centreline: Annotated[
        bool | None,
        typer.Option(
            help="Score centreline Dice, which is slow in 3D.", show_default="thin structures in 2D"
        ),
    ] = None,
    spacing: result_options.Spacing = None,
    group: options.Group = None,
    axes: options.Axes = None,
    label_kind: options.LabelKind = None,
    ignore: options.Ignore = None,
    background: options.Background = None,
    classes: options.Classes = None,
    sparse: options.Sparse = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="With a model, also score its probabilities.")
    ] = False,
    channels: options.Channels = None,
    device: Annotated[
        str | None, typer.Option(help="Run a model on this device, such as cpu or cuda.")
    ] = None,
) -> None:
    """Score predicted masks or a model against the truth, with 95% intervals."""
    from unetkit.api import evaluate as api
    from unetkit.cli.output.tables import show_evaluation
    from unetkit.util.tables import to_json

    scores = api.evaluate(
        predictions,
        truth,
        against=against,
        by=[title for each in by or () for title in each.split(",")],
        table=table,
        roi=roi,
        merge=merge or (),
        images=images,
        out=out,
        overwrite=overwrite,
        tolerance=tolerance,
        centreline=centreline,
        spacing=result_options.parse_spacing(spacing),
        group=group,
        axes=axes,
        label_kind=label_kind.value if label_kind else None,
        ignore=ignore,
        background=background,
        classes=classes or (),
        sparse=sparse,
        probabilities=probabilities,
        channels=channels or (),
        device=device,
    )
    if json:
        typer.echo(to_json(scores.to_dict()))
    else:
        show_evaluation(scores)
    if out:
        tables = ", ".join(f"{name}.csv" for name in ("cases", "summary", *scores.tables))
        err.print(f"Wrote {out / 'report.html'}, with {tables} and figure.png beside it.")
