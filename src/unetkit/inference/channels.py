"""Giving each model the channels of an image in the order in which it was trained on them.

An image is first put into the order of the `reference` model. Any other model of an ensemble then picks its
own channels from those by name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unetkit import notes
from unetkit.config.model_metadata import ModelMetadata
from unetkit.dataset.discovery.channels import channel_order, choose_channels
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.boxes import Box
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.raster import Pixels, Raster

Order = tuple[int, ...] | None
"""The indices of the channels to take, or None to take all channels as they are."""


def reference(cards: Sequence[ModelMetadata]) -> ModelMetadata:
    """Return the model whose order the input is put into. It is the first that names the most channels."""
    return max(cards, key=lambda card: len(card.channel_names))


def order_in_image(image: Image, card: ModelMetadata, chosen: Sequence[str] = ()) -> Order:
    """Return which channels inside one file or array the model takes, given the user's `channels` option."""
    names, wanted = _names(card), card.preprocessing.channels
    if image.channels == 1:
        return None
    if not (chosen or image.channel_names):
        is_colour = image.spatial_dims == 2 and image.channels == 3 and card.files_per_case == 1
        if len(names) == image.channels and not is_colour:
            finding = (
                f"The input names no channels, so they are taken to be {', '.join(names)}, in this order."
            )
            remedy = f"If their order is another one, name them with {option('channels')}."
            notes.tell(Finding("channel_order_assumed", finding, remedy))
        return None
    order = channel_order(image.channel_names, image.channels, names, chosen, image.name)
    may_be_grey = (len(order), wanted) == (3, 1) and not chosen  # three equal colours count as one channel
    if len(order) != wanted and not may_be_grey:
        given = ", ".join(chosen or image.channel_names or ())
        finding = f"{image.name} gives {len(order)} channel(s) ({given}), but the model takes {wanted}."
        remedy = f"Name the {wanted} that it was trained on with {option('channels')}, in that order."
        raise UnetkitError(Finding("channel_count", finding, remedy, [image.name]))
    return _unless_unchanged(order, image.channels)


def order_in_ensemble(card: ModelMetadata, cards: Sequence[ModelMetadata]) -> Order:
    """Return which of the `reference` model's channels one of the models takes."""
    available, own = _names(reference(cards)), _names(card)
    if len(available) < 2 or not own or own == available:
        return None
    try:
        return _unless_unchanged(choose_channels(available, len(available), own, "")[0], len(available))
    except UnetkitError as error:
        finding = (
            f"One model of the ensemble takes the channels {', '.join(own)}, and another takes "
            f"{', '.join(available)}."
        )
        remedy = "Combine models that were trained on the same channels."
        raise UnetkitError(Finding("ensemble_channels", finding, remedy)) from error


def ensemble_notes(cards: Sequence[ModelMetadata]) -> list[Finding]:
    """Return a note if the order of the channels has to be assumed for a model of an ensemble."""
    names = _names(reference(cards))
    if len(names) < 2 or all(map(_names, cards)):
        return []
    finding = f"A model of the ensemble names no channels, so it gets them in the order {', '.join(names)}."
    return [Finding("channel_order_assumed", finding, "If it learned another order, train it again.")]


def in_order(image: Image, order: Order) -> Image:
    """Return a copy of the image with these channels. An image that is only a header stays one."""
    if order is None:
        return image
    is_header = not any(image.array.strides)
    shape = (*image.spatial_shape, len(order))
    array = placeholder(shape, image.array.dtype) if is_header else image.array[..., order]
    names = image.channel_names and tuple(image.channel_names[index] for index in order)
    return replace(image, array=array, channel_names=names)


def raster_in_order(raster: Raster, order: Order) -> Raster:
    """Return a raster that picks these channels from each box that is read."""
    return raster if order is None else replace(raster, pixels=_PickedChannels(raster.pixels, order))


@dataclass(frozen=True)
class _PickedChannels:
    pixels: Pixels
    order: tuple[int, ...]

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.pixels[box][..., self.order]


def _names(card: ModelMetadata) -> tuple[str, ...]:
    """Return the model's name for each channel, or nothing if it does not name every channel."""
    return card.channel_names if len(card.channel_names) == card.preprocessing.channels else ()


def _unless_unchanged(order: tuple[int, ...], count: int) -> Order:
    return None if order == tuple(range(count)) else order
