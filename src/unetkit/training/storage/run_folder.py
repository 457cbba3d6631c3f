"""The files of a run."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from unetkit.atomic import write_text
from unetkit.config.model_metadata import MODEL_FILE
from unetkit.dataset.record.content import RECORD_FILE
from unetkit.dataset.splitting.split import Split
from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding, option
from unetkit.training.storage.checkpoint import State, damaged
from unetkit.util.folder_lock import only_writer
from unetkit.util.tensor_file import UNREADABLE


class RunFolder:
    """The folder at `path`, with the path of each file that a run writes there."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise _not_free(path, "is a file", f"Give {option('out')} a new folder.")
        self.path = path
        self.model = path / MODEL_FILE
        self.plan = path / "plan.yaml"
        self.split = path / "split.json"
        self.record = path / RECORD_FILE
        self.log = path / "log.csv"
        self.events = path / "events.out.tfevents.unetkit"
        self.checkpoint = path / "checkpoint.safetensors"
        self.cache = path / "checkpoint.cache"
        self.scores = path / "validation.json"
        self.cases = path / "validation.csv"
        self.report = path / "report.html"
        self.final_state = path / "run.json"

    @property
    def holds_run(self) -> bool:
        return any(file.exists() for file in (self.split, self.checkpoint, self.model))

    @property
    def finished(self) -> bool:
        """A run writes its checkpoint before its first model, and deletes the checkpoint last of all."""
        return self.model.exists() and not self.checkpoint.exists()

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Be the folder's only writer inside the block. It must be empty, or hold a run to `resume`."""
        self._check_free(resume)
        # Nothing writes to a finished run, so its folder may be read-only.
        with nullcontext() if self.finished else only_writer(self.path):
            self._check_free(resume)  # another job may have used the folder just before the lock was taken
            yield

    def write_split(self, splits: Sequence[Split]) -> None:
        folds = [
            {"training": [case.name for case in training], "validation": [case.name for case in validation]}
            for training, validation in splits
        ]
        write_text(self.split, json.dumps({"folds": folds}, indent=1))

    def read_split(self) -> list[tuple[list[str], list[str]]]:
        """Return the names of each fold's training and validation cases, or nothing if the file is lost."""
        try:
            return [
                (fold["training"], fold["validation"])
                for fold in json.loads(self.split.read_bytes())["folds"]
            ]
        except UNREADABLE:
            return []

    def read_scores(self) -> dict[str, Any] | None:
        """Return the content of validation.json, or None if the run has no score."""
        return json.loads(self.scores.read_bytes()) if self.scores.exists() else None

    def read_final_state(self) -> State | None:
        """Return the state in which the run finished. Runs of formats 1 and 2 did not keep it."""
        try:
            with naming(self.final_state):
                return State.parse(self.final_state.read_bytes()) if self.final_state.exists() else None
        except UNREADABLE as error:
            raise damaged(self.final_state) from error

    def finish(self, state: State) -> None:
        """Mark the run as complete. All its other files must be written by now."""
        write_text(self.final_state, state.model_dump_json())
        self.checkpoint.unlink()

    def clear_cache(self, rank: int) -> None:
        """Delete one rank's prepared cases. The first rank also deletes those that lost ranks have left."""
        shutil.rmtree(self.cache / str(rank) if rank else self.cache, ignore_errors=True)

    def _check_free(self, resume: bool) -> None:
        if self.holds_run and not resume:
            remedy = f"Add {option('resume', True)} to go on with it, or give {option('out')} a new folder."
            raise _not_free(self.path, "already holds a run", remedy)
        if not self.holds_run and (names := [entry.name for entry in self.path.glob("[!.]*")]):
            remedy = f"Give {option('out')} a new or empty folder."
            raise _not_free(self.path, f"already holds {min(names)}", remedy)


def _not_free(path: Path, finding: str, remedy: str) -> UnetkitError:
    return UnetkitError(Finding("out_not_free", f"{path} {finding}.", remedy, [path]))
