"""A method's settings at its published size, or at a size that the planner chose."""

import math
from collections.abc import Sequence

from unetkit.errors import UnetkitError
from unetkit.networks.methods import MODEL_NAMES, doubling, method_named
from unetkit.networks.spec import NetworkSpec


def halvings(count: int, spatial_dims: int) -> tuple[tuple[int, ...], ...]:
    """Return `count` strides that each halve every axis: `halvings(2, 2)` is `((2, 2), (2, 2))`."""
    return ((2,) * spatial_dims,) * count


def usual_encoder(name: str) -> str | None:
    """Return the pretrained encoder that suits the method `name` in 2D, or None if it cannot take one."""
    return method_named(name).usual_encoder


def paper_spec(name: str, in_channels: int, out_channels: int, spatial_dims: int) -> NetworkSpec:
    """Return the settings of the method `name` as published, such as `paper_spec("unet3+", 3, 1, 2)`."""
    method = method_named(name)
    if method.paper is None:
        raise UnetkitError(f"{name} has no paper. Choose from {', '.join(MODEL_NAMES)}.")
    settings = method.settings | method.paper.network
    return NetworkSpec.checked(
        architecture=method.architecture.name,
        in_channels=in_channels,
        out_channels=out_channels,
        spatial_dims=spatial_dims,
        strides=halvings(len(settings["widths"]) - 1, spatial_dims),
        **settings,
    )


def sized_spec(
    name: str,
    in_channels: int,
    out_channels: int,
    spatial_dims: int,
    base_width: int,
    strides: Sequence[Sequence[int]],
    encoder: str | None = None,
    max_width: int = 320,
) -> NetworkSpec:
    """Return the settings of the method `name` at a chosen size, with batch norm and no dropout.

    The widths double from `base_width` up to `max_width`. Read the depth from the result, because VGG-16
    limits it. Example: `sized_spec("unet", 1, 1, 2, 16, halvings(3, 2))`.
    """
    method = method_named(name)
    architecture = method.architecture
    settings = method.settings | ({"encoder": encoder} if encoder else {})
    if architecture.encoders == "vgg16":
        levels = max(min(len(strides) + 1, method.most_planned_levels), architecture.least_levels)
        strides = halvings(min(levels, architecture.most_levels) - 1, spatial_dims)
    widths = doubling(base_width, len(strides) + 1)
    if encoder and architecture.encoders == "timm":  # the encoder does the work, so a light decoder is enough
        widths = (base_width, *widths[:-1])
    return NetworkSpec.checked(
        architecture=architecture.name,
        in_channels=in_channels,
        out_channels=out_channels,
        spatial_dims=spatial_dims,
        widths=tuple(math.ceil(min(width, max_width) * method.width_factor) for width in widths),
        strides=strides,
        **settings,
    )
