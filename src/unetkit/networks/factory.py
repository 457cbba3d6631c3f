"""Making a network from its settings, or from a method's name."""

from typing import TYPE_CHECKING, Any

from unetkit.errors import UnetkitError
from unetkit.networks.methods import RESNET18, method_named
from unetkit.networks.presets import halvings, paper_spec, sized_spec
from unetkit.networks.spec import NetworkSpec

if TYPE_CHECKING:
    from unetkit.networks.base import Network

_USUAL_PATCH = (224, 224)


def build(spec: NetworkSpec, pretrained: bool = False) -> "Network":
    """Return a network with the settings `spec` and fresh weights, such as `build(other.spec)`.

    With `pretrained`, the encoder gets its published weights. Nothing else causes a download.
    """
    if pretrained and spec.encoder is None:
        raise UnetkitError(f"Pretrained weights need an encoder, for instance encoder={RESNET18!r}.")
    network = spec.network_class()(spec)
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
    """Return a new network of one of the methods, such as `create("unet++", 3, 1, preset="paper")`.

    Args:
        name: One of `MODEL_NAMES`, or "auto" for the lean U-Net.
        in_channels: The number of channels of an image.
        out_channels: The number of logits for each pixel.
        spatial_dims: 2 or 3. The default is 3 for a method that is made for whole volumes, and else 2.
        preset: "paper" gives the published size. The default is a small network with batch norm.
        pretrained: Whether the encoder starts from its published weights.
        settings: Fields of `NetworkSpec`. If `widths` come without `strides`, each step halves every axis.
    """
    method = method_named(name)
    if spatial_dims is None:
        spatial_dims = 3 if method.volumes == "whole" else 2
    if pretrained:
        settings.setdefault("encoder", method.usual_encoder)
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
    spec = spec.replace(**settings)
    if spec.encoder:
        from unetkit.networks.encoders.fitting import with_encoder_settings

        spec = with_encoder_settings(spec, _USUAL_PATCH, pretrained)
    return build(spec, pretrained)
