"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli.output.console import out as console


def demo(
    out: Annotated[
        Path | None,
        typer.Option(
            help="A new folder for the pictures, the run and the masks.", show_default="unetkit-demo"
        ),
    ] = None,
    time: Annotated[str, typer.Option(help="How long to train, such as 30s or 2m.")] = "30s",
) -> None:
    """Train, predict and score on synthetic phantoms, in under a minute and with no download."""
    from unetkit.api.demo import demo

    done = demo(out, time)
    lines = [
        f"Dice on {len(done.scores.cases)} unseen synthetic phantoms: {done.scores.mean['dice']:.3f}",
        f"Overlay: {done.folder / 'overlay.png'}",
        f"Report:  {done.folder / 'run' / 'report.html'}",
        "Next, on your own images and masks: unetkit train FOLDER --out run --time 5m",
    ]
    console.print("\n".join(lines), soft_wrap=True)
