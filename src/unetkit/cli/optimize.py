from pathlib import Path
from typing import Annotated

import typer

from unetkit.cli import options
from unetkit.cli.export import Overwrite
from unetkit.cli.info import ModelPath
from unetkit.cli.output.console import out as console
from unetkit.cli.output.tables import show_rows


@options.taking_data
def optimize(
    model: ModelPath,
    source: options.Source,
    out: Annotated[Path, typer.Option(help="The model file to write.", show_default=False)],
    tolerance: Annotated[float, typer.Option(help="The most Dice that any class may lose.")] = 0.002,
    overwrite: Overwrite = False,
) -> None:
    """Make a model faster by pruning and int8, while its Dice drops by less than the tolerance."""
    from unetkit.api.optimize import optimize

    done = optimize(model, source, out, tolerance=tolerance, overwrite=overwrite)
    show_rows(done.trial_rows(), "Candidates")
    show_rows(done.class_rows(), f"On {len(done.chosen.scores.cases)} unseen case(s)")
    if done.chosen is done.original:
        outcome = "the model as it was, since it is the fastest within the tolerance"
    else:
        smaller = done.original.weight_bytes / done.chosen.weight_bytes
        outcome = (
            f"{done.chosen.name}. Its network is {done.speed_up:.1f}× as fast and {smaller:.1f}× smaller"
        )
    console.print(f"Wrote {out}: {outcome}.", soft_wrap=True)
