"""The files of a run."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unetkit.atomic import atomic_path, write_text
from unetkit.config.model_metadata import MODEL_FILE
from unetkit.dataset.split import Split
from unetkit.errors import UnetkitError
from unetkit.training.state import LogRow
from unetkit.util.tables import write_csv

_CHECKPOINT, _CACHE, _REPORT, _PLAN = "checkpoint.safetensors", "checkpoint.cache", "report.html", "plan.yaml"
_SPLIT, _LOG, _EVENTS = "split.json", "log.csv", "events.out.tfevents.unetkit"
_SCORES, _CASES = "validation.json", "validation.csv"
_NAMES = {MODEL_FILE, _CHECKPOINT, _CACHE, _REPORT, _PLAN, _SPLIT, _LOG, _EVENTS, _SCORES, _CASES}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __post_init__(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UnetkitError(f"{self.path} is a file. Give --out a new folder.")

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def checkpoint(self) -> Path:
        return self.path / _CHECKPOINT

    def cache(self, rank: int) -> Path:
        return self.path / _CACHE / str(rank)

    @property
    def plan(self) -> Path:
        return self.path / _PLAN

    @property
    def report(self) -> Path:
        return self.path / _REPORT

    @property
    def scores(self) -> Path:
        return self.path / _SCORES

    @property
    def cases(self) -> Path:
        return self.path / _CASES

    @property
    def finished(self) -> bool:
        """A model gets its checkpoint first and loses it last, so one without a checkpoint is complete."""
        return self.model.exists() and not self.checkpoint.exists()

    def check_free(self, resume: bool) -> None:
        names = {entry.name for entry in self.path.glob("[!.]*")}
        if names & {MODEL_FILE, _CHECKPOINT, _SPLIT} and not resume:
            raise UnetkitError(
                f"{self.path} already holds a run. Add --resume to go on with it, or give --out a new folder."
            )
        if names - (_NAMES if resume else set()) and not (
            resume and names & {MODEL_FILE, _CHECKPOINT, _SPLIT}
        ):
            raise UnetkitError(f"{self.path} already holds {min(names)}. Give --out a new or empty folder.")

    def write_split(self, splits: Sequence[Split]) -> None:
        folds = [
            {"training": [case.name for case in training], "validation": [case.name for case in validation]}
            for training, validation in splits
        ]
        write_text(self.path / _SPLIT, json.dumps({"folds": folds}, indent=1))

    def write_log(self, rows: Sequence[LogRow], started: float) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter
        from tensorboardX.summary import scalar

        write_csv(self.path / _LOG, [row.model_dump() for row in rows])
        with atomic_path(self.path / _EVENTS) as partial:
            writer = RecordWriter(str(partial.absolute()))
            for row in rows:
                for tag, value in {"loss": row.loss, "validation_dice": row.validation_dice}.items():
                    if value is not None:
                        event = Event(
                            wall_time=started + row.seconds, step=row.step, summary=scalar(tag, value)
                        )
                        writer.write(event.SerializeToString())
            writer.close()

    def clear_cache(self, rank: int) -> None:
        """The first rank also clears what lost ranks have left."""
        shutil.rmtree(self.cache(rank) if rank else self.path / _CACHE, ignore_errors=True)
