"""Attention U-Net (Oktay 2018): the deeper decoder map decides where a skip is let through."""

from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.architectures.unet import UNet
from unetkit.networks.spec import NetworkSpec


class GatedStep(nn.Module):
    def __init__(self, spec: NetworkSpec, level: int, width: int, deeper_width: int, step: nn.Module) -> None:
        super().__init__()
        self.factor = spec.strides[level]
        self.theta = blocks.conv(spec, width, width, self.factor, stride=self.factor, bias=False)
        self.phi = blocks.conv(spec, deeper_width, width)
        self.psi = blocks.conv(spec, width, 1)
        self.mix = nn.Sequential(blocks.conv(spec, width, width), blocks.norm(spec, width))
        self.step = step

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        attention = self.psi((self.theta(skip) + self.phi(x)).relu_()).sigmoid()
        return self.step(self.mix(skip * blocks.enlarge(attention, self.factor)), x)


class AttentionUNet(UNet):
    @staticmethod
    def _step(spec: NetworkSpec, level: int, skip_width: int, deeper_width: int) -> nn.Module:
        step = UNet._step(spec, level, skip_width, deeper_width)
        return GatedStep(spec, level, skip_width, deeper_width, step) if level else step
