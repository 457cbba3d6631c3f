"""Scoring predicted masks, or a model, against the true masks."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from unetkit import notes
from unetkit.api.model_masks import as_model, cases_for, predict_into, source_for_model
from unetkit.api.out_folder import refuse_to_overwrite
from unetkit.dataset.discovery.for_evaluation import MaskPair
from unetkit.dataset.discovery.manifest import is_manifest
from unetkit.dataset.in_memory import Cases
from unetkit.dataset.scoring.case_columns import manifest_columns, table_columns
from unetkit.dataset.scoring.evaluation_set import EvaluationSet, open_evaluation_set
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.evaluation.differences import Differences, in_order_of
from unetkit.evaluation.result import Evaluation
from unetkit.evaluation.scores import CaseScore, Scores, score_case
from unetkit.findings import Finding, option
from unetkit.geometry.spacing import with_spacing
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.options import Label, LabelOptions, Merges
from unetkit.report.evaluation import OUTPUTS, write_evaluation
from unetkit.util.threads import for_each

if TYPE_CHECKING:
    from unetkit.inference.model import Model


def evaluate(
    predictions: "Cases | Model",
    truth: Cases,
    *,
    against: "Cases | Model" = None,
    by: str | Sequence[str] = (),
    table: str | Path | None = None,
    roi: Cases = None,
    merge: Merges = (),
    images: Cases = None,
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
    probabilities: bool = False,
    channels: str | Sequence[str] = (),
    device: str | None = None,
) -> Evaluation:
    """Score predicted masks or a model against the true masks.

    Args:
        predictions: A mask or a folder of masks, or a model. A model predicts the test part of `truth`, or
            else all of it, but never a case or a patient that it learned from.
        truth: A mask, a folder, a manifest or a dataset.yaml. Classes meet by name, or else by value.
        against: Other masks or another model for the same cases, to compare with by paired tests.
        by: Columns of the manifest, such as "site", for whose values the scores are also given.
        table: A CSV file that holds those columns, if `truth` is not a manifest.
        probabilities: Let a model also give probabilities, for the ROC curve and the calibration.

    `predictions`, `truth`, `against`, `images` and `roi` may also be arrays or `Image`s: one, a list, or a
    dict by the names of the cases. The other arguments are the options of `unetkit evaluate`.

    Returns:
        The scores with their intervals and notes. A missing, unreadable or mismatched file raises
        `UnetkitError`.

    Example: `evaluate("masks", "data/test", merge={"liver": [1, 2]}).classes["liver"]["dice"]`.
    """
    titles = [title.strip() for title in by.split(",")] if isinstance(by, str) else list(by)
    _check_options(tolerance, titles, table, truth)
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

    def score_all(masks: EvaluationSet) -> list[CaseScore]:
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

        return for_each(score, masks.pairs, "Scoring")

    with notes.collected() as told, ExitStack() as cleanup:
        given = [predictions] if against is None else [predictions, against]
        models, sets = [as_model(each) for each in given], []
        source, cases = DataSource(), None
        if any(models):
            stated = {
                "group": group,
                "axes": axes,
                "spacing": spacing,
                "label_kind": label_kind,
                "channels": channels,
            }
            source = source_for_model(truth, images, stated)
            cases = cases_for(list(filter(None, models)), source)
            axes = axes or next(filter(None, models)).card.preprocessing.axes
        for each, model in zip(given, models, strict=True):
            if model and cases:
                folder: Cases = Path(cleanup.enter_context(TemporaryDirectory(prefix="unetkit-")))
                view = Path(roi) if roi else None
                predict_into(folder, model, cases, source, view, probabilities=probabilities, device=device)
            else:
                folder = each
            sets.append(
                open_evaluation_set(
                    folder, truth, options, roi=roi, images=images, group=group, axes=axes, cases=cases
                )
            )
        masks, columns, differences = sets[0], None, None
        if titles:
            read_columns = table_columns if table else manifest_columns
            columns = read_columns(Path(table or truth), titles, masks.pairs)
        scored = score_all(masks)
        if against is not None:
            names = _names(predictions, against)
            truths = [[pair.truth_key for pair in each.pairs] for each in sets]
            others = in_order_of(scored, score_all(sets[1]), truths, names)
            differences = Differences(
                names, Scores(scored), Scores(others), masks.scheme.label_kind.main_metric
            )
        result = Evaluation(scored, told, columns, differences)
        if out is not None:
            write_evaluation(Path(out), result, masks)
    return result


def _check_options(tolerance: float | None, by: list[str], table: str | Path | None, truth: Cases) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        finding = f"{option('tolerance', tolerance)} cannot be used."
        raise UnetkitError(Finding("bad_option", finding, "Give a distance of 0 or more, such as 2."))
    if by and not (table or (isinstance(truth, str | os.PathLike) and is_manifest(Path(truth)))):
        finding = f"{option('by')} names a column of a manifest, but the truth is not a manifest."
        remedy = f"Give {option('table')} a CSV file with the names of the cases and that column."
        raise UnetkitError(Finding("bad_option", finding, remedy))
    if table and not by:
        remedy = f"Name its column with {option('by')}."
        raise UnetkitError(Finding("bad_option", f"{option('table')} needs a column to group by.", remedy))


def _names(first: "str | Path | Model", second: "str | Path | Model") -> tuple[str, str]:
    """Name two sets of predictions by the last part of their paths that differs."""
    if isinstance(first, str | Path) and isinstance(second, str | Path):
        ours, theirs = (Path(each).absolute().parts[::-1] for each in (first, second))
        return next(((a, b) for a, b in zip(ours, theirs, strict=False) if a != b), ("first", "second"))
    return "first", "second"
