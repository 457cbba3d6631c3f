"""The command `unetkit evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options, result_options
from unetkit.cli.console import err


def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="A predicted mask, or a folder of them.", show_default=False)
    ],
    truth: Annotated[
        Path,
        typer.Argument(
            help="The true masks, a data folder, a manifest or a dataset.yaml.", show_default=False
        ),
    ],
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
        typer.Option(help="Write report.html, cases.csv, summary.csv and figure.png here.", metavar="DIR"),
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
) -> None:
    """Score predicted masks against the truth, with 95% intervals."""
    from unetkit.api import evaluate as api
    from unetkit.cli.tables import show_scores
    from unetkit.util.tables import to_json

    scores = api.evaluate(
        predictions,
        truth,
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
    )
    if json:
        typer.echo(to_json(scores.to_dict()))
    else:
        show_scores(scores)
    if out:
        err.print(f"Wrote {out / 'report.html'}, with cases.csv, summary.csv and figure.png beside it.")
