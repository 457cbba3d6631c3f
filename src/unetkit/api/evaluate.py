"""Scoring a folder of masks against the truth."""

import math
from collections.abc import Sequence
from pathlib import Path

from unetkit.api.out_folder import refuse_to_overwrite
from unetkit.dataset.discovery.for_evaluation import MaskPair, pair_masks
from unetkit.dataset.evaluation_set import EvaluationSet, load_evaluation_set
from unetkit.errors import UnetkitError
from unetkit.evaluation.scores import CaseScore, Scores, score_case
from unetkit.geometry.spacing import with_spacing
from unetkit.io.options import ReadOptions
from unetkit.io.reading import read_image
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.options import Label, LabelOptions, Merges
from unetkit.report import pages
from unetkit.report.overlay import Preview, preview
from unetkit.util.tables import write_csv
from unetkit.util.threads import for_each

OUTPUTS = ("report.html", "cases.csv", "summary.csv", "figure.png")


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
    """Score predicted masks (a file or a folder) against the true ones.

    The arguments are the options of `unetkit evaluate`; `merge` also takes `{"liver": [1, 2]}`.
    A missing, unreadable or mismatched file raises `UnetkitError`.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UnetkitError(f"--tolerance {tolerance}: give a distance of 0 or more, such as 2.")
    if out is not None and not overwrite:
        refuse_to_overwrite(Path(out), OUTPUTS)
    reading = ReadOptions(axes)
    options = LabelOptions.parse(
        label_kind=label_kind,
        ignore=ignore,
        sparse=sparse,
        background=background,
        classes=classes,
        merge=merge,
    )
    pairs = pair_masks(
        Path(predictions),
        Path(truth),
        roi=None if roi is None else Path(roi),
        images=None if images is None else Path(images),
        probabilities=_probabilities_beside(Path(predictions)),
        label_kind=label_kind,
        reading=reading,
    )
    masks = load_evaluation_set(pairs, options, group, reading)

    def score(pair: MaskPair) -> CaseScore:
        predicted, true, grid = masks.load(pair)
        probabilities = masks.probabilities(pair)
        grid = with_spacing(grid, spacing)
        return score_case(
            pair.name,
            predicted,
            true,
            masks.scheme,
            grid,
            group=masks.groups[pair.name],
            probabilities=probabilities,
            tolerance=tolerance,
            centreline=centreline,
        )

    scores = Scores(for_each(score, pairs, "Scoring"))
    if out is not None:
        _write(Path(out), scores, pairs, masks, reading)
    return scores


def _probabilities_beside(predictions: Path) -> Path | None:
    folder = (predictions.parent if predictions.is_file() else predictions) / "probabilities"
    return folder if folder.is_dir() else None


def _write(
    out: Path,
    scores: Scores,
    pairs: list[MaskPair],
    masks: EvaluationSet,
    reading: ReadOptions,
) -> None:
    def draw(pair: MaskPair) -> Preview:
        predicted, true, grid = masks.load(pair)
        image = read_image(pair.image, reading) if pair.image else None
        return preview(pair.name, image, predicted, true, grid)

    shown = set(pages.cases_to_show(scores))
    previews = for_each(draw, [pair for pair in pairs if pair.name in shown], "Drawing")
    report, cases, summary, figure = (out / name for name in OUTPUTS)
    pages.write_evaluation_report(report, scores, previews)
    write_csv(cases, scores.case_rows())
    write_csv(summary, scores.summary_rows())
    pages.write_figure(figure, scores, previews)
