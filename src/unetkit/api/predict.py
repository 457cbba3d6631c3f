"""Predict masks for many files."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unetkit import progress
from unetkit.api.case_job import BatchJob, CaseResult, PredictOptions, files_of
from unetkit.config.plan import check_level
from unetkit.dataset.discovery.for_prediction import Input, find_inputs
from unetkit.errors import UnetkitError
from unetkit.inference.batch.output_manifest import OutputManifest
from unetkit.inference.ensemble import check_agreement
from unetkit.inference.memory.estimate import parse_bytes
from unetkit.inference.model import Model, Models, load_all
from unetkit.io.options import ReadOptions
from unetkit.io.writing import check_format
from unetkit.report.review import Review
from unetkit.util.threads import caught, in_threads

if TYPE_CHECKING:
    from unetkit.inference.blockwise.cluster import Cluster

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass
class Predictions:
    masks: dict[str, Path] = field(default_factory=dict)
    """By case, those that were already up to date included."""
    skipped: list[str] = field(default_factory=list)
    review: list[dict[str, Any]] = field(default_factory=list)
    """A row for each case, the least certain first."""


def predict(
    model: PathLike | Model,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    level: int | None = None,
    tta: bool = False,
    ensemble: Models = (),
    probabilities: bool = False,
    format: str | None = None,
    roi: PathLike | None = None,
    memory: str | int | None = None,
    device: str | None = None,
    axes: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Predictions:
    """Write a mask for each input into `out`, skipping those that are up to date.

    A bad case does not stop the others. One `UnetkitError` names them all at the end.
    """
    models = load_all(model) + load_all(ensemble)
    card = models[0].card
    options = PredictOptions(level, tta, probabilities, format, axes or card.preprocessing.axes)
    _check_request(models, options, memory, workers, scheduler)
    # Workers have folders of their own to start from.
    place = (lambda path: Path(path).absolute()) if workers or scheduler else Path
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths, fields_of_view = list(map(place, listed)), any(each.card.field_of_view for each in models)
    cases = find_inputs(
        paths, card.files_per_case, ReadOptions(options.axes), place(roi) if roi else fields_of_view
    )
    if fields_of_view and not all(case.roi for case in cases):
        log.warning(
            "The model learned nothing outside its fields of view. Give --roi to leave that part empty."
        )
    folder = _checked_folder(Path(out), cases)
    job, review = (
        BatchJob(models, options, memory, device, OutputManifest(place(folder), overwrite)),
        Review(folder, overwrite),
    )
    done, faults = Predictions(), []
    with _cluster(job, workers, scheduler) as cluster:
        for case, outcome in _outcomes(job, cases, cluster):
            if isinstance(outcome, UnetkitError):
                faults += outcome.faults
                continue
            done.masks[case.name] = folder / outcome.row["mask"]
            done.review.append(outcome.row)
            if outcome.was_current:
                done.skipped.append(case.name)
            else:
                review.add(case.name, outcome.row["uncertainty"], outcome.preview)
    done.review.sort(key=lambda row: -row["uncertainty"])
    if done.review:
        review.write(done.review)
        _warn_of_departures(done.review)
    if faults:
        others = f"; the other masks are in {folder}" if done.masks else ""
        raise UnetkitError(*faults, heading=f"{len(faults)} of {len(cases)} cases failed{others}")
    return done


def _check_request(
    models: Sequence[Model],
    options: PredictOptions,
    memory: str | int | None,
    workers: int | None,
    scheduler: str | None,
) -> None:
    check_format(options.format)
    check_agreement([model.card for model in models])
    for model in models if options.level is not None else ():
        check_level(model.card.network, options.level or 0)
    if memory is not None:
        parse_bytes(memory)
    if workers is not None and (scheduler or workers < 1):
        raise UnetkitError(
            "Give either --workers, 1 or more, for a local cluster, or --scheduler for a running one."
        )


def _cluster(
    job: BatchJob, workers: int | None, scheduler: str | None
) -> AbstractContextManager["Cluster | None"]:
    if not (workers or scheduler):
        return nullcontext()
    from unetkit.inference.blockwise.cluster import joined

    return joined(scheduler, workers, job)


def _outcomes(
    job: BatchJob, cases: Sequence[Input], cluster: "Cluster | None"
) -> Iterator[tuple[Input, CaseResult | UnetkitError]]:
    """Cases side by side. Then, one by one, those whose blocks go side by side."""
    first: Iterator[CaseResult | UnetkitError | None]
    if cluster:
        first = progress.track(cluster.each(BatchJob.attempt, cases, _name), "Predicting", len(cases))
    elif len(cases) > 1:
        first = in_threads(job.attempt, cases, "Predicting")
    else:  # on this thread, where its progress shows and Ctrl-C reaches it
        first = (caught(job.attempt, case) for case in cases)
    large = []
    for case, outcome in zip(cases, first, strict=True):
        if outcome is None:
            large.append(case)
        else:
            yield case, outcome
    for case in large:
        if outcome := caught(job.attempt, case, True, cluster):
            yield case, outcome


def _name(case: Input) -> str:
    return str(case.sources[0])


def _checked_folder(folder: Path, cases: Sequence[Input]) -> Path:
    if folder.exists() and not folder.is_dir():
        raise UnetkitError(f"{folder} is a file. Give --out a folder.")
    if folder.resolve() in {files_of(case)[0].parent.resolve() for case in cases}:
        raise UnetkitError(
            f"{folder} holds the images, and their masks would replace them. Give --out another folder."
        )
    for image in (files_of(case)[0] for case in cases):
        if folder.resolve().is_relative_to(image.resolve()):
            raise UnetkitError(
                f"{folder} lies inside the image {image}, which would change. Give --out another folder."
            )
    return folder


def _warn_of_departures(rows: Sequence[dict[str, Any]]) -> None:
    unusual = [row for row in rows if row["warnings"]]
    for row in unusual[:5]:
        log.warning("%s: %s.", row["case"], row["warnings"])
    if len(unusual) > 5:
        log.warning("review.csv has such warnings for %d more cases.", len(unusual) - 5)
