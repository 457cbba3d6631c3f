"""The options that `evaluate` and `measure` share."""

from typing import Annotated

import typer

from unetkit.errors import UnetkitError

Merge = Annotated[
    list[str] | None,
    typer.Option(help="Treat several labels as one class, as in liver=1,2. Repeatable.", metavar="NAME=A,B"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")]
Spacing = Annotated[
    str | None,
    typer.Option(help="Pixel size in mm, in place of the files' own: one value, or x,y,z.", metavar="MM"),
]


def parse_spacing(text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise UnetkitError(f"--spacing {text}: give numbers of mm, as in 0.00065 or 0.8,0.8,2.5.") from None
