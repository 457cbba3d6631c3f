"""Deciding whether a case is a time series, and dividing it into one case for each labelled frame."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unetkit import notes
from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.discovery.for_evaluation import LoneMask, MaskPair
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.boxes import whole
from unetkit.geometry.image import FrameInfo, Image, placeholder
from unetkit.io import Frames, Source
from unetkit.io.annotations.drawing import Drawing, read_drawing
from unetkit.io.frames.reading import (
    MOST_UNNAMED_CHANNELS,
    check_same_length,
    find_frames,
    looks_like_time,
    mask_frames,
)
from unetkit.io.options import ReadOptions
from unetkit.io.reading import annotation_path
from unetkit.io.slide_regions import RegionOutlines
from unetkit.labels.dataset_json import dataset_json_near
from unetkit.labels.kinds import LABEL_KINDS
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.options import LabelOptions

_LEAST_OVERLAP_OF_FRAMES = 0.5
"""From one frame to the next, most of an object stays where it is. Most classes share no voxels."""


@dataclass(frozen=True)
class TimeSeries:
    """The frames of all files of one case. A file without frames, such as a field of view, serves each."""

    leader: Frames
    _frames: Mapping[Source, Frames | None]
    _outlines: Mapping[Source, Mapping[int, Source]]
    """For each file of outlines, those of each frame that has any."""

    def at(self, source: Source, index: int) -> Source:
        if source in self._outlines:
            return self._outlines[source][index]
        frames = self._frames.get(source)
        return frames.frame(index) if frames else source

    def all_at(self, sources: Iterable[Source], index: int) -> tuple[Source, ...]:
        return tuple(self.at(source, index) for source in sources)

    def masks_at(self, masks: MaskFiles, index: int) -> MaskFiles:
        return replace(masks, sources=self.all_at(masks.sources, index))

    def labelled(self, masks: MaskFiles) -> list[int]:
        """Return the frames that are labelled. People label a few frames, and leave the rest empty."""
        files = [frames for source in masks.sources if (frames := self._frames[source])]
        drawn = self._outlines.get(masks.sources[0], {})
        found = [
            at
            for at in range(len(self.leader))
            if at in drawn or any(_is_labelled(each, at) for each in files)
        ]
        if 0 < len(found) < len(self.leader):
            # The text names no file, so that a job shows it once.
            finding = "Some frames of a time series have an empty mask. They count as not labelled."
            notes.tell(
                Finding("unlabelled_frames", finding, "Only the other frames are used.", masks.sources)
            )
        return found

    def with_results(self, masks: MaskFiles, name: str) -> list[FrameInfo]:
        """Return the frames to score or to measure. If all masks are empty, that is the result for each."""
        timed = next((each for each in self._frames.values() if each and each.times_s), self.leader)
        return [timed.info(index, name) for index in self.labelled(masks) or range(len(self.leader))]


def labelled_frames(
    case: CaseFiles, reading: ReadOptions, options: LabelOptions, model_channels: int = 0
) -> list[CaseFiles]:
    """Return a case for each labelled frame, or only the case itself if it is one image.

    `model_channels` is the number of channels of a model that the data is meant for.
    """
    series = find_time_series(case.images, case.labels, reading, options, [case.roi], None, model_channels)
    if series is None:
        return [case]
    if not (labelled := series.labelled(case.labels)):
        finding = f"{case.name} is left out, because every frame of {case.labels} is empty."
        notes.tell(Finding("no_labelled_frame", finding, "Label at least one frame.", case.labels.sources))
    return [
        replace(
            case,
            name=series.leader.info(index, case.name).name,
            images=series.all_at(case.images, index),
            labels=series.masks_at(case.labels, index),
            roi=case.roi and series.at(case.roi, index),
            whole=case.name,
        )
        for index in labelled
    ]


def scored_frames(pair: MaskPair, reading: ReadOptions, options: LabelOptions) -> list[MaskPair]:
    """Return a pair for each frame that the truth labels, or only the pair itself if it is of one image."""
    others = [pair.roi, pair.probabilities]
    series = find_time_series(pair.images, pair.truth, reading, options, others, pair.prediction)
    if series is None:
        return [pair]
    return [
        replace(
            pair,
            name=frame.name,
            prediction=series.masks_at(pair.prediction, frame.index),
            truth=series.masks_at(pair.truth, frame.index),
            roi=pair.roi and series.at(pair.roi, frame.index),
            images=series.all_at(pair.images, frame.index),
            probabilities=pair.probabilities and series.at(pair.probabilities, frame.index),
            frame=frame,
        )
        for frame in series.with_results(pair.truth, pair.name)
    ]


def measured_frames(mask: LoneMask, reading: ReadOptions, options: LabelOptions) -> list[LoneMask]:
    """Return a mask for each labelled frame, or only the mask itself if it is of one image."""
    series = find_time_series(mask.images, mask.mask, reading, options)
    if series is None:
        return [mask]
    return [
        replace(
            mask,
            name=frame.name,
            mask=series.masks_at(mask.mask, frame.index),
            images=series.all_at(mask.images, frame.index),
            frame=frame,
        )
        for frame in series.with_results(mask.mask, mask.name)
    ]


def find_time_series(
    images: Sequence[Source],
    labels: MaskFiles,
    reading: ReadOptions,
    options: LabelOptions,
    others: Sequence[Source | None] = (),
    prediction: MaskFiles | None = None,
    model_channels: int = 0,
) -> TimeSeries | None:
    """Return the frames of a case's files, or None if the case is one image.

    `others` are further files that may have frames, such as the field of view.
    """
    masks = [*labels.sources, *(prediction.sources if prediction else ())]
    try:
        found = {source: find_frames(source, reading) for source in images}
    except UnetkitError:  # Reading the case reports this fault together with those of its mask.
        return None
    if images:
        leader = next(filter(None, found.values()), None)
    else:
        firsts = (labels.sources[0], *(prediction.sources[:1] if prediction else ()))
        own = filter(None, (find_frames(source, reading, as_mask=True) for source in firsts))
        leader = min(own, key=lambda each: (each.may_be_channels, each.evidence != "stated"), default=None)
    if leader is None:
        return None
    if leader.may_be_channels and images:
        stated = len(dataset_json_near(labels.sources[0]).channel_names)
        if len(leader) in (stated, model_channels):
            return None
    found |= {source: mask_frames(source, leader) for source in masks}
    path = annotation_path(masks[0]) if len(labels.sources) == 1 and not leader.may_be_channels else None
    outlines = {masks[0]: drawn} if path and (drawn := _outlines_by_frame(path, leader)) else {}
    if leader.may_be_channels and not _is_time(leader, found[labels.sources[0]], labels, options):
        return None
    if still := [source for source in masks if found[source] is None and source not in outlines]:
        finding = (
            f"{leader.source} is a time series of {len(leader)} frames, but {still[0]} has no such frames."
        )
        remedy = "Save a mask with the same frames, and leave the frames empty that are not labelled."
        raise UnetkitError(Finding("mask_without_frames", finding, remedy, [leader.source, still[0]]))
    found |= {source: mask_frames(source, leader) for source in others if source}
    for frames in filter(None, found.values()):
        check_same_length(frames, leader)
    return TimeSeries(leader, found, outlines)


def _outlines_by_frame(path: Path, leader: Frames) -> dict[int, Source]:
    """Return the outlines of each frame of a film of pictures. ImageJ and QuPath store each one's frame."""
    frame = leader.header()
    if frame.spatial_axes != "yx":
        return {}
    film = Image(placeholder((len(leader), *frame.spatial_shape), np.uint8), "zyx", source=frame.source)
    outlines, box, found = read_drawing(path, film).outlines, whole(frame.spatial_shape), dict[int, Source]()
    for index in np.intersect1d(outlines.part_slices, range(len(leader))).tolist():
        owners = outlines.part_objects[outlines.part_slices == index]
        own = outlines.only(np.isin(np.arange(len(outlines.object_classes)), owners))
        own = replace(own, part_slices=own.part_slices - index)
        found[index] = RegionOutlines(Drawing(own, frame, box), box)
    return found


def _is_time(leader: Frames, mask: Frames | None, labels: MaskFiles, options: LabelOptions) -> bool:
    """Decide about a fourth axis that may also hold the channels of an image and the classes of a mask."""
    if mask is None:
        if leader.evidence == "stated":
            finding = "The frames of a time series are read as channels, because its mask has no time axis."
            remedy = "To label single frames, save a mask with the same frames as the image."
            notes.tell(Finding("frames_as_channels", finding, remedy, [leader.source]))
        return False
    if not mask.may_be_channels:
        return True
    kind = LABEL_KINDS.get(options.label_kind or "")
    if kind and kind.has_planes and len(labels.sources) == 1:
        return False
    is_stated = "stated" in (leader.evidence, mask.evidence)
    if is_stated and len(mask) == len(leader) and not leader.as_mask:
        return True
    planes = _Planes.of(mask)
    if len(mask) != len(leader):
        return planes.has_several_values  # It is then a fault, and no mask with a plane for each class.
    if planes.is_one_hot:
        return False
    is_long = len(mask) > MOST_UNNAMED_CHANNELS or (not leader.as_mask and looks_like_time(leader))
    is_time = (
        is_stated or planes.has_several_values or (is_long and planes.overlap > _LEAST_OVERLAP_OF_FRAMES)
    )
    is_time |= planes.labelled < 2 < len(mask) and not leader.as_mask and looks_like_time(leader)
    if is_time and not (is_stated and planes.has_several_values):
        finding = "The fourth axis of the masks is taken for time."
        remedy = f"If it holds one plane for each class, give {option('axes', 'xyzc')}."
        notes.tell(Finding("time_assumed", finding, remedy, labels.sources))
    elif not is_time and not leader.as_mask:
        finding = "The fourth axis of the images is taken for channels, and that of the masks for classes."
        remedy = f"If both are time, give {option('axes', 'xyzt')}."
        notes.tell(Finding("channels_assumed", finding, remedy, labels.sources))
    return is_time


@dataclass(frozen=True)
class _Planes:
    """What the values along a mask's fourth axis show about that axis."""

    labelled: int
    has_several_values: bool
    """Whether a plane has several whole values other than 0, as a label map has."""
    is_one_hot: bool
    overlap: float
    """The mean fraction of the smaller of two neighbouring labelled planes that lies in the other."""

    @classmethod
    def of(cls, mask: Frames) -> "_Planes":
        previous, cover, overlaps, labelled = None, np.zeros((), np.uint16), [], 0
        for frame in mask:
            inside = frame.array != 0
            if not (values := frame.array[inside]).size:
                continue
            if values.min() < values.max() and not (values % 1).any():
                return cls(1, True, False, 0.0)
            if previous is not None:
                overlaps.append(np.count_nonzero(previous & inside) / min(previous.sum(), values.size))
            previous, cover, labelled = inside, cover + inside, labelled + 1
        return cls(labelled, False, bool((cover == 1).all()), float(np.mean(overlaps or [0])))


def _is_labelled(mask: Frames, index: int) -> bool:
    """An empty frame that a model made is a result, and not a gap."""
    frame = mask[index]
    if frame.stated_labels and frame.stated_labels.by_model:
        return True
    return bool((frame.array != frame.array[(0,) * frame.spatial_dims]).any())
