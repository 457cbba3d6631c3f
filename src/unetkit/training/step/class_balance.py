"""Watching how well each class is learned, and weighing a rare class more for as long as it is missed."""

import torch
from torch import Tensor, nn

_MEMORY = 0.95  # of the running sums, from one step to the next
_LARGEST_RATIO = 1e4


class ClassBalance(nn.Module):
    """A class that is never found counts by the inverse root of its frequency, and a well-found one as any.

    Fixed weights would make every rare class too large. These fade as the class is learned.
    """

    sums: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, classes))

    @staticmethod
    def count(probabilities: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
        """Return, for each class, how much of it was found, how much there is, and all that is annotated."""
        axes, wanted = [0, *range(2, targets.ndim)], targets * valid
        found, size = (probabilities * wanted).sum(axes), wanted.sum(axes)
        return torch.stack([found, size, valid.sum(axes).expand_as(size)])

    def update(self, counts: Tensor) -> None:
        self.sums.mul_(_MEMORY).add_(counts)

    def voxel_weights(self, targets: Tensor, independent: bool) -> Tensor:
        """Return the weight of each voxel, or of each voxel of each plane if the planes are `independent`."""
        found, size, annotated = self.sums + 1e-6
        rarity = (annotated / size - 1).clamp(1, _LARGEST_RATIO)
        extra = rarity ** (0.5 * (1 - found / size)) - 1
        weighted = targets * extra.view(-1, *[1] * (targets.ndim - 2))
        return 1 + (weighted if independent else weighted.sum(1, keepdim=True))
