"""Reading a data set once, to decide its record and to find every fault."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from unetkit import notes
from unetkit.dataset import diagnostics, label_checks
from unetkit.dataset.case_reading import ImageOrigin, ReadCase, read_case, read_origin
from unetkit.dataset.cases import CaseFiles, CaseInfo, FoundCases, LeftOut
from unetkit.dataset.dataset import Dataset
from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.image_kinds import (
    as_grey,
    find_modality,
    of_the_usual_kind,
    with_channel_files,
    with_channels_by_name,
)
from unetkit.dataset.in_memory import training_cases
from unetkit.dataset.outlined_slides import with_slide_regions
from unetkit.dataset.record.content import DatasetRecord
from unetkit.dataset.record.lookup import found_cases, stored_record
from unetkit.dataset.record.unlisted import paths_of, sources_of
from unetkit.dataset.source import DataSource
from unetkit.dataset.splitting.earlier_groups import earlier_cases
from unetkit.dataset.splitting.patient_groups import PatientGroups, group_cases
from unetkit.dataset.splitting.withheld import withheld_cases
from unetkit.dataset.time_series import labelled_frames
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, as_finding
from unetkit.io import Series
from unetkit.labels.dataset_json import dataset_json_near
from unetkit.labels.proposal import interpret_masks
from unetkit.labels.scheme import LabelScheme
from unetkit.util.collector import rare_collections
from unetkit.util.host import free_memory_bytes
from unetkit.util.threads import in_threads

MAX_KEPT_BYTES = 2 * 2**30
"""The most memory for decoded images, unless a quarter of the free memory is less. Others are read again."""
_MANY_CASES = 2000


@dataclass(frozen=True)
class ModelEvidence:
    """What a model that the data is meant for says about it."""

    labels: LabelScheme
    channels: int
    channel_names: tuple[str, ...] = ()


def load_dataset(
    source: DataSource,
    max_kept_bytes: int | None = None,
    model: ModelEvidence | None = None,
    learned: Collection[str] = (),
) -> Dataset:
    """Find and read the cases of a folder, a manifest or a stored record.

    Bad data raises nothing: the result lists it in `faults`. Notes are shown, and kept in `notes`. With a
    `model`, the channels are put in its order, and its classes count as evidence. `learned` names the
    cases of a run of format 1 or 2 that is resumed. For example,
    `load_dataset(DataSource(path="data")).cases` are the cases to train and validate on.
    """
    if max_kept_bytes is None:
        max_kept_bytes = min(MAX_KEPT_BYTES, free_memory_bytes() // 4)
    dataset, faults = Dataset(source), list[Finding]()
    with notes.collected() as told, ExitStack() as stack:
        try:
            with rare_collections():
                stored, found = _find(source, model)
            if learned:
                found.cases = earlier_cases(found.cases, learned, bool(source.path and source.path.is_file()))
            if len(found.cases) >= _MANY_CASES:
                stack.enter_context(rare_collections())
            faults += map(as_finding, found.faults)
            if stored and stored.axes and not source.axes:
                source = source.model_copy(update={"axes": stored.axes})
            if stored and stored.spacing and source.spacing is None:
                source = source.model_copy(update={"spacing": stored.spacing})
            dataset = Dataset(source, layout=found.description, left_out=found.left_out)
            if cases := _read_labelled(found, source, stored, model, max_kept_bytes, faults):
                dataset = _examine(dataset, cases, found, stored, model, faults)
        except UnetkitError as error:
            faults += error.faults
    return replace(dataset, faults=faults, notes=list(told))


def _find(source: DataSource, model: ModelEvidence | None) -> tuple[DatasetRecord | None, FoundCases]:
    """Return the stored record, if there is one, and the cases that it or discovery gives."""
    _ = source.label_options  # a bad option is reported before any file is read
    if source.pairs is not None:
        return None, training_cases(source.pairs, source.reading)
    names_files = bool(source.images or source.labels or source.roi)
    stored = stored_record(source.path) if source.path else None
    if stored and names_files:  # the options choose the files, and the record still says what they mean
        found = find_cases(source.model_copy(update={"path": stored.folder}))
        found.cases = _with_stored_facts(found.cases, stored)
    else:
        found = found_cases(stored) if stored else find_cases(source)
    chosen = source.channels if stored and not names_files else ()
    found.cases = [
        with_channel_files(case, chosen, model.channel_names if model else ()) for case in found.cases
    ]
    for note in found.notes:
        notes.tell(as_finding(note))
    return stored, found


def _with_stored_facts(cases: Sequence[CaseFiles], stored: DatasetRecord) -> list[CaseFiles]:
    """Give each case the patient and the part that the record states for its image."""

    def first_file(case: CaseFiles) -> Path:
        return next(paths_of(case.images)).resolve()

    known = {first_file(case): case for case in stored.cases}
    return [
        replace(case, patient=old.patient, part=old.part) if (old := known.get(first_file(case))) else case
        for case in cases
    ]


def _read_labelled(
    found: FoundCases,
    source: DataSource,
    stored: DatasetRecord | None,
    model: ModelEvidence | None,
    room_bytes: int,
    faults: list[Finding],
) -> list[ReadCase]:
    """Read the labelled cases outside the test part, and keep as many images as fit into `room_bytes`."""
    wanted = found.labelled("train", "validation", None)
    if not wanted and not faults:
        finding = f"{source.path or source.images} has no labelled case outside the test part."
        faults.append(Finding("no_training_case", finding, "Add masks for the images to learn from."))
    reading, options = source.reading, source.label_options
    wanted = with_slide_regions(wanted, reading, faults)

    def read(files: CaseFiles) -> ReadCase:
        case = read_case(files, reading, options, stored.labels if stored else None)
        return as_grey(case) if model and model.channels == 1 else case

    def read_parts(files: CaseFiles) -> list[ReadCase]:
        parts = labelled_frames(files, reading, options, model.channels if model else 0)
        return list(_within(room_bytes, map(read, parts)))

    def all_cases() -> Iterator[ReadCase]:
        for result in in_threads(read_parts, wanted, "Reading"):
            if isinstance(result, UnetkitError):
                faults.extend(result.faults)
            else:
                yield from result

    cases = list(_within(room_bytes, all_cases()))
    if not cases and not faults:
        finding = f"{source.path or source.images} has no labelled frame or region outside the test part."
        faults.append(Finding("no_training_case", finding, "Label some of them."))
    return cases


def _within(room_bytes: int, cases: Iterable[ReadCase]) -> Iterator[ReadCase]:
    """Yield the cases, without their images from the first one that no longer fits into `room_bytes`."""
    for case in cases:
        room_bytes -= case.image.array.nbytes if case.image else 0
        yield case if room_bytes >= 0 else replace(case, image=None)


def _examine(
    dataset: Dataset,
    cases: list[ReadCase],
    found: FoundCases,
    stored: DatasetRecord | None,
    model: ModelEvidence | None,
    faults: list[Finding],
) -> Dataset:
    """Decide what the cases mean, and return the complete data set."""
    source, description = dataset.source, dataset_json_near(cases[0].files.labels.sources[0])
    stored_names = stored.channel_names if stored else ()
    cases, channel_names = with_channels_by_name(
        cases,
        description.channel_names or found.channel_names,
        source.channels or stored_names,
        model.channel_names if model else (),
        faults,
    )
    if not cases:
        return dataset
    cases, dims, channels = of_the_usual_kind(cases, faults)
    masks, stored_labels = [case.mask for case in cases], stored.labels if stored else None
    decoder = interpret_masks(
        masks, source.label_options, description, stored=stored_labels, model=model.labels if model else None
    )
    groups = _patients(found.cases, cases, source, from_record=stored is not None)
    patients, first_cases = (
        dict(zip((case.name for case in found.cases), each, strict=True))
        for each in (groups.patients, groups.names)
    )
    infos = [
        label_checks.describe_case(
            case, first_cases[case.files.listed_name], patients[case.files.listed_name], decoder
        )
        for case in cases
    ]
    if found.roi_is_guessed:
        label_checks.check_guessed_rois(cases, infos, decoder)
    faults += label_checks.nothing_to_learn(cases[0], infos)
    withheld = withheld_cases(
        cases, infos, {patients[case.name] for case in found.cases if case.part == "test"}
    )
    modality, modality_evidence = find_modality(cases, description, stored)
    for note in (
        *decoder.notes,
        *groups.notes,
        *withheld,
        *diagnostics.diagnose(cases, infos, decoder.scheme, modality),
    ):
        notes.tell(note)
    evidence = {"patients": groups.evidence, "modality": modality_evidence, **decoder.record.evidence}
    evidence |= found.evidence | ({"channels": "Given as an option."} if source.channels else {})
    record = DatasetRecord(
        folder=stored.folder if stored else _data_folder(source, found.cases),
        cases=_recorded_cases(found.cases, patients, infos),
        labels=decoder.record,
        channel_names=channel_names,
        modality=modality,
        axes=source.axes,
        spacing=(source.spacing,) if isinstance(source.spacing, float) else source.spacing,
        statuses={
            case.files.listed_name: "partly labelled" if case.files.whole else info.status
            for case, info in zip(cases, infos, strict=True)
        },
        left_out={
            path: entry.reason
            for entry in found.left_out
            if entry.kind != "not_in_record"
            for path in paths_of(entry.files)
        },
        evidence=evidence,
        file=stored.file if stored else None,
    )
    read_cases = {case.files.name: case for case in cases}
    unused = {name for names in withheld.values() for name in names}
    return replace(
        dataset,
        record=record,
        cases=[info for info in infos if info.name not in unused],
        withheld=[info for info in infos if info.name in unused],
        left_out=dataset.left_out
        + [
            LeftOut(
                note.kind,
                note.finding,
                tuple(s for name in names for s in sources_of(read_cases[name].files)),
            )
            for note, names in withheld.items()
        ],
        duplicates=diagnostics.duplicates(cases),
        spatial_dims=dims,
        channels=3 if model and (model.channels, channels, dims) == (3, 1, 2) else channels,
        files_per_case=len(cases[0].files.images),
        no_flip_axes=label_checks.no_flip_axes(cases, infos, decoder),
        decoder=decoder,
        read_cases=read_cases,
    )


def _patients(
    files: Sequence[CaseFiles], cases: Sequence[ReadCase], source: DataSource, from_record: bool
) -> PatientGroups:
    """Group the cases of all parts. Test images are read only for this, so that no copy is learned."""
    known = {case.files.listed_name: case.origin for case in reversed(cases)}
    are_parts = any(case.files.whole for case in cases)
    shapes = {tuple(sorted(case.grid.spatial_shape)) for case in cases}
    tests = [case for case in files if case.part == "test"]
    results = (
        in_threads(lambda case: read_origin(case, source.reading, shapes, are_parts), tests, "Reading")
        if tests
        else ()
    )
    for case, result in zip(tests, results, strict=True):
        if isinstance(result, UnetkitError):
            finding = f"The test case {case.name} cannot be read, which does not affect training: {result}"
            notes.tell(Finding("unreadable_test_case", finding, files=case.images))
        else:
            known[case.name] = result
    origins = [
        known.get(case.name) or ImageOrigin(None, first.patient_id if isinstance(first, Series) else None)
        for case in files
        for first in case.images[:1]
    ]
    return group_cases(
        files,
        [origin.patient_id for origin in origins],
        [origin.digest for origin in origins],
        source.group,
        [origin.series_uid for origin in origins],
        from_record,
    )


def _recorded_cases(
    cases: Sequence[CaseFiles], patients: dict[str, str], infos: Sequence[CaseInfo]
) -> tuple[CaseFiles, ...]:
    by_model = {info.name for info in infos if info.labelled_by == "model"}
    return tuple(
        replace(
            case,
            patient=patients[case.name],
            part=case.part or "train",
            labelled_by="model" if case.name in by_model else case.labelled_by,
        )
        for case in cases
    )


def _data_folder(source: DataSource, cases: Sequence[CaseFiles]) -> Path:
    if source.path is not None:
        return source.path if source.path.is_dir() else source.path.parent
    folders = {path.absolute().parent for case in cases for path in paths_of(sources_of(case))}
    try:
        return Path(os.path.commonpath(list(folders)))
    except ValueError:  # on several drives, or in memory
        return min(folders, default=Path())
