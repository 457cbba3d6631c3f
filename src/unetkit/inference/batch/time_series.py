"""Predicting a time series frame by frame, into one file with the same time axis."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from unetkit import progress
from unetkit.findings import Finding
from unetkit.inference.case_frames import CaseFrames
from unetkit.inference.memory.files import RequestedOutputs
from unetkit.inference.pipeline import Pipeline
from unetkit.inference.review_info import ReviewInfo
from unetkit.io.frames.writing import collecting_frames
from unetkit.util.text import some


def write_time_series(
    pipeline: Pipeline, frames: CaseFrames, paths: Sequence[Path], begin: Callable[[], None]
) -> tuple[ReviewInfo, list[Finding]]:
    """Write the masks to the first path, and the probabilities to any second one.

    `begin` is called just before the files are written. The result is the review of the least certain
    frame, and the notes of all frames.
    """
    outputs = RequestedOutputs(probabilities=len(paths) > 1, review=True)
    review: ReviewInfo | None = None
    by_kind: dict[str, dict[int, Finding]] = defaultdict(dict)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(collecting_frames(path.parent, frames.leader.times_s)) for path in paths
        ]
        for index in progress.track(
            range(len(frames)), f"Predicting {frames.leader.source.name}", len(frames)
        ):
            with pipeline.predicting(frames[index], outputs) as found:
                writers[0].add(found.mask)
                if found.probabilities:
                    writers[1].add(found.probabilities)
                assert found.review is not None
                if review is None or found.review.uncertainty > review.uncertainty:
                    review = found.review
                for note in found.notes:
                    by_kind[note.kind].setdefault(index, note)
                del found  # before the next frame is read
        begin()
        for writer, path in zip(writers, paths, strict=True):
            writer.write(path)
    assert review is not None
    return review, [_about_frames(each, len(frames)) for each in by_kind.values()]


def _about_frames(by_frame: dict[int, Finding], count: int) -> Finding:
    """Return one note in place of the notes of one kind that several frames have."""
    first = next(iter(by_frame.values()))
    if len(by_frame) == count:
        return first
    which = f"in frame{'s' * (len(by_frame) > 1)} {some(map(str, by_frame))}"
    return Finding(first.kind, f"{which}, {first.finding}", first.remedy)
