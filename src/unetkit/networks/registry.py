"""The class behind each architecture."""

from collections.abc import Callable

from unetkit.networks.attention import AttentionUNet
from unetkit.networks.base import Network
from unetkit.networks.dra import DraUNet
from unetkit.networks.lean import LeanUNet
from unetkit.networks.spec import Architecture, NetworkSpec
from unetkit.networks.unet import UNet
from unetkit.networks.unet3p import UNet3Plus
from unetkit.networks.unetpp import UNetPlusPlus
from unetkit.networks.vgg import FCN8s, VggUNet
from unetkit.networks.vnet import VNet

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
