"""The tables and sentences that `evaluate` shows beside the scores, each only where it says something."""

from typing import Any

from unetkit.evaluation.differences import ALL_CLASSES, Differences
from unetkit.evaluation.result import Evaluation
from unetkit.evaluation.scores import Scores
from unetkit.metrics.statistics.bootstrap import Estimate
from unetkit.metrics.units import SYMBOLS
from unetkit.report.wording import MOST_CLASS_TABLES, Cell, Table, cell, label, table_of


def leading_tables(result: Evaluation) -> dict[str, Table]:
    """Return the tables that the user asked for with an option, by title."""
    tables = {f"Scores by {column}": _subgroup_table(each) for column, each in result.by.items()}
    if result.against:
        tables = {" against ".join(result.against.names): _difference_table(result.against)} | tables
    return tables


def detail_tables(result: Evaluation) -> dict[str, Table]:
    """Return the tables of agreement and of sensitivity by size, by title."""
    tables = {}
    if rows := result.tables.get("agreement"):
        tables["Agreement"] = table_of([row | {"quantity": label(row["quantity"])} for row in rows])
    rows = result.tables.get("sensitivity_by_size", [])
    # A class with one part in each case, which is always found, is an organ and not a set of lesions.
    varied = {row["class"] for row in rows if row["found"] < row["objects"]} | {
        name
        for name in result.class_names
        if sum(row["objects"] for row in rows if row["class"] == name) >= 2 * len(result.cases)
    }
    if shown := [_by_size(row) for row in rows if row["class"] in varied]:
        tables["Sensitivity by size"] = table_of(shown)
    return tables


def agreement_notes(result: Evaluation) -> list[str]:
    """Return the intraclass correlations as lines for a terminal, unless there are many classes."""
    rows = result.tables.get("agreement", []) if len(result.class_names) <= MOST_CLASS_TABLES else []
    return [
        f"{row['class']}: ICC of {row['quantity'].partition('_')[0]} {icc.text} {icc.interval}".strip()
        for row in rows
        if (icc := cell(Estimate(row["icc"], row["icc_low"], row["icc_high"]))).number is not None
    ]


def statistics_methods(result: Evaluation) -> str:
    """Return the sentences of a methods section on the agreement and on any paired tests."""
    agreement = (
        "Agreement of sizes and counts is the intraclass correlation of absolute agreement between single "
        "measurements, ICC(2,1). Its interval is McGraw and Wong's, or a bootstrap of patients if some have "
        "several cases."
    )
    paired = (
        "The two sets of predictions were compared by two-sided paired t-tests on each patient's mean score. "
        "For each score, the p-values were corrected for the number of classes by Holm's method; the "
        "intervals were not. Where only one set rightly predicted nothing, it got the best possible value."
    )
    return " ".join([agreement] * ("agreement" in result.tables) + [paired] * bool(result.against))


def _difference_table(against: Differences) -> Table:
    is_long, has_classes = len(against.class_names) > MOST_CLASS_TABLES, len(against.class_names) > 1
    rows = [
        [
            Cell(label(row["metric"])),
            *[Cell(row["class"])] * has_classes,
            cell(row["first"]),
            cell(row["second"]),
            cell(Estimate(row["difference"], row["difference_low"], row["difference_high"])),
            cell(row["p_corrected"]),
            Cell(row["better"] or ""),
        ]
        for row in against.rows
        if not is_long or row["metric"] == against.main_metric or row["class"] == ALL_CLASSES
    ]
    p_value = "p, corrected" if has_classes else "p"
    return Table(["Score", *["Class"] * has_classes, *against.names, "Difference", p_value, "Better"], rows)


def _subgroup_table(subgroups: dict[str, Scores]) -> Table:
    return table_of(
        [
            {"subgroup": value, "cases": len(scores.cases), "patients": len(set(scores.groups))}
            | {key: scores.estimates[key] for key, metric in scores.metrics.items() if metric.in_class_table}
            for value, scores in subgroups.items()
        ]
    )


def _by_size(row: dict[str, Any]) -> dict[str, Any]:
    low, high, unit = row["diameter_from"], row["diameter_below"], SYMBOLS[row["unit"]]
    size = f"{low} {unit} or more" if high is None else f"{low} to {high} {unit}"
    rest = {key: value for key, value in row.items() if not key.startswith(("diameter", "unit"))}
    return {"class": row["class"], "equivalent_diameter": size} | rest
