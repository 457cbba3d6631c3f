"""The options that say where the data is, shared by every command that takes DATA."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unetkit.cli.result_options import parse_spacing

if TYPE_CHECKING:
    from unetkit.dataset.source import DataSource


class Kind(StrEnum):
    classes = "classes"
    instances = "instances"
    typed_instances = "typed_instances"
    overlapping = "overlapping"


def _option(name: str, text: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Data", show_default=False)


Data = Annotated[
    Path | None,
    typer.Argument(
        help="A folder of images and masks, a CSV manifest, or a dataset.yaml.", show_default=False
    ),
]
Images = Annotated[str | None, _option("--images", "The images, as a folder or a quoted glob.", "GLOB")]
Labels = Annotated[str | None, _option("--labels", "The masks, as a folder or a quoted glob.", "GLOB")]
Roi = Annotated[str | None, _option("--roi", "Field-of-view masks. What lies outside is left out.", "GLOB")]
Group = Annotated[
    str | None,
    _option("--group", r"A pattern that finds the patient in a case's name, such as 'P\d+'.", "REGEX"),
]
Axes = Annotated[
    str | None, _option("--axes", "The axis order of files that state none, such as zyx.", "AXES")
]
Spacing = Annotated[
    str | None,
    _option(
        "--spacing",
        "The voxel size in mm, as one value or x,y,z, if the files state none or a wrong one.",
        "MM",
    ),
]
LabelKind = Annotated[Kind | None, _option("--label-kind", "What the masks hold, where that is unclear.")]
Ignore = Annotated[
    str | None, _option("--ignore", "The mask values or colours that mean 'not annotated'.", "VALUE")
]
Background = Annotated[
    str | None,
    _option(
        "--background", "The mask value or colour of the background. With none, all are classes.", "V|none"
    ),
]
Classes = Annotated[
    str | None, _option("--classes", "Keep only these classes, given by name or by value.", "A,B")
]
Merge = Annotated[
    list[str] | None, _option("--merge", "Join classes into a new one. It can be repeated.", "NAME=A,B")
]
Channels = Annotated[
    str | None, _option("--channels", "The channels to use, in order. This also names unnamed ones.", "A,B")
]
Sparse = Annotated[bool, _option("--sparse", "Slices without any label are not annotated.")]


Source = Any
"""The `DataSource` that `taking_data` hands over. Its module is too slow to import for `--help`."""


def data_source(
    data: Data = None,
    images: Images = None,
    labels: Labels = None,
    roi: Roi = None,
    group: Group = None,
    axes: Axes = None,
    spacing: Spacing = None,
    label_kind: LabelKind = None,
    ignore: Ignore = None,
    sparse: Sparse = False,
    background: Background = None,
    classes: Classes = None,
    merge: Merge = None,
    channels: Channels = None,
) -> "DataSource":
    """Return the `DataSource` that the command's options describe."""
    from unetkit.dataset.source import DataSource

    return DataSource(
        path=data,
        images=images,
        labels=labels,
        roi=roi,
        group=group,
        axes=axes,
        spacing=parse_spacing(spacing),
        label_kind=label_kind.value if label_kind else None,
        ignore=ignore,
        sparse=sparse,
        background=background,
        classes=classes or (),
        merge=merge or (),
        channels=channels,  # type: ignore[arg-type]  # it is split at the commas
    )


def taking_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the parameters of `data_source` in place of its `source`. Typer reads the signature."""
    shared = inspect.signature(data_source).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "source"]

    @wraps(command)
    def run(**given: Any) -> None:
        source = data_source(**{name: given.pop(name) for name in shared})
        command(source=source, **given)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
