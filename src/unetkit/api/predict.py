"""Predict masks for many files."""

import glob
import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unetkit import io
from unetkit.data.inputs import Input, find_inputs
from unetkit.data.raw_mask import read_roi
from unetkit.data.threads import in_threads
from unetkit.errors import UnetkitError, listing
from unetkit.inference.ledger import Ledger, Origin, file_digest, text_digest
from unetkit.inference.model import DEFAULT_MEMORY, Model, Result, load, parse_bytes
from unetkit.io.writing import check_format
from unetkit.planning.plan import check_level
from unetkit.report.review import Review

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
    probabilities: bool = False,
    format: str | None = None,
    roi: PathLike | None = None,
    memory: str | int = DEFAULT_MEMORY,
    device: str | None = None,
    axes: str | None = None,
    overwrite: bool = False,
) -> Predictions:
    """Write a mask for each input into `out`, skipping those that are up to date.

    A bad case does not stop the others. One `UnetkitError` names them all at the end.
    """
    model = model if isinstance(model, Model) else load(model)
    check_format(format)
    if level is not None:
        check_level(model.card.network, level)
    options = _Options(level, tta, probabilities, format, axes or model.card.preprocessing.axes)
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    cases = find_inputs(
        paths, model.card.files_per_case, options.axes, Path(roi) if roi else model.card.field_of_view
    )
    if model.card.field_of_view and not all(case.roi for case in cases):
        log.warning(
            "The model learned nothing outside its fields of view. Give --roi to leave that part empty."
        )
    folder = _checked_folder(Path(out), cases)
    job = _Job(
        model, options, parse_bytes(memory), device, Ledger(folder, overwrite), Review(folder, overwrite)
    )
    done, faults = Predictions(), []
    for case, outcome in zip(cases, in_threads(job.attempt, cases, "Predicting"), strict=True):
        if isinstance(outcome, UnetkitError):
            faults.append(str(outcome))
            continue
        row, skipped = outcome
        done.masks[case.name] = folder / row["mask"]
        done.skipped += [case.name] * skipped
        done.review.append(row)
    done.review.sort(key=lambda row: -row["uncertainty"])
    if done.review:
        job.review.write(done.review)
        _warn_of_departures(done.review)
    if faults:
        others = f"; the other masks are in {folder}" if done.masks else ""
        raise UnetkitError(listing(f"{len(faults)} of {len(cases)} cases failed{others}", faults))
    return done


@dataclass(frozen=True)
class _Options:
    """Those that change what is written."""

    level: int | None
    tta: bool
    probabilities: bool
    format: str | None
    axes: str | None


@dataclass
class _Job:
    model: Model
    options: _Options
    memory_bytes: int
    device: str | None
    ledger: Ledger
    review: Review

    def __post_init__(self) -> None:
        self._recipe = text_digest(f"{self.model.digest()} {self.options}")
        self._network_in_use = threading.Lock()  # it takes every core; other threads read and write meanwhile

    def attempt(self, case: Input) -> tuple[dict[str, Any], bool]:
        """The case's row and whether it was up to date."""
        try:
            files = _files(case)
            place = text_digest(str(files[0].resolve()))
            origin = Origin(place=place, content=file_digest(files), recipe=self._recipe)
            if row := self.ledger.current(case.name, origin):
                return row, True
            return self._predict(case, origin), False
        except UnetkitError:
            raise
        except Exception as error:  # one case must not cost the rest of a cohort
            raise UnetkitError(f"{_files(case)[0]}: {type(error).__name__}: {error}") from error

    def _predict(self, case: Input, origin: Origin) -> dict[str, Any]:
        options, folder = self.options, self.ledger.folder
        image = io.read_channels(case.sources, options.axes)
        paths = [folder / f"{case.name}{self._suffix(image)}"]
        if options.probabilities:
            paths.append(folder / "probabilities" / f"{case.name}{io.probabilities_suffix(image)}")
        with self._network_in_use:
            predictor = self.model.predictor(options.level, options.tta, self.memory_bytes, self.device)
            result = self.model.run(image, predictor)
        if case.roi:
            view = read_roi(case.roi, image, options.axes)
            result = replace(result, inside=view.expand(view.values == 1))
        self.ledger.claim(case.name, origin, paths)
        labels = self.model.card.labels
        names = None if labels.kind == "instances" else labels.class_names
        io.write_mask(paths[0], result.mask, names, labels.background)
        if options.probabilities:
            io.write_probabilities(paths[1], result.probabilities)
        row = _row(case.name, result, paths[0].name)
        self.review.offer(case.name, row["uncertainty"], result)
        self.ledger.settle(case.name, origin, paths, row)
        return row

    def _suffix(self, image: io.Image) -> str:
        suffix = io.mask_suffix(image, self.options.format)
        several_planes = (
            self.model.card.labels.kind == "overlapping" and len(self.model.card.labels.names) > 1
        )
        return ".tif" if suffix == ".png" and several_planes and not self.options.format else suffix


def _row(name: str, result: Result, mask: str) -> dict[str, Any]:
    warnings = result.departures + ["nothing was found"] * (not result.annotation.classes.any())
    return {"case": name, "uncertainty": result.uncertainty, "warnings": "; ".join(warnings), "mask": mask}


def _files(case: Input) -> list[Path]:
    sources = [*case.sources, *([case.roi] if case.roi else [])]
    files = [file for source in sources for file in ([source] if isinstance(source, Path) else source.files)]
    # These headers keep their voxels in a file beside them.
    headers = [file for file in files if file.suffix.lower() in (".mhd", ".nhdr", ".hdr")]
    return files + [
        other for file in headers for other in sorted(file.parent.glob(f"{glob.escape(file.stem)}.*"))
    ]


def _checked_folder(folder: Path, cases: Sequence[Input]) -> Path:
    if folder.exists() and not folder.is_dir():
        raise UnetkitError(f"{folder} is a file. Give --out a folder.")
    if folder.resolve() in {_files(case)[0].parent.resolve() for case in cases}:
        raise UnetkitError(
            f"{folder} holds the images, and their masks would replace them. Give --out another folder."
        )
    return folder


def _warn_of_departures(rows: Sequence[dict[str, Any]]) -> None:
    unusual = [row for row in rows if row["warnings"]]
    for row in unusual[:5]:
        log.warning("%s: %s.", row["case"], row["warnings"])
    if len(unusual) > 5:
        log.warning("review.csv has such warnings for %d more cases.", len(unusual) - 5)
