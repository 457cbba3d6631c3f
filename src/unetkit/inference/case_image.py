"""The image that is to be predicted, in files or in memory, with its field of view."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from unetkit import io
from unetkit.config.model_metadata import ModelMetadata
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image, size_text
from unetkit.geometry.spacing import with_given_spacing
from unetkit.inference.options import PredictOptions
from unetkit.io.names import is_folder
from unetkit.io.options import AS_STATED, ReadOptions
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.util.text import some

if TYPE_CHECKING:
    from unetkit.dataset.discovery.for_prediction import Input

PathLike = str | os.PathLike[str]
ImageSource = PathLike | Sequence[PathLike] | Image | np.ndarray
FieldOfView = PathLike | Image | np.ndarray


@dataclass(frozen=True, eq=False)
class CaseImage:
    """An image whose header is known before its voxels are read, so that its memory can be planned."""

    source: tuple[io.Source, ...] | Image
    """The files that hold its channels, or the image itself."""
    roi: io.Source | Image | np.ndarray | None = None
    reading: ReadOptions = AS_STATED
    is_in_model_order: bool = False
    """Whether its channels were already matched with the model's, by the names of their files."""

    @classmethod
    def of(cls, found: "Input", reading: ReadOptions) -> Self:
        """Return the image of a case that was found among files, or raise the case's fault."""
        if found.fault:
            raise UnetkitError(found.fault)
        return cls(found.sources, found.roi, reading, len(found.sources) > 1 or bool(found.channel_names))

    @cached_property
    def header(self) -> Image:
        """The image's size, geometry and channels. Its array may hold no voxels."""
        if isinstance(self.source, Image):
            return self.source
        return io.read_header_only(self.source, self.reading)

    def read(self) -> Image:
        """Return the image with its voxels."""
        return self.source if isinstance(self.source, Image) else io.read_channels(self.source, self.reading)

    def field_of_view(self, image: Image) -> np.ndarray | None:
        """Return the mask of the voxels that may be labelled, in canonical order, or None if all may be."""
        if self.roi is None:
            return None
        if isinstance(self.roi, Image | np.ndarray):
            return io.to_canonical(_nonzero(self.roi, image), image)
        from unetkit.labels.reading.raw_mask import read_roi

        runs = read_roi(self.roi, image, self.reading)
        return io.to_canonical(runs.expand(runs.values == 1), image)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would write the header's empty array out at its full size.
        return CaseImage, (self.source, self.roi, self.reading, self.is_in_model_order)


def as_case(
    source: ImageSource, roi: FieldOfView | None, card: ModelMetadata, options: PredictOptions
) -> CaseImage:
    """Return what a caller gave to `Model.predict` as a case, for the model that orders the channels."""
    view = Path(roi) if isinstance(roi, str | os.PathLike) else roi
    spacing = options.reading.spacing
    if isinstance(source, Image):
        return CaseImage(with_given_spacing(source, spacing), view, options.reading)
    listed = [source] if isinstance(source, str | os.PathLike) else source
    if not (isinstance(listed, Sequence) and listed and isinstance(listed[0], str | os.PathLike)):
        image = _wrapped(np.asarray(source), card.preprocessing)
        return CaseImage(with_given_spacing(image, spacing), view, options.reading)
    paths = [Path(each) for each in listed]
    is_folder_of_views = isinstance(view, Path) and is_folder(view) and not io.find_series(view)
    is_folder_of_channels = card.files_per_case > 1 and is_folder(paths[0])
    if len(paths) == 1 and not (is_folder_of_views or is_folder_of_channels):
        return CaseImage((paths[0],), view, options.reading)
    # Several files are put in the model's order, and a field of view is picked, as `unetkit.predict` does it.
    from unetkit.dataset.discovery.for_prediction import find_inputs

    cases = find_inputs(
        paths,
        card.files_per_case,
        options.reading,
        view if isinstance(view, Path) else False,
        channel_names=card.channel_names,
        channels=options.channels,
    )
    if len(cases) != 1:
        finding = f"{some(paths)} hold {len(cases)} cases, and `Model.predict` takes one."
        raise UnetkitError(Finding("several_cases", finding, "Use `unetkit.predict` for several.", paths))
    case = CaseImage.of(cases[0], options.reading)
    return case if isinstance(view, Path) else replace(case, roi=view)


def _wrapped(array: np.ndarray, settings: Preprocessing) -> Image:
    if settings.image_dims == 3 or array.ndim not in (2, 3) or not array.size:
        raise UnetkitError(
            Finding(
                "bare_array",
                "A bare array must be (H, W) or (H, W, C), and only a picture model takes one. This array is "
                f"{array.shape}, and the model is {settings.image_dims}D.",
                "Wrap a volume with its geometry: Image(array, 'zyx', affine).",
            )
        )
    if array.shape[2:] == (4,) and array.dtype.kind == "u" and settings.channels in (1, 3):
        array = array[..., :3]  # RGBA loses its alpha, as it does when a file is read
    return Image(array, "yxc"[: array.ndim])


def _nonzero(roi: Image | np.ndarray, image: Image) -> np.ndarray:
    array = io.align(roi, image).array if isinstance(roi, Image) else roi
    if array.shape[: image.spatial_dims] != image.spatial_shape:
        raise UnetkitError(
            Finding(
                "roi_size",
                f"The field of view is {size_text(array.shape)}, but {image.name} is "
                f"{size_text(image.spatial_shape)}.",
                f"Give {option('roi')} a mask of the image's size.",
            )
        )
    return np.asarray(array.any(axis=tuple(range(image.spatial_dims, array.ndim))))
