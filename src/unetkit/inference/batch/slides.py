"""Predicting a slide at the level of its pyramid that suits the models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.geometry.image import Image
from unetkit.inference.case_image import CaseImage

_FIRST_FORMAT = 3  # Earlier models keep giving the masks that they gave.


def at_model_level(case: CaseImage, cards: Sequence[ModelMetadata]) -> CaseImage:
    """Return the case at the coarsest level that is still as fine as every model's working grid."""
    header = case.header
    if not (header.source and header.source.is_pyramid) or header.spatial_dims != 2 or case.roi is not None:
        return case
    if isinstance(case.source, Image) or len(case.source) > 1:
        return case
    sizes = [size for card in cards for size in card.preprocessing.spacing_mm or [None]]
    if not all(sizes) or any(card.format < _FIRST_FORMAT or card.preprocessing.size for card in cards):
        return case
    return replace(case, reading=replace(case.reading, wanted_spacing=min(filter(None, sizes))))


def at_full_resolution(mask: Image, full: Image) -> Image:
    """Return the mask of a coarser level on the grid `full` of the finest level."""
    array = mask.array
    for axis, size in enumerate(full.spatial_shape):
        array = array.take(((np.arange(size) + 0.5) * array.shape[axis] / size).astype(int), axis)
    return replace(full.with_array(array), channel_names=mask.channel_names, stated_labels=mask.stated_labels)
