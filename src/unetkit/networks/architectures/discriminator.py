"""U3+GAN's discriminator, from RV-GAN: an encoder and a decoder that score every pixel."""

from torch import Tensor, nn
from torch.nn import functional as F


def _activated(width: int, *layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*layers, nn.BatchNorm2d(width), nn.LeakyReLU(0.2, inplace=True))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        depthwise = nn.Conv2d(width, width, 2, dilation=2, groups=width, bias=False)
        self.full = _activated(width, nn.Conv2d(width, width, 2, dilation=2))
        self.separable = _activated(width, depthwise, nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        padded = F.pad(x, (1, 1, 1, 1), mode="reflect")
        return x + self.full(padded) + self.separable(padded)


class Discriminator(nn.Module):
    """Takes an image and a mask, concatenated. Gives a score per pixel, and the six stages' features."""

    def __init__(self, in_channels: int, width: int = 64) -> None:
        super().__init__()
        down = [
            nn.Sequential(_activated(width, nn.Conv2d(inputs, width, 4, 2, 1)), Residual(width))
            for inputs in (in_channels, width, width)
        ]
        up = [_activated(width, nn.ConvTranspose2d(width, width, 4, 2, 1)) for _ in down]
        self.stages = nn.ModuleList(down + up)
        self.head = nn.Conv2d(width, 1, 4, padding=2)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        height, width = x.shape[2:]
        extra = [max(-n % 8, 16 - n) for n in (width, height)]  # three halvings must leave two pixels
        if any(extra):
            x = F.pad(x, (0, extra[0], 0, extra[1]), mode="replicate")
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        # Dropping the first row and column equals padding by 1 before and 2 after, without the copy.
        return self.head(x)[..., 1 : height + 1, 1 : width + 1], features
