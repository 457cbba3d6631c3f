"""Choosing the cases of a data set on which a model can be scored honestly."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from unetkit import notes
from unetkit.dataset.case_reading import image_digest
from unetkit.dataset.cases import NO_LABELS, CaseFiles, FoundCases
from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.image_kinds import with_channel_files
from unetkit.dataset.outlined_slides import with_slide_regions
from unetkit.dataset.record.lookup import found_cases, stored_record
from unetkit.dataset.source import DataSource
from unetkit.dataset.splitting.patient_groups import group_cases
from unetkit.dataset.time_series import labelled_frames
from unetkit.errors import UnetkitError, raise_faults
from unetkit.findings import Finding, option
from unetkit.io import Series, read_channels
from unetkit.io.options import ReadOptions
from unetkit.util.text import counted, some
from unetkit.util.threads import for_each


def unseen_cases(
    source: DataSource, learned_from: Collection[str], channel_names: Sequence[str], channels: int
) -> FoundCases:
    """Return the data set with labels only for the cases to score, and tell which those are.

    They are the test part if there is one, and else all labelled cases. A case is left out if the model
    learned from its image, or from another image of its patient in this data set. The other arguments are
    the model's.

    Example: `unseen_cases(DataSource(path="data"), card.learned_from, (), 1).labelled()`.
    """
    stored = stored_record(source.path) if source.path else None
    found = found_cases(stored) if stored else find_cases(source)
    # Training needs a training part, but scoring does not.
    raise_faults([fault for fault in found.faults if not (fault.kind == "no_labels" and found.labelled())])
    for note in found.notes:
        if note.kind != "parts":  # that note is about training
            notes.tell(note)
    where = source.path or source.images
    candidates = found.labelled("test") or found.labelled()
    if by_model := [case for case in candidates if case.labelled_by == "model"]:
        finding = f"A model made the masks of {some(case.name for case in by_model)}, so they are not scored."
        notes.tell(Finding("labelled_by_model", finding, files=[case.labels for case in by_model]))
        candidates = [case for case in candidates if case.labelled_by != "model"]
    ids = [case.images[0].patient_id if isinstance(case.images[0], Series) else None for case in found.cases]
    groups = group_cases(found.cases, ids, [None] * len(ids), source.group, from_record=bool(stored))
    patient = {case.name: group for case, group in zip(found.cases, groups.names, strict=True)}

    reading = ReadOptions(source.axes or (stored.axes if stored else None), source.spacing)
    regions = defaultdict(list)
    for region in with_slide_regions(found.labelled("train", "validation", None), reading, []):
        if region.whole:
            regions[region.whole].append(region)

    def was_learned(case: CaseFiles) -> bool:
        case = with_channel_files(case, source.channels if stored else (), channel_names)
        frames = labelled_frames(case, reading, source.label_options, channels) if case.is_labelled else []
        return any(
            image_digest(read_channels(each.images, reading)) in learned
            for each in regions.get(case.name, frames)
        )

    wanted, learned = {patient[case.name] for case in candidates}, set(learned_from)
    related = [case for case in found.cases if patient[case.name] in wanted]
    answers = for_each(was_learned, related, "Reading")
    seen = {patient[case.name] for case, is_learned in zip(related, answers, strict=True) if is_learned}
    scored = {case.name for case in candidates if patient[case.name] not in seen}
    _tell_choice(candidates, scored, where)
    cases = [replace(c, part=None, labels=c.labels if c.name in scored else NO_LABELS) for c in found.cases]
    return FoundCases(cases, found.channel_names)


def _tell_choice(candidates: list[CaseFiles], scored: set[str], where: object) -> None:
    is_test = all(case.part == "test" for case in candidates)
    part = f"the test part of {where}" if is_test else where
    if not scored:
        finding = f"The model learned from every labelled case in {part}, or from their patients."
        remedy = (
            f"Give cases that it has not seen. If these are other patients, say so with {option('group')}."
        )
        raise UnetkitError(Finding("no_unseen_case", finding, remedy, [where]))
    if is_test:
        notes.tell(Finding("scored_part", f"Scoring {part}."))
    if others := [case for case in candidates if case.name not in scored]:
        finding = (
            f"Left out {counted(len(others), 'case')} of {part}, because the model learned from them or from "
            f"their patients: {some(case.name for case in others)}."
        )
        caution = "If the others validated the training, their scores may be a little too high."
        files = [case.images[0] for case in others]
        notes.tell(Finding("learned_cases", finding, "" if is_test else caution, files))
