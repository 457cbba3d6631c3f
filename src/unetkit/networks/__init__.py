"""The U-Net family as plain PyTorch modules. Torch is imported only when a network is built."""

from typing import TYPE_CHECKING, Any

from unetkit.errors import UnetkitError
from unetkit.networks.presets import MODEL_NAMES, halvings, paper_spec, sized_spec, usual_encoder
from unetkit.networks.spec import NetworkSpec

if TYPE_CHECKING:
    from unetkit.networks.base import Network

__all__ = ["MODEL_NAMES", "NetworkSpec", "build", "create", "paper_spec", "sized_spec", "usual_encoder"]


def build(spec: NetworkSpec, pretrained: bool = False) -> "Network":
    """A network with fresh weights. Only `pretrained`, which loads the encoder's, can cause a download."""
    from unetkit.networks.registry import ARCHITECTURES

    if pretrained and spec.encoder is None:
        raise UnetkitError("Pretrained weights need an encoder, for instance encoder='resnet18.a1_in1k'.")
    network = ARCHITECTURES[spec.architecture](spec)
    network.initialise()
    if pretrained:
        network.encoder.load_pretrained()
    return network


def create(
    name: str,
    in_channels: int,
    out_channels: int,
    spatial_dims: int | None = None,
    preset: str | None = None,
    pretrained: bool = False,
    **settings: Any,
) -> "Network":
    """One of `MODEL_NAMES`: small and with batch norm, or as published with `preset="paper"`.

    `settings` override fields of `NetworkSpec`. Given `widths` alone, every step halves every axis.
    """
    if spatial_dims is None:
        spatial_dims = 3 if name == "vnet" else 2
    if pretrained:
        settings.setdefault("encoder", usual_encoder(name))
    if preset == "paper":
        spec = paper_spec(name, in_channels, out_channels, spatial_dims)
    elif preset is None:
        encoder = settings.get("encoder")
        strides = settings.get("strides", halvings(5 if encoder else 4, spatial_dims))
        spec = sized_spec(name, in_channels, out_channels, spatial_dims, 16, strides, encoder)
    else:
        raise UnetkitError(f"There is no preset {preset!r}. Use 'paper', or leave it out.")
    if "widths" in settings:
        settings.setdefault("strides", halvings(len(settings["widths"]) - 1, spatial_dims))
    if not settings.get("deep_supervision", True):
        settings.setdefault("mean_of_heads", False)
    return build(spec.replace(**settings), pretrained)
