"""Finding the masks to score or to measure. A data folder is read exactly as it is for training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unetkit import notes
from unetkit.dataset.cases import CaseFiles, FoundCases, Part
from unetkit.dataset.discovery.case_names import case_names
from unetkit.dataset.discovery.files.listing import ListedFile, list_path
from unetkit.dataset.discovery.layout import match_rois, roi_fault
from unetkit.dataset.discovery.manifest import is_manifest, read_manifest
from unetkit.dataset.discovery.mask_folder import MaskFolder, images_of, read_mask_folder
from unetkit.dataset.discovery.pairing.multi_mask import mask_files
from unetkit.dataset.discovery.pairing.name_matching import Pair
from unetkit.dataset.discovery.scored_part import Truths, pair_with_part
from unetkit.errors import raise_faults
from unetkit.findings import Finding
from unetkit.geometry.image import FrameInfo
from unetkit.io import Source, stem
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.mask_files import MaskFiles
from unetkit.util.text import counted, some

_CHOOSE_TRUTH = "give its folder as the truth"


@dataclass(frozen=True)
class MaskPair:
    """A prediction and the true mask that it is scored against."""

    name: str
    prediction: MaskFiles
    truth: MaskFiles
    roi: Source | None = None
    images: tuple[Source, ...] = ()
    """Several files are the channels of one image."""
    probabilities: Source | None = None
    group: str | None = None
    """The patient, if a manifest names one."""
    folders: tuple[str, ...] = ()
    """The folders between the data folder and the image, which can tell the patient."""
    frame: FrameInfo | None = None
    """Which frame of a time series the files are."""

    @property
    def image(self) -> Source | None:
        """The first file of the image."""
        return self.images[0] if self.images else None

    @property
    def truth_key(self) -> tuple[object, ...]:
        """What identifies the true mask, also when its files are opened a second time."""
        return *map(str, self.truth.sources), self.frame and self.frame.index


@dataclass(frozen=True)
class LoneMask:
    """A mask to measure, with its image if one was found."""

    name: str
    mask: MaskFiles
    images: tuple[Source, ...] = ()
    """Several files are the channels of one image."""
    channel_names: tuple[str, ...] = ()
    """The channel in each file of `images`. It is empty if the files do not name their channels."""
    frame: FrameInfo | None = None
    """Which frame of a time series the files are."""

    @property
    def image(self) -> Source | None:
        """The first file of the image."""
        return self.images[0] if self.images else None


def pair_masks(
    predictions: Path,
    truth: Path | FoundCases,
    roi: Path | None = None,
    images: Path | None = None,
    probabilities: Path | None = None,
    label_kind: LabelKindName | None = None,
    reading: ReadOptions = AS_STATED,
) -> list[MaskPair]:
    """Pair each prediction with its true mask, and raise `UnetkitError` for any that has no partner.

    `truth` is a mask, a folder of masks, a data folder, a manifest or cases that were already found. The last
    three also supply images and fields of view. Of a divided data set only one part is scored: the test part,
    if any prediction is for it. `roi`, `images` and `probabilities` are files or folders for the same cases.

    For example, `pair_masks(Path("predicted"), Path("data"))[0].truth` gives the first case's mask files.
    """
    predicted = read_mask_folder(predictions, reading).mask_entries()
    if isinstance(truth, FoundCases) or is_manifest(truth):
        pairs, cases = _pair_with_cases(
            predicted, _found(truth), "the data set" if isinstance(truth, FoundCases) else truth
        )
    else:
        pairs, cases = _pair_with_folder(
            predicted, predictions.is_file(), truth, label_kind, reading, roi is None
        )
    files = [[member.entry for member in pair.images] for pair in pairs]
    masks = mask_files([pair.images for pair in pairs], "overlapping")
    found = [
        MaskPair(name, mask, case.labels, case.roi, case.images, None, case.patient, case.folders)
        for name, mask, case in zip(_pair_names(cases, files), masks, cases, strict=True)
    ]
    named = [own[0] for own in files]
    if roi is not None:
        rois = read_mask_folder(roi, reading).mask_entries()
        sources, _ = match_rois(named, rois, one_for_all=roi.is_file())
        raise_faults([roi_fault(case, rois) for case, each in zip(named, sources, strict=True) if not each])
        found = [replace(pair, roi=each) for pair, each in zip(found, sources, strict=True)]
    if images is not None:
        cases_of = images_of(named, images, reading)
        found = [
            replace(pair, images=tuple(entry.source for entry in each.images))
            for pair, each in zip(found, cases_of, strict=True)
        ]
    return found if probabilities is None else _with_probabilities(found, named, probabilities)


def find_masks(
    paths: Sequence[Path | FoundCases], images: Path | None = None, reading: ReadOptions = AS_STATED
) -> list[LoneMask]:
    """Return the masks to measure, each with all the files of its image.

    `paths` are masks, folders of masks, data folders, manifests or cases that were already found. In a folder
    of masks, each file is a case. `images` is a file or a folder with the images of the masks.

    For example, `find_masks([Path("masks")], Path("images"))[0].images` gives the first mask's channel files.
    """
    cases: list[CaseFiles] = []
    entries: list[ListedFile] = []
    lone: list[int] = []
    for path in paths:
        if isinstance(path, FoundCases) or is_manifest(path):
            found, folder = _found(path), MaskFolder()
        else:
            folder = read_mask_folder(path, reading)
            found = folder.found_cases(None)
        if unlabelled := [case.images[0] for case in found.unlabelled()]:
            finding = f"Found no mask for {counted(len(unlabelled), 'image')}: {some(unlabelled)}."
            notes.tell(Finding("unlabelled", finding, "Only images with a mask are measured.", unlabelled))
        cases += found.labelled()
        entries += map(_as_entry, found.labelled())
        lone += range(len(cases), len(cases) + len(folder.masks))
        cases += [CaseFiles("", (), MaskFiles((entry.source,))) for entry in folder.masks]
        entries += folder.masks
    names = [case.name for case in cases]
    for at, name in zip(lone, case_names([[entries[at]] for at in lone]), strict=True):
        names[at] = name
    if len(set(names)) < len(names):
        names = [str(case.labels.sources[0]) for case in cases]
    if images is not None:
        companions = images_of(entries, images, reading)
        cases = [other.files(case.labels) for case, other in zip(cases, companions, strict=True)]
    return [LoneMask(name, c.labels, c.images, c.channel_names) for name, c in zip(names, cases, strict=True)]


def _found(data: Path | FoundCases) -> FoundCases:
    found = data if isinstance(data, FoundCases) else read_manifest(data, False, "overlapping")
    raise_faults(found.faults)
    return found


def _as_entry(case: CaseFiles) -> ListedFile:
    """Stand in for the case with a file that has its name, as the mask that `predict` writes has."""
    return ListedFile((case.labels.sources or case.images)[0], (), case.name)


def _pair_with_cases(
    predicted: list[ListedFile], found: FoundCases, where: object
) -> tuple[list[Pair], list[CaseFiles]]:
    """Predictions may bear the names of the cases, or those of the cases' masks."""
    case_of: dict[ListedFile, CaseFiles] = {}
    spellings: list[dict[Part | None, list[ListedFile]]] = [defaultdict(list), defaultdict(list)]
    for case in found.labelled():
        mask = case.labels.sources[0]
        like_mask = ListedFile(mask, case.folders, stem(mask) if isinstance(mask, Path) else mask.name)
        for spelling, entry in zip(spellings, (_as_entry(case), like_mask), strict=True):
            spelling[case.part].append(entry)
            case_of[entry] = case
    truths = Truths(where, spellings, list(map(_as_entry, found.unlabelled())), are_cases=True)
    pairs = pair_with_part(predicted, truths)
    return pairs, [case_of[pair.masks[0].entry] for pair in pairs]


def _pair_with_folder(
    predicted: list[ListedFile],
    is_one_file: bool,
    truth: Path,
    label_kind: LabelKindName | None,
    reading: ReadOptions,
    wants_roi: bool,
) -> tuple[list[Pair], list[CaseFiles]]:
    folder = read_mask_folder(truth, reading)
    if not folder.cases:
        by_part = defaultdict(list)
        for entry in folder.masks:
            by_part[folder.parts.get(entry)].append(entry)
        pairs = pair_with_part(
            predicted, Truths(truth, [by_part], is_any_name_right=is_one_file and len(folder.masks) == 1)
        )
        labels = mask_files([pair.masks for pair in pairs], label_kind, _CHOOSE_TRUTH, are_chosen=True)
        folders = [pair.masks[0].entry.folders for pair in pairs]
        return pairs, [
            CaseFiles("", (), each, folders=own) for each, own in zip(labels, folders, strict=True)
        ]
    # What the masks mean is decided once the part is known, so that another part's faults do not matter.
    listed = {(case.name, case.images[0].source): case for case in folder.cases if case.masks}
    cases = [case.files(MaskFiles(tuple(m.entry.source for m in case.masks))) for case in folder.cases]
    cases += [CaseFiles(e.stem, (), MaskFiles((e.source,)), part=folder.parts.get(e)) for e in folder.masks]
    pairs, cases = _pair_with_cases(predicted, FoundCases(cases), truth)
    scored = [listed[case.name, case.images[0]] for case in cases if case.images]
    if wants_roi:
        folder.add_rois(scored)
    decided = dict(zip(scored, folder.found_cases(label_kind, scored, _CHOOSE_TRUTH).cases, strict=True))
    return pairs, [decided[listed[c.name, c.images[0]]] if c.images else c for c in cases]


def _pair_names(cases: Sequence[CaseFiles], predictions: Sequence[Sequence[ListedFile]]) -> list[str]:
    """A case keeps its name. Against masks alone, the predictions give the names."""
    return [case.name for case in cases] if all(case.images for case in cases) else case_names(predictions)


def _with_probabilities(pairs: list[MaskPair], predictions: list[ListedFile], folder: Path) -> list[MaskPair]:
    """`predict` names a probability map after its mask. The maps are used only if every case has one."""
    maps = {entry.stem: entry.source for entry in list_path(folder).entries}
    if not (missing := [entry for entry in predictions if entry.stem not in maps]):
        return [replace(pair, probabilities=maps[e.stem]) for pair, e in zip(pairs, predictions, strict=True)]
    if len(missing) < len(predictions):
        finding = f"There is no AUC, because {folder} has no probabilities for {some(missing)}."
        notes.tell(Finding("no_probabilities", finding, "Predict all cases with probabilities.", missing))
    return pairs
