"""Finding the masks to score or measure, by the rules that pair training data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unetkit.dataset.discovery.for_training import match_cases, match_rois
from unetkit.dataset.discovery.listing import ListedFile, case_names, list_path, training_and_held_out
from unetkit.dataset.discovery.manifest import is_manifest, read_manifest
from unetkit.dataset.discovery.multi_mask import mask_files
from unetkit.dataset.discovery.name_matching import Bundle, Matching, Member, match
from unetkit.dataset.discovery.roles import Roles, sort_by_role
from unetkit.errors import UnetkitError, raise_faults
from unetkit.io import Source
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.name_tokens import DERIVED_WORDS, PREDICTION_WORDS, words_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskPair:
    name: str
    prediction: MaskFiles
    truth: MaskFiles
    roi: Source | None = None
    image: Source | None = None
    """Of an image in several files, the first."""
    probabilities: Source | None = None
    group: str | None = None
    """The patient, if a manifest names one."""
    folders: tuple[str, ...] = ()
    """The folders between the data folder and the image, which can tell the patient."""


@dataclass(frozen=True)
class LoneMask:
    name: str
    mask: MaskFiles
    images: tuple[Source, ...] = ()
    """Several files are the channels of one image."""
    channel_names: tuple[str, ...] = ()
    """The channel in each file of `images`. It is empty if the files do not name their channels."""

    @property
    def image(self) -> Source | None:
        """The first file of the image, which gives the grid."""
        return self.images[0] if self.images else None


def pair_masks(
    predictions: Path,
    truth: Path,
    roi: Path | None = None,
    images: Path | None = None,
    probabilities: Path | None = None,
    label_kind: LabelKindName | None = None,
    reading: ReadOptions = AS_STATED,
) -> list[MaskPair]:
    """A data folder or manifest given as `truth` also supplies its images and fields of view."""
    predicted = _contents(_list_masks(predictions), reading).labels
    if is_manifest(truth):
        found, pairs = _pair_with_manifest(predicted, truth)
    else:
        found, pairs = _pair_with_files(
            predicted, truth, label_kind, predictions.is_file(), roi is None, reading
        )
    cases = [bundle.images[0].entry for bundle in found.bundles]
    if roi is not None:
        faults: list[str] = []
        rois, _ = match_rois(cases, _list_masks(roi), faults, one_for_all=roi.is_file())
        raise_faults(faults)
        pairs = [replace(pair, roi=each) for pair, each in zip(pairs, rois, strict=True)]
    if images is not None:
        sources = _companions(cases, _list_images(images, reading), f"image in {images}")
        pairs = [replace(pair, image=each) for pair, each in zip(pairs, sources, strict=True)]
    if probabilities is not None:
        sources = _companions(cases, list_path(probabilities), f"probabilities in {probabilities}")
        pairs = [replace(pair, probabilities=each) for pair, each in zip(pairs, sources, strict=True)]
    return pairs


def find_masks(
    paths: Sequence[Path], images: Path | None = None, reading: ReadOptions = AS_STATED
) -> list[LoneMask]:
    """Each file is a case. In a data folder, the masks are found and joined as for training."""
    masks: list[MaskFiles] = []
    cases: list[list[ListedFile]] = []
    sources: list[Source | None] = []
    for path in paths:
        contents = _contents(_list_masks(path), reading)
        found = match_cases(contents.images, contents.labels)
        masks += mask_files([bundle.masks for bundle in found.bundles], None)
        masks += [MaskFiles((entry.source,)) for entry in found.lone_masks]
        cases += [[member.entry for member in bundle.images] for bundle in found.bundles]
        cases += [[entry] for entry in found.lone_masks]
        sources += [bundle.images[0].entry.source for bundle in found.bundles]
        sources += [None] * len(found.lone_masks)
    if images is not None:
        sources = [
            *_companions([case[0] for case in cases], _list_images(images, reading), f"image in {images}")
        ]
    names = case_names(cases)
    if len(set(names)) < len(names):
        names = [str(mask.sources[0]) for mask in masks]
    return list(map(LoneMask, names, masks, [(source,) if source else () for source in sources]))


def _list_masks(path: Path) -> list[ListedFile]:
    """Without the previews and probabilities that predict writes, or the figure that evaluate does."""
    entries = [
        entry
        for entry in list_path(path)
        if not words_in(entry.folders) & (DERIVED_WORDS - PREDICTION_WORDS)
        and not (path.is_dir() and entry.stem == "figure" and (entry.folder / "report.html").exists())
    ]
    if not entries:
        raise UnetkitError(f"{path} holds no masks in a format that unetkit reads. Check the path.")
    return entries


def _list_images(path: Path, reading: ReadOptions) -> list[ListedFile]:
    entries = list_path(path)
    return sort_by_role(entries, reading).images or entries


def _contents(entries: list[ListedFile], reading: ReadOptions) -> Roles:
    """Of a data folder; and of any other folder, everything as labels."""
    roles = sort_by_role(entries, reading)
    if roles.images and roles.labels and match_cases(roles.images, roles.labels).bundles:
        return roles
    return Roles(labels=[replace(entry, folders=("masks", *entry.folders)) for entry in entries])


def _pair_with_files(
    predicted: list[ListedFile],
    truth: Path,
    kind: LabelKindName | None,
    is_one_file: bool,
    wants_roi: bool,
    reading: ReadOptions,
) -> tuple[Matching, list[MaskPair]]:
    entries = _list_masks(truth)
    if is_one_file and len(entries) == 1:
        contents = Roles(labels=entries)
        found = Matching([Bundle([Member(predicted[0], ())], [Member(entries[0], ())])])
    else:
        contents, found = _best_part(predicted, entries, truth, reading)
    _check(found, truth)
    cases = [bundle.masks[0].entry for bundle in found.bundles]
    image_of = {
        member.entry: bundle.images[0].entry
        for bundle in match_cases(contents.images, contents.labels).bundles
        for member in bundle.masks
    }
    faults: list[str] = []
    rois, pattern = match_rois(
        [image_of.get(case, case) for case in cases], contents.rois if wants_roi else [], faults
    )
    raise_faults(faults)
    if pattern:
        log.info("Scoring inside the fields of view %s.", pattern)
    truths = mask_files([bundle.masks for bundle in found.bundles], kind, "give its folder as TRUTH")
    images = [image_of[case].source if case in image_of else None for case in cases]
    return found, list(map(MaskPair, *_predictions(found), truths, rois, images))


def _best_part(
    predicted: list[ListedFile], entries: list[ListedFile], truth: Path, reading: ReadOptions
) -> tuple[Roles, Matching]:
    """Of a data set that comes divided, the part that the predictions are for."""
    training, held_out = training_and_held_out(entries) or ([], [])
    for name, part in (("held-out", held_out), ("training", training)):
        contents = _contents(part, reading)
        found = match(predicted, contents.labels, by_folder=False)
        if found.bundles and not found.lone_images:
            log.info("Scoring against the %s part of %s.", name, truth)
            return contents, found
    contents = _contents(entries, reading)
    return contents, match(predicted, contents.labels, by_folder=False)


def _pair_with_manifest(predicted: list[ListedFile], truth: Path) -> tuple[Matching, list[MaskPair]]:
    layout = read_manifest(truth, for_training=False)
    raise_faults(layout.faults)
    rows = {
        ListedFile(case.labels.sources[0], (), case.name): case
        for case in layout.cases
        if case.labels.sources
    }
    found = match(predicted, list(rows), by_folder=False)
    _check(found, truth)
    cases = [rows[bundle.masks[0].entry] for bundle in found.bundles]
    return found, [
        MaskPair(name, prediction, case.labels, case.roi, case.images[0], group=case.patient)
        for name, prediction, case in zip(*_predictions(found), cases, strict=True)
    ]


def _predictions(found: Matching) -> tuple[list[str], list[MaskFiles]]:
    names = case_names([[member.entry for member in bundle.images] for bundle in found.bundles])
    return names, mask_files([bundle.images for bundle in found.bundles], "overlapping")


def _check(found: Matching, truth: Path) -> None:
    if not found.bundles and found.lone_images and found.lone_masks:
        raise UnetkitError(
            f"No prediction (such as {found.lone_images[0]}) shares its name with a true mask (such as "
            f"{found.lone_masks[0]}). Check that the two folders hold the same cases."
        )
    raise_faults(
        [
            *found.faults,
            *(f"{entry} has no prediction. Predict its image too." for entry in found.lone_masks),
            *(
                f"{entry} has no true mask in {truth}. Add one, or move it away."
                for entry in found.lone_images
            ),
        ]
    )


def _companions(cases: list[ListedFile], others: list[ListedFile], wanted: str) -> list[Source]:
    """For each case, the first of `others` that goes with it. Spare ones do no harm."""
    if len(cases) == len(others) == 1:
        return [others[0].source]
    found = match_cases(others, cases)
    first = {
        member.entry: bundle.images[0].entry.source for bundle in found.bundles for member in bundle.masks
    }
    raise_faults(
        [f"{case} has no {wanted}. Add it, or leave the option out." for case in cases if case not in first]
    )
    return [first[case] for case in cases]
