"""The reports. Each is one HTML file that needs no network."""

import base64
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from unetkit import atomic
from unetkit.evaluation.comparison import Comparison
from unetkit.evaluation.result import Evaluation
from unetkit.evaluation.scores import CaseScore, Scores
from unetkit.findings import for_command
from unetkit.report import charts, statistics, wording
from unetkit.report.overlay import OPACITY, Preview, write_contact_sheet
from unetkit.report.wording import Cell, Table, cell, label
from unetkit.runtime import compile_cache
from unetkit.util.tables import Rows
from unetkit.util.text import counted

Curves = Mapping[str, Sequence[tuple[float, float]]]
"""The (seconds, value) points of each named curve."""

MOST_PREVIEWS = 48
FIGURE_CELL_PX = 720
MOST_HEADLINES = 4


class CasePanel(NamedTuple):
    preview: Preview
    caption: str


def write_training_report(
    path: Path,
    *,
    scores: Scores | None,
    previews: Sequence[Preview],
    curves: Curves,
    plan_rows: Sequence[tuple[str, Any, str]],
    methods: str,
    tables: Mapping[str, Rows] | None = None,
) -> None:
    """Write the report of a run. `scores` is None if no case was held out."""
    plots = [
        charts.chart(label(name), "Time (s)", label(name), {name: line}) for name, line in curves.items()
    ]
    write_page(
        path,
        title="Training report",
        subtitle=f"Scores are of {counted(len(scores.cases), 'validation case')}."
        if scores
        else "No case was held out.",
        charts=plots + (charts.score_charts(scores) if scores else []),
        tables={title: wording.table_of(rows) for title, rows in (tables or {}).items() if rows},
        plan=plan_rows,
        methods={"": methods} | ({"Scoring": wording.scoring_methods(scores)} if scores else {}),
        **(
            _score_sections(scores, previews)
            if scores
            else {"cards": [CasePanel(each, "") for each in previews]}
        ),
    )


def write_evaluation_report(path: Path, scores: Evaluation, previews: Sequence[Preview]) -> None:
    """Write the report of `evaluate`. It has a section for each result that applies."""
    against, subtitle = scores.against, f"against the truth in {counted(len(scores.cases), 'case')}."
    write_page(
        path,
        title="Evaluation report",
        subtitle=f"{against.names[0] if against else 'Predictions'} {subtitle}",
        sentence=against.sentence() if against else "",
        leading_tables=statistics.leading_tables(scores),
        charts=(charts.difference_charts(against) if against else []) + charts.score_charts(scores),
        tables=statistics.detail_tables(scores),
        methods={"": f"{wording.scoring_methods(scores)} {statistics.statistics_methods(scores)}"},
        **_score_sections(scores, previews),
    )


def write_comparison_report(
    path: Path,
    comparison: Comparison,
    curves: Curves,
    previews: Sequence[Preview],
    methods: Mapping[str, str],
) -> None:
    """Write the report on several models. `previews` show the masks of the best one."""
    best = comparison.best
    dice = {entry.name: {case.name: case.dice for case in entry.scores.cases} for entry in comparison.entries}
    rows = [
        [Cell(case.name), *(cell(each[case.name]) for each in dice.values())]
        for case in best.scores.worst_first()
    ]
    costs = {
        entry.name: [(entry.predict_seconds, entry.scores.mean["dice"] or 0)] for entry in comparison.entries
    }
    write_page(
        path,
        title="Model comparison",
        subtitle=f"{counted(len(dice), 'model')} on the same {counted(len(rows), 'case')}",
        headlines=[(f"Dice of {best.name}, the highest", cell(best.scores.estimates["dice"]))],
        leading_tables={"Models": wording.table_of(comparison.rows())},
        notes=[
            *wording.score_notes(best.scores),
            f"The difference is paired: a model's Dice minus that of {best.name}. If its interval holds 0, "
            "these cases do not tell the two apart. Intervals do not cover the effect of the training seed.",
        ],
        charts=[
            charts.chart("Validation Dice", "Time (s)", "Dice", curves),
            charts.chart(
                "Dice and speed", "Prediction time (s)", "Dice", costs, {name: [name] for name in costs}
            ),
        ],
        cases=Table(["Case", *dice], rows),
        cards=_scored_cards(best.scores, previews),
        shown_model=best.name,
        methods={**methods, "Scoring": wording.scoring_methods(best.scores)},
    )


def write_review_page(path: Path, rows: Rows, previews: Sequence[Preview]) -> None:
    """Write the review page. `rows` start with the case's name, and the least certain case is first."""
    rank = {str(next(iter(row.values()))): index for index, row in enumerate(rows)}
    ranked = sorted((each for each in previews if each.name in rank), key=lambda each: rank[each.name])
    write_page(
        path,
        title="Cases to review",
        subtitle=f"{counted(len(rows), 'case')}, least certain first. A certain model can still be wrong.",
        cases=wording.table_of(rows),
        cards=[CasePanel(each, f"rank {rank[each.name] + 1}") for each in ranked[:MOST_PREVIEWS]],
    )


def write_figure(path: Path, scores: Scores, previews: Sequence[Preview]) -> None:
    """Write a PNG of the worst, the median and the best case, which must be among the `previews`."""
    by_name, chosen = {each.name: each for each in previews}, _landmarks(scores)
    captions = [f"{rank}: Dice {wording.number(case.dice)}" for rank, case in chosen.items()]
    write_contact_sheet(path, [by_name[case.name] for case in chosen.values()], captions, FIGURE_CELL_PX)


def cases_to_show(scores: Scores) -> list[str]:
    """Return the cases that a report shows, worst first. Of many, they are the worst and some others."""
    names = [case.name for case in scores.worst_first()]
    shown = {*_worst_and_spread(names), *(case.name for case in _landmarks(scores).values())}
    return [name for name in names if name in shown]


def _landmarks(scores: Scores) -> dict[str, CaseScore]:
    cases = [case for case in scores.worst_first() if case.dice is not None] or scores.cases
    ranks = {(len(cases) - 1) // 2: "Median", len(cases) - 1: "Best", 0: "Worst"}
    return {ranks[index]: cases[index] for index in sorted(ranks)}


def _worst_and_spread(names: list[str]) -> list[str]:
    if len(names) <= MOST_PREVIEWS:
        return names
    spread = MOST_PREVIEWS // 4
    worst, rest = names[: MOST_PREVIEWS - spread], names[MOST_PREVIEWS - spread :]
    return worst + [rest[(len(rest) - 1) * (step + 1) // spread] for step in range(spread)]


def _score_sections(scores: Scores, previews: Sequence[Preview]) -> dict[str, Any]:
    ranked = sorted((m.headline, key) for key, m in scores.metrics.items() if m.headline is not None)
    return {
        "headlines": [(label(key), cell(scores.estimates[key])) for _, key in ranked[:MOST_HEADLINES]],
        "score_tables": wording.score_tables(scores),
        "notes": [*wording.score_notes(scores), *map(for_command, scores.notes)],
        "cases": _case_table(scores),
        "cards": _scored_cards(scores, previews),
    }


def _case_table(scores: Scores) -> Table:
    metrics = [key for key, metric in scores.metrics.items() if metric.in_case_table]
    classes = scores.class_names if 1 < len(scores.class_names) <= 2 * charts.MOST_CLASSES else ()
    rows = [
        [
            Cell(case.name),
            *(cell(case.mean.get(metric)) for metric in metrics),
            *(cell(case.classes[name].values.get("dice")) for name in classes),
        ]
        for case in scores.worst_first()
    ]
    return Table(["Case", *map(label, metrics), *(f"Dice: {name}" for name in classes)], rows)


def _scored_cards(scores: Scores, previews: Sequence[Preview]) -> list[CasePanel]:
    by_name = {each.name: each for each in previews}
    dice = {case.name: f"Dice {wording.number(case.dice)}" for case in scores.worst_first()}
    names = [name for name in dice if name in by_name] + [name for name in by_name if name not in dice]
    return [CasePanel(by_name[name], dice.get(name, "")) for name in _worst_and_spread(names)]


def write_page(
    path: Path, *, cards: Sequence[CasePanel], charts: Sequence[charts.Chart | None] = (), **sections: Any
) -> None:
    """Fill the one page template with the sections that are given, and write it."""
    page = _templates().get_template("page.html")
    html = page.render(
        cards=cards,
        anchors={card.preview.name: f"case-{index}" for index, card in enumerate(cards)},
        legend=dict(entry for card in cards for entry in card.preview.legend),
        charts=[chart for chart in charts if chart],
        **sections,
    )
    atomic.write_bytes(path, html.encode(errors="replace"))


class _CompiledTemplates(jinja2.BytecodeCache):
    """Keeps compiled templates, which shortens each command. Jinja notices a changed template."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        if content := compile_cache.read(self._key(bucket)):
            bucket.bytecode_from_string(content)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        compile_cache.write(self._key(bucket), bucket.bytecode_to_string())

    def _key(self, bucket: jinja2.bccache.Bucket) -> str:
        return f"template-{jinja2.__version__}-{bucket.key}"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unetkit.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=_CompiledTemplates(),
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.globals.update(opacity=OPACITY, frame=(charts.LEFT, charts.RIGHT, charts.TOP, charts.BOTTOM))
    return environment
