import os
from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options
from unetkit.cli.console import out as console
from unetkit.cli.info import ModelPath
from unetkit.cli.train import Device


def predict(
    model: ModelPath,
    inputs: Annotated[list[Path], typer.Argument(help="Files, folders or DICOM series.", show_default=False)],
    out: Annotated[Path, typer.Option(help="The folder for the masks.", show_default=False)],
    level: Annotated[int | None, typer.Option(help="Run only this sub-network of a UNet++.")] = None,
    tta: Annotated[bool, typer.Option("--tta", help="Average over the flips that it trained with.")] = False,
    ensemble: Annotated[
        list[Path] | None,
        typer.Option(metavar="MODEL", help="Average with this model too. Give it once for each."),
    ] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Write these too.")] = False,
    format: Annotated[
        str | None,
        typer.Option(help="png, tiff, nifti, nrrd, mha, dicom-seg or ome-zarr.", show_default="as the input"),
    ] = None,
    roi: Annotated[Path | None, typer.Option(help="Field-of-view masks; the rest is left empty.")] = None,
    memory: Annotated[
        str | None,
        typer.Option(
            help="The most that the process may take, such as 4G.", show_default="2G, or what a case needs"
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Start a local Dask cluster of this many processes.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster, which you must trust.")
    ] = None,
    device: Device = None,
    axes: options.Axes = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace any file in the way.")] = False,
) -> None:
    """Write a mask for each image, on its own grid. A rerun does only what is missing or stale."""
    # Starting NumPy's threads and searching every package for pydantic plugins take a tenth of a short run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    from unetkit.api.predict import predict

    done = predict(
        model,
        inputs,
        out,
        level=level,
        tta=tta,
        ensemble=ensemble or (),
        probabilities=probabilities,
        format=format,
        roi=roi,
        memory=memory,
        device=device,
        axes=axes,
        overwrite=overwrite,
        workers=workers,
        scheduler=scheduler,
    )
    current = f", and {len(done.skipped)} were up to date" * bool(done.skipped)
    console.print(f"Wrote {len(done.masks) - len(done.skipped)} mask(s) to {out}{current}.", soft_wrap=True)
    console.print(f"Least certain first: {out / 'previews' / 'review.html'}", soft_wrap=True)
