"""The cases that a CSV manifest lists."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from unetkit.dataset.cases import CaseFiles, FoundCases, LeftOut, Part
from unetkit.dataset.discovery.case_names import case_names
from unetkit.dataset.discovery.channels import choose_channels, plain_name
from unetkit.dataset.discovery.files.listing import ListedFile, list_path
from unetkit.dataset.discovery.manifest_table import ManifestTable, cell_path, exists, is_empty, read_table
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.io import Source, stem
from unetkit.io.names import annotation_format, is_folder
from unetkit.labels.kinds import LABEL_KINDS, LabelKindName
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.name_tokens import natural_order

SUFFIXES = (".csv", ".tsv", ".txt")


def is_manifest(path: Path) -> bool:
    """Return whether the path has the suffix of a manifest, and is no folder or table of run lengths."""
    return path.suffix.lower() in SUFFIXES and not (path.is_dir() or annotation_format(path))


def read_manifest(
    path: Path,
    needs_labels: bool = True,
    label_kind: LabelKindName | None = None,
    channels: Sequence[str] = (),
) -> FoundCases:
    """Return the cases of a manifest, with a fault for each row that cannot be used.

    Without `needs_labels`, the manifest may have no label column. `label_kind` and `channels` are the user's
    options. For example, `read_manifest(Path("cases.csv")).labelled("test")` gives the rows marked "test".
    """
    kind = LABEL_KINDS.get(label_kind or "")
    are_classes = not needs_labels or bool(kind and (kind.has_planes or kind.has_types))
    table = read_table(path, needs_labels, are_classes)
    used = [*table.images, *table.labels, table.roi, table.patient]
    titles = ", ".join(table.header[at] for at in used if at is not None)
    found = FoundCases(evidence={"pairing": f"manifest with the columns {titles}"}, notes=table.notes)
    if table.split is not None:
        found.evidence["parts"] = f"the column {table.header[table.split]!r}"
    parts = {table.part(cells) for _, cells in table.rows}
    for line, cells in table.rows:
        try:
            found.cases.append(_case(table, cells, "train" in parts))
        except UnetkitError as error:
            fault = error.faults[0]
            found.faults.append(
                Finding(fault.kind, f"{path}, line {line}: {fault.finding}", fault.remedy, [path])
            )
    if not table.rows:
        found.faults.append(
            Finding("no_data", f"{path} lists no cases.", "Add a row for each image.", [path])
        )
    found.cases = _named(found.cases)
    if len(table.images) > 1 and found.cases:
        _order_channels(found, table, channels)
    return found


def _case(table: ManifestTable, cells: list[str], needs_part: bool) -> CaseFiles:
    def text(at: int | None) -> str:
        return "" if at is None or is_empty(cells[at]) else cells[at]

    def source(at: int) -> Source:
        if not text(at):
            finding = f"the '{table.header[at]}' cell is empty."
            raise UnetkitError(Finding("bad_manifest", finding, "Fill it in or remove the row."))
        path = cell_path(table.path.parent, cells[at])
        if not exists(path):
            remedy = "Paths start from the manifest's folder."
            raise UnetkitError(Finding("missing_file", f"{path} does not exist.", remedy))
        entries = list_path(path).entries if is_folder(path) else []
        return entries[0].source if len(entries) == 1 else path

    if any(cells[len(table.header) :]):
        remedy = "Put quotes around names that hold a separator."
        raise UnetkitError(Finding("bad_manifest", "it has more cells than the header.", remedy))
    filled = [at for at in table.labels if text(at)]
    classes = tuple(table.labels[at] for at in filled) if len(table.labels) > 1 else ()
    return CaseFiles(
        name=text(table.name),
        images=tuple(map(source, table.images)),
        labels=MaskFiles(tuple(map(source, filled)), classes),
        roi=source(table.roi) if table.roi is not None and text(table.roi) else None,
        patient=text(table.patient).casefold() or None,
        folders=tuple(re.findall(r"([^/\\:]+)[/\\]", cells[next(iter(table.images))])),
        part=_part(table, cells, needs_part and bool(filled), bool(filled)),
    )


def _part(table: ManifestTable, cells: list[str], is_needed: bool, is_labelled: bool) -> Part | None:
    """If only the held-out rows are marked, the others are for training. Otherwise a blank is ambiguous."""
    part = table.part(cells)
    if part or table.split is None:
        return part
    title, cell = table.header[table.split], cells[table.split]
    if (is_empty(cell) and not is_needed) or (not is_labelled and cell.casefold().startswith("unlabel")):
        return None
    finding = (
        f"the '{title}' cell is empty." if is_empty(cell) else f"{cell!r} in '{title}' is not a known part."
    )
    raise UnetkitError(Finding("unknown_split", finding, "Write train, validation or test."))


def _order_channels(found: FoundCases, table: ManifestTable, chosen: Sequence[str]) -> None:
    """Use the order of the file names if all rows agree on it, because older models were trained in it."""
    count = len(table.images)
    orders = {
        tuple(sorted(range(count), key=lambda at: natural_order(str(c.images[at])))) for c in found.cases
    }
    order = orders.pop() if len(orders) == 1 else tuple(range(count))
    titles = list(table.images.values())
    names = tuple(titles[at] for at in order) if len(set(map(plain_name, titles))) == count else ()
    if chosen:
        picked, names = choose_channels(names, count, chosen, table.path)
        order = tuple(order[at] for at in picked) if set(names) <= set(titles) else tuple(range(count))
    if others := tuple(case.images[at] for case in found.cases for at in range(count) if at not in order):
        found.left_out.append(LeftOut("not_chosen", f"{option('channels')} names other channels.", others))
    found.channel_names = names
    found.evidence["channels"] = option("channels") if chosen else "the titles of the columns"
    found.cases = [
        replace(case, images=tuple(case.images[at] for at in order), channel_names=names)
        for case in found.cases
    ]


def _named(cases: list[CaseFiles]) -> list[CaseFiles]:
    """The name column counts if it gives each case a name of its own that can be a file's name."""
    counts = Counter(case.name for case in cases)
    if all(name and count == 1 and not set(name) & set("/\\") for name, count in counts.items()):
        return cases
    entries = [
        [ListedFile(s, case.folders, stem(s) if isinstance(s, Path) else s.name) for s in case.images]
        for case in cases
    ]
    # A name that recurs is that of a patient.
    return [
        replace(case, name=name, patient=case.patient or case.name or None)
        for case, name in zip(cases, case_names(entries, [case.part for case in cases]), strict=True)
    ]
