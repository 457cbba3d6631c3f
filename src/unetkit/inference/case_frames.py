"""Whether a model takes a file as a time series, and the image of each of its frames."""

from dataclasses import dataclass, replace

from unetkit import notes
from unetkit.config.model_metadata import ModelMetadata
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.case_image import CaseImage
from unetkit.io import Frames, Image, Source
from unetkit.io.frames.reading import at_frame, check_same_length, find_frames, looks_like_time, mask_frames
from unetkit.labels.dataset_json import dataset_json_near


@dataclass(frozen=True)
class CaseFrames:
    """The frames of one case. A channel file or a field of view without frames serves all of them."""

    case: CaseImage
    leader: Frames
    channel_files: tuple[Frames | None, ...]
    roi: Frames | None = None

    def __len__(self) -> int:
        return len(self.leader)

    def __getitem__(self, index: int) -> CaseImage:
        assert not isinstance(self.case.source, Image)
        sources = at_frame(self.case.source, self.channel_files, index)
        return replace(self.case, source=sources, roi=self.roi.frame(index) if self.roi else self.case.roi)


def frames_of(case: CaseImage, card: ModelMetadata, chooses_channels: bool = False) -> CaseFrames | None:
    """Return the case's frames, or None if it is one image for the model that `card` describes."""
    if isinstance(case.source, Image):
        return None
    found = tuple(find_frames(source, case.reading) for source in case.source)
    if (leader := next(filter(None, found), None)) is None:
        return None
    if leader.may_be_slices and card.preprocessing.image_dims == 3:
        return None
    frames = CaseFrames(case, leader, found)
    if leader.may_be_channels and (chooses_channels or _has_channels(frames, card)):
        return None
    for other in filter(None, found):
        check_same_length(other, leader)
    roi = mask_frames(case.roi, leader) if isinstance(case.roi, Source) else None
    return replace(frames, roi=roi and check_same_length(roi, leader))


def _has_channels(frames: CaseFrames, card: ModelMetadata) -> bool:
    """Return whether an axis that may be time holds channels, by what the model and a dataset.json say."""
    leader, wanted, own = frames.leader, card.preprocessing.channels, frames[0].header.channels
    fits_model = own == wanted or (card.preprocessing.image_dims, own, wanted) == (2, 1, 3)
    if not fits_model or own + len(leader) - 1 == wanted:
        return True
    if len(dataset_json_near(leader.source).channel_names) == len(leader):
        return True
    if leader.evidence == "stated":
        return False
    if looks_like_time(leader):
        finding = f"The model takes {wanted} channel(s), so the fourth axis of the images is taken for time."
        remedy = f"If it holds channels, choose the model's with {option('channels')}."
        notes.tell(Finding("time_assumed", finding, remedy, [leader.source]))
        return False
    if len(leader) == 3:  # It may be a grey picture that was saved as RGB.
        return True
    finding = f"{leader.source} has {len(leader)} channel(s), but the model takes {wanted}."
    remedy = (
        f"Choose among them with {option('channels')}. If they are frames, give {option('axes', 'xyzt')}."
    )
    raise UnetkitError(Finding("channel_count", finding, remedy, [leader.source]))
