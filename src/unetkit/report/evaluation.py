"""The files that `evaluate` writes: a report, tables and a figure."""

from pathlib import Path

from unetkit.dataset.discovery.for_evaluation import MaskPair
from unetkit.dataset.scoring.evaluation_set import EvaluationSet
from unetkit.evaluation.result import TABLES, Evaluation
from unetkit.report import pages
from unetkit.report.overlay import Preview, preview
from unetkit.util.tables import write_csv
from unetkit.util.threads import for_each

_ALWAYS = ("report.html", "cases.csv", "summary.csv", "figure.png")
OUTPUTS = (*_ALWAYS, *(f"{name}.csv" for name in TABLES))


def write_evaluation(folder: Path, scores: Evaluation, masks: EvaluationSet) -> None:
    """Write those `OUTPUTS` that apply into a folder. Only the cases that the report shows are drawn."""

    def draw(pair: MaskPair) -> Preview:
        predicted, true, grid = masks.load(pair)
        return preview(pair.name, masks.image(pair), predicted, true, grid)

    shown = set(pages.cases_to_show(scores))
    previews = for_each(draw, [pair for pair in masks.pairs if pair.name in shown], "Drawing")
    report, cases, summary, figure = (folder / name for name in _ALWAYS)
    pages.write_evaluation_report(report, scores, previews)
    write_csv(cases, scores.case_rows())
    write_csv(summary, scores.summary_rows())
    for name, rows in scores.tables.items():
        write_csv(folder / f"{name}.csv", rows)
    pages.write_figure(figure, scores, previews)
