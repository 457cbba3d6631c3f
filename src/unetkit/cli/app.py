"""The list of commands, and how their errors are shown."""

import gc
import sys
import warnings
from copy import copy
from importlib.metadata import version
from typing import Annotated

import typer

from unetkit.cli import check, compare, demo, evaluate, export, info, measure, optimize, predict, train
from unetkit.cli.output.console import err, out, write_utf8
from unetkit.cli.output.display import shown
from unetkit.cli.wildcards import expanding_paths
from unetkit.errors import UnetkitError
from unetkit.findings import for_command, option
from unetkit.util.out_of_memory import memory_errors_explained

_LESS_MEMORY = f"Use a machine with more memory. In `predict`, a lower {option('memory')} also helps."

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
    app.command(command.__name__)(expanding_paths(command))


def _show_version(asked: bool) -> None:
    if asked:
        out.print(version("unetkit"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """Segment biomedical images. Train a model on a folder of images and masks, then predict and score."""


def _with_only_the_named_command() -> typer.Typer:
    """Typer builds the options of every command that it has, which would slow each start."""
    named = [each for each in app.registered_commands if [each.name] == sys.argv[1:2]]
    lighter = copy(app)
    lighter.registered_commands = named or app.registered_commands
    return lighter


def run() -> None:
    """Run the command that `sys.argv` names. An error that users can act on is one message and status 1."""
    write_utf8()
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch")  # they are meant for timm
    try:
        with shown(), memory_errors_explained(_LESS_MEMORY):
            _with_only_the_named_command()(prog_name="unetkit", windows_expand_args=False)
    except (UnetkitError, OSError) as error:
        err.print(for_command(f"Error: {error}"), style="red")
        sys.exit(1)
    finally:
        gc.freeze()  # collecting torch's objects at exit would take half a second
