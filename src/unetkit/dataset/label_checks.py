"""Describing the labels of each case, and checking that there is something to learn from them."""

from collections.abc import Iterator, Sequence

import numpy as np

from unetkit.dataset.case_reading import ReadCase, annotation_of
from unetkit.dataset.cases import CaseInfo
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, to_canonical
from unetkit.labels.annotation import class_voxels, is_labelled
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.evidence.mirrored_classes import class_moments, find_mirrored_classes
from unetkit.labels.scheme import IGNORE
from unetkit.notes import tell
from unetkit.util.text import some

_SAMPLE_CASES = 32
_PARTLY_LABELLED_FRACTION = 0.003
"""A case is partly labelled if more than this is not annotated. One class of the 254 is more."""


def describe_case(case: ReadCase, group: str, patient: str, decoder: MaskDecoder) -> CaseInfo:
    """Return the size, the classes and the status of a case."""
    annotation, dims = annotation_of(case, decoder), case.grid.spatial_dims
    classes, is_partial = annotation.classes, False
    if classes.max() == IGNORE:
        inside = classes[case.roi.expand(case.roi.values == 1)] if case.roi else classes
        is_partial = int(np.count_nonzero(inside == IGNORE)) > _PARTLY_LABELLED_FRACTION * inside.size
    labelled_by = case.files.labelled_by or ("model" if case.mask.by_model else "person")
    # With its background unknown, a case would not count false positives.
    hides_errors = bool(case.files.not_drawn) and not decoder.scheme.label_kind.has_planes
    return CaseInfo(
        name=case.files.name,
        group=group,
        patient=patient,
        digest=case.digest,
        shape=canonical_shape(case.grid),
        spacing=canonical_spacing(case.grid),
        oriented=case.grid.affine is not None and dims == 3,
        class_voxels=class_voxels(annotation, len(decoder.scheme.names), dims),
        part=case.files.part or "train",
        status="partly labelled" if is_partial else "labelled",
        labelled_by=labelled_by,
        can_validate=labelled_by == "person" and not hides_errors,
    )


def nothing_to_learn(example: ReadCase, infos: Sequence[CaseInfo]) -> Iterator[Finding]:
    """Yield a fault if the masks hold only the background, or only one class."""
    background, *classes = np.sum([info.class_voxels for info in infos], axis=0)
    labels = example.files.labels
    if not any(classes):
        yield Finding(
            "empty_masks",
            f"Every mask, such as {labels}, is empty, so there is nothing to learn.",
            f"Check that these are the labels, and the values of {option('ignore')} and {option('roi')}.",
            labels.sources,
        )
    elif not background and len(classes) == 1:
        yield Finding(
            "no_background",
            f"The masks, such as {labels}, mark no background, so there is nothing to tell apart.",
            f"Check that these are the labels, and the value of {option('ignore')}.",
            labels.sources,
        )


def check_guessed_rois(cases: Sequence[ReadCase], infos: Sequence[CaseInfo], decoder: MaskDecoder) -> None:
    """Raise if a file that was taken for the field of view does not contain most of the labels."""
    for case, info in zip(cases[:_SAMPLE_CASES], infos, strict=False):
        if case.roi is None:
            continue
        labelled = is_labelled(decoder.annotate(case.mask, None), case.grid.spatial_dims)
        if 2 * sum(info.class_voxels[1:]) < np.count_nonzero(labelled):
            raise UnetkitError(
                Finding(
                    "unlikely_field_of_view",
                    f"{case.files.roi} was taken for the field of view, but most of {case.files.labels} lies "
                    "outside it.",
                    f"Say which files are which with {option('images')}, {option('labels')} and "
                    f"{option('roi')}.",
                    [case.files.roi],
                )
            )


def no_flip_axes(
    cases: Sequence[ReadCase], infos: Sequence[CaseInfo], decoder: MaskDecoder
) -> tuple[int, ...]:
    """Return the canonical axes along which a flip would swap two classes, and tell the user of them."""
    names, dims = decoder.scheme.names, cases[0].grid.spatial_dims
    if len(names) < 2:
        return ()
    with_most_classes = sorted(zip(cases, infos, strict=True), key=lambda both: both[1].class_voxels.count(0))
    moments = [
        class_moments(to_canonical(annotation_of(case, decoder).classes, case.grid), len(names), dims)
        for case, _ in with_most_classes[:_SAMPLE_CASES]
    ]
    mirrored = find_mirrored_classes(names, np.array(moments), all(info.oriented for info in infos))
    axes = tuple(sorted(set(mirrored.values())))
    if mirrored:
        letters = " or ".join("zyx"[axis - dims] for axis in axes)
        pairs = some(f"{first} and {second}" for first, second in mirrored)
        finding = f"The classes {pairs} mirror each other, so nothing is flipped along {letters}."
        tell(Finding("mirrored_classes", finding))
    return axes
