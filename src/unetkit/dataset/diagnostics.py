"""Signs that a readable data set is not what its owner believes it to be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from unetkit.dataset.case_reading import ReadCase
from unetkit.dataset.cases import CaseFiles, CaseInfo
from unetkit.findings import Finding
from unetkit.geometry.spacing import uneven_gaps
from unetkit.labels.scheme import LabelScheme
from unetkit.util.text import counted, some

_AIR_HU = -800
_SCALE_GAP = 8
"""Images are on two scales if their maxima leave a gap of this factor."""
_LISTED_CLASSES = 5
_MIN_CASES_WITH_ORGAN = 4
_MAX_ORGAN_SIZE_RATIO = 2.5
"""A structure is an organ of steady size if nearly no case has less than the median size divided by this."""


def diagnose(
    cases: Sequence[ReadCase], infos: Sequence[CaseInfo], scheme: LabelScheme, modality: str | None
) -> list[Finding]:
    """Return every note on the images and masks of a data set. `infos` describes each of the `cases`."""
    found = [
        *missing_spacing(cases),
        *intensity_scales(cases, modality),
        *second_copies(cases, infos),
        *filter(None, (uneven_gaps(case.grid) for case in cases)),
    ]
    if not scheme.label_kind.has_objects:
        found += organs_not_drawn(cases, infos, scheme.names)
    if by_model := [
        case.files for case, info in zip(cases, infos, strict=True) if info.labelled_by == "model"
    ]:
        finding = (
            f"A model made the masks of {counted(len(by_model), 'case')}: "
            f"{some(each.name for each in by_model)}. They are learned from, but never validated on."
        )
        remedy = (
            "If you have checked a mask, write 'labelled_by: person' for its case in the data set record."
        )
        found.append(Finding("labelled_by_model", finding, remedy, (each.labels for each in by_model)))
    return found


def duplicates(cases: Sequence[ReadCase]) -> list[list[str]]:
    """Return the names of each set of cases whose images are identical, and not blank."""
    by_digest = defaultdict(list)
    for case in cases:
        by_digest[case.origin.digest].append(case.files.name)
    return [names for digest, names in by_digest.items() if digest and len(names) > 1]


def second_copies(cases: Sequence[ReadCase], infos: Sequence[CaseInfo]) -> Iterator[Finding]:
    """Point out images that are there more than once, and whether their masks differ."""
    if not (sets := duplicates(cases)):
        return
    voxels = {info.name: info.class_voxels for info in infos}
    differing = [names for names in sets if len({voxels[name] for name in names}) > 1]
    copies = {name for names in sets for name in names}
    finding = f"Some images are there more than once: {some(' = '.join(names[:4]) for names in sets)}."
    if differing:
        finding += f" The masks of {some(' and '.join(names[:4]) for names in differing)} differ."
    yield Finding(
        "second_copies",
        f"{finding} Copies stay on one side of a split, but each counts as a case.",
        "Remove the copies that you do not want.",
        (case.files.images[0] for case in cases if case.files.name in copies),
    )


def not_in_hounsfield_units(cases: Sequence[ReadCase]) -> list[ReadCase]:
    """Return the images without negative values, if the others show air as CT does."""
    lows = [(case.intensity_range[0], case) for case in cases if case.intensity_range]
    return [case for low, case in lows if low >= 0] if any(low <= _AIR_HU for low, _ in lows) else []


def intensity_scales(cases: Sequence[ReadCase], modality: str | None) -> Iterator[Finding]:
    """Point out images whose values are on another scale than those of the others."""
    if modality in ("CT", None) and (rescaled := not_in_hounsfield_units(cases)):
        yield Finding(
            "mixed_intensity_scales",
            f"Some images are in Hounsfield units, but {len(rescaled):,} of {len(cases):,} have no negative "
            f"value, so they were rescaled: {some(case.files.name for case in rescaled)}. No CT window can "
            "suit both kinds.",
            "For the best result, export all scans in Hounsfield units.",
            (case.files.images[0] for case in rescaled),
        )
        return
    ranked = sorted(
        ((max(map(abs, case.intensity_range)), case) for case in cases if case.intensity_range),
        key=lambda pair: pair[0],
    )
    ratios = np.diff(np.log([max(high, 1e-30) for high, _ in ranked]))
    if ratios.size and ratios.max() >= np.log(_SCALE_GAP):
        cut = int(ratios.argmax()) + 1
        fewer = [case for _, case in min(ranked[cut:], ranked[:cut], key=len)]
        yield Finding(
            "mixed_intensity_scales",
            f"The images are on different intensity scales: {cut:,} reach at most {ranked[cut - 1][0]:.4g}, "
            f"and {len(ranked) - cut:,} reach {ranked[cut][0]:.4g} or more. The smaller group is "
            f"{some(case.files.name for case in fewer)}.",
            "Check that these are images of the same kind as the others.",
            (case.files.images[0] for case in fewer),
        )


def organs_not_drawn(
    cases: Sequence[ReadCase], infos: Sequence[CaseInfo], names: Sequence[str]
) -> Iterator[Finding]:
    """Point out classes of steady size that most cases hold, and that a few lack altogether."""
    complete = [(case, info) for case, info in zip(cases, infos, strict=True) if info.status == "labelled"]
    if not complete or (len(names) == 1 and len(infos[0].shape) == 2):  # pictures are often of healthy people
        return
    voxels = np.array([info.class_voxels[1:] for _, info in complete], float)
    if all(info.spacing for _, info in complete):
        voxels *= np.prod([info.spacing or () for _, info in complete], axis=1)[:, None]
    lacking: dict[str, list[CaseFiles]] = {}
    for name, sizes in zip(names, voxels.T, strict=True):
        held = sizes[sizes > 0]
        if len(held) < max(_MIN_CASES_WITH_ORGAN, len(sizes) / 2) or len(held) == len(sizes):
            continue
        if np.percentile(held, 10) * _MAX_ORGAN_SIZE_RATIO >= np.median(held):
            lacking[name] = [complete[at][0].files for at in np.flatnonzero(sizes == 0)]
    if lacking:
        each = [f"class {name} in {some(case.name for case in own)}" for name, own in lacking.items()]
        more = f"; and {len(each) - _LISTED_CLASSES} more" * (len(each) > _LISTED_CLASSES)
        yield Finding(
            "class_not_drawn",
            "Some masks lack a class that has a steady size in the others, so it counts as absent there: "
            f"{'; '.join(each[:_LISTED_CLASSES])}{more}.",
            "If those images show it, draw it, or list it under 'not_drawn' for those cases in the "
            "data set record.",
            dict.fromkeys(case.labels.sources[0] for own in lacking.values() for case in own),
        )


def missing_spacing(cases: Sequence[ReadCase]) -> Iterator[Finding]:
    """Point out images that state no spacing, if others do."""
    unknown = [case.files for case in cases if case.grid.spacing is None]
    if 0 < len(unknown) < len(cases):
        yield Finding(
            "missing_spacing",
            f"{len(unknown)} of {len(cases)} images state no spacing: {some(each.name for each in unknown)}. "
            "They are given the median spacing of the others.",
            "If that is wrong, save them in a format that holds the spacing.",
            (each.images[0] for each in unknown),
        )
