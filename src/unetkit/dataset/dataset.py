"""A data set that has been read: its record, what is known of each case, and the way to its pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unetkit.dataset.case_reading import ReadCase, annotation_of
from unetkit.dataset.cases import CaseFiles, CaseInfo, LeftOut
from unetkit.dataset.image_kinds import in_channel_order
from unetkit.dataset.record.content import DatasetRecord
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.io import read_channels
from unetkit.io.slide_regions import AnnotatedArea
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.scheme import Annotation, LabelScheme


@dataclass(frozen=True)
class Dataset:
    """The result of `load_dataset`. It is fit to train on if `faults` is empty."""

    source: DataSource
    record: DatasetRecord | None = None
    """It is None if a fault came before the meaning of the masks was decided."""
    layout: str = ""
    """How the files pair up, in one line."""
    cases: list[CaseInfo] = field(default_factory=list)
    """The labelled cases of the training and validation parts. The test part is only in the record."""
    withheld: list[CaseInfo] = field(default_factory=list)
    """Labelled cases that must not be learned from. A note gives the reason."""
    left_out: list[LeftOut] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    duplicates: list[list[str]] = field(default_factory=list)
    spatial_dims: int = 2
    channels: int = 1
    """Grey pictures count as three channels in a colour set, or for a model that takes colour."""
    files_per_case: int = 1
    """How many files hold one image's channels."""
    no_flip_axes: tuple[int, ...] = ()
    """The canonical axes along which some classes are each other's mirror image."""
    decoder: MaskDecoder | None = field(default=None, repr=False)
    read_cases: Mapping[str, ReadCase] = field(default_factory=dict, repr=False)

    @property
    def scheme(self) -> LabelScheme:
        return self.decoder.scheme if self.decoder else LabelScheme()

    @property
    def channel_names(self) -> tuple[str, ...]:
        return self.record.channel_names if self.record else ()

    @property
    def modality(self) -> str | None:
        return self.record.modality if self.record else None

    @property
    def has_fields_of_view(self) -> bool:
        """Whether the user gave masks of the fields of view. The annotated area of a slide is none."""
        masks = (self.files(case).roi for case in self.cases)
        return any(mask and not isinstance(mask, AnnotatedArea) for mask in masks)

    def files(self, case: CaseInfo) -> CaseFiles:
        return self.read_cases[case.name].files

    def load(self, case: CaseInfo) -> tuple[Image, Annotation]:
        """Return a case's image and annotation. The image may be shared, so do not write to it.

        It is safe to call this from several threads.
        """
        assert self.decoder
        read = self.read_cases[case.name]
        image = read.image
        if image is None:
            image = read_channels(read.files.images, self.source.reading)
        if image.array.shape != read.grid.array.shape:
            finding = f"{read.files.images[0]} has changed since it was checked."
            raise UnetkitError(Finding("file_changed", finding, "Start again.", read.files.images))
        return in_channel_order(image, read.channel_order), annotation_of(read, self.decoder)
