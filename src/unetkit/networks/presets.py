"""Each named method, at its published size or at one that the planner chose."""

from collections.abc import Sequence
from typing import Any

from unetkit.errors import UnetkitError
from unetkit.networks.spec import ON_ANY_ENCODER, ON_VGG, VGG16, VGG16_WIDTHS, NetworkSpec

# What makes each method itself, at any size.
_METHODS: dict[str, dict[str, Any]] = {
    "auto": {"architecture": "lean-unet"},
    "unet": {"architecture": "unet"},
    "unet-original": {"architecture": "unet", "padding": "valid"},
    "wide-unet": {"architecture": "unet"},
    "vgg-unet": {"architecture": "vgg-unet", "encoder": VGG16, "freeze_encoder": True},
    "fcn8s": {"architecture": "fcn8s", "up": "bilinear"},
    "attention-unet": {"architecture": "attention-unet"},
    "vnet": {"architecture": "vnet"},
    "unet++": {"architecture": "unet++", "deep_supervision": True, "mean_of_heads": True},
    "unet3+": {"architecture": "unet3+", "up": "bilinear", "deep_supervision": True, "classifier": True},
    "dra-unet": {"architecture": "dra-unet"},
    "u3+gan": {"architecture": "unet3+", "up": "bilinear", "coarse_head": True},
}


def _doubling(base: int, levels: int = 5) -> tuple[int, ...]:
    return tuple(base * 2**level for level in range(levels))


_PAPERS: dict[str, dict[str, Any]] = {
    "unet": {"widths": _doubling(32), "norm": "none"},
    "unet-original": {"widths": _doubling(64), "norm": "none", "dropout": 0.5, "dropout_in": "deepest"},
    "wide-unet": {"widths": _doubling(35), "norm": "none"},
    "vgg-unet": {"widths": _doubling(64), "norm": "none"},
    "fcn8s": {
        "widths": (*VGG16_WIDTHS, 4096),
        "norm": "none",
        "dropout": 0.5,
        "dropout_in": "deepest",
        "encoder": VGG16,
    },
    "attention-unet": {"widths": _doubling(32)},
    "vnet": {"widths": _doubling(16), "norm": "none"},
    "unet++": {"widths": _doubling(32), "norm": "none", "dropout": 0.5},
    "unet3+": {"widths": _doubling(64)},
    "dra-unet": {"widths": _doubling(32, levels=6)},
    "u3+gan": {"widths": _doubling(64)},
}
MODEL_NAMES = tuple(_PAPERS)


def _method(name: str) -> dict[str, Any]:
    if name not in _METHODS:
        raise UnetkitError(f"There is no network called {name!r}. Choose from {', '.join(MODEL_NAMES)}.")
    return _METHODS[name]


def halvings(count: int, spatial_dims: int) -> tuple[tuple[int, ...], ...]:
    return ((2,) * spatial_dims,) * count


def usual_encoder(name: str) -> str | None:
    """The pretrained encoder that suits this method in 2D, or None if it cannot take one."""
    method = _method(name)
    if method["architecture"] in ON_VGG:
        return VGG16
    return (
        "resnet18.a1_in1k" if method["architecture"] in ON_ANY_ENCODER and "padding" not in method else None
    )


def paper_spec(name: str, in_channels: int, out_channels: int, spatial_dims: int) -> NetworkSpec:
    """The method as published."""
    if name == "auto":
        raise UnetkitError(f"auto has no paper. Choose from {', '.join(MODEL_NAMES)}.")
    settings = _method(name) | _PAPERS[name]
    return NetworkSpec.checked(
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
    """The method at a chosen size, set to learn fast: batch norm and no dropout.

    Read the depth back from the result, since VGG-16 fixes it for fcn8s and limits it for vgg-unet.
    """
    settings = _method(name) | ({"encoder": encoder} if encoder else {})
    if name in ON_VGG:
        strides = halvings(5 if name == "fcn8s" else min(len(strides), 4), spatial_dims)
    widths = _doubling(base_width, len(strides) + 1)
    if encoder and name not in ON_VGG:  # the encoder does the work, so a light decoder is enough
        widths = (base_width, *widths[:-1])
    widths = tuple(min(width, max_width) for width in widths)
    if name == "wide-unet":  # as in the paper: 35 where U-Net has 32
        widths = tuple(-(-width * 35 // 32) for width in widths)
    return NetworkSpec.checked(
        in_channels=in_channels,
        out_channels=out_channels,
        spatial_dims=spatial_dims,
        widths=widths,
        strides=strides,
        **settings,
    )
