"""The training curves, as a CSV file and for TensorBoard. A failure to write them never ends a run."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from unetkit import notes
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.training.storage.checkpoint import LogRow
from unetkit.training.storage.run_folder import RunFolder
from unetkit.util.tables import write_csv


class TrainingLog:
    """Writes the curves of the run in `folder`. `earlier_rows` is the length of its checkpoint's log."""

    def __init__(self, folder: RunFolder, earlier_rows: int) -> None:
        self._folder = folder
        self._rows_in_events = earlier_rows if folder.events.exists() else 0

    def write(self, rows: Sequence[LogRow], started: float) -> None:
        """Bring both files up to date. `rows` is the whole log, and `started` is the run's Unix time."""
        try:
            write_csv(self._folder.log, [row.model_dump() for row in rows])
        except UnetkitError as error:
            _tell_not_updated(self._folder.log, error.__cause__)
        try:
            # TensorBoard keeps the file open, and sees only what is appended to it.
            events = _as_events(rows[self._rows_in_events :], started)
            with self._folder.events.open("ab") as file:
                file.write(events)
            self._rows_in_events = len(rows)
        except OSError as error:
            _tell_not_updated(self._folder.events, error)


def _as_events(rows: Sequence[LogRow], started: float) -> bytes:
    """Return the rows as TensorBoard records. Each SummaryWriter starts a file, and a run keeps only one."""
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory() as temporary:
        with SummaryWriter(temporary, max_queue=0) as writer:
            for row in rows:
                for tag, value in {"loss": row.loss, "validation_dice": row.validation_dice}.items():
                    if value is not None:
                        writer.add_scalar(tag, value, row.step, started + row.seconds)
        return b"".join(file.read_bytes() for file in Path(temporary).iterdir())


def _tell_not_updated(path: Path, cause: BaseException | None) -> None:
    notes.tell(
        Finding(
            "log_not_updated",
            f"{path} could not be updated ({getattr(cause, 'strerror', None) or cause}). Training goes on.",
            "If another program has the file open, close it there. The report will have the whole curves.",
            [path],
        )
    )
