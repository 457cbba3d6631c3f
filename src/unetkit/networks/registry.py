"""The class behind each architecture."""

from collections.abc import Callable

from unetkit.networks.architectures.attention import AttentionUNet
from unetkit.networks.architectures.dra import DraUNet
from unetkit.networks.architectures.lean import LeanUNet
from unetkit.networks.architectures.unet import UNet
from unetkit.networks.architectures.unet3p import UNet3Plus
from unetkit.networks.architectures.unetpp import UNetPlusPlus
from unetkit.networks.architectures.vgg import FCN8s, VggUNet
from unetkit.networks.architectures.vnet import VNet
from unetkit.networks.base import Network
from unetkit.networks.spec import Architecture, NetworkSpec

ARCHITECTURES: dict[Architecture, Callable[[NetworkSpec], Network]] = {
    "unet": UNet,
    "lean-unet": LeanUNet,
    "unet++": UNetPlusPlus,
    "unet3+": UNet3Plus,
    "attention-unet": AttentionUNet,
    "dra-unet": DraUNet,
    "vnet": VNet,
    "vgg-unet": VggUNet,
    "fcn8s": FCN8s,
}
