"""Scoring predicted masks against the true ones."""

import math
from collections.abc import Sequence
from pathlib import Path

from unetkit import notes
from unetkit.api.out_folder import refuse_to_overwrite
from unetkit.dataset.discovery.for_evaluation import MaskPair
from unetkit.dataset.evaluation_set import open_evaluation_set
from unetkit.errors import UnetkitError
from unetkit.evaluation.scores import CaseScore, Scores, score_case
from unetkit.findings import Finding, option
from unetkit.geometry.spacing import with_spacing
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.options import Label, LabelOptions, Merges
from unetkit.report.evaluation import OUTPUTS, write_evaluation
from unetkit.util.threads import for_each


def evaluate(
    predictions: str | Path,
    truth: str | Path,
    *,
    roi: str | Path | None = None,
    merge: Merges = (),
    images: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    tolerance: float | None = None,
    centreline: bool | None = None,
    spacing: float | tuple[float, ...] | None = None,
    group: str | None = None,
    axes: str | None = None,
    label_kind: LabelKindName | None = None,
    ignore: Label | Sequence[Label] | None = None,
    background: Label | None = None,
    classes: Label | Sequence[Label] = (),
    sparse: bool = False,
) -> Scores:
    """Score predicted masks against the true ones, and return the scores with their intervals and notes.

    `predictions` is a mask or a folder of masks. `truth` is a mask, a folder, a manifest or a dataset.yaml.
    Classes meet by name, or by value if they have no names. The other arguments are the options of
    `unetkit evaluate`. A missing, unreadable or mismatched file raises `UnetkitError`.

    Example: `evaluate("masks", "data/test", merge={"liver": [1, 2]}).classes["liver"]["dice"]`.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        finding = f"{option('tolerance', tolerance)} cannot be used."
        raise UnetkitError(Finding("bad_option", finding, "Give a distance of 0 or more, such as 2."))
    if out is not None and not overwrite:
        refuse_to_overwrite(Path(out), OUTPUTS)
    options = LabelOptions.parse(
        label_kind=label_kind,
        ignore=ignore,
        sparse=sparse,
        background=background,
        classes=classes,
        merge=merge,
    )

    def score(pair: MaskPair) -> CaseScore:
        predicted, true, grid = masks.load(pair)
        return score_case(
            pair.name,
            predicted,
            true,
            masks.scheme,
            with_spacing(grid, spacing),
            group=masks.groups[pair.name],
            probabilities=masks.probabilities(pair),
            tolerance=tolerance,
            centreline=centreline,
        )

    with notes.collected() as told:
        masks = open_evaluation_set(
            predictions, truth, options, roi=roi, images=images, group=group, axes=axes
        )
        scores = Scores(for_each(score, masks.pairs, "Scoring"), told)
        if out is not None:
            write_evaluation(Path(out), scores, masks)
    return scores
