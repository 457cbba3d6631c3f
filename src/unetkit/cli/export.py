from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli.info import ModelPath
from unetkit.cli.output.console import out as console

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]


def export(
    model: ModelPath,
    out: Annotated[Path, typer.Option(help="The .onnx file to write.", show_default=False)],
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX, for images of any size, and check it against PyTorch."""
    from unetkit.api.export import export

    difference = export(model, out, overwrite=overwrite)
    console.print(f"Wrote {out}. Its probabilities are within {difference:.1e} of PyTorch's.", soft_wrap=True)
