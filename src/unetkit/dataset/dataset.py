"""Reading a data set once, to learn its classes, sizes and groups and to find every fault."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import psutil

from unetkit.dataset.case_reading import ReadCase, read_case
from unetkit.dataset.cases import CaseFiles, CaseInfo
from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.patient_groups import group_cases
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, to_canonical
from unetkit.io import read_channels
from unetkit.labels.annotation import class_voxels, is_labelled
from unetkit.labels.dataset_json import DatasetJson, dataset_json_near
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.evidence.mirrored_classes import class_moments, find_mirrored_classes
from unetkit.labels.options import LabelOptions
from unetkit.labels.proposal import interpret_masks
from unetkit.labels.record import LabelRecord
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.util.text import some
from unetkit.util.threads import in_threads

MAX_KEPT_BYTES = 2 * 2**30
"""Of decoded images; and no more than a quarter of the free memory. The others are read again."""
_SAMPLE_CASES = 32


@dataclass
class Dataset:
    source: DataSource
    layout: str = ""
    """How the files pair up, in one line."""
    cases: list[CaseInfo] = field(default_factory=list)
    """Those that could be read."""
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    duplicates: list[list[str]] = field(default_factory=list)
    modality: str | None = None
    spatial_dims: int = 2
    channels: int = 1
    """Grey pictures in a colour set count as three channels."""
    files_per_case: int = 1
    """How many files hold one image's channels."""
    no_flip_axes: tuple[int, ...] = ()
    """Canonical axes along which some classes are each other's mirror image."""
    _decoder: MaskDecoder = field(
        default_factory=lambda: MaskDecoder(LabelRecord(label_kind="classes", background=0, classes={})),
        repr=False,
    )
    _read: dict[str, ReadCase] = field(default_factory=dict, repr=False)

    @property
    def scheme(self) -> LabelScheme:
        return self._decoder.scheme

    def files(self, case: CaseInfo) -> CaseFiles:
        return self._read[case.name].files

    def load(self, case: CaseInfo) -> tuple[Image, Annotation]:
        """Safe to call from several threads. The image may be shared, so do not write to it."""
        read = self._read[case.name]
        image = (
            read.image if read.image is not None else read_channels(read.files.images, self.source.reading)
        )
        if image.array.shape != read.grid.array.shape:
            raise UnetkitError(f"{read.files.images[0]} has changed since it was checked. Start again.")
        return image, self._decoder.annotate(read.mask, read.roi)


def load_dataset(source: DataSource, max_kept_bytes: int | None = None) -> Dataset:
    """Nothing is raised for bad data: look at `.faults`."""
    found = Dataset(source)
    if max_kept_bytes is None:
        max_kept_bytes = min(MAX_KEPT_BYTES, psutil.virtual_memory().available // 4)
    try:
        _fill(found, max_kept_bytes)
    except UnetkitError as error:
        found.faults.append(str(error))
    return found


def _fill(found: Dataset, max_kept_bytes: int) -> None:
    layout = find_cases(found.source)
    found.layout, found.faults, found.notes = layout.description, [*layout.faults], [*layout.notes]
    cases = _read_all(found, layout.labelled("train", None), max_kept_bytes)
    if not cases:
        return
    cases = _of_one_kind(found, cases)
    found._read = {case.files.name: case for case in cases}
    description = dataset_json_near(cases[0].files.labels.sources[0])
    found.modality = _modality(cases, description)
    found._decoder = _decoder(found, cases, description)
    _describe_cases(found, cases)
    if layout.roi_is_guessed:
        _check_rois(found, cases)
    _check_labels(found, description)
    _find_twins(found, cases)


def _read_all(found: Dataset, files: list[CaseFiles], room_bytes: int) -> list[ReadCase]:
    cases = []
    for case in in_threads(lambda each: read_case(each, found.source), files, "Reading"):
        if isinstance(case, UnetkitError):
            found.faults.append(str(case))
            continue
        room_bytes -= case.image.array.nbytes if case.image else 0
        cases.append(case if room_bytes >= 0 else replace(case, image=None))
    return cases


def _of_one_kind(found: Dataset, cases: list[ReadCase]) -> list[ReadCase]:
    """Those with the usual number of axes and of channels. The others are faults."""
    has_colour = any(case.grid.channels == 3 and len(case.files.images) == 1 for case in cases)

    def kind(case: ReadCase) -> tuple[int, int]:
        is_grey_copy = has_colour and case.grid.spatial_dims == 2 and case.grid.channels == 1
        return case.grid.spatial_dims, 3 if is_grey_copy else case.grid.channels

    usual = Counter(map(kind, cases)).most_common(1)[0][0]
    found.spatial_dims, found.channels = usual
    kept = [case for case in cases if kind(case) == usual]
    found.files_per_case = len(kept[0].files.images)
    found.faults += [
        f"{case.files.images[0]} is {case.grid.spatial_dims}D with {case.grid.channels} channel(s), but most "
        f"images, such as {kept[0].files.images[0]}, are {usual[0]}D with {usual[1]}. "
        "Convert it or move it away."
        for case in cases
        if kind(case) != usual
    ]
    unknown = [case.files.name for case in kept if case.grid.spacing is None]
    if 0 < len(unknown) < len(kept):
        found.notes.append(f"{len(unknown)} of {len(kept)} images state no spacing: {some(unknown)}.")
    return kept


def _modality(cases: list[ReadCase], description: DatasetJson) -> str | None:
    stated: set[str | None] = {name.upper() for name in description.channel_names}
    stated = stated or {case.grid.modality for case in cases}
    return stated.pop() if len(stated) == 1 else None


def _decoder(found: Dataset, cases: list[ReadCase], description: DatasetJson) -> MaskDecoder:
    source, masks = found.source, [case.mask for case in cases]
    options = LabelOptions.parse(label_kind=source.label_kind, ignore=source.ignore, sparse=source.sparse)
    decoder = interpret_masks(masks, options, description)
    found.notes += decoder.notes
    return decoder


def _describe_cases(found: Dataset, cases: list[ReadCase]) -> None:
    digests = [case.digest for case in cases]
    patients = [case.grid.patient_id for case in cases]
    groups = group_cases([case.files for case in cases], patients, digests, found.source.group)
    found.duplicates = [
        [c.files.name for c in cases if c.digest == d] for d, n in Counter(digests).items() if n > 1
    ]
    found.notes += groups.notes
    for case, group in zip(cases, groups.names, strict=True):
        annotation = found._decoder.annotate(case.mask, case.roi)
        info = CaseInfo(
            name=case.files.name,
            group=group,
            digest=case.digest,
            shape=canonical_shape(case.grid),
            spacing=canonical_spacing(case.grid),
            oriented=case.grid.affine is not None and found.spatial_dims == 3,
            class_voxels=class_voxels(annotation, len(found.scheme.names), found.spatial_dims),
        )
        found.cases.append(info)


def _check_labels(found: Dataset, description: DatasetJson) -> None:
    background, *classes = np.sum([case.class_voxels for case in found.cases], axis=0)
    example = found.files(found.cases[0]).labels
    if not any(classes):
        found.faults.append(
            f"Every mask, such as {example}, is empty, so there is nothing to learn. Check that these are "
            "the labels, and the values of --ignore and --roi."
        )
    elif not background and len(classes) == 1:
        found.faults.append(
            f"The masks, such as {example}, mark no background, so there is nothing to tell apart. "
            "Check that these are the labels, and the value of --ignore."
        )


def _check_rois(found: Dataset, cases: list[ReadCase]) -> None:
    """A field of view holds the labels. If it does not, it is something else."""
    for case, info in list(zip(cases, found.cases, strict=True))[:_SAMPLE_CASES]:
        if case.roi is None:
            continue
        labelled = is_labelled(found._decoder.annotate(case.mask, None), found.spatial_dims)
        if 2 * sum(info.class_voxels[1:]) < np.count_nonzero(labelled):
            raise UnetkitError(
                f"{case.files.roi} was taken for the field of view, but most of {case.files.labels} lies "
                "outside it. Say which files are which with --images, --labels and --roi."
            )


def _find_twins(found: Dataset, cases: list[ReadCase]) -> None:
    names = found.scheme.names
    if len(names) < 2:
        return
    richest = sorted(zip(cases, found.cases, strict=True), key=lambda both: both[1].class_voxels.count(0))
    moments = [
        class_moments(
            to_canonical(found._decoder.annotate(case.mask, case.roi).classes, case.grid),
            len(names),
            found.spatial_dims,
        )
        for case, _ in richest[:_SAMPLE_CASES]
    ]
    twins = find_mirrored_classes(names, np.array(moments), all(case.oriented for case in found.cases))
    found.no_flip_axes = tuple(sorted(set(twins.values())))
    if twins:
        axes = " or ".join("zyx"[axis - found.spatial_dims] for axis in found.no_flip_axes)
        pairs = some(f"{first} and {second}" for first, second in twins)
        found.notes.append(f"The classes {pairs} mirror each other, so nothing is flipped along {axes}.")
