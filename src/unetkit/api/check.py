"""Looking at a data set before training on it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unetkit.api.out_folder import unused_name
from unetkit.dataset import summary
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.loading import load_dataset
from unetkit.dataset.record.content import DatasetRecord
from unetkit.dataset.record.unlisted import SHEET_NAME, paths_of, sources_of
from unetkit.dataset.record.writing import propose_record
from unetkit.dataset.source import Data, DataSource, as_source
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.notes import collected

_KEPT_BYTES = 2**28  # so that a small set is not decoded again for its sheet


@dataclass(frozen=True)
class Check:
    """What training would find. The data is fit to train on if `faults` is empty."""

    dataset: Dataset
    contact_sheet: Path | None = None
    record: Path | None = None
    """The dataset.yaml that was written."""

    @property
    def faults(self) -> list[Finding]:
        return self.dataset.faults

    @property
    def notes(self) -> list[Finding]:
        """What was assumed or left out."""
        return self.dataset.notes

    def classes(self) -> list[dict[str, Any]]:
        """Return a row for the background and for each class, with its fraction of the annotated voxels."""
        return summary.class_rows(self.dataset)

    def groups(self) -> list[list[str]]:
        """Return the names of the cases of each patient."""
        return summary.groups(self.dataset)

    def to_dict(self) -> dict[str, Any]:
        """Return what `unetkit check --json` prints."""
        written = {"contact_sheet": self.contact_sheet, "record": self.record}
        return summary.summary(self.dataset) | {key: path and str(path) for key, path in written.items()}


def check(data: Data, out: str | Path | None = None, **data_options: Any) -> Check:
    """Pair and read every case as `train` does, and return what was found. Faults are returned, not raised.

    `data` is a folder, a CSV manifest, a dataset.yaml or a `DataSource`. If `out` names a folder, a contact
    sheet is written there and, unless there are faults, the record dataset.yaml. Neither replaces a file that
    you have made or edited. `data_options` are fields of `DataSource`, such as `label_kind`.

        result = unetkit.check("data", out="checked")
        print(result.faults, result.notes, result.record)
    """
    source = as_source(data, **data_options)
    with collected() as told:
        dataset = load_dataset(source, max_kept_bytes=0 if out is None else _KEPT_BYTES)
        if out is None or not dataset.record:
            return Check(dataset)
        from unetkit.report.dataset_sheet import write_dataset_sheet

        _refuse_folder_of_cases(Path(out), dataset.record)
        sheet = unused_name(Path(out) / f"{SHEET_NAME}.png")
        write_dataset_sheet(sheet, dataset)
        record = (
            None
            if dataset.faults or not dataset.record.has_files
            else _write_record(Path(out), dataset.record, source)
        )
    return Check(replace(dataset, notes=list(told)), sheet, record)


def _write_record(out: Path, record: DatasetRecord, source: DataSource) -> Path:
    """Return the path of the record in `out`. A stored one is copied only if an option changes it."""
    if (
        record.file
        and record.file.parent.resolve() == out.resolve()
        and source == DataSource(path=source.path)
    ):
        return record.file
    return propose_record(out, record)


def _refuse_folder_of_cases(out: Path, record: DatasetRecord) -> None:
    """Raise if `out` holds images or masks. Only the data's own top folder may also hold the results."""
    folders = {path.parent for case in record.cases for path in paths_of(sources_of(case))}
    if out.exists() and out.resolve() in {each.resolve() for each in folders} - {record.folder.resolve()}:
        finding = f"{out} holds images or masks, among which the contact sheet could be taken for a case."
        raise UnetkitError(Finding("output_in_data", finding, f"Choose another {option('out')}.", [out]))
