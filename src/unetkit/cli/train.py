"""The `train` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unetkit.cli import options
from unetkit.cli.output.console import out as console
from unetkit.cli.output.tables import show_rows
from unetkit.cli.start import STARTED
from unetkit.networks.methods import METHODS

Time = Annotated[
    str | None,
    typer.Option(help="How long the whole command may take, such as 90s, 10m or 1h30m.", show_default="10m"),
]
Steps = Annotated[
    int | None,
    typer.Option(help="Train for this many steps in place of --time. On a CPU this is exactly reproducible."),
]
Seed = Annotated[
    int | None,
    typer.Option(help="The random seed for the split, the first weights and the patches.", show_default="0"),
]
Preset = Annotated[
    str | None, typer.Option(help="With 'paper', the method has its published size and training settings.")
]
Device = Annotated[
    str | None, typer.Option(help="The device to use: cpu, cuda, cuda:1 or mps.", show_default="the fastest")
]
Folds = Annotated[
    int | None,
    typer.Option(help="Cross-validate with this many folds in the same budget. The model is their ensemble."),
]
MODELS = ", ".join(METHODS)


@options.taking_data
def train(
    source: options.Source,
    out: Annotated[Path, typer.Option(help="A new folder for the model, its plan and its report.")],
    model: Annotated[
        str | None, typer.Option(help=f"The method to train: {MODELS}.", show_default="auto")
    ] = None,
    preset: Preset = None,
    time: Time = None,
    steps: Steps = None,
    seed: Seed = None,
    config: Annotated[
        Path | None, typer.Option(help="A plan file, such as a run's plan.yaml. It may set only some values.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, or start it if there is none.")
    ] = False,
    init: Annotated[
        Path | None, typer.Option(help="Fine-tune this model. The new data may have other classes.")
    ] = None,
    folds: Folds = None,
    device: Device = None,
) -> None:
    """Train a model on a folder of images and masks, within a time budget."""
    from unetkit.api.train import train
    from unetkit.planning.time_budget import job_started_at
    from unetkit.training.distributed import Ranks
    from unetkit.training.storage.run_folder import RunFolder

    with job_started_at(STARTED):
        train(
            source,
            out,
            model=model,
            preset=preset,
            time=time,
            steps=steps,
            seed=seed,
            config=config,
            resume=resume,
            init=init,
            folds=folds,
            device=device,
        )
    if Ranks.launched().leads:
        folder = RunFolder(out)
        if scores := folder.read_scores():
            _show_scores(scores)
        console.print(f"Model:  {folder.model}\nReport: {folder.report}", soft_wrap=True)


def _show_scores(scores: dict[str, Any]) -> None:
    for title, rows in scores["tables"].items():
        show_rows(rows, title)
    rows = [
        {"class": name} | {key: values[key] for key in ("dice", "object_f1") if key in values}
        for name, values in scores["classes"].items()
    ]
    show_rows(rows, f"Validation ({len(scores['cases'])})")
