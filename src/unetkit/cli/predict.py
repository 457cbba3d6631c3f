"""The `predict` command."""

import gc
import os
from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options
from unetkit.cli.info import ModelPath
from unetkit.cli.output.console import out as console
from unetkit.cli.result_options import parse_spacing
from unetkit.cli.train import Device
from unetkit.io.registry import format_help


def predict(
    model: ModelPath,
    inputs: Annotated[
        list[Path],
        typer.Argument(help="The images, as files, folders, DICOM series or manifests.", show_default=False),
    ],
    out: Annotated[Path, typer.Option(help="The folder for the masks.", show_default=False)],
    level: Annotated[int | None, typer.Option(help="Run only this sub-network of a UNet++.")] = None,
    tta: Annotated[
        bool,
        typer.Option(
            "--tta", help="Average the predictions of the flipped images that the model was trained with."
        ),
    ] = False,
    ensemble: Annotated[
        list[Path] | None,
        typer.Option(metavar="MODEL", help="Average with this model too. Repeat the option for each model."),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write a probability map for each class.")
    ] = False,
    format: Annotated[
        str | None,
        typer.Option(help=format_help(), show_default="one that suits the input"),
    ] = None,
    roi: Annotated[
        Path | None, typer.Option(help="A field-of-view mask, or a folder of them. The rest is left empty.")
    ] = None,
    channels: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="The names of the input's channels that the model gets.",
            show_default="matched by name",
        ),
    ] = None,
    threshold: Annotated[
        str | None,
        typer.Option(
            metavar="P",
            help="Choose a class where its probability is above this, such as 0.3, or tumour=0.3 for "
            "one class. A lower value misses less, and marks more by mistake.",
            show_default="the most probable class",
        ),
    ] = None,
    no_clean_up: Annotated[
        bool,
        typer.Option("--no-clean-up", help="Keep the small and unsure parts that the model would remove."),
    ] = False,
    memory: Annotated[
        str | None,
        typer.Option(
            help="The most memory that the process may take, such as 4G.",
            show_default="2G, or what a case needs",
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
    spacing: options.Spacing = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace any file that is in the way, even an edited mask.")
    ] = False,
) -> None:
    """Write a mask for each image, on the image's own grid. A rerun skips the masks that are up to date."""
    # Starting NumPy's threads and searching every package for pydantic plugins take a tenth of a short run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # What is imported stays for good, so the garbage collector need not search it again and again.
    gc.disable()
    try:
        from unetkit.api.predict import predict
    finally:
        gc.freeze()
        gc.enable()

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
        channels=channels,
        threshold=threshold,
        clean_up=not no_clean_up,
        memory=memory,
        device=device,
        axes=axes,
        spacing=parse_spacing(spacing),
        overwrite=overwrite,
        workers=workers,
        scheduler=scheduler,
    )
    current = f", and {len(done.skipped)} were up to date" * bool(done.skipped)
    console.print(f"Wrote {len(done.masks) - len(done.skipped)} mask(s) to {out}{current}.", soft_wrap=True)
    console.print(f"Least certain first: {out / 'previews' / 'review.html'}", soft_wrap=True)
