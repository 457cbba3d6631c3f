from pathlib import Path
from typing import Annotated

import typer

from unetkit import cli
from unetkit.cli import options
from unetkit.cli.console import out as console
from unetkit.cli.tables import show_rows
from unetkit.networks.methods import METHODS

Time = Annotated[
    str | None, typer.Option(help="Wall clock, start-up included: 90s, 10m, 1h30m.", show_default="10m")
]
Steps = Annotated[
    int | None, typer.Option(help="A number of steps in place of --time; exactly reproducible on a CPU.")
]
Seed = Annotated[
    int | None, typer.Option(help="Of the split, the weights and the patches.", show_default="0")
]
Preset = Annotated[str | None, typer.Option(help="'paper' gives the published size and recipe.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps.", show_default="the fastest")]
Folds = Annotated[int | None, typer.Option(help="Cross-validate within the same budget, giving an ensemble.")]
MODELS = ", ".join(METHODS)


@options.taking_data
def train(
    source: options.Source,
    out: Annotated[Path, typer.Option(help="A new folder for the model, its plan and its report.")],
    model: Annotated[str | None, typer.Option(help=f"One of {MODELS}.", show_default="auto")] = None,
    preset: Preset = None,
    time: Time = None,
    steps: Steps = None,
    seed: Seed = None,
    config: Annotated[Path | None, typer.Option(help="A run's plan.yaml, whole or in part.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Spend what is left of the run's budget.")] = False,
    init: Annotated[Path | None, typer.Option(help="Fine-tune this model, also to other classes.")] = None,
    folds: Folds = None,
    device: Device = None,
) -> None:
    """Train a model on a folder of images and masks, within a time budget."""
    from unetkit.api import train as api
    from unetkit.planning.time_budget import Clock
    from unetkit.training.distributed import Ranks
    from unetkit.training.run_folder import RunFolder

    order, folder = api.make_order(model, preset, seed, folds, config), RunFolder(out)
    budget = api.given_budget(time, steps)
    outcome = api.run(source, folder, order, budget, resume, init, device, Clock(cli.STARTED))[1]
    if outcome and outcome.scores:
        for title, rows in outcome.tables.items():
            show_rows(rows, title)
        scores = outcome.scores.classes.items()
        rows = [
            {"class": name} | {key: s[key] for key in ("dice", "object_f1") if key in s} for name, s in scores
        ]
        show_rows(rows, f"Validation ({len(outcome.scores.cases)})")
    if Ranks.launched().leads:
        console.print(f"Model:  {folder.model}\nReport: {folder.report}", soft_wrap=True)
