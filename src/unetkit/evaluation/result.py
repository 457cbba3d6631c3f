"""The result of `evaluate`: the scores, with everything that a paper reports beside them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from unetkit.evaluation import details
from unetkit.evaluation.case_score import CaseScore
from unetkit.evaluation.differences import Differences
from unetkit.evaluation.scores import Scores
from unetkit.findings import Finding
from unetkit.util.name_tokens import natural_order

Row = dict[str, Any]
TABLES = ("agreement", "sensitivity_by_size", "precision_by_iou", "calibration", "subgroups", "differences")
"""The names of the tables that an evaluation has where they apply."""


class Evaluation(Scores):
    """Scores with agreement, detection and calibration, by subgroup and against other predictions.

    `columns` holds, for each column of a manifest, the value of each case by name.
    """

    def __init__(
        self,
        cases: Iterable[CaseScore],
        notes: Iterable[Finding] = (),
        columns: Mapping[str, Mapping[str, str]] | None = None,
        against: Differences | None = None,
    ) -> None:
        super().__init__(cases)
        self.notes = list(notes)
        self.against = against
        """The paired comparison with other predictions, if there were any."""
        self.by = {column: self._subgroups(values) for column, values in (columns or {}).items()}
        """The scores for each value of each chosen column, as in `scores.by["site"]["Oslo"].mean`."""

    @cached_property
    def tables(self) -> dict[str, list[Row]]:
        """Those of TABLES that have rows."""
        tables = (
            details.agreement_rows(self),
            details.size_rows(self),
            details.iou_rows(self),
            details.calibration_rows(self),
            [
                {"column": column, "value": value, **row}
                for column, subgroups in self.by.items()
                for value, scores in subgroups.items()
                for row in scores.summary_rows()
            ],
            self.against.rows if self.against else [],
        )
        return {name: rows for name, rows in zip(TABLES, tables, strict=True) if rows}

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict() | {"notes": self.notes}
        content |= {name: self.tables[name] for name in TABLES[:4] if name in self.tables}
        if self.by:
            content["by"] = {
                column: {value: _summary(scores) for value, scores in subgroups.items()}
                for column, subgroups in self.by.items()
            }
        return content | ({"against": self.against.to_dict()} if self.against else {})

    def _subgroups(self, values: Mapping[str, str]) -> dict[str, Scores]:
        members = defaultdict(list)
        for case in self.cases:
            members[values[case.name]].append(case)
        return {value: Scores(members[value]) for value in sorted(members, key=natural_order)}


def _summary(scores: Scores) -> dict[str, Any]:
    return scores.to_dict() | {"cases": [case.name for case in scores.cases]}
