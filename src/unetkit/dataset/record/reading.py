"""Reading dataset.yaml. Each mistake in it is reported with its line."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from yaml import MappingNode, Node

from unetkit.dataset.cases import NO_LABELS, CaseFiles, LabelSource, Part, Status
from unetkit.dataset.record.content import FORMAT, FORMAT_KEY, DatasetRecord
from unetkit.dataset.record.yaml_text import EntryError, entries, is_empty, items, parse, plain, text
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding
from unetkit.geometry.image import known_spacing
from unetkit.io import Series, Source, find_series, is_image_file, stem
from unetkit.io.positions import StagePosition
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.record import LabelRecord
from unetkit.notes import tell
from unetkit.util.name_tokens import natural_order

_LABEL_KEYS = tuple(key for key in LabelRecord.model_fields if key != "evidence")
_KEYS = (
    FORMAT_KEY,
    "folder",
    "last_seen_in",
    *_LABEL_KEYS,
    "channels",
    "modality",
    "axes",
    "spacing",
    "cases",
    "unused",
)
_MASK_KEYS = ("mask", "class_masks", "object_masks")
_CASE_KEYS = ("name", "image", *_MASK_KEYS, "roi", "patient", "part", "status", "labelled_by", "not_drawn")
_SPELLINGS = {"training": "train", "val": "validation", "testing": "test", "unlabeled": "unlabelled"}
_CASES_TRIED = 20


def read_record(path: Path) -> DatasetRecord:
    """Read a stored record, and raise one error that lists all of its mistakes.

    For example, `read_record(Path("run/dataset.yaml")).cases` are the cases of a run.
    """
    root = parse(path)
    if not isinstance(root, MappingNode) or not any(
        str(key.value).casefold() in (FORMAT_KEY, "cases") for key, _ in root.value
    ):
        finding = f"{path} is not a unetkit data set record."
        remedy = "Give the folder that holds the data, or the dataset.yaml that `unetkit check` writes."
        raise UnetkitError(Finding("bad_record", finding, remedy, [path]))
    try:
        return _record(path, root)
    except EntryError as error:
        raise UnetkitError(error.fault(path)) from None


def _record(path: Path, root: MappingNode) -> DatasetRecord:
    for key, value in root.value:  # before the keys are checked, since a newer format has other keys
        if key.value == FORMAT_KEY and text(value) != str(FORMAT):
            finding = f"the record has format {text(value)}, and this unetkit reads format {FORMAT}."
            raise EntryError(value, finding, "Upgrade unetkit.")
    top = entries(root, _KEYS)
    if "cases" not in top or not items(top["cases"]):
        raise EntryError(root, "the record lists no cases.", "Add a line for each case under 'cases:'.")
    channels = tuple(map(text, items(top["channels"]))) if "channels" in top else ()
    labels, rows = _labels(top), items(top["cases"])
    folder = _data_folder(path, top, rows)
    sources, faults = _Sources(folder), []
    cases: dict[str, CaseFiles] = {}
    for row in rows:
        try:
            case = _case(row, sources, channels)
            if cases.setdefault(case.name, case) is not case:
                raise EntryError(row, f"two cases have the name '{case.name}'.", "Rename or delete one.")
        except EntryError as error:
            faults.append(error.fault(path))
    raise_faults(faults)
    left_out: dict[Path, str] = {}
    for row in items(top["unused"]) if "unused" in top else ():
        group = entries(row, ("reason", "files"))
        reason = text(group["reason"]) if "reason" in group else "The record leaves them out."
        left_out |= {
            folder / text(file): reason for file in (items(group["files"]) if "files" in group else ())
        }
    return DatasetRecord(
        folder,
        tuple(cases.values()),
        labels,
        channels,
        modality=text(top["modality"]).upper() if "modality" in top else None,
        axes=text(top["axes"]) if "axes" in top else None,
        spacing=_spacing(top["spacing"]) if "spacing" in top else None,
        left_out=left_out,
        file=path,
    )


def _spacing(node: Node) -> tuple[float, ...]:
    with suppress(ValueError):
        if spacing := known_spacing([float(part) for each in items(node) for part in text(each).split(",")]):
            return spacing
    raise EntryError(node, "the spacing is not valid.", "Give sizes in mm, as in 0.5 or [0.8, 0.8, 2.5].")


def _labels(top: dict[str, Node]) -> LabelRecord | None:
    nodes = {key: top[key] for key in _LABEL_KEYS if key in top}
    if not nodes:
        return None
    try:
        return LabelRecord.model_validate({key: plain(node) for key, node in nodes.items()})
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0]) if first["loc"] else "classes"
        node = nodes.get(key) or next(iter(nodes.values()))
        if first["type"] == "missing":
            finding = f"the entry '{key}' is missing or empty."
            remedy = "Write it, and put a colour in quotes. To have the masks examined again, delete "
            raise EntryError(node, finding, f"{remedy}{', '.join(nodes)} too.") from error
        if isinstance(node, MappingNode) and len(first["loc"]) > 1:
            node = entries(node).get(str(first["loc"][1]), node)
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise EntryError(node, f"the entry '{key}' is not valid: {cause}.") from error
    except UnetkitError as error:
        raise EntryError(nodes.get("classes") or next(iter(nodes.values())), str(error)) from error


def _data_folder(path: Path, top: dict[str, Node], rows: list[Node]) -> Path:
    """Return the folder that the record states or, if the data has moved, the likely place that holds it."""
    written = text(top["folder"]) if "folder" in top else "."
    stated = _spelled_as_on_disk(path.parent, os.path.expanduser(written))  # noqa: PTH111 (never raises)
    examples = [name for row in rows[:_CASES_TRIED] if (name := _first_image(row))]

    def holds_data(folder: Path) -> bool:
        return any(os.path.lexists(_spelled_as_on_disk(folder, name)) for name in examples)

    if not examples or holds_data(stated):
        return stated.resolve()
    last_seen = [Path(text(top["last_seen_in"]))] if "last_seen_in" in top else []
    beside = [path.parent / each.name for each in (stated, *last_seen) if each.name != ".."]
    if found := next(filter(holds_data, (path.parent, *beside, *last_seen)), None):
        finding = f"The data of {path} is not in {stated}, so it is taken from {found}."
        tell(Finding("data_moved", finding, "If that is wrong, correct the line 'folder:'.", [path]))
        return found.resolve()
    finding = f"the data is not in {stated}: {examples[0]} does not exist there."
    raise EntryError(top.get("folder", rows[0]), finding, "Write the folder that holds it after 'folder:'.")


def _first_image(row: Node) -> str | None:
    try:
        image = items(entries(row, _CASE_KEYS)["image"])[0]
        return text(entries(image)["series"] if isinstance(image, MappingNode) else image)
    except (EntryError, LookupError):  # the mistake is reported when the case is read
        return None


def _spelled_as_on_disk(folder: Path, name: str) -> Path:
    """Return the path. Windows users type backslashes, and macOS keeps an accent apart from its letter."""
    others = (folder / unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
    return (
        folder / name
        if os.path.lexists(folder / name)
        else next(filter(os.path.lexists, others), folder / name)
    )


class _Sources:
    """Turns the stored paths into files and DICOM series."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._series_in: Callable[[Path], dict[Path, Series]] = cache(
            lambda folder: {
                file: series for series in find_series(folder, join_frames=True) for file in series.files
            }
        )

    def one(self, node: Node) -> Source:
        if not isinstance(node, MappingNode):
            return self._path(node)
        given = entries(node, ("series", "file", "position"))
        if "series" not in given:
            if given.keys() != {"file", "position"} or not text(given["position"]).isdecimal():
                remedy = "Write {series: FILE} for DICOM, or {file: FILE, position: 1} for a microscope file."
                raise EntryError(node, "this entry names no image.", remedy)
            return StagePosition(self._path(given["file"]), int(text(given["position"])))
        path = self._path(given["series"])
        if not (series := self._series_in(path.parent).get(path)):
            raise EntryError(node, f"{path} is no DICOM image.", "After 'series:', name one of its files.")
        return series

    def several(self, node: Node) -> tuple[Source, ...]:
        if not (nodes := items(node)):
            raise EntryError(node, "the list of files is empty.")
        return tuple(map(self.one, nodes))

    def _path(self, node: Node) -> Path:
        name = text(node)
        path = self._folder / name
        if not os.path.lexists(path):
            path = _spelled_as_on_disk(self._folder, name)
        elif name:
            return path
        if not name or not os.path.lexists(path):
            raise EntryError(node, f"{path} does not exist.", "Correct the path, or delete the case's line.")
        return path


def _case(row: Node, sources: _Sources, channels: tuple[str, ...]) -> CaseFiles:
    given = entries(row, _CASE_KEYS)
    if "image" not in given:
        raise EntryError(row, "the case has no 'image'.", "Add it, or delete the case's line.")
    images = sources.several(given["image"])
    status = _choice(given, "status", get_args(Status))
    first_name = stem(images[0]) if "name" not in given and isinstance(images[0], Path) else images[0].name
    name = text(given["name"]) if "name" in given else first_name
    if not name.strip(".") or "/" in name or "\0" in name:
        raise EntryError(row, f"'{name}' cannot be the name of a file.", "Give the case another name.")
    if status == "unlabelled" and given.keys() & _MASK_KEYS:
        raise EntryError(row, "the case has a mask, but its status is unlabelled.", "Delete one of the two.")
    return CaseFiles(
        name=name,
        images=images,
        labels=_mask_files(row, given, sources),
        roi=sources.one(given["roi"]) if "roi" in given else None,
        patient=text(given["patient"]) if "patient" in given else None,
        part=_choice(given, "part", get_args(Part)) or "train",
        channel_names=channels if len(channels) == len(images) > 1 else (),
        labelled_by=_choice(given, "labelled_by", get_args(LabelSource)),
        not_drawn=tuple(map(text, items(given["not_drawn"]))) if "not_drawn" in given else (),
    )


def _choice(given: dict[str, Node], key: str, choices: Sequence[str]) -> Any:
    if key not in given:
        return None
    word = text(given[key]).strip().casefold()
    if (word := _SPELLINGS.get(word, word)) not in choices:
        finding = f"'{text(given[key])}' is not a valid {key}."
        raise EntryError(given[key], finding, f"Write {' or '.join(choices)}.")
    return word


def _mask_files(row: Node, given: dict[str, Node], sources: _Sources) -> MaskFiles:
    if len(keys := [key for key in _MASK_KEYS if key in given]) > 1:
        raise EntryError(row, f"the case has both '{keys[0]}' and '{keys[1]}'.", "Keep one of the two.")
    if "mask" in given:
        return MaskFiles(sources.several(given["mask"]))
    if "class_masks" in given:
        by_class = {name: node for name, node in entries(given["class_masks"]).items() if not is_empty(node)}
        pairs = [(name, source) for name, node in by_class.items() for source in sources.several(node)]
        return MaskFiles(tuple(source for _, source in pairs), classes=tuple(name for name, _ in pairs))
    if "object_masks" in given:
        files = sources.several(given["object_masks"])
        if isinstance(files[0], Path) and files[0].is_dir():
            listed = filter(is_image_file, files[0].iterdir())
            files = (*sorted(listed, key=lambda file: (natural_order(file.name), file.name)), *files[1:])
        return MaskFiles(files, objects=True)
    return NO_LABELS
