"""Tables of results in the terminal."""

from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from unetkit.cli.output.console import out

if TYPE_CHECKING:
    from unetkit.evaluation.result import Evaluation
    from unetkit.evaluation.scores import Scores
    from unetkit.report.wording import Table
    from unetkit.util.tables import Rows

UNWRAPPED_WIDTH = 1000


def show_scores(scores: "Scores") -> None:
    from unetkit.report import wording

    for title, table in wording.score_tables(scores).items():
        _show(table, title)
    for note in wording.score_notes(scores):
        out.print(Text(note, "dim"))


def show_evaluation(result: "Evaluation") -> None:
    """Show the scores, and then any subgroups and any paired comparison."""
    from unetkit.report import statistics

    show_scores(result)
    for note in statistics.agreement_notes(result):
        out.print(Text(note, "dim"))
    for title, table in reversed(statistics.leading_tables(result).items()):
        out.print()
        _show(table, title)
    if result.against:
        out.print(Text(result.against.sentence()))


def show_rows(rows: "Rows", title: str) -> None:
    from unetkit.report import wording

    _show(wording.table_of(rows), title)


def _show(table: "Table", title: str) -> None:
    shown = rich.table.Table(
        title=Text(title, "bold"), title_justify="left", box=rich.box.SIMPLE_HEAD, pad_edge=False
    )
    for heading in table.header:
        shown.add_column(Text(heading), overflow="fold")
    for row in table.rows:
        shown.add_row(
            *(Text.assemble(cell.text, (cell.interval and f" {cell.interval}", "dim")) for cell in row)
        )
    # In a log or a pipe, a row stays on one line.
    (out if out.is_terminal else Console(file=out.file, width=UNWRAPPED_WIDTH)).print(shown)
