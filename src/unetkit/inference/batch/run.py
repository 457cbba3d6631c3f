"""Predicting many cases into one output folder."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from unetkit import notes, progress
from unetkit.dataset.discovery.for_prediction import Input
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.batch.job import BatchCase, BatchJob, CaseResult
from unetkit.inference.batch.output_manifest import ManifestEntry, OutputManifest
from unetkit.inference.batch.request import BatchRequest
from unetkit.inference.review_info import ReviewInfo
from unetkit.util.folder_lock import only_writer
from unetkit.util.text import some
from unetkit.util.threads import caught, in_threads

if TYPE_CHECKING:
    from unetkit.inference.batch.cluster import Cluster

_MOST_CASES_TOLD = 5  # the notes of further cases are only in the table and in the result


@dataclass
class Predictions:
    """What `unetkit.predict` did."""

    masks: dict[str, Path] = field(default_factory=dict)
    """The mask of each case, including those that were already up to date."""
    skipped: list[str] = field(default_factory=list)
    """The cases that were already up to date."""
    review: list[dict[str, Any]] = field(default_factory=list)
    """A row for each case, the least certain first."""
    notes: list[Finding] = field(default_factory=list)
    """What was assumed or left out, and what is unusual about each case."""


class ReviewWriter(Protocol):
    """Writes the review table and its page."""

    def draw(self, name: str, info: ReviewInfo) -> Any:
        """Return the picture of a case, or None if it will not be shown. This may run on a worker."""

    def add(self, name: str, uncertainty: float, picture: Any) -> None:
        """Take what `draw` gave for a case that was predicted now."""

    def write(self, rows: Sequence[dict[str, Any]]) -> None:
        """Write the rows of all the folder's masks, which come least certain first."""


def predict_batch(request: BatchRequest, review: ReviewWriter) -> Predictions:
    """Write the outputs of every input that is not up to date, and then the review of the whole folder.

    A bad case does not stop the others. One `UnetkitError` names all bad cases at the end.
    """
    with notes.collected() as told:
        inputs = request.find_inputs()
        manifest = OutputManifest(request.for_workers(request.out), request.overwrite)
        job = BatchJob(request.models, request.options, manifest, review.draw)
        with only_writer(request.out):
            done, entries, failed = _predict_all(job, inputs, request, review)
            others = list(manifest.finished_except(entries))
            if entries:
                review.write(_ranked([*entries.values(), *others]))
        if entries:
            _tell_of_other_recipes(job, others)
        done.review = _ranked(list(entries.values()))
        case_notes = _tell_of_cases({row["case"]: entries[row["case"]].findings for row in done.review})
    done.notes = list(dict.fromkeys([*told, *case_notes]))
    if failed:
        rest = f"; the other masks are in {request.out}" if done.masks else ""
        faults = [fault for error in failed for fault in error.faults]
        raise UnetkitError(*faults, heading=f"{len(failed)} of {len(inputs)} cases failed{rest}")
    return done


def _predict_all(
    job: BatchJob, inputs: Sequence[Input], request: BatchRequest, review: ReviewWriter
) -> tuple[Predictions, dict[str, ManifestEntry], list[UnetkitError]]:
    prepared = [caught(job.prepare, each) for each in progress.track(inputs, "Reading headers", len(inputs))]
    cases = [case for case in prepared if isinstance(case, BatchCase)]
    failed = [error for error in prepared if isinstance(error, UnetkitError)]
    done, entries = Predictions(), {}
    with _cluster(job, request) as cluster:
        for case, result in _results(job, cases, cluster):
            if isinstance(result, UnetkitError):
                failed.append(result)
                continue
            for note in result.told:
                notes.tell(note)
            assert result.entry.row is not None
            entries[case.name] = result.entry
            done.masks[case.name] = request.out / result.entry.row["mask"]
            if result.was_current:
                done.skipped.append(case.name)
            else:
                review.add(case.name, result.entry.row["uncertainty"], result.preview)
    return done, entries, failed


def _results(
    job: BatchJob, cases: Sequence[BatchCase], cluster: "Cluster | None"
) -> Iterator[tuple[BatchCase, CaseResult | UnetkitError]]:
    """Predict the cases side by side, and then one by one those whose blocks are predicted side by side."""
    whole = [case for case in cases if not case.is_read_in_parts]
    results: Iterator[CaseResult | UnetkitError]
    if cluster:
        on_workers = cluster.each(BatchJob.predict_on_worker, whole, lambda case: str(case.files[0]))
        results = progress.track(on_workers, "Predicting", len(whole))
    elif len(whole) > 1:
        results = in_threads(job.predict, whole, "Predicting")
    else:  # on this thread, where its progress shows and Ctrl-C reaches it
        results = (caught(job.predict, case) for case in whole)
    yield from zip(whole, results, strict=True)
    yield from ((case, caught(job.predict, case, cluster)) for case in cases if case.is_read_in_parts)


def _cluster(job: BatchJob, request: BatchRequest) -> AbstractContextManager["Cluster | None"]:
    if not request.uses_cluster:
        return nullcontext()
    from unetkit.inference.batch.cluster import joined

    return joined(request.scheduler, request.workers, job)


def _ranked(entries: Sequence[ManifestEntry]) -> list[dict[str, Any]]:
    return sorted((entry.row for entry in entries if entry.row), key=lambda row: -row["uncertainty"])


def _tell_of_cases(notes_by_case: dict[str, list[Finding]]) -> list[Finding]:
    """Show the notes of the first few cases that have any, and return the notes of all."""
    unusual = [[note.about(name) for note in found] for name, found in notes_by_case.items() if found]
    for found in unusual[:_MOST_CASES_TOLD]:
        for note in found:
            notes.tell(note)
    if (rest := len(unusual) - _MOST_CASES_TOLD) > 0:
        notes.tell(Finding("more_notes", f"There are such notes for {rest} more cases.", "See review.csv."))
    return [note for found in unusual for note in found]


def _tell_of_other_recipes(job: BatchJob, others: Sequence[ManifestEntry]) -> None:
    masks = [entry.row["mask"] for entry in others if entry.row and entry.origin.recipe != job.recipe]
    if masks:
        notes.tell(
            Finding(
                "masks_of_other_model",
                f"The folder also holds {len(masks)} mask(s) that were made with another model or other "
                f"options: {some(masks)}.",
                f"Predict their images again, or give each model its own {option('out')} folder.",
                [job.manifest.folder / mask for mask in masks],
            )
        )
