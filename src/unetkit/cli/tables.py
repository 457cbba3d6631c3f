"""Tables of results in the terminal."""

from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.text import Text

from unetkit.cli.console import out

if TYPE_CHECKING:
    from unetkit.analysis.scores import Scores
    from unetkit.analysis.tables import Rows
    from unetkit.report.wording import Table

CLASSES_SIDE_BY_SIDE = 3


def show_scores(scores: "Scores") -> None:
    from unetkit.report import wording

    for title, table in wording.score_tables(scores).items():
        for start in range(1, len(table.header), CLASSES_SIDE_BY_SIDE):
            part = slice(start, start + CLASSES_SIDE_BY_SIDE)
            rows = [[row[0], *row[part]] for row in table.rows]
            _show(wording.Table([table.header[0], *table.header[part]], rows), title)
    for note in wording.score_notes(scores):
        out.print(Text(note, "dim"))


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
    out.print(shown)
