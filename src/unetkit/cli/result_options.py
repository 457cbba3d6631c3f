"""The options that `evaluate` and `measure` share."""

from typing import Annotated

import typer

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option

Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")]
Spacing = Annotated[
    str | None,
    typer.Option(
        help="Use this pixel size in mm, as one value or x,y,z, and not the files' own.", metavar="MM"
    ),
]


def parse_spacing(text: str | None) -> tuple[float, ...] | None:
    """Return the numbers of the spacing option. For example, "0.8,0.8,2.5" gives (0.8, 0.8, 2.5)."""
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        finding = f"{option('spacing', text)} cannot be used."
        remedy = "Give numbers of mm, as in 0.00065 or 0.8,0.8,2.5."
        raise UnetkitError(Finding("bad_option", finding, remedy)) from None
