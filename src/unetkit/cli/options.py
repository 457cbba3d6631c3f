"""The options that say where the data is, shared by every command that takes DATA."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from unetkit.data.source import DataSource


class Kind(StrEnum):
    classes = "classes"
    instances = "instances"
    overlapping = "overlapping"


def _option(name: str, text: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Data", show_default=False)


Data = Annotated[
    Path | None, typer.Argument(help="A folder of images and masks, or a CSV manifest.", show_default=False)
]
Images = Annotated[str | None, _option("--images", "The images, as a folder or a quoted glob.", "GLOB")]
Labels = Annotated[str | None, _option("--labels", "The masks, as a folder or a quoted glob.", "GLOB")]
Roi = Annotated[str | None, _option("--roi", "Field-of-view masks; the rest is left out.", "GLOB")]
Group = Annotated[
    str | None, _option("--group", r"Picks the patient out of a case's name, such as 'P\d+'.", "REGEX")
]
Axes = Annotated[str | None, _option("--axes", "Axis order of files that state none, such as zyx.", "AXES")]
LabelKind = Annotated[Kind | None, _option("--label-kind", "What the masks hold, where that is unclear.")]
Ignore = Annotated[int | None, _option("--ignore", "The mask value that means 'not annotated'.", "VALUE")]
Sparse = Annotated[bool, _option("--sparse", "Slices without any label are not annotated.")]


def data_source(
    data: Path | None,
    images: str | None = None,
    labels: str | None = None,
    roi: str | None = None,
    group: str | None = None,
    axes: str | None = None,
    label_kind: Kind | None = None,
    ignore: int | None = None,
    sparse: bool = False,
) -> "DataSource":
    from unetkit.data.source import DataSource

    return DataSource(
        path=data,
        images=images,
        labels=labels,
        roi=roi,
        group=group,
        axes=axes,
        label_kind=label_kind.value if label_kind else None,
        ignore=ignore,
        sparse=sparse,
    )
