"""The commands, and what becomes of their errors."""

import gc
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from unetkit.cli import check, compare, demo, evaluate, export, info, measure, optimize, predict, train
from unetkit.cli.console import err, out
from unetkit.cli.display import shown
from unetkit.errors import UnetkitError
from unetkit.findings import for_command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo.demo,
    check.check,
    train.train,
    predict.predict,
    evaluate.evaluate,
    measure.measure,
    compare.compare,
    optimize.optimize,
    export.export,
    info.info,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        out.print(version("unetkit"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """Biomedical image segmentation: a folder of images and masks in; a model, masks and scores out."""


def run() -> None:
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch")  # they are meant for timm
    try:
        with shown():
            app(prog_name="unetkit")
    except (UnetkitError, OSError) as error:
        err.print(for_command(f"Error: {error}"), style="red")
        sys.exit(1)
    except MemoryError:
        err.print("Error: out of memory. Use a lower --memory, or a plan with a smaller patch.", style="red")
        sys.exit(1)
    finally:
        gc.freeze()  # sweeping torch's objects at exit would take half a second
