"""Taking a stored record as the data of a command."""

import os
from pathlib import Path

from unetkit.dataset.cases import FoundCases, LeftOut
from unetkit.dataset.record.content import FORMAT_KEY, RECORD_FILE, DatasetRecord
from unetkit.dataset.record.unlisted import unlisted
from unetkit.findings import Finding
from unetkit.notes import tell
from unetkit.util.text import some


def stored_record(path: Path) -> DatasetRecord | None:
    """Return the record that a command's argument stands for, or None if it stands for none.

    That is a YAML file, or the dataset.yaml in a folder if the user has edited it. A record that was not
    edited adds nothing to its folder, which may have gained cases since.
    """
    is_yaml, inside = path.suffix.lower() in (".yaml", ".yml") and not path.is_dir(), path / RECORD_FILE
    if not is_yaml and not (os.access(inside, os.R_OK) and inside.is_file()):
        return None
    from unetkit.dataset.record.reading import read_record
    from unetkit.dataset.record.writing import is_unedited

    if is_yaml:
        return read_record(path)
    # Other programs also keep a dataset.yaml with their data.
    if FORMAT_KEY.encode() not in inside.read_bytes():
        return None
    if is_unedited(inside) or (path / "model.safetensors").exists():
        return None
    finding = f"{inside} was edited, so it decides what the files in {path} are."
    tell(Finding("record_used", finding, "Move it away to have them examined again.", [inside]))
    return read_record(inside)


def found_cases(record: DatasetRecord) -> FoundCases:
    """Return a stored record's cases in the form that discovery gives, with a note on any added files."""
    by_reason: dict[str, list[Path]] = {}
    for path, reason in record.left_out.items():
        by_reason.setdefault(reason, []).append(path)
    found = FoundCases(
        list(record.cases),
        record.channel_names,
        [LeftOut("left_out_by_record", reason, tuple(paths)) for reason, paths in by_reason.items()],
        {"pairing": f"as listed in {record.file}"},
    )
    if added := unlisted(record):
        names = some(os.path.relpath(path, record.folder) for path in added)
        found.left_out.append(LeftOut("not_in_record", "The record does not list them.", tuple(added)))
        found.notes.append(
            Finding(
                "not_in_record",
                f"These files or folders are not in {record.file}, so they are not used: {names}.",
                "Add their cases to it, or check the data folder again to get a new record.",
                added,
            )
        )
    return found


def cases_or_path(path: Path) -> tuple[FoundCases | Path, DatasetRecord | None]:
    """Return the cases of the record that an argument stands for with that record, or else the path and None.

    For example, `cases_or_path(Path("run/dataset.yaml"))[1].labels` says what the run's masks mean.
    """
    record = stored_record(path)
    return (found_cases(record), record) if record else (path, None)
